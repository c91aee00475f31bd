"""The project's import statements: data and tracking libraries stay unloaded, and outdated names are looked up."""

import ast
import builtins
import importlib
import os
import re
import sys
from collections import Counter
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from types import FrameType, SimpleNamespace
from typing import Any

from freezelint.probes.imports import would_import_from
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.job import MODEL_LIBRARIES, PRELOADED_LIBRARIES
from freezelint.worker.lists import IMPORTS, NATIVE_CLIENTS, is_listed, lies_in
from freezelint.worker.log import describe
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.sandbox.clients import left_out
from freezelint.worker.unknowns.standin import StandIn

_MOST_SEARCHES = 20


class Imports:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._environment = dict(os.environ)
        self._checked: set[str] = set()
        self._misses: Counter[tuple[object, ...]] = Counter()
        self._preloaded = {name for name in PRELOADED_LIBRARIES if name in sys.modules}

    def module(self, name: str, bind_leaf: bool) -> Any:
        root = name.partition(".")[0]
        if self._is_left_out(name) and (bind_leaf or self._is_left_out(root)):
            return self._stand_in_for(name if bind_leaf else root)
        try:
            top = self._import(root if self._is_left_out(name) else name, sys._getframe(1), (), 0)
            return sys.modules[name] if bind_leaf else top
        except Exception as error:
            if self._rehearsal.program.handles(error):
                raise
            found = _moved_module(name) if bind_leaf else _moved_root(name)
            return found or self._missing(name if bind_leaf else root, error)

    def name_from(self, module: str, name: str, level: int) -> Any:
        if not level and self._is_left_out(f"{module}.{name}"):
            return self._stand_in_for(f"{module}.{name}")
        try:
            found = self._import(module, sys._getframe(1), (name,), level)
            if hasattr(found, name):
                return getattr(found, name)
            if (submodule := sys.modules.get(f"{found.__name__}.{name}")) is None:
                raise ImportError(f"cannot import name {name!r} from {found.__name__!r}")
            return submodule
        except Exception as error:
            if self._rehearsal.program.handles(error):
                raise
            moved = None if level else _moved_name(module, name)
            return self._missing(f"{module}.{name}", error) if moved is None else moved

    def names_used(self, module: str) -> None:
        """`from module import *`, for the names that the project's files read. Some may be gone from this version."""
        frame = sys._getframe(1)
        try:
            library = self._import(module, frame, (), 0)
        except ImportError as error:
            if self._rehearsal.program.handles(error) or (library := _moved_module(module)) is None:
                raise
        offered = set(getattr(library, "__all__", None) or dir(library))
        files = self._rehearsal.program.files.values()
        for name in sorted({node.id for file in files for node in file.nodes if isinstance(node, ast.Name)}):
            if name in offered or (is_listed(name, "gone_from_transformers") and name not in frame.f_globals):
                frame.f_globals[name] = self.name_from(library.__name__, name, 0)

    def names_lost(self, module: str) -> None:
        """After `from module import *`, the names that the file reads and that nothing else gives it."""
        frame = sys._getframe(1)
        nodes = self._rehearsal.program.files[frame.f_code.co_filename].nodes
        read = {node.id for node in nodes if isinstance(node, ast.Name)}
        bound = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
        bound.update(getattr(node, field, None) or "" for node in nodes for field in ("name", "asname"))
        bound.update(node.arg for node in nodes if isinstance(node, ast.arg))
        for name in sorted(read - bound - frame.f_globals.keys() - vars(builtins).keys()):
            frame.f_globals[name] = self.name_from(module, name, 0)

    def _import(self, name: str, frame: FrameType, names: tuple[str, ...], level: int) -> Any:
        root = name.partition(".")[0]
        if not level and root in self._preloaded and root not in self._checked:
            self._checked.add(root)
            if self._preloading_misleads(root):
                self._rehearsal.finish(None, needs_fresh_worker=True)
        search = (root, *map(str, sys.path), *map(id, sys.meta_path))
        # A helper that imports a missing package may be called once for each parameter.
        if not level and self._misses[search] > _MOST_SEARCHES and root not in sys.modules:
            raise ModuleNotFoundError(f"No module named {root!r}", name=root)
        try:
            return builtins.__import__(name, frame.f_globals, None, names, level)
        except ModuleNotFoundError as error:
            self._misses[search] += not level and error.name == root
            if level or not self._uncover_namesake(error.name or ""):
                raise
            return builtins.__import__(name, frame.f_globals, None, names, level)

    def _uncover_namesake(self, missing: str) -> bool:
        """A folder `peft/` with no `__init__.py` serves only where no package of that name is installed."""
        root, _, part = missing.partition(".")
        places = getattr(sys.modules.get(root), "__path__", None) if part else None
        if not places or type(places) is not list:
            return False
        for folder in (os.path.realpath(os.path.join(entry, root)) for entry in sys.path):
            is_there = any(os.path.exists(os.path.join(folder, part + suffix)) for suffix in ("", ".py"))
            if is_there and self._rehearsal.disk.is_project_code(folder) and folder not in places:
                places.append(folder)
                return True
        return False

    def _preloading_misleads(self, root: str) -> bool:
        """The script brings its own copy of a library, or has set a variable that the library reads as it loads."""
        origin = would_import_from(root)
        if origin and origin != sys.modules[root].__file__:
            return root != "torch"
        changed = {name for name, value in os.environ.items() if self._environment.get(name) != value}
        return root in MODEL_LIBRARIES[1:] and any(
            not is_listed(name, "machine_variable") for name in changed & self._rehearsal.disk.preloaded_variables
        )

    def _is_left_out(self, name: str) -> bool:
        root = name.partition(".")[0]
        if not _stays_unloaded(name):
            return False
        # Projects have packages of their own called `datasets` and `evaluate`.
        spec = PathFinder.find_spec(root)
        places = [spec.origin] if spec and spec.origin else list((spec and spec.submodule_search_locations) or ())
        return not any(
            self._rehearsal.disk.is_project_code(os.path.realpath(place)) and _holds_code(place) for place in places
        )

    def _stand_in_for(self, name: str) -> StandIn:
        return self._rehearsal.unloaded.setdefault(name, left_out(name))

    def _missing(self, name: str, error: Exception) -> StandIn:
        place = self._rehearsal.program.here()
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            doubt = Doubt(f"{place} imports {error.name}, which is not installed", Cause.PACKAGE, error.name)
        else:
            doubt = Doubt(f"the import at {place} raised {describe(error)}")
        if doubt not in (failed := self._rehearsal.recorder.recording.trace.failed_imports):
            failed.append(doubt)
        return StandIn(doubt, True, name)


@cache
def _stays_unloaded(name: str) -> bool:
    return lies_in(name, IMPORTS["left_out"] + NATIVE_CLIENTS)


def _holds_code(place: str) -> bool:
    return os.path.isfile(place) or any(name.endswith(".py") for name in os.listdir(place))


def _moved_module(name: str) -> Any:
    for old, new in IMPORTS["moved_modules"].items():
        if re.match(rf"(?:{old})(\.|$)", name):
            with suppress(Exception):
                return importlib.import_module(re.sub(old, new, name, count=1))
    return None


def _moved_root(name: str) -> Any:
    """What `import a.b` binds. Where only `a.b` has a successor, that is an empty `a` which holds it."""
    root, _, leaf = name.partition(".")
    if found := _moved_module(root) or sys.modules.get(root):
        return found
    return SimpleNamespace(**{leaf: moved}) if (moved := _moved_module(name)) else None


def _moved_name(module: str, name: str) -> Any:
    root = module.partition(".")[0]
    if (moved := _moved_module(module)) and hasattr(moved, name):
        return getattr(moved, name)
    homes = [(home, name) for home in IMPORTS["other_homes"].get(root, ())]
    if (new := IMPORTS["moved_names"].get(name)) and (
        root in (*MODEL_LIBRARIES, *IMPORTS["vendors_of_moved_names"]) or moved
    ):
        homes.insert(0, new.rpartition(".")[::2])
    for home, attribute in homes:
        with suppress(Exception):
            return getattr(__import__(home, fromlist=[attribute]), attribute)
    return None
