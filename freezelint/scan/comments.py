"""Reads suppressions and model hints from comments."""

import io
import re
import tokenize
from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

from freezelint.files.shell_tokens import Tokens
from freezelint.files.source import PYTHON_SUFFIXES, Source, has_suffix, is_makefile
from freezelint.locations import Span
from freezelint.records.sites import Ignore, ModelHint

_IGNORE = re.compile(
    r"#\s*freezelint\s*:\s*ignore\b(?![-_])(?:\s*\[(?P<listed>[^\]]*)\]|(?P<bare>(?:[\s,]+[Ff][Zz]\w*)+))?"
)
_NOQA = re.compile(r"#\s*noqa\s*:\s*((?:[A-Z]+\d+[\s,]*)+)", re.IGNORECASE)
_MODEL = re.compile(r"#\s*freezelint\s*:\s*(?P<file>file-)?model\s*=\s*[\"']?(?P<model>[^\s\"'(]+(?:\([^#]*\))?)[\"']?")


class _Comment(NamedTuple):
    text: str
    line: int
    column: int
    first_line: int
    last_line: int

    def span(self, found: re.Match[str]) -> Span:
        return Span(self.line, self.column + found.start(), self.line, self.column + found.end())


def read_comments(source: Source) -> tuple[list[Ignore], list[ModelHint]]:
    ignores, hints = [], []
    for comment in _comments(source):
        covered = (comment.first_line, comment.last_line)
        if found := _IGNORE.search(comment.text):
            codes = re.findall(r"\w+", (found["listed"] or found["bare"] or "").upper())
            ignores.append(Ignore(comment.span(found), *covered, codes))
        if (found := _NOQA.search(comment.text)) and (codes := re.findall(r"FZ\d+", found[1].upper())):
            ignores.append(Ignore(comment.span(found), *covered, codes))
        if found := _MODEL.search(comment.text):
            lines = (1, len(source.lines)) if found["file"] else covered
            hints.append(ModelHint(comment.span(found), *lines, found["model"]))
    return ignores, hints


def _comments(source: Source) -> Iterator[_Comment]:
    if source.is_launch_file:
        return _make_comments(source) if is_makefile(source.path) else _shell_comments(source)
    return _python_comments(source) if has_suffix(source.path, PYTHON_SUFFIXES) else _config_comments(source)


def _python_comments(source: Source) -> Iterator[_Comment]:
    """A comment covers the statement that it is in or before. Beside one entry of a list it covers that line."""
    waiting: list[tokenize.TokenInfo] = []
    first_line = 0
    try:
        for token in tokenize.generate_tokens(io.StringIO(source.text).readline):
            if token.type == tokenize.COMMENT:
                waiting.append(token)
            elif token.type in (tokenize.NEWLINE, tokenize.ENDMARKER):
                for comment in waiting:
                    line, column = comment.start
                    covered = (first_line or line, token.start[0])
                    if first_line < line < token.start[0] and re.fullmatch(r"\s*\w?[\"'].*", source.line(line)):
                        covered = (line, line)
                    yield _Comment(comment.string, line, column + 1, *covered)
                waiting, first_line = [], 0
            elif not first_line and token.type not in (tokenize.NL, tokenize.INDENT, tokenize.DEDENT):
                first_line = token.start[0]
    except (tokenize.TokenError, SyntaxError):
        pass
    # This interpreter lost its way in newer syntax, so the ends of the last statements are not known.
    for comment in waiting:
        line, column = comment.start
        is_alone = not source.line(line)[:column].strip()
        yield _Comment(comment.string, line, column + 1, line, line + is_alone)


def _config_comments(source: Source) -> Iterator[_Comment]:
    """A comment covers its line, or the next one, with what is nested below it."""
    for number, line in enumerate(source.lines, 1):
        if ("freezelint" in line or "FZ" in line.upper()) and (found := re.search(r"(?:^|\s)(#.*)", line)):
            first = last = number if line[: found.start(1)].strip() else number + 1
            indent = len(source.line(first)) - len(source.line(first).lstrip(" \t"))
            opens_list = source.line(first).split("#")[0].rstrip().endswith(":")
            while re.match(
                rf"[ \t]{{{indent + 1},}}\S" + (rf"| {{{indent}}}- " if opens_list else ""), source.line(last + 1)
            ):
                last += 1
            yield _Comment(found[1], number, found.start(1) + 1, first, last)


def _shell_comments(source: Source) -> Iterator[_Comment]:
    """A comment covers all lines of the command that it ends or stands before. In an array it covers one line."""
    tokens = Tokens(source.text + "\n")
    starts = [0, *(found.end() for found in re.finditer("\n", tokens.source))]
    last_lines = [bisect(starts, end - 1) for end in tokens.line_ends]
    for comment in tokens.comments:
        line = bisect(starts, comment.start)
        column = comment.start - starts[line - 1]
        first = last = line if source.line(line)[:column].strip() else _next_code_line(source, line)
        if comment.stop + 1 in tokens.line_ends:
            before = source.line(line - 1)
            first = line if before.endswith("\\") and not before.lstrip().startswith("#") else first
            last = next((end for end in last_lines if end >= first), first)
            first = max((end for end in last_lines if end < first), default=0) + 1
        yield _Comment(tokens.source[comment], line, column + 1, first, last)


def _make_comments(source: Source) -> Iterator[_Comment]:
    """As in a shell script. Above a rule, a comment covers its recipe."""
    for number, line in enumerate(source.lines, 1):
        if found := re.search(r"(?:^|\s)@?(#.*)", line):
            first = last = number if line[: found.start()].strip() else _next_code_line(source, number)
            while source.line(first - 1).endswith("\\"):
                first -= 1
            is_rule = not source.line(first).startswith("\t")
            while source.line(last).endswith("\\") or (is_rule and source.line(last + 1).startswith("\t")):
                last += 1
            yield _Comment(found[1], number, found.start(1) + 1, first, last)


def _next_code_line(source: Source, after: int) -> int:
    numbers = range(after + 1, len(source.lines) + 1)
    return next((number for number in numbers if re.match(r"\s*(?!@?#)\S", source.line(number))), after)
