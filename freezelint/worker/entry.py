"""Starts a file the way its users would: as a script, or as a module of its package."""

import importlib.util
import os
import sys
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, ModuleType
from typing import Any

from freezelint.records.certainty import Cause, Doubt
from freezelint.records.job import Job
from freezelint.worker.unknowns.standin import guesses


class _EditableInstalls:
    """Asked last, and for the package alone: the folders beside it must not pass for missing libraries."""

    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._homes[name]]) if name in self._homes else None


def with_stand_ins(job: Job) -> list[str]:
    """The job's arguments as the script sees them."""
    return [_marked(job, word) for word in job.arguments]


def _marked(job: Job, text: str) -> str:
    for expression in sorted(job.unknown, key=len, reverse=True):
        doubt = Doubt(f"it depends on `{expression}`, whose value the launch script does not give", Cause.ARGUMENTS)
        text = text.replace(expression, guesses.marker(doubt))
    return text


def prepare_imports(job: Job) -> str:
    """Sets `sys.argv`, `sys.path` and the variables, and returns the package that `python -m` would run the file in."""
    folder = top = os.path.dirname(job.script)
    while os.path.isfile(os.path.join(top, "__init__.py")) and os.path.dirname(top) != top:
        top = os.path.dirname(top)
    sys.argv = [job.script, *with_stand_ins(job), *job.variant.arguments]
    variables = {name: _marked(job, value) for name, value in job.environment.items()}
    listed = (os.path.realpath(entry) for entry in variables.pop("PYTHONPATH", "").split(os.pathsep) if entry)
    sys.path[:0] = [entry for entry in listed if (entry + os.sep).startswith(job.root + os.sep)]
    os.environ.update(variables)
    sys.path.insert(0, job.cwd if job.code else top if job.alone or job.function else folder)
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


def run_code(job: Job) -> None:
    """As `python -c` does."""
    sys.modules["__main__"] = main = ModuleType("__main__")
    exec(_marked(job, job.code), vars(main))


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
