"""Applies edits to a file's bytes, keeping its formatting, comments, encoding and line ends."""

import json
import re

import libcst as cst

from freezelint.files.source import Source, has_suffix, read_source
from freezelint.fixes.shell import spelled_at
from freezelint.locations import Span
from freezelint.records.findings import Edit
from freezelint.scan import libcst_parses


class CannotFixError(Exception):
    pass


def rewritten(path: str, data: bytes, edits: list[Edit]) -> bytes:
    source = read_source(path, data, libcst_parses)
    text = data.decode(source.encoding)
    if text.encode(source.encoding) != data and not source.encoding.startswith("utf-16"):
        raise CannotFixError("writing the file in its encoding would change other bytes")
    changes = _resolved(source, edits)
    changed = _in_notebook(source, text, changes) if source.cells else _in_text(text, changes)
    try:
        result = changed.encode(source.encoding)
        if has_suffix(path, ".py"):
            cst.parse_module(changed)
    except (UnicodeError, cst.ParserSyntaxError) as error:
        raise CannotFixError(str(error)) from error
    return result


def _resolved(source: Source, edits: list[Edit]) -> list[tuple[Span, str]]:
    """Each span with its new text, last first. Several edits may change different words of one literal."""
    texts: dict[Span, str] = {}
    for edit in edits:
        span = edit.location.span
        if any(other != span and (other.contains(span) or span.contains(other)) for other in texts):
            raise CannotFixError("two fixes overlap")
        written = texts.get(span, source.segment(span))
        if source.is_launch_file and edit.text:
            texts[span] = _in_launch_file(source, span, written, edit)
        else:
            texts[span] = edit.text if edit.word is None else _with_word(source.path, written, edit.word, edit.text)
    return sorted(texts.items(), reverse=True)


def _in_launch_file(source: Source, span: Span, written: str, edit: Edit) -> str:
    old = edit.word or written
    found = _whole_words(old, written)
    if len(found) == 1 and span.line == span.end_line:
        start, end = found[0].span()
        if (new := spelled_at(source, span.line, span.column + start, old, edit.text)) is not None:
            return written[:start] + new + written[end:]
    raise CannotFixError("the pattern cannot be written there with safe quoting")


def _whole_words(word: str, text: str) -> list[re.Match[str]]:
    return list(re.finditer(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text))


def _with_word(path: str, written: str, old: str, new: str) -> str:
    """Changes one pattern inside a literal, with the literal's own quotes and escapes."""
    spellings = [(old, new), (old.replace("\\", "\\\\"), new.replace("\\", "\\\\"))]
    if has_suffix(path, (".py", ".ipynb")):
        try:
            literal = cst.parse_expression(written)
        except cst.ParserSyntaxError as error:
            raise CannotFixError("the pattern is not written as one literal") from error
        if isinstance(literal, cst.SimpleString) and "r" not in literal.prefix and "\\" in new and "\\" not in written:
            spellings.reverse()
    for before, after in spellings:
        found = _whole_words(before, written)
        if len(found) == 1:
            return written[: found[0].start()] + after + written[found[0].end() :]
    raise CannotFixError("the pattern is not written as one literal")


def _in_text(text: str, changes: list[tuple[Span, str]]) -> str:
    starts = [0, *(end.end() for end in re.finditer(r"\r\n|\r|\n", text))]
    for span, new in changes:
        start, end = starts[span.line - 1] + span.column - 1, starts[span.end_line - 1] + span.end_column - 1
        line_end = re.search(r"\r\n|\r|\n", text[start:])
        if not new:
            start, end = _with_surrounding_space(text, start, end, starts[span.line - 1])
        text = text[:start] + new.replace("\n", line_end[0] if line_end else "\n") + text[end:]
    return text


def _with_surrounding_space(text: str, start: int, end: int, line_start: int) -> tuple[int, int]:
    """A removed comment takes its padding with it, and its line if it stood alone."""
    after = re.compile(r"[ \t]*(\r\n|\r|\n|\Z)?").match(text, end)
    assert after
    if after[1] is None:
        return start, after.end()
    code = text[line_start:start].rstrip(" \t")
    return (line_start + len(code), after.start(1)) if code else (line_start, after.end())


def _in_notebook(source: Source, text: str, changes: list[tuple[Span, str]]) -> str:
    """Only the JSON string that holds the line changes, so outputs and layout stay byte for byte."""
    for span, new in changes:
        cell, line = source.cell_and_line(span.line)
        start, end, offset = _string_of_line(text, (cell or 1) - 1, line)
        value = json.loads(text[start:end])
        old = source.segment(span)
        at = offset + span.column - 1
        if span.line != span.end_line or value[at : at + len(old)] != old:
            raise CannotFixError("the cell does not hold the text as it was read")
        before = value[:at] if new else value[:at].rstrip(" \t")
        text = (
            text[:start]
            + json.dumps(before + new + value[at + len(old) :], ensure_ascii=text[start:end].isascii())
            + text[end:]
        )
    return text


def _string_of_line(text: str, cell: int, line: int) -> tuple[int, int, int]:
    """Where the JSON string with this line of this cell starts and ends, and where the line starts within it."""
    start = _member(text, _member(text, _member(text, text.index("{"), "cells"), cell), "source")
    starts = (
        [_member(text, start, index) for index in range(len(_DECODER.raw_decode(text, start)[0]))]
        if text[start] == "["
        else [start]
    )
    remaining = line - 1
    for start in starts:
        value, end = _DECODER.raw_decode(text, start)
        offsets = [0, *(found.end() for found in re.finditer("\n", value))]
        if remaining < len(offsets) and offsets[remaining] < len(value):
            return start, end, offsets[remaining]
        remaining -= len(offsets) - 1
    raise CannotFixError("the cell has no such line")


_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,:]*")


def _member(text: str, start: int, wanted: str | int) -> int:
    """Where a member of the JSON object or array at `start` begins."""

    def skip(position: int) -> int:
        return _GAP.match(text, position).end()  # type: ignore[union-attr]

    position, index = skip(start + 1), 0
    while text[position] not in "]}":
        key: object = index
        if text[start] == "{":
            key, end = _DECODER.raw_decode(text, position)
            position = skip(end)
        if key == wanted:
            return position
        position, index = skip(_DECODER.raw_decode(text, position)[1]), index + 1
    raise CannotFixError("the notebook has changed")
