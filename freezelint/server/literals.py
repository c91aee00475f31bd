"""Finds the string or word around a place. It reads one line, since text that is being typed seldom parses."""

import re
from dataclasses import dataclass

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix, is_makefile
from freezelint.server.text import Moves, Text

_STRING_OR_COMMENT = re.compile(
    r"""(?:^|(?<=\s))#.*|(?P<prefix>\b[rRfFuU]{1,2})?(?P<quote>["'])(?P<content>(?:\\.|(?!(?P=quote)).)*)(?P<end>["']?)"""
)
_SEPARATORS = frozenset(" \t,;=\"'[]{}")
_PLAIN = re.compile(r"[\w.-]*")
_KEPT_ESCAPE = re.compile(r"\\\\|\\[.dwsDWS()\[\]|+*?^]")
"""A doubled backslash, or one that stays in the string as it is."""
_LIST_GAP = re.compile(r"\\\n|\n\s*-\s|,\s*")
"""The ways in which a list goes on over a line end."""


@dataclass(frozen=True)
class Literal:
    start: int
    end: int
    """Without the quotes."""
    quote: str
    """Empty for a bare word."""
    is_piece: bool
    """It is a bare word, or one entry of a string such as "q_proj,v_proj"."""
    has_escapes: bool = False
    is_closed: bool = True
    expands: str = ""
    """The characters that bring in the value of something else."""

    @property
    def outer_end(self) -> int:
        return self.end + (not self.is_piece and self.is_closed)

    def value(self, written: str) -> str | None:
        """None where it takes more than this line to tell."""
        if any(char in written for char in self.expands):
            return None
        if not self.has_escapes:
            return written
        return None if "\\" in _KEPT_ESCAPE.sub("", written) else written.replace("\\\\", "\\")

    def spelling(self, value: str) -> str | None:
        """None for a value that would need other quotes."""
        if any(char in value for char in "\"'\n" + self.expands) or not value.isprintable():
            return None
        if not self.quote and not _PLAIN.fullmatch(value):
            return None
        return value.replace("\\", "\\\\") if self.has_escapes else value


def literal_at(text: Text, offset: int, is_piece: bool = False) -> Literal | None:
    """The string around the offset, or else the bare word. With `is_piece`, only one entry of that string."""
    is_python, is_config = has_suffix(text.path, ".py"), has_suffix(text.path, CONFIG_SUFFIXES)
    line_start, line_end = text.line_around(offset)
    line, at = text.content[line_start:line_end], offset - line_start
    for found in _STRING_OR_COMMENT.finditer(line):
        quote, prefix = found["quote"], (found["prefix"] or "").lower()
        if not quote and found.start() < at:
            return None
        if quote and found.start("content") <= at <= found.end("content"):
            start, end = found.span("content")
            if not found["end"]:
                end = at  # The rest of the line is not meant to be in it.
            if is_piece:
                start, end = _word_around(line, at, start, end)
            has_escapes = "r" not in prefix if is_python else quote == '"'
            expands = _expanding(text.path, quote, prefix)
            return Literal(
                line_start + start, line_start + end, quote, is_piece, has_escapes, bool(found["end"]), expands
            )
    if is_python:
        return None
    start, end = _word_around(line, at, 0, len(line))
    if not is_config:
        # In `TARGETS=(q_proj v_proj)` the brackets are the shell's.
        start, end = start + line[start:at].rfind("(") + 1, at + len(line[at:end].partition(")")[0])
    return Literal(line_start + start, line_start + end, "", True, expands="$" if is_config else "$`\\")


def _word_around(line: str, at: int, first: int, last: int) -> tuple[int, int]:
    start = end = at
    while start > first and line[start - 1] not in _SEPARATORS:
        start -= 1
    while end < last and line[end] not in _SEPARATORS:
        end += 1
    return start, end


def _expanding(path: str, quote: str, prefix: str) -> str:
    if has_suffix(path, ".py"):
        return "{}" if "f" in prefix else ""
    if has_suffix(path, CONFIG_SUFFIXES):
        return "{"  # Of `${...}`: a `$` alone ends a regex.
    return "$`" if quote == '"' or is_makefile(path) else ""


def followed(literal: Literal, moves: Moves) -> Literal | None:
    """The same literal in the newer text, edited or not. None if it is gone."""
    if moves.old == moves.new:
        return literal
    anchor = moves.forward(literal.start) if literal.start < literal.end else None
    if anchor is None and (before := moves.forward(literal.start - 1)) is not None:
        anchor = before + 1
    now = None if anchor is None else literal_at(moves.new, anchor, literal.is_piece)
    if now is None or now.quote != literal.quote:
        return None
    sources = (moves.backward(offset) for offset in range(now.start, now.end))
    is_another = any(source is not None and not literal.start <= source < literal.end for source in sources)
    return None if is_another else now


def has_same_lead(literal: Literal, moves: Moves) -> bool:
    """Whether the keyword, key or flag before it on its line is still there, so that it goes to the same site."""
    line_start = moves.old.line_around(literal.start)[0]
    lead = moves.old.content[line_start : literal.start]
    code = _STRING_OR_COMMENT.sub(lambda found: " " * len(found[0]), lead)
    return all(moves.forward(line_start + word.start()) is not None for word in re.finditer(r"\w+", code))


def are_in_one_list(text: Text, one: Literal, other: Literal) -> bool:
    """Whether only further entries stand between the two."""
    first, last = sorted((one, other), key=lambda literal: literal.start)
    gap = text.content[first.outer_end : max(first.outer_end, last.start - (not last.is_piece))]
    if not first.is_piece:
        gap = _STRING_OR_COMMENT.sub("", gap)
    if has_suffix(text.path, ".py"):
        return not gap.strip(" \t\n,r")
    gap = _LIST_GAP.sub(" ", re.sub(r"\s#.*", "", gap))
    return not re.search(r"[^\w .*\\\"'\t]", gap)
