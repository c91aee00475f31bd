"""The cache folder. It is disposable: whatever cannot be read or written is simply computed again."""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from freezelint import catalogue, codec


def digest(value: str | bytes) -> str:
    return hashlib.blake2b(
        value.encode(errors="surrogatepass") if isinstance(value, str) else value, digest_size=16
    ).hexdigest()


def cache_folder() -> str:
    if chosen := os.environ.get("FREEZELINT_CACHE_DIR"):
        return os.path.abspath(chosen)
    default = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA", "~")}.get(sys.platform, "~/.cache")
    return os.path.join(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or default), "freezelint")


def write_atomically(path: str, data: bytes, mode: int | None = None) -> None:
    """A reader, a crash or a full disk sees the old content or the new, never a part."""
    partial = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.{os.getpid()}.part")
    try:
        with open(partial, "wb") as file:
            file.write(data)
            if mode is not None:
                os.chmod(partial, mode)
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.remove(partial)


@cache
def _own_stamp() -> str:
    """Changes with freezelint's own code, so that no version reads another's results."""
    stamps = []
    for top in (os.path.dirname(os.path.abspath(__file__)), catalogue.FOLDER):
        for folder, folders, names in os.walk(top):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            statuses = (os.stat(os.path.join(folder, name)) for name in sorted(names))
            stamps += [f"{status.st_mtime_ns}:{status.st_size}" for status in statuses]
    return digest(" ".join([sys.version, *stamps]))


class Store:
    def __init__(self, enabled: bool = True) -> None:
        self._folder = cache_folder() if enabled else None
        self.kinds: tuple[str, ...] | None = None
        """If set, only these kinds of entry are written."""

    def load(self, kind: str, key: str) -> Any:
        if self._folder is None:
            return None
        try:
            with open(os.path.join(self._folder, kind, digest(key)), "rb") as file:
                seal, _, body = file.read().partition(b"\n")
        except OSError:
            return None
        return codec.loads(body) if seal == _seal(kind, body) else None

    def save(self, kind: str, key: str, value: object) -> None:
        if self._folder is not None and (self.kinds is None or kind in self.kinds):
            body = codec.dumps(value).encode()
            with suppress(OSError):
                os.makedirs(os.path.join(self._folder, kind), mode=0o700, exist_ok=True)
                write_atomically(os.path.join(self._folder, kind, digest(key)), _seal(kind, body) + b"\n" + body)


def _seal(kind: str, body: bytes) -> bytes:
    # Hub configs are not freezelint's own work, and an offline user could not fetch them again.
    return (("" if kind == "hub" else _own_stamp() + digest(catalogue.declared())) + digest(body)).encode()
