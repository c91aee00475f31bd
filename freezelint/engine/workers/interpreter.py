"""Finds the project's interpreter: the first one that has torch."""

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from itertools import chain

from freezelint.engine.workers.environments import project_environments
from freezelint.errors import UsageError
from freezelint.project.settings import Settings

_PROBE = """import sys
sys.path[:] = filter(None, sys.path)  # Nothing may be imported from the working folder.
if sys.version_info < (3, 10):
    sys.exit(4)
import importlib.util, os
sys.stdout.buffer.write(b"\\n" + os.fsencode(sys.executable))
sys.exit(0 if importlib.util.find_spec("torch") else 3)
"""
_PROBLEMS = {3: "has no torch", 4: "is older than Python 3.10"}


def find_interpreter(chosen: str | None, settings: Settings) -> str:
    if chosen or settings.python:
        python = _named(chosen, os.getcwd()) if chosen else _named(settings.python or "", settings.root)
        if problem := _probe(python, settings.root)[1]:
            raise UsageError(f"{python} {problem}, so it cannot build the project's models")
        return python
    tried: list[str] = []
    for python in _candidates(settings.root):
        if python in tried:
            continue
        executable, problem = _probe(python, settings.root)
        if not problem:
            return executable
        tried.append(python)
    raise UsageError(
        f"there are sites to verify, and no interpreter with torch (tried {', '.join(tried)}). "
        "Name the project's interpreter with --python or the `python` setting, or use --no-build."
    )


def _in_environment(folder: str) -> Iterator[str]:
    for parts in (("bin", "python"), ("Scripts", "python.exe"), ("python.exe",)):
        if os.path.isfile(python := os.path.join(folder, *parts)):
            yield python


def _named(name: str, base: str) -> str:
    # Symbolic links stay as they are: an environment is recognised by the path that its interpreter is started by.
    path = os.path.abspath(os.path.join(base, os.path.expanduser(name)))
    found = next(_in_environment(path), path if os.path.isfile(path) else shutil.which(name))
    if found is None:
        raise UsageError(f"no such interpreter: {name}")
    return os.path.abspath(found)


def _candidates(root: str) -> Iterator[str]:
    conda = os.environ.get("CONDA_PREFIX")
    # conda activates `base` in every shell, which is nobody's choice for this project.
    chosen_conda = None if os.environ.get("CONDA_DEFAULT_ENV") == "base" else conda
    first = (os.path.join(root, ".venv"), os.environ.get("VIRTUAL_ENV"), chosen_conda)
    for folder in chain(first, project_environments(root), [conda]):
        yield from _in_environment(folder) if folder else ()
    # pre-commit puts its own environment first on PATH; the user's is still behind it.
    for folder in os.get_exec_path():
        if python := shutil.which("python", path=folder) or shutil.which("python3", path=folder):
            yield os.path.abspath(python)
    yield sys.executable


def _probe(python: str, root: str) -> tuple[str, str | None]:
    """The interpreter that `python` stands for in the project (a pyenv shim goes by the folder), and its problem."""
    prefix = os.path.dirname(os.path.dirname(python))
    torch = os.path.join(glob.escape(prefix), "lib", "python3.[1-9][0-9]*", "site-packages", "torch", "__init__.py")
    if os.path.exists(os.path.join(prefix, "pyvenv.cfg")) and os.access(python, os.X_OK) and glob.glob(torch):
        return python, None
    try:
        probe = subprocess.run(
            [python, "-B", "-c", _PROBE], cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.SubprocessError) as error:
        return python, f"does not start ({error})"
    if probe.returncode:
        return python, _PROBLEMS.get(probe.returncode, "does not start")
    executable = os.fsdecode(probe.stdout.rpartition(b"\n")[2])
    return (executable, None) if os.path.isfile(executable) else (python, "is not a Python interpreter")
