"""Keeps native database and queue clients unloaded. `rules/clients.toml` lists them."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from freezelint.records.certainty import Doubt
from freezelint.worker.lists import NATIVE_CLIENTS, lies_in
from freezelint.worker.unknowns.standin import StandIn


def left_out(name: str) -> StandIn:
    """The stand-in for a library that stays unloaded, or for a name in it."""
    return StandIn(Doubt(f"it depends on {name.partition('.')[0]}, which a rehearsal leaves out"), False, name)


def leave_out_everywhere(is_project_code: Callable[[str], bool]) -> None:
    """For a system that cannot stop a client which a library imports, as SQLAlchemy imports its drivers."""
    sys.meta_path.insert(0, _LeftOutImporter(is_project_code))


class _LeftOutModule(ModuleType):
    def __getattr__(self, name: str) -> StandIn:
        if name == "__file__":
            raise AttributeError(name)  # `inspect` takes that of every loaded module for a real path.
        return getattr(left_out(self.__name__), name)


class _LeftOutImporter:
    def __init__(self, is_project_code: Callable[[str], bool]) -> None:
        self._is_project_code = is_project_code

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not lies_in(name, NATIVE_CLIENTS):
            return None
        if not isinstance(sys.modules.get(name.rpartition(".")[0]), _LeftOutModule):
            # One that is not installed stays missing, and a project may have a module of the same name.
            real = PathFinder.find_spec(name, path)
            if real is None or not real.origin or self._is_project_code(os.path.realpath(real.origin)):
                return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _LeftOutModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It has no code to run."""
