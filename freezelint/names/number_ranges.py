"""`[0-15]` looks like a range of numbers. To a regex or a glob it is one character: 0 to 1, or 5."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

_NUMBERS = re.compile(r"(?<![\\\d\]])\[(\d{1,3}(?:-\d{1,3})?(?:[,|] ?\d{1,3}(?:-\d{1,3})?)*)\](?![\d\[+*{])")
_OTHER_REGEXES = ("axolotl", "peft-layer-list", "skip-modules", "star-search", "substring-or-regex")
_GLOBS = ("glob", "wcmatch", "wcmatch-glob", "fnmatch", "segment-fnmatch")


class NumberRange(NamedTuple):
    written: str
    """With its brackets."""
    numbers: list[int]
    """Those that a reader takes it for."""


def is_regex(dialect: str) -> bool:
    return dialect.startswith("regex") or dialect in _OTHER_REGEXES


def ranges_in(dialect: str, pattern: str) -> Iterator[NumberRange]:
    """The sets of characters that read as rising numbers, one of which has several digits."""
    for found in _NUMBERS.finditer(pattern) if is_regex(dialect) or dialect in _GLOBS else ():
        entries = [entry.strip().split("-") for entry in re.split("[,|]", found[1])]
        ends = [end for entry in entries for end in entry]
        values = [int(end) for end in ends]
        # `[135]` is three digits, and so is the end of `[0-012]`.
        if len(ends) > 1 and values == sorted(values) and values[-1] >= 10 and ends == list(map(str, values)):
            numbers = {number for entry in entries for number in range(int(entry[0]), int(entry[-1]) + 1)}
            yield NumberRange(found[0], sorted(numbers))


def choices_for(numbers: list[int]) -> list[str]:
    """`[0-9]` and `1[0-5]`, which regexes and globs read alike. The numbers are sorted."""
    choices = []
    for tens, group in groupby(numbers, key=lambda number: number // 10):
        digits = "".join(str(number % 10) for number in group)
        if len(digits) > 2 and digits in "0123456789":
            digits = f"{digits[0]}-{digits[-1]}"
        choices.append(f"{tens or ''}{digits if len(digits) == 1 else f'[{digits}]'}")
    return choices


def spellings_of(dialect: str, numbers: list[int]) -> list[str]:
    """As one group, shortest first. Not every kind of glob has groups, so try them out."""
    choices = choices_for(numbers)
    if is_regex(dialect):
        group = choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})"
        return [group, group + r"(?!\d)", rf"(?<!\d){group}(?!\d)"]
    return choices if len(choices) == 1 else [f"@({'|'.join(choices)})", f"{{{','.join(choices)}}}"]
