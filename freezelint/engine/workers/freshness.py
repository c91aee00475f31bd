"""Fingerprints everything that a rehearsal read, so that a cached trace is used only while all of it is unchanged."""

import os
import stat
from collections.abc import Callable
from functools import partial

from freezelint.files.store import digest, stamp_of
from freezelint.records.job import EVERY_VARIABLE, Reads

_MOST_HASHED_BYTES = 4 * 2**20
_SHELL_STATE = ("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES")
_OF_THE_INTERPRETER = ["PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE", "FREEZELINT_CONFINE"]
_INSTALLATIONS = (".pth", ".dist-info", ".egg-info", ".egg-link")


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


def _importable(path: str, sought: set[str]) -> str:
    """A new log or another script cannot change an import; a module that was looked for or a library version can."""
    endings = (".py", ".pyc", ".so", ".pyd")
    modules = (name for name in os.listdir(path) if name.endswith((*endings, *_INSTALLATIONS)) or "." not in name)
    names = (name for name in modules if name.endswith(_INSTALLATIONS) or name.partition(".")[0].lower() in sought)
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
    "libraries": _stamp,
    "environment": _variable,
}


class Freshness:
    """Valid for one check: scripts share most of what they read."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], str] = {}
        self._lists: dict[tuple[object, ...], str] = {}

    def fingerprint(self, reads: Reads) -> str:
        parts = [self._of_list(kind, getattr(reads, kind)) for kind in _READERS]
        parts += [self._of_list("environment", _OF_THE_INTERPRETER), self._of_imports(reads)]
        return digest(" ".join(parts))

    def _of_list(self, kind: str, names: list[str]) -> str:
        if (key := (kind, *names)) not in self._lists:
            for name in names:
                if (kind, name) not in self._known:
                    self._known[kind, name] = _state(_READERS[kind], name)
            self._lists[key] = digest(" ".join(self._known[kind, name] for name in names))
        return self._lists[key]

    def _of_imports(self, reads: Reads) -> str:
        if (key := (tuple(reads.import_folders), tuple(reads.module_names))) not in self._lists:
            read = partial(_importable, sought={"__init__", *reads.module_names})
            self._lists[key] = digest(" ".join(_state(read, folder) for folder in reads.import_folders))
        return self._lists[key]


def _state(read: Callable[[str], str], name: str) -> str:
    try:
        return read(name)
    except (OSError, ValueError):
        return "missing"


def changed_since(reads: Reads, moment_ns: int) -> bool:
    """A file that was saved during the rehearsal may have been read in either state."""
    for path in (*reads.contents, *reads.sizes, *reads.times):
        try:
            if os.stat(path).st_ctime_ns >= moment_ns:
                return True
        except (OSError, ValueError):
            continue
    return False
