"""Spells a new pattern for the quotes that stand around its place in a launch file."""

import re
import shlex
from collections.abc import Iterator

from freezelint.files.shell_tokens import DoubleQuoted, Literal, Parameter, Part, Tokens, WordList
from freezelint.files.source import Source, is_makefile

_PLAIN = re.compile(r"[\w.,/:=+-]*")
_STRUCTURE = re.compile(r"""[\s;&|<>(){}'"`#!]""")


def spelled_at(source: Source, line: int, column: int, old: str, new: str) -> str | None:
    """None if no spelling is sure to give `new`."""
    if is_makefile(source.path):
        # Make and the shell both read the text, and a variable's value may end up in any kind of quotes.
        is_name = re.search(r"\$[({]?\w*$", source.line(line)[: column - 1])
        return new if _PLAIN.fullmatch(old + new) and not is_name else None
    offset = sum(len(text) + 1 for text in source.lines[: line - 1]) + column - 1
    tokens = Tokens(source.text + "\n")
    places = [(word.parts, "") for word in tokens.words.values()] + [(parts, "<<") for parts in tokens.inputs.values()]
    quotes = next((found for parts, within in places for found in _quotes_at(offset, parts, within)), None)
    if quotes is None or _PLAIN.fullmatch(new):
        return None if quotes is None else new
    # An `eval` may read the text again, and would take these for parts of the command.
    if _STRUCTURE.findall(new) != _STRUCTURE.findall(old) or quotes == "<<":
        return None
    if quotes == '"':
        return re.sub(r"\$|\\(?=[$\\]|$)", r"\\\g<0>", new)
    return new if quotes == "'" else shlex.quote(new)


def _quotes_at(offset: int, parts: list[Part], within: str) -> Iterator[str]:
    """Gives nothing unless plain text stands there, as opposed to a variable's name or an operator."""
    for part in parts:
        if isinstance(part, Literal) and part.start <= offset < part.end:
            yield within or ("'" if part.is_quoted else "")
        elif isinstance(part, DoubleQuoted):
            yield from _quotes_at(offset, part.parts, within or '"')
        elif isinstance(part, Parameter | WordList):
            inner = part.operands if isinstance(part, Parameter) else [word.parts for word in part.words]
            yield from (found for each in inner for found in _quotes_at(offset, each, within))
