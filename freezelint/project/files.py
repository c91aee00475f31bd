"""Lists a project's files, leaving out what git ignores, environments and the `exclude` setting."""

import os
import subprocess
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from freezelint.files.source import has_suffix
from freezelint.project.settings import Settings, ancestors

_SKIPPED_FOLDERS = frozenset(("__pycache__", "node_modules", "site-packages", "dist-packages"))
_BUILD_FOLDERS = frozenset(("build", "dist", "wandb", "mlruns"))


def matches_glob(path: str, globs: list[str], root: str) -> bool:
    """A glob names a file or a folder above it, from the root; without a slash, at any depth."""
    parts = os.path.relpath(path, root).split(os.sep) if globs else []
    prefixes = ["/".join(parts[: end + 1]) for end in range(len(parts))]
    for glob in (written.replace("\\", "/").removeprefix("./").rstrip("/") for written in globs):
        if any(
            fnmatchcase(name, glob) or fnmatchcase(name, glob.removeprefix("**/"))
            for name in (prefixes if "/" in glob else parts)
        ):
            return True
    return False


def list_files(folder: str, suffixes: tuple[str, ...], settings: Settings, with_bare_names: bool = False) -> list[str]:
    """A bare name has no suffix at all, like `Makefile`."""

    def is_wanted(name: str) -> bool:
        return has_suffix(name, suffixes) or (with_bare_names and "." not in os.path.basename(name))

    found = _from_git(folder, is_wanted) or _from_walk(folder, is_wanted)
    real = (os.path.realpath(path) if os.path.islink(path) else path for path in found)
    kept = (path for path in real if not matches_glob(path, settings.exclude, settings.root) and os.path.isfile(path))
    return sorted(set(kept))


def _is_environment(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "pyvenv.cfg")) or os.path.isdir(os.path.join(folder, "conda-meta"))


def _is_skipped(name: str) -> bool:
    return name in _SKIPPED_FOLDERS or name.startswith(".")


def _from_git(folder: str, is_wanted: Callable[[str], bool]) -> list[str]:
    if not any(os.path.exists(os.path.join(above, ".git")) for above in ancestors(folder)):
        return []
    # A repository's own config could otherwise name a program for git to start.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    environment = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    }
    try:
        output = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, check=True, timeout=60
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    names = os.fsdecode(output).split("\0")
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg"))
    wanted = (name.split("/") for name in names if is_wanted(name) and not name.startswith(environments))
    return [os.path.join(folder, *parts) for parts in wanted if not any(map(_is_skipped, parts[:-1]))]


def _from_walk(folder: str, is_wanted: Callable[[str], bool]) -> Iterator[str]:
    for current, folders, names in os.walk(folder):
        is_package = "__init__.py" in names
        folders[:] = [
            name
            for name in folders
            if not _is_skipped(name)
            and (is_package or (name not in _BUILD_FOLDERS and not _is_environment(os.path.join(current, name))))
        ]
        yield from (os.path.join(current, name) for name in names if is_wanted(name))
