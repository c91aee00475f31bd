"""The changes that a rehearsal believes it has made to the file system. All paths here are absolute."""

import os
import stat
from contextlib import suppress
from shutil import rmtree

# A rehearsal replaces these in `os` with functions that consult the overlay.
_listdir, _lstat, _replace, _unlink = os.listdir, os.lstat, os.replace, os.unlink


class Overlay:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._origins: dict[str, str | None] = {}
        """The real file or folder behind each path that was renamed to, and None for each that was removed."""

    def writable(self, path: str) -> str:
        """Where a write to `path` goes."""
        shadow = self._shadow(path)
        os.makedirs(os.path.dirname(shadow), exist_ok=True)
        return shadow

    def locate(self, path: str) -> str:
        """Where a read of `path` goes. For one that was removed, that is a place with nothing in it."""
        shadow, origin = self._shadow(path), self._origin(path)
        kind = _kind(shadow)
        if origin is None or kind == stat.S_IFREG or (kind is not None and _kind(origin) is None):
            return shadow
        return origin

    def has_changed(self, folder: str) -> bool:
        """Whether its listing may differ from the real one."""
        return bool(self._origins) or _kind(self._shadow(folder)) is not None

    def names_in(self, folder: str) -> list[str]:
        """Raises as `os.listdir` does."""
        origin, shadow = self._origin(folder), self._shadow(folder)
        real: list[str] = []
        written: list[str] = []
        if origin is None or _kind(shadow) is not None:
            written = _listdir(shadow)
            with suppress(FileNotFoundError):
                real = _listdir(origin) if origin else []
        else:
            real = _listdir(origin)
        kept = [name for name in real if os.path.join(folder, name) not in self._origins]
        renamed = [path for path, origin in self._origins.items() if origin and os.path.dirname(path) == folder]
        return list(dict.fromkeys([*kept, *written, *map(os.path.basename, renamed)]))

    def remove(self, path: str) -> None:
        shadow = self._shadow(path)
        kind = _kind(shadow)
        if kind == stat.S_IFDIR:
            rmtree(shadow)
        elif kind is not None:
            _unlink(shadow)
        if kind == stat.S_IFDIR or _kind(self.locate(path)) == stat.S_IFDIR:
            self._origins = {other: to for other, to in self._origins.items() if not other.startswith(path + os.sep)}
        self._origins[path] = None

    def rename(self, source: str, target: str) -> None:
        self.remove(target)
        shadow = self.writable(target)
        if _kind(self._shadow(source)) is not None:
            _replace(self._shadow(source), shadow)
        origin = self._origin(source)
        self._origins[target] = origin if origin and _kind(origin) is not None else None
        for inner in [path for path in self._origins if path.startswith(source + os.sep)]:
            self._origins[target + inner.removeprefix(source)] = self._origins.pop(inner)
        self._origins[source] = None

    def move_in(self, temporary: str, target: str) -> None:
        """Renames a file or folder that lies elsewhere in scratch."""
        self.remove(target)
        _replace(temporary, self.writable(target))

    def undo_removals(self) -> None:
        self._origins.clear()

    def _shadow(self, path: str) -> str:
        return os.path.join(self._folder, path.replace(":", "").lstrip(os.sep))

    def _origin(self, path: str) -> str | None:
        """The real path behind this one, or None if it or a folder above it was removed."""
        above = path
        while self._origins and above != os.path.dirname(above):
            if above in self._origins:
                origin = self._origins[above]
                return origin and origin + path.removeprefix(above)
            above = os.path.dirname(above)
        return path


def _kind(path: str) -> int | None:
    """The file's type, as in `stat.S_IFDIR`. None if it is missing."""
    try:
        return stat.S_IFMT(_lstat(path).st_mode)
    except (OSError, ValueError):
        return None
