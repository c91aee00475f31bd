"""Reads scripts, notebooks and config files as text with `\\n` line ends."""

import io
import os
import re
import stat
import tokenize
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

from freezelint.locations import Location, Span

MAX_SOURCE_BYTES = 20 * 2**20
MAX_NOTEBOOK_BYTES = 500 * 2**20  # Outputs make notebooks large.
PYTHON_SUFFIXES = (".py", ".ipynb")
_DEFINITION = re.compile(r"^(?:class|def) (\w+).*(?:\n(?:[ \t)#].*)?$)*", re.MULTILINE)
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_stat = os.stat  # A rehearsal replaces it, and hides the files that its script has removed.

newer_parsers: list[Callable[[str], bool]] = []
"""The scanner adds libcst, which knows syntax that the linter's interpreter does not. A worker goes by its own."""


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


_edited: dict[str, bytes] = {}


@contextmanager
def pretending(contents: dict[str, bytes]) -> Iterator[None]:
    """Reads these contents in place of the files', so that a fix can be checked before it is written."""
    _edited.update(contents)
    try:
        yield
    finally:
        _edited.clear()


def edited_files() -> dict[str, str]:
    return {path: data.decode("latin-1") for path, data in _edited.items()}


def has_suffix(path: str, suffixes: str | tuple[str, ...]) -> bool:
    """In capitals too, as in `LORA.YAML`."""
    return path.lower().endswith(suffixes)


def is_too_large(config: str) -> bool:
    return os.path.isfile(config) and os.path.getsize(config) > MAX_SOURCE_BYTES


def is_test_file(path: str) -> bool:
    return os.path.basename(path).startswith("test_")


def read_bytes(path: str) -> bytes:
    if path in _edited:
        return _edited[path]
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


def read_source(path: str, data: bytes | None = None) -> Source:
    data = read_bytes(path) if data is None else data
    try:
        return _decoded(path, data)
    except UnreadableError:
        if has_suffix(path, ".py") and _is_foreign_only_in_comments(data):
            # Python imports such a module. In Latin-1, a fix writes the same bytes back.
            return Source(path, normalise_line_ends(data.decode("latin-1")), "latin-1")
        raise


def _is_foreign_only_in_comments(data: bytes) -> bool:
    with suppress(tokenize.TokenError, SyntaxError):
        tokens = tokenize.generate_tokens(io.StringIO(data.decode("latin-1"), newline=None).readline)
        return not data.isascii() and all(token.string.isascii() or token.type == tokenize.COMMENT for token in tokens)
    return False


def _decoded(path: str, data: bytes) -> Source:
    encoding = _encoding_of(path, data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"not valid {encoding}: byte 0x{error.object[error.start]:02x}; save it as UTF-8"
        raise UnreadableError(problem, line) from error
    except (LookupError, UnicodeError) as error:
        raise UnreadableError(str(error)) from error
    if has_suffix(path, ".ipynb"):
        from freezelint.files.notebook import notebook_source

        return notebook_source(path, text)
    return Source(path, normalise_line_ends(text), encoding)


def normalise_line_ends(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text) if "\r" in text else text


def _encoding_of(path: str, data: bytes) -> str:
    if has_suffix(path, (".ipynb", *CONFIG_SUFFIXES)):
        if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
            return "utf-16"
        return "utf-8-sig" if data.startswith(b"\xef\xbb\xbf") else "utf-8"
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        raise UnreadableError("saved as UTF-16, which Python cannot run; save it as UTF-8")
    try:
        return tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    except SyntaxError as error:
        raise UnreadableError(str(error)) from error


def definitions(text: str) -> dict[str, str]:
    """The text of each top-level class and function, found without parsing."""
    return {found[1]: found[0] for found in _DEFINITION.finditer(text)}
