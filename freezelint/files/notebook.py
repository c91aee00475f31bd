"""Turns a Jupyter notebook into one Python text whose lines map back to cells."""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Iterator
from itertools import pairwise

from freezelint.files.source import Source, UnreadableError, newer_parsers, normalise_line_ends

_CELL_MAGICS_WITH_PYTHON = ("%%time", "%%capture", "%%prun", "%%wandb")
_ESCAPE = re.compile(r"(\s*)(?:[!%?]|[\w.]+\?+\s*$|(?:pip3?|conda|cd|ls|pwd|cat|mkdir|rm|cp|mv)(?:\s+[-\w./~\"']|$))")
_LEFT_OUT = "#~ "
_CAPTURE = re.compile(r"(\s*[\w, ]+=\s*)[!%]")
_TIMED = re.compile(r"(\s*)%time\s+(?=\S)")
_CELL_TYPES = ("code", "markdown", "raw")
_MAY_BE_NEWER = re.compile(r"""\b[rR]?[fFtT][rR]?["']|\bexcept\b|\b(?:type|def|class) +\w+ *[\[=]|[\[,:] *\*""")


def notebook_source(path: str, text: str) -> Source:
    try:
        notebook = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"not a notebook: {error}") from error
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise UnreadableError("not a notebook in format 4: it has no list of cells")
    lines: list[str] = []
    cells = []
    for number, cell in enumerate(notebook["cells"], 1):
        if not isinstance(cell, dict) or cell.get("cell_type") not in _CELL_TYPES:
            raise UnreadableError(f"not a notebook: cell {number} is not of the type code, markdown or raw")
        if cell["cell_type"] == "code":
            cells.append((number, len(lines) + 1))
            lines += _python_lines(cell_text(cell))
    return Source(path, "\n".join(lines) + "\n", cells=cells)


def cell_text(cell: dict[str, object]) -> str:
    source = cell.get("source") or ""
    return normalise_line_ends("".join(map(str, source)) if isinstance(source, list) else str(source))


def _python_lines(cell: str) -> list[str]:
    lines = cell.split("\n")
    if _parses(cell):
        return lines
    start = cell.lstrip()
    if start.startswith("%%") and not start.startswith(_CELL_MAGICS_WITH_PYTHON):
        return [""] * len(lines)
    # IPython forgives a cell that is indented as a whole.
    cleaned = _without_escapes(textwrap.dedent(cell).split("\n"))
    for candidate in (cleaned, [cleaned[0].lstrip(), *cleaned[1:]]):
        if _parses("\n".join(candidate)):
            return candidate
    if _MAY_BE_NEWER.search(text := "\n".join(cleaned)) and any(parses(text) for parses in newer_parsers):
        return cleaned
    # A cell that does not parse fails alone in Jupyter too; the others still run.
    return [_LEFT_OUT + line for line in cleaned]


def broken_cells(source: Source) -> Iterator[tuple[str, UnreadableError]]:
    """The text of each cell that was left out since it does not parse, and its error."""
    starts = [start for _, start in source.cells]
    for start, end in pairwise([*starts, len(source.lines)]):
        if source.line(start).startswith(_LEFT_OUT):
            text = "\n".join(source.line(number).removeprefix(_LEFT_OUT) for number in range(start, end))
            if error := _syntax_error(text):
                line = min(start + (error.lineno or 1), end) - 1
                yield text, UnreadableError(f"syntax error: {error.msg}", line)


def _without_escapes(lines: list[str]) -> list[str]:
    kept: list[str] = []
    continued = False
    for line in lines:
        if continued:
            python = ""
        elif timed := _TIMED.match(line):
            python = timed[1] + line[timed.end() :]
        elif (escape := _ESCAPE.match(line)) and _starts_statement(kept):
            python = escape[1] + "pass"
        elif capture := _CAPTURE.match(line):
            python = capture[1] + "[]"
        else:
            python = line
        continued = python != line and line.endswith("\\")
        kept.append(python)
    return kept


def _starts_statement(before: list[str]) -> bool:
    """Whether the next line lies outside brackets and strings, where `%` and `!=` are operators or text."""
    text = "\n".join(before)
    if text.count('"""') % 2 or text.count("'''") % 2:
        return False
    code = re.sub(r"\"\"\".*?\"\"\"|'''.*?'''|\"[^\"\n]*\"|'[^'\n]*'|#[^\n]*", "", text, flags=re.DOTALL)
    return sum(map(code.count, "([{")) <= sum(map(code.count, ")]}"))


def _parses(text: str) -> bool:
    return _syntax_error(text) is None


def _syntax_error(text: str) -> SyntaxError | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))
    return None
