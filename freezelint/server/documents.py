"""A file as the editor has it: its URI, its line ends, and positions in the editor's units."""

import os
import re

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix, holds_commands
from freezelint.server.text import Text

_BOM = "\ufeff"
_LINE_END = re.compile(r"\r\n?|\n")


def real_path(uri: str) -> str | None:
    """None for what is not a file, such as an untitled buffer or one side of a diff."""
    path = to_fs_path(uri)
    return os.path.realpath(path) if path and "\0" not in path else None


def is_checked(path: str, content: str) -> bool:
    """Settings count once they are saved."""
    is_known = has_suffix(path, (".py", *CONFIG_SUFFIXES)) or holds_commands(path, content[:100])
    return is_known and os.path.basename(path) != "pyproject.toml"


class Document:
    def __init__(self, uri: str, path: str, content: str, version: int | None, codec: PositionCodec) -> None:
        self.uri, self.version, self._codec = uri, version, codec
        self.text = Text(path, _LINE_END.sub("\n", content.removeprefix(_BOM)))
        self._mark = _BOM if content.startswith(_BOM) else ""
        line_end = _LINE_END.search(content)
        self._line_end = line_end[0] if line_end else "\n"

    def offset(self, position: types.Position) -> int:
        start, end = self.text.line_around(self.text.offset(position.line + 1, 1))
        mark = self._mark if start == 0 else ""
        # pygls' own list of lines also breaks at a form feed, so it is given this one alone.
        line = mark + self.text.content[start:end] + "\n"
        column = self._codec.position_from_client_units([line], types.Position(0, position.character)).character
        return self.text.offset(position.line + 1, column - len(mark) + 1)

    def position(self, offset: int) -> types.Position:
        start = self.text.line_around(offset)[0]
        before = (self._mark if start == 0 else "") + self.text.content[start:offset]
        return types.Position(self.text.line_and_column(offset)[0] - 1, self._codec.client_num_units(before))

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self.position(start), self.position(end))

    def edit(self, start: int, end: int, text: str) -> types.TextEdit:
        return types.TextEdit(self.range(start, end), text.replace("\n", self._line_end))
