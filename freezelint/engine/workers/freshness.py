"""Fingerprints everything that a rehearsal read, so that a cached trace is used only while all of it is unchanged."""

import os
import stat
from collections.abc import Callable

from freezelint.files.store import digest, stamp_of
from freezelint.records.job import EVERY_VARIABLE, Reads

_MOST_HASHED_BYTES = 4 * 2**20
_SHELL_STATE = ("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES")


def _stamp(path: str) -> str:
    status = os.stat(path)
    return stamp_of(status)


def _content(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > _MOST_HASHED_BYTES:
        return _stamp(path)
    with open(path, "rb") as file:
        return digest(file.read())


def _presence(path: str) -> str:
    return str(stat.S_IFMT(os.stat(path).st_mode))


def _size(path: str) -> str:
    return str(os.stat(path).st_size)


def _times(path: str) -> str:
    """A link such as `latest` has times of its own."""
    return str([(status.st_mtime_ns, status.st_ctime_ns) for status in (os.lstat(path), os.stat(path))])


def _access_time(path: str) -> str:
    return str(os.stat(path).st_atime_ns)


def _listing(path: str) -> str:
    return digest("/".join(sorted(set(os.listdir(path)) - {"__pycache__"})))


def _importable(path: str) -> str:
    """A new log or checkpoint beside a script cannot change an import; a new module or library version can."""
    endings = (".py", ".so", ".pyd", ".pth", ".dist-info", ".egg-info", ".egg-link")
    names = (
        name for name in os.listdir(path) if name.endswith(endings) or (name.isidentifier() and name != "__pycache__")
    )
    return digest("/".join(sorted(names)))


def _variable(name: str) -> str:
    if name == EVERY_VARIABLE:
        return digest(repr(sorted(item for item in os.environ.items() if item[0] not in _SHELL_STATE)))
    return "" if name in _SHELL_STATE else digest(repr(os.environ.get(name)))


_READERS: dict[str, Callable[[str], str]] = {
    "contents": _content,
    "presence": _presence,
    "sizes": _size,
    "times": _times,
    "access_times": _access_time,
    "listings": _listing,
    "import_folders": _importable,
    "libraries": _stamp,
    "environment": _variable,
}


class Freshness:
    """Valid for one check: scripts share most of what they read."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], str] = {}

    def fingerprint(self, reads: Reads) -> str:
        names = [(kind, name) for kind in _READERS for name in getattr(reads, kind)]
        names += [
            ("environment", name) for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE", "FREEZELINT_CONFINE")
        ]
        for kind, name in names:
            if (kind, name) not in self._known:
                try:
                    self._known[kind, name] = _READERS[kind](name)
                except (OSError, ValueError):
                    self._known[kind, name] = "missing"
        return digest(" ".join(self._known[key] for key in names))


def changed_since(reads: Reads, moment_ns: int) -> bool:
    """A file that was saved during the rehearsal may have been read in either state."""
    for path in (*reads.contents, *reads.sizes, *reads.times):
        try:
            if os.stat(path).st_ctime_ns >= moment_ns:
                return True
        except (OSError, ValueError):
            continue
    return False
