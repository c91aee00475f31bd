"""Reads scripts, notebooks and config files as text with `\\n` line ends."""

import io
import os
import re
import stat
import tokenize
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from freezelint.files.notebook import BrokenCell, read_notebook
from freezelint.locations import Location, Span

MAX_SOURCE_BYTES = 20 * 2**20
MAX_NOTEBOOK_BYTES = 500 * 2**20  # Outputs make notebooks large.
PYTHON_SUFFIXES = (".py", ".ipynb")
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
SHELL_SUFFIXES = tuple(".sh .bash .zsh .slurm .slrm .sbatch .sub .pbs .qsub .lsf .bsub .job".split())
_SHELL_SHEBANG = re.compile(r"(\ufeff)?#![^\n]*[/ ](ba|z|da|k)?sh\b")
_BYTE_ORDER_MARKS = {b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16", b"\xef\xbb\xbf": "utf-8-sig"}
_stat = os.stat  # A rehearsal replaces it, and hides the files that its script has removed.


class UnreadableError(Exception):
    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.span = Span(line, column, line, column + 1)

    def location(self, path: str) -> Location:
        return Location(path, self.span)


class FaultError(UnreadableError):
    """A file that trips a fault of freezelint's own. Make it while that exception is being handled."""

    def __init__(self, error: Exception) -> None:
        import traceback

        super().__init__(f"internal error in freezelint: {type(error).__name__}: {error}")
        self.details = traceback.format_exc()


@dataclass
class Source:
    path: str
    text: str
    encoding: str = "utf-8"
    cells: list[tuple[int, int]] = field(default_factory=list)
    """For a notebook: each code cell's number and the line of `text` on which it starts."""
    broken_cells: list[BrokenCell] = field(default_factory=list)

    @property
    def is_launch_file(self) -> bool:
        return holds_commands(self.path, self.text[:100])

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def cell_and_line(self, line: int) -> tuple[int | None, int]:
        for cell, start in reversed(self.cells):
            if start <= line:
                return cell, line - start + 1
        return None, line

    def segment(self, span: Span) -> str:
        lines = self.lines[span.line - 1 : span.end_line]
        if lines:
            lines[-1] = lines[-1][: span.end_column - 1]
            lines[0] = lines[0][span.column - 1 :]
        return "\n".join(lines)


def has_suffix(path: str, suffixes: str | tuple[str, ...]) -> bool:
    """In capitals too, as in `LORA.YAML`."""
    return path.lower().endswith(suffixes)


def is_makefile(path: str) -> bool:
    return os.path.basename(path).lower() in ("makefile", "gnumakefile") or has_suffix(path, ".mk")


def holds_commands(path: str, start: str) -> bool:
    """Whether a file that starts like this is a shell script, a batch file or a Makefile."""
    is_bare = "." not in os.path.basename(path)
    return has_suffix(path, SHELL_SUFFIXES) or is_makefile(path) or (is_bare and bool(_SHELL_SHEBANG.match(start)))


def is_too_large(config: str) -> bool:
    return os.path.isfile(config) and os.path.getsize(config) > MAX_SOURCE_BYTES


def is_test_file(path: str) -> bool:
    return os.path.basename(path).startswith("test_")


def read_bytes(path: str) -> bytes:
    limit = MAX_NOTEBOOK_BYTES if has_suffix(path, ".ipynb") else MAX_SOURCE_BYTES
    try:
        status = _stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableError("not a regular file")
        if status.st_size > limit:
            raise UnreadableError(f"larger than the limit of {limit // 2**20} MB")
        with io.FileIO(path) as file:
            return file.readall()
    except OSError as error:
        raise UnreadableError(error.strerror or str(error)) from error


def read_source(path: str, data: bytes | None = None, parses_newer: Callable[[str], bool] = lambda _: False) -> Source:
    """`parses_newer` accepts a notebook's cell in syntax that this interpreter does not know."""
    data = read_bytes(path) if data is None else data
    if holds_commands(path, data[:100].decode(errors="replace")):
        return Source(path, *decode_leniently(data))
    text, encoding = decode(data, is_python=not has_suffix(path, (".ipynb", *CONFIG_SUFFIXES)))
    if not has_suffix(path, ".ipynb"):
        return Source(path, text, encoding)
    try:
        code, cells, broken = read_notebook(text, parses_newer)
    except ValueError as error:
        raise UnreadableError(str(error)) from error
    return Source(path, code, encoding, cells, broken)


def decode(data: bytes, is_python: bool = False) -> tuple[str, str]:
    """The text, with `\\n` line ends, and the encoding in which a fix writes the same bytes back."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8")
    if is_python and encoding == "utf-16":
        raise UnreadableError("saved as UTF-16, which Python cannot run; save it as UTF-8")
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0] if is_python else encoding
        return io.TextIOWrapper(io.BytesIO(data), encoding).read(), encoding
    except (SyntaxError, LookupError, UnicodeError) as error:
        if is_python and _is_foreign_only_in_comments(data):  # Python imports such a module.
            return io.TextIOWrapper(io.BytesIO(data), "latin-1").read(), "latin-1"
        if isinstance(error, UnicodeDecodeError):
            problem = f"not valid {encoding}: byte 0x{error.object[error.start]:02x}; save it as UTF-8"
            raise UnreadableError(problem, error.object.count(b"\n", 0, error.start) + 1) from error
        raise UnreadableError(str(error)) from error


def decode_leniently(data: bytes) -> tuple[str, str]:
    """The shell takes any bytes."""
    try:
        return decode(data)
    except UnreadableError:
        return io.TextIOWrapper(io.BytesIO(data), "latin-1").read(), "latin-1"


def _is_foreign_only_in_comments(data: bytes) -> bool:
    with suppress(tokenize.TokenError, SyntaxError):
        tokens = tokenize.generate_tokens(io.StringIO(data.decode("latin-1"), newline=None).readline)
        return not data.isascii() and all(token.string.isascii() or token.type == tokenize.COMMENT for token in tokens)
    return False
