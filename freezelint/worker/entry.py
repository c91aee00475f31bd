"""Starts a file the way its users would: as a script, or as a module of its package."""

import importlib.util
import os
import sys
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, ModuleType
from typing import Any

from freezelint.records.job import Job


class _EditableInstalls:
    """Asked last, and for the package alone: the folders beside it must not pass for missing libraries."""

    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._homes[name]]) if name in self._homes else None


def prepare_imports(job: Job) -> str:
    """Sets `sys.argv` and `sys.path`, and returns the package that `python -m` would run the file in."""
    folder = top = os.path.dirname(job.script)
    while os.path.isfile(os.path.join(top, "__init__.py")) and os.path.dirname(top) != top:
        top = os.path.dirname(top)
    sys.argv = [job.script, *job.arguments, *job.variant.arguments]
    sys.path.insert(0, top if job.alone else folder)
    # These stand in for `python -m`, PYTHONPATH and an editable install, and hide nothing that is installed.
    above = [folder]
    while above[-1].startswith(job.root + os.sep):
        above.append(os.path.dirname(above[-1]))
    for extra in (top, job.root, os.path.join(job.root, "src"), *above):
        if extra not in sys.path and os.path.isdir(extra):
            sys.path.append(extra)
    sys.meta_path.append(_EditableInstalls(job.installable))
    base = job.root if top == folder and folder.startswith(job.root) else top
    return os.path.relpath(folder, base).replace(os.sep, ".").strip(".")


def run_as_script(job: Job, package: str, code: CodeType) -> None:
    main = ModuleType("__main__")
    main.__file__, main.__package__ = job.script, package or None
    sys.modules["__main__"] = main
    exec(code, vars(main))


def import_as_module(job: Job, package: str) -> ModuleType:
    stem = os.path.splitext(os.path.basename(job.script))[0]
    name = package if stem == "__init__" else f"{package}.{stem}".lstrip(".")
    if package and importlib.util.find_spec(package.partition(".")[0]):
        module = import_dotted(name)
        if os.path.realpath(module.__file__ or "") == job.script:
            return module
    spec = importlib.util.spec_from_file_location(name, job.script)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_dotted(name: str) -> ModuleType:
    """From inside a folder `clip` with no `__init__.py`, the file `clip.py` hides it, and `clip.model` with it."""
    top, _, rest = name.partition(".")
    spec = importlib.util.find_spec(top) if rest else None
    if spec and spec.origin and spec.origin.endswith(os.path.join(os.sep + top, top + ".py")):
        folder = os.path.dirname(spec.origin)
        if top not in sys.modules:
            sys.modules[top] = ModuleType(top)
            vars(sys.modules[top]).update(__spec__=spec, __getattr__=partial(_from_namesake, folder))
        sys.modules[top].__path__ = [folder]
    return importlib.import_module(name)


def _from_namesake(folder: str, attribute: str) -> Any:
    """The files beside it may mean the file by that name. It may be a script, so it is run only if they do."""
    if attribute.startswith("__") or os.path.exists(os.path.join(folder, attribute + ".py")):
        raise AttributeError(attribute)
    name = os.path.basename(folder)
    return getattr(importlib.import_module(f"{name}.{name}"), attribute)
