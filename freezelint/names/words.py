"""Compares the words of a pattern with those of a model, for when its dialect or its model is only assumed."""

import re
from collections.abc import Iterable

from freezelint.names.suggest import corrections, gap, is_slip, pieces_of
from freezelint.records.tree import Tree

_LETTERS = re.compile(r"(?<![\\A-Za-z_])[A-Za-z_]+")
_DEFINED_BEFORE = re.compile(r"""(?:[.\"'\[]|(?:class|def|[-,:]) )\w*\Z""")
_DEFINED_AFTER = re.compile(r"\w* ?[=:]")
_LONGEST = 60


def absent_words(pattern: str, tree: Tree) -> list[str]:
    real = _words(tree)
    return [word for word in re.findall(r"[^\W\d]\w*", pattern) if word not in real]


def holds_slip(pattern: str, tree: Tree) -> bool:
    real = _words(tree)
    absent = absent_words(pattern, tree)
    return any(is_slip(word, found) for word in absent for found in corrections(word, real, real.__contains__))


def slips_in(patterns: Iterable[str], names: Iterable[str]) -> set[str]:
    """The words of the patterns that are in no name, though a slip away from a part of one. Numbers do not count."""
    real = {word for name in names for word in _LETTERS.findall(name)}
    text = " ".join(real)
    absent = {word for pattern in patterns for word in _LETTERS.findall(pattern) if word not in text}
    near = {piece for word in real for piece in (word, *pieces_of(word))} if absent else ()
    return {word for word in absent if any(_is_near(word.strip("_"), piece) for piece in near)}


def _is_near(word: str, piece: str) -> bool:
    """One edit is much in a short word, so alone it proves nothing; here the word must also be unheard of."""
    return is_slip(word, piece) or (len(word) == 3 and gap(word, piece) <= 1)


def may_name_a_part(word: str, code: str) -> bool:
    """Whether this code has an attribute, a keyword or a string in which one of the pieces starts with the word."""
    start = code.find(word)
    while start >= 0:
        before, after = code[max(0, start - _LONGEST) : start], code[start : start + _LONGEST]
        is_piece = not (word[0].islower() and before[-1:].isalpha())
        if is_piece and (_DEFINED_BEFORE.search(before) or _DEFINED_AFTER.match(after)):
            return True
        start = code.find(word, start + 1)
    return False


def may_match_otherwise(pattern: str, tree: Tree) -> bool:
    """As a substring, glob or regex, on any kind of name: each of these needs the pattern's words."""
    words = re.findall(r"(?<!\\)\w+", re.sub(r"\[.*?\]|\{.*?\}|\(.*\)", " ", pattern).lower())
    return any(all(word in name.lower() for word in words) for name in (*tree.names("all"), *tree.names("classes")))


def _words(tree: Tree) -> set[str]:
    return {word for name in tree.names("all") + tree.names("classes") for word in name.split(".")}
