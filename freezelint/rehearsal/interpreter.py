"""Finds the project's interpreter: the first one that has torch."""

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator

from freezelint.errors import UsageError
from freezelint.project.settings import Settings

_HAS_TORCH = (
    "import importlib.util as u, sys; sys.exit(4 if sys.version_info < (3, 10) else 0 if u.find_spec('torch') else 3)"
)
_PROBLEMS = {3: "has no torch", 4: "is older than Python 3.10"}


def find_interpreter(chosen: str | None, settings: Settings) -> str:
    if chosen or settings.python:
        python = _named(chosen, os.getcwd()) if chosen else _named(settings.python or "", settings.root)
        if problem := _problem(python):
            raise UsageError(f"{python} {problem}, so it cannot build the project's models")
        return python
    tried = []
    for python in dict.fromkeys(_candidates(settings.root)):
        if not _problem(python):
            return python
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
    for folder in (os.path.join(root, ".venv"), os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")):
        yield from _in_environment(folder) if folder else ()
    # pre-commit puts its own environment first on PATH; the user's is still behind it.
    for folder in os.get_exec_path():
        if python := shutil.which("python", path=folder) or shutil.which("python3", path=folder):
            yield os.path.abspath(python)
    yield sys.executable


def _problem(python: str) -> str | None:
    prefix = glob.escape(os.path.dirname(os.path.dirname(python)))
    if glob.glob(
        os.path.join(prefix, "lib", "python3.[1-9][0-9]*", "site-packages", "torch", "__init__.py")
    ) and os.path.exists(os.path.join(os.path.dirname(os.path.dirname(python)), "pyvenv.cfg")):
        return None
    try:
        status = subprocess.run(
            [python, "-B", "-c", _HAS_TORCH], cwd=os.sep, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        ).returncode
    except (OSError, subprocess.SubprocessError) as error:
        return f"does not start ({error})"
    return _PROBLEMS.get(status, "does not start") if status else None
