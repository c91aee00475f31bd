"""What `os.stat` and `os.scandir` give in a rehearsal, so that the cache learns which sizes and times were read."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

_KINDS_OF_READ: dict[str | int, str] = {
    **dict.fromkeys(("st_size", "st_blocks", stat.ST_SIZE), "sizes"),
    **dict.fromkeys(("st_mtime", "st_mtime_ns", stat.ST_MTIME, "st_ctime", "st_ctime_ns", stat.ST_CTIME), "times"),
    **dict.fromkeys(("st_birthtime", "st_birthtime_ns"), "times"),
    **dict.fromkeys(("st_atime", "st_atime_ns", stat.ST_ATIME), "access_times"),
}
"""For a field's name or index, the list in `Reads` that notes it."""
_KEEP_CACHES = ("linecache", "importlib.metadata", "importlib_metadata")
"""These modules look at a file's time only to keep a cache of their own fresh."""


class WatchedStatus:
    """An `os.stat_result`, which cannot be subclassed. A test of existence or type reads none of the noted fields."""

    def __init__(self, status: os.stat_result, note: Callable[[str], None]) -> None:
        self._status, self._note = status, note

    def _note_field(self, field: str | int) -> None:
        if field in _KINDS_OF_READ and sys._getframe(2).f_globals.get("__name__") not in _KEEP_CACHES:
            self._note(_KINDS_OF_READ[field])

    def _whole(self) -> os.stat_result:
        self._note("sizes")
        self._note("times")
        return self._status

    def __getattr__(self, name: str) -> Any:
        self._note_field(name)
        return getattr(self._status, name)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._whole()[index]
        self._note_field(index % len(self._status))
        return self._status[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._whole())

    def __len__(self) -> int:
        return len(self._status)

    def __eq__(self, other: Any) -> bool:
        return bool(other == self._whole())

    def __hash__(self) -> int:
        return hash(self._whole())

    def __repr__(self) -> str:
        return repr(self._whole())

    def __reduce__(self) -> Any:
        return self._whole().__reduce__()


class FolderEntry:
    """An `os.DirEntry` that asks the rehearsal's `os.stat`. `real` answers for its type without a system call."""

    def __init__(self, folder: Any, name: Any, real: "os.DirEntry[Any] | None" = None) -> None:
        self.name, self.path, self._real = name, os.path.join(folder, name), real

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path) if follow_symlinks else os.lstat(self.path)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_symlink(self) -> bool:
        return self._real.is_symlink() if self._real else os.path.islink(self.path)

    def is_junction(self) -> bool:
        return sys.version_info >= (3, 12) and self._real is not None and self._real.is_junction()

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if not follow_symlinks and self.is_symlink():
            return False
        return self._real.is_dir() if self._real else os.path.isdir(self.path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if not follow_symlinks and self.is_symlink():
            return False
        return self._real.is_file() if self._real else os.path.isfile(self.path)


class FolderEntries:
    """What `os.scandir` returns: an iterator that is also a context manager."""

    def __init__(self, entries: Iterator[FolderEntry], close: Callable[[], None] = lambda: None) -> None:
        self._entries, self.close = entries, close

    def __iter__(self) -> "FolderEntries":
        return self

    def __next__(self) -> FolderEntry:
        return next(self._entries)

    def __enter__(self) -> "FolderEntries":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
