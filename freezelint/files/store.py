"""The cache folder. It is disposable: whatever cannot be read or written is simply computed again."""

import hashlib
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

from freezelint.files import catalogue
from freezelint.records import codec

_NONCE_BYTES = 16


def digest(value: str | bytes) -> str:
    return hashlib.blake2b(
        value.encode(errors="surrogatepass") if isinstance(value, str) else value, digest_size=16
    ).hexdigest()


def cache_folder() -> str | None:
    """None for a user without a home, as in some containers."""
    if chosen := os.environ.get("FREEZELINT_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    default = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA", "~")}.get(sys.platform, "~/.cache")
    folders = map(os.path.expanduser, (os.environ.get("XDG_CACHE_HOME", ""), default))
    return next((os.path.join(folder, "freezelint") for folder in folders if os.path.isabs(folder)), None)


def write_atomically(path: str, data: bytes, mode: int | None = None) -> None:
    """A reader, a crash or a full disk sees the old content or the new, never a part. A user's file has a `mode`."""
    with _staged(path, data, mode) as partial:
        os.replace(partial, path)


def replace_together(contents: dict[str, bytes]) -> None:
    """Rewrites existing files. None changes until the disk holds the new content of all."""
    with ExitStack() as stack:
        partials = {
            path: stack.enter_context(_staged(path, data, stat.S_IMODE(os.stat(path).st_mode)))
            for path, data in contents.items()
        }
        for path, partial in partials.items():
            os.replace(partial, path)


@contextmanager
def _staged(path: str, data: bytes, mode: int | None) -> Iterator[str]:
    # Not named by the process: containers that share a folder have the same process ids.
    partial = os.path.join(os.path.dirname(path), f".freezelint-{os.urandom(8).hex()}.part")
    try:
        with open(partial, "wb") as file:
            if mode is not None:
                _inherit(partial, path, mode)
            file.write(data)
            if mode is not None:
                file.flush()
                os.fsync(file.fileno())
        yield partial
    finally:
        with suppress(OSError):
            os.remove(partial)


def _inherit(partial: str, path: str, mode: int) -> None:
    if hasattr(os, "chown"):
        # Root in a container must not take over the files of the user who mounted them.
        with suppress(OSError):
            owner = os.stat(path)
            os.chown(partial, owner.st_uid, owner.st_gid)
    # Some mounts, such as a Windows share, have no modes to set.
    with suppress(OSError):
        os.chmod(partial, mode)


@cache
def _own_stamp() -> str:
    """Changes with freezelint's own code, so that no version reads another's results."""
    stamps = []
    for top in (catalogue.PACKAGE_FOLDER, catalogue.FOLDER):
        for folder, folders, names in os.walk(top):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            statuses = (os.stat(os.path.join(folder, name)) for name in sorted(names))
            stamps += [f"{status.st_mtime_ns}:{status.st_size}" for status in statuses]
    return digest(" ".join([sys.version, *stamps]))


class Store:
    def __init__(self, enabled: bool = True, declared: object = None, kinds: tuple[str, ...] | None = None) -> None:
        """Entries hold only under the same declarations of a project. With `kinds`, only those are written."""
        self._folder = cache_folder() if enabled else None
        self._declared, self._kinds = digest(codec.dumps(declared)), kinds

    def load(self, kind: str, key: str, secret: str = "") -> Any:
        """None unless `secret` is the one that the entry was saved with."""
        if self._folder is None:
            return None
        try:
            with open(os.path.join(self._folder, kind, digest(key)), "rb") as file:
                seal, _, body = file.read().partition(b"\n")
        except OSError:
            return None
        if seal != self._seal(kind, secret, body):
            return None
        if secret:
            body = zlib.decompress(_cipher(secret, body[:_NONCE_BYTES], body[_NONCE_BYTES:]))
        return codec.loads(body)

    def save(self, kind: str, key: str, value: object, secret: str = "") -> None:
        """With a `secret`, the entry is encrypted. Neither `secret` nor `key` is written.

        Any value of an argument, a variable or a settings file may be a credential, and may show in what is computed
        from it. With those values as the secret, only someone who has them already can read the entry.
        """
        if self._folder is not None and (self._kinds is None or kind in self._kinds):
            body = codec.dumps(value).encode()
            if secret:
                nonce = os.urandom(_NONCE_BYTES)
                # The names of a model shrink to a tenth, and unpacking is quicker than the cipher.
                body = nonce + _cipher(secret, nonce, zlib.compress(body, 1))
            with suppress(OSError):
                os.makedirs(os.path.join(self._folder, kind), mode=0o700, exist_ok=True)
                path = os.path.join(self._folder, kind, digest(key))
                write_atomically(path, self._seal(kind, secret, body) + b"\n" + body)

    def _seal(self, kind: str, secret: str, body: bytes) -> bytes:
        # Hub configs are not freezelint's own work, and an offline user could not fetch them again.
        version = "" if kind == "hub" else _own_stamp() + self._declared
        return (version + digest(secret.encode(errors="surrogatepass") + body)).encode()


def _cipher(secret: str, nonce: bytes, data: bytes) -> bytes:
    """Encrypts or decrypts, with SHAKE-256 as a stream cipher."""
    stream = hashlib.shake_256(nonce + secret.encode(errors="surrogatepass")).digest(len(data))
    return (int.from_bytes(data, "little") ^ int.from_bytes(stream, "little")).to_bytes(len(data), "little")


def stamp_of(status: os.stat_result) -> str:
    """Changes whenever the file does."""
    return f"{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_size}"
