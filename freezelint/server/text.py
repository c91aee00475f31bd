"""One version of a file's text, and where its characters are in a later one."""

import io
import re
import tokenize
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate

from freezelint.files.source import has_suffix
from freezelint.locations import Span

# Lines first, then whole strings, then words: so a new entry in a list is not taken for a change of its neighbour.
_TOKENS = (
    re.compile(r"[^\n]*\n|[^\n]+"),
    re.compile(r""""[^"\n]*"|'[^'\n]*'|\w+|.""", re.DOTALL),
    re.compile(r"\w+|.", re.DOTALL),
)
_MOST_COMPARISONS = (25_000_000, 100_000, 100_000)
"""For each kind of token. Lines are mostly distinct, which makes them cheap."""


@dataclass(frozen=True)
class Text:
    path: str
    content: str
    """With `\\n` line ends and no byte order mark, as a `Source` has it."""

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.content))]

    def offset(self, line: int, column: int) -> int:
        """Both count from 1. A place past the end of a line, or of the text, is that end."""
        if line > len(self._starts):
            return len(self.content)
        start, end = self.line_around(self._starts[line - 1])
        return min(start + max(0, column - 1), end)

    def offsets(self, span: Span) -> tuple[int, int]:
        return self.offset(span.line, span.column), self.offset(span.end_line, span.end_column)

    def line_and_column(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    def span(self, start: int, end: int) -> Span:
        return Span(*self.line_and_column(start), *self.line_and_column(end))

    def line_around(self, offset: int) -> tuple[int, int]:
        end = self.content.find("\n", offset)
        return self.content.rfind("\n", 0, offset) + 1, len(self.content) if end < 0 else end

    @property
    def data(self) -> bytes:
        """As it would be saved: a Python file may name its encoding."""
        data = self.content.encode(errors="replace")
        if has_suffix(self.path, ".py"):
            with suppress(SyntaxError, LookupError):
                return self.content.encode(tokenize.detect_encoding(io.BytesIO(data).readline)[0], "replace")
        return data


class Moves:
    """The characters that two versions of a text have in common."""

    def __init__(self, old: Text, new: Text) -> None:
        self.old, self.new = old, new
        self._blocks = list(_common_blocks(old.content, new.content))
        self._reversed = [(there, here, size) for here, there, size in self._blocks]

    def forward(self, offset: int) -> int | None:
        """None for a character that was removed."""
        return _moved(self._blocks, offset)

    def backward(self, offset: int) -> int | None:
        """None for a character that was inserted."""
        return _moved(self._reversed, offset)

    def unchanged(self, start: int, end: int) -> tuple[int, int] | None:
        """Where this stretch is now, if nothing in it was edited."""
        now = start if self.old == self.new else self.forward(start)
        if now is None or not self.new.content.startswith(self.old.content[start:end], now):
            return None
        return now, now + end - start


def _moved(blocks: list[tuple[int, int, int]], offset: int) -> int | None:
    if index := bisect_right(blocks, offset, key=lambda block: block[0]):
        here, there, size = blocks[index - 1]
        if offset < here + size:
            return there + offset - here
    return None


def _common_blocks(old: str, new: str, level: int = 0) -> Iterator[tuple[int, int, int]]:
    """The start in each text and the length, in order."""
    before, after = _TOKENS[level].findall(old), _TOKENS[level].findall(new)
    old_at, new_at = [0, *accumulate(map(len, before))], [0, *accumulate(map(len, after))]
    old_done = new_done = 0
    for i, j, count in _common_tokens(before, after, _MOST_COMPARISONS[level]):
        old_gap, new_gap = old[old_done : old_at[i]], new[new_done : new_at[j]]
        if old_gap and new_gap and level + 1 < len(_TOKENS):
            for here, there, size in _common_blocks(old_gap, new_gap, level + 1):
                yield old_done + here, new_done + there, size
        if count:
            yield old_at[i], new_at[j], old_at[i + count] - old_at[i]
        old_done, new_done = old_at[i + count], new_at[j + count]


def _common_tokens(before: list[str], after: list[str], most_comparisons: int) -> Iterator[tuple[int, int, int]]:
    """The last run reaches the end of both, and may be empty."""
    head, tail = common_ends(before, after)
    yield 0, 0, head
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    if len(old) * len(new) <= most_comparisons:
        runs = SequenceMatcher(None, old, new).get_matching_blocks()
        yield from ((head + i, head + j, count) for i, j, count in runs if count)
    yield len(before) - tail, len(after) - tail, tail


def common_ends(before: Sequence[str], after: Sequence[str]) -> tuple[int, int]:
    """How many items the two share at their start, and how many more at their end."""
    shortest, head, tail = min(len(before), len(after)), 0, 0
    while head < shortest and before[head] == after[head]:
        head += 1
    while head + tail < shortest and before[-1 - tail] == after[-1 - tail]:
        tail += 1
    return head, tail
