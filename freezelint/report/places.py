"""Turns locations into what a user sees: a relative path, and in a notebook the cell and its own line."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from freezelint.credentials import without_credentials
from freezelint.files.source import Source, has_suffix
from freezelint.locations import Location

_MARKER = re.compile("\x02([^\x1f]*)\x1f(\\d+)\x03")


class Place(NamedTuple):
    path: str
    cell: int | None
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.path}:{f'cell {self.cell}:' if self.cell else ''}{self.line}"


def relative(path: str) -> str:
    try:
        return os.path.relpath(path, os.path.realpath(os.getcwd())).replace(os.sep, "/")
    except ValueError:  # Another drive.
        return path


def printable(text: str) -> str:
    """Control characters in users' text would otherwise command the terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class Places:
    def __init__(self, source: Callable[[str], Source]) -> None:
        self.source = source

    def of(self, location: Location) -> Place:
        line = location.span.line
        cell, line = (
            self.source(location.path).cell_and_line(line) if has_suffix(location.path, ".ipynb") else (None, line)
        )
        return Place(relative(location.path), cell, line, location.span.column)

    def text(self, message: str) -> str:
        """Every format takes its messages from here."""
        # Paths are put in afterwards, so that `password.py:12` is not taken for a name and its value.
        masked = without_credentials(message)
        return _MARKER.sub(lambda found: str(self.of(Location.of_line(found[1], int(found[2])))), masked)
