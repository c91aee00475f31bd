"""Starts a file the way its users would: as a script, or as a module of its package."""

import importlib.util
import os
import sys
from types import CodeType, ModuleType

from freezelint.job import Job


def prepare_imports(job: Job) -> str:
    """Sets `sys.argv` and `sys.path`, and returns the package that `python -m` would run the file in."""
    folder = top = os.path.dirname(job.script)
    while os.path.isfile(os.path.join(top, "__init__.py")) and os.path.dirname(top) != top:
        top = os.path.dirname(top)
    sys.argv = [job.script, *job.arguments, *job.variant.arguments]
    if top != folder and job.alone:
        sys.path.insert(0, top)
    else:
        sys.path.insert(0, folder)
    # These stand in for `python -m`, PYTHONPATH and an editable install, and hide nothing that is installed.
    above = [folder]
    while above[-1].startswith(job.root + os.sep):
        above.append(os.path.dirname(above[-1]))
    for extra in (top, job.root, os.path.join(job.root, "src"), *above):
        if extra not in sys.path and os.path.isdir(extra):
            sys.path.append(extra)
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
        module = importlib.import_module(name)
        if os.path.realpath(module.__file__ or "") == job.script:
            return module
    spec = importlib.util.spec_from_file_location(name, job.script)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
