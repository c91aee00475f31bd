"""Lays out the rows of a tree in columns, within a terminal's width."""

import re
import textwrap
from typing import NamedTuple

from freezelint.report.terminal import Paint, width_of

_GAP = "  "
_NARROWEST_LABEL = 28
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Cell(NamedTuple):
    text: str
    style: str = ""
    name: str = ""
    """Written before the text when it stands under no heading."""


class Row(NamedTuple):
    branch: str
    """The lines of the tree that lead to the label."""
    below: str
    """The lines of the tree that pass below it."""
    label: Cell
    figures: list[Cell]
    """The state, then numbers, of which a narrow terminal loses the last."""
    details: list[Cell]
    """In a narrow terminal these move to a line of their own."""
    remark: Cell = Cell("")


def lay_out(headings: Row, rows: list[Row], columns: int | None, paint: Paint) -> list[str]:
    rows = [headings, *rows]
    label = max(width_of(row.branch + row.label.text) for row in rows)
    figures, details = _widths([row.figures for row in rows]), _widths([row.details for row in rows])
    if columns is not None:
        narrowest = min(label, _NARROWEST_LABEL)
        if narrowest + _span(figures[:-1]) + _span(details) > columns:
            details = []
        while len(figures) > 1 and narrowest + _span(figures) + _span(details) > columns:
            figures.pop()
        label = max(8, min(label, columns - _span(figures) - _span(details)))
    lines = []
    for row in rows:
        too_deep = max(0, len(row.branch) - label * 2 // 3)
        branch, below = row.branch[too_deep:], row.below[too_deep:]
        first, *rest = _pieces(row.label.text, label - len(branch))
        line = paint("dim", branch) + _padded(Cell(first, row.label.style), label - len(branch), paint)
        for index, (cell, width) in enumerate(zip(row.figures, figures, strict=False)):
            line += _GAP + _padded(cell, width, paint, is_number=index > 0)
        for cell, width in zip(row.details, details, strict=False):
            line += _GAP + _padded(cell, width, paint) if width else ""
        moved = [] if details or row is headings else list(row.details)
        # A remark follows the last column, or else takes the room of empty ones.
        needed = width_of(_GAP + row.remark.text)
        starts = [each for each in (line, line.rstrip()) if not columns or _visible_width(each) + needed <= columns]
        if starts:
            line = starts[0] + _GAP + paint(row.remark.style, row.remark.text)
        else:
            moved.append(row.remark)
        lines.append(line.rstrip())
        lines += [paint("dim", below[: len(branch)]) + paint(row.label.style, piece) for piece in rest]
        text = _GAP.join(f"{cell.name} {cell.text}".lstrip() for cell in moved if cell.text)
        lines += [paint("dim", below + piece) for piece in textwrap.wrap(text, max(8, (columns or 0) - len(below)))]
    return lines


def _visible_width(line: str) -> int:
    return width_of(_COLOUR.sub("", line))


def _widths(rows: list[list[Cell]]) -> list[int]:
    """A column with nothing but its heading takes no room."""
    return [
        max(width_of(cell.text) for cell in column) if any(cell.text for cell in column[1:]) else 0
        for column in zip(*rows, strict=True)
    ]


def _span(widths: list[int]) -> int:
    return sum(len(_GAP) + width for width in widths if width)


def _padded(cell: Cell, width: int, paint: Paint, is_number: bool = False) -> str:
    padding, text = " " * (width - width_of(cell.text)), paint(cell.style, cell.text)
    return padding + text if is_number else text + padding


def _pieces(label: str, width: int) -> list[str]:
    """A long name is broken after a dot, comma or underscore where there is one, and never cut short."""
    pieces = []
    while width_of(label) > width:
        fitting = max(end for end in range(1, len(label) + 1) if end == 1 or width_of(label[:end]) <= width)
        breaks = [end for end in range(2, fitting + 1) if label[end - 1] in ".,_(" and label[end : end + 1] != "."]
        end = max((end for end in breaks if label[end - 2 : end] != ".."), default=fitting)
        pieces.append(label[:end])
        label = label[end:]
    return [*pieces, label]
