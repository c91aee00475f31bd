"""A project's files as one check sees them, with unsaved text in place of what is on the disk."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from freezelint.files.source import Source, UnreadableError, read_bytes, read_source
from freezelint.files.store import digest, stamp_of


@dataclass(frozen=True)
class Reader:
    unsaved: dict[str, bytes] = field(default_factory=dict)
    """By real path: an editor's buffers, or a fix that is being tried."""
    parses_newer: Callable[[str], bool] | None = None
    """The linter gives libcst, which knows syntax that its interpreter does not. A worker goes by its own."""

    def data(self, path: str) -> bytes:
        return self.unsaved[path] if path in self.unsaved else read_bytes(path)

    def source(self, path: str, data: bytes | None = None) -> Source:
        """Raises UnreadableError."""
        return read_source(path, self.data(path) if data is None else data, self.parses_newer or (lambda _: False))

    def text(self, path: str) -> str:
        """Empty for a file that cannot be read."""
        with suppress(UnreadableError):
            return self.source(path).text
        return ""

    def stamp(self, path: str) -> str:
        """Changes whenever the file does. Empty for one that is missing."""
        with suppress(OSError):
            return digest(self.unsaved[path]) if path in self.unsaved else stamp_of(os.stat(path))
        return ""
