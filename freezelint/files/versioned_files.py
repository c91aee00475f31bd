"""The versioned files that a project commits: the lock and the baseline. A bad one is reported and left alone."""

import os
import re
import stat
from typing import Any

from freezelint.errors import UsageError
from freezelint.files.source import UnreadableError, decode, read_bytes
from freezelint.files.store import write_atomically

_MERGE_MARKER = re.compile(r"^(?:<{7}|>{7}|={7})(?: |$)", re.MULTILINE)


def read_kept(path: str, after_merge: str) -> str:
    try:
        text, _ = decode(read_bytes(path))
    except UnreadableError as error:
        raise UsageError(f"{path} cannot be read: {error}") from error
    if marker := _MERGE_MARKER.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        raise UsageError(f"{path} has merge conflict markers at line {line}; {after_merge}")
    return text


def damaged(path: str, problem: str, remedy: str) -> UsageError:
    return UsageError(f"{path} is damaged: {problem}; {remedy}")


def require_version(path: str, table: Any, newest: int) -> None:
    version = table.get("version") if isinstance(table, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it states no version")
    if version > newest:
        raise UsageError(
            f"{path} was written by a newer freezelint (format version {version}; this one reads up to {newest}); "
            "upgrade freezelint"
        )


def write_kept(path: str, text: str) -> None:
    """Keeps the file's permissions and line ends, and a link stays a link."""
    real = os.path.realpath(path)
    try:
        if os.path.isfile(real):
            mode = stat.S_IMODE(os.stat(real).st_mode)
            with open(real, "rb") as file:
                text = text.replace("\n", "\r\n") if file.readline().endswith(b"\r\n") else text
        else:
            os.umask(mask := os.umask(0o022))
            mode = 0o666 & ~mask
        write_atomically(real, text.encode(), mode)
    except OSError as error:
        raise UsageError(f"{path} cannot be written, and is unchanged: {error.strerror or error}") from error
