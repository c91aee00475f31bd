"""Turns a Jupyter notebook into one Python text whose lines map back to cells."""

import json
import re
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from freezelint.files.syntax_tree import syntax_error

_CELL_MAGICS_WITH_PYTHON = ("%%time", "%%capture", "%%prun", "%%wandb")
_ESCAPE = re.compile(r"(\s*)(?:[!%?]|[\w.]+\?+\s*$|(?:pip3?|conda|cd|ls|pwd|cat|mkdir|rm|cp|mv)(?:\s+[-\w./~\"']|$))")
_LEFT_OUT = "#~ "
_CAPTURE = re.compile(r"(\s*[\w, ]+=\s*)[!%]")
_TIMED = re.compile(r"(\s*)%time\s+(?=\S)")
_CELL_TYPES = ("code", "markdown", "raw")
_MAY_BE_NEWER = re.compile(r"""\b[rR]?[fFtT][rR]?["']|\bexcept\b|\b(?:type|def|class) +\w+ *[\[=]|[\[,:] *\*""")


class BrokenCell(NamedTuple):
    """It does not parse, so it fails alone in Jupyter too, and the others still run."""

    text: str
    problem: str
    line: int


def read_notebook(
    text: str, parses_newer: Callable[[str], bool]
) -> tuple[str, list[tuple[int, int]], list[BrokenCell]]:
    """Its code, each code cell's number and first line, and the cells that are left out. Raises ValueError."""
    try:
        notebook = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not a notebook: {error}") from error
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise ValueError("not a notebook in format 4: it has no list of cells")
    lines: list[str] = []
    cells, broken = [], []
    for number, cell in enumerate(notebook["cells"], 1):
        if not isinstance(cell, dict) or cell.get("cell_type") not in _CELL_TYPES:
            raise ValueError(f"not a notebook: cell {number} is not of the type code, markdown or raw")
        if cell["cell_type"] == "code":
            cells.append((number, len(lines) + 1))
            code, fault = _python_lines(_cell_text(cell), parses_newer)
            if fault:
                line = len(lines) + min(fault.lineno or 1, len(code))
                broken.append(BrokenCell("\n".join(code), f"syntax error: {fault.msg}", line))
            lines += [_LEFT_OUT + line for line in code] if fault else code
    return "\n".join(lines) + "\n", cells, broken


def _cell_text(cell: dict[str, object]) -> str:
    source = cell.get("source") or ""
    return "".join(map(str, source)) if isinstance(source, list) else str(source)


def _python_lines(cell: str, parses_newer: Callable[[str], bool]) -> tuple[list[str], SyntaxError | None]:
    lines = re.split(r"\r\n?|\n", cell)
    if not syntax_error(cell):
        return lines, None
    start = cell.lstrip()
    if start.startswith("%%") and not start.startswith(_CELL_MAGICS_WITH_PYTHON):
        return [""] * len(lines), None
    # IPython forgives a cell that is indented as a whole.
    cleaned = _without_escapes(textwrap.dedent("\n".join(lines)).split("\n"))
    for candidate in (cleaned, [cleaned[0].lstrip(), *cleaned[1:]]):
        if not syntax_error("\n".join(candidate)):
            return candidate, None
    text = "\n".join(cleaned)
    return cleaned, None if _MAY_BE_NEWER.search(text) and parses_newer(text) else syntax_error(text)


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
