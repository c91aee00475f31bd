"""Refuses code that libcst would take minutes to read, or would crash on: its parser has no limit on nesting."""

import re

from freezelint.files.source import UnreadableError

MOST_CHARACTERS = 2**20
MOST_CHAINED = 1000
_TOKEN = re.compile(
    r"""#.*|\\\n|\"\"\"(?:[^\\]|\\[\s\S])*?\"\"\"|'''(?:[^\\]|\\[\s\S])*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
    r"|(?P<opens>[(\[{])|(?P<closes>[)\]}])|(?P<ends>[,;\n])|(?P<links>[-+*/%|&^@~.]|\b(?:and|or|not|if|lambda)\b)"
)


def require_within_bounds(text: str, lines: list[int] | None = None) -> None:
    """`lines` gives the source's number for each line of an excerpt."""
    if len(text) > MOST_CHARACTERS:
        raise UnreadableError(f"the code around its sites is larger than the limit of {MOST_CHARACTERS >> 20} MB")
    depth = 0
    outside: list[int] = []
    for token in _TOKEN.finditer(text) if len(text) > MOST_CHAINED else ():
        if token.lastgroup in ("opens", "links"):
            depth += 1
            outside += [depth] if token.lastgroup == "opens" else []
        elif token.lastgroup == "closes" and outside:
            depth = outside.pop()
        elif token.lastgroup == "ends" and not (outside and token[0] == "\n"):
            depth = outside[-1] if outside else 0
        if depth > MOST_CHAINED:
            index = text.count("\n", 0, token.start())
            raise UnreadableError(
                f"an expression chains more than {MOST_CHAINED:,} operations", lines[index] if lines else index + 1
            )
