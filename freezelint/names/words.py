"""Compares the words of a pattern with those of a model, for when its dialect or its model is only assumed."""

import re
from collections.abc import Iterable

from freezelint.names.suggest import corrections, gap, is_slip, pieces_of
from freezelint.records.tree import Tree

_LETTERS = re.compile(r"(?<![\\A-Za-z_])[A-Za-z_]+")


def words_in(pattern: str) -> list[str]:
    """Without numbers, and without the letters of escapes such as `\\d`."""
    return re.findall(r"[^\W\d]\w*", re.sub(r"\\.", " ", pattern))


def absent_words(pattern: str, tree: Tree) -> list[str]:
    real = _words(tree)
    return [word for word in words_in(pattern) if word not in real]


def holds_slip(pattern: str, tree: Tree) -> bool:
    real = _words(tree)
    absent = absent_words(pattern, tree)
    return any(is_slip(word, found) for word in absent for found in corrections(word, real, real.__contains__))


def has_slip(pattern: str, names: Iterable[str]) -> bool:
    """Whether one of its words is in no name, though a slip away from a piece of one. Numbers do not count."""
    real = {word for name in names for word in _LETTERS.findall(name)}
    text = " ".join(real)
    absent = [word.strip("_") for word in _LETTERS.findall(pattern) if word not in text]
    pieces = {piece for word in real for piece in (word, word.removesuffix("s"), *pieces_of(word))} if absent else ()
    return any(
        is_slip(word, piece) or (len(word) == 3 and gap(word, piece) <= 1) for word in absent for piece in pieces
    )


def may_match_otherwise(pattern: str, tree: Tree) -> bool:
    """As a substring, glob or regex, on any kind of name: each of these needs the pattern's words."""
    words = re.findall(r"(?<!\\)\w+", re.sub(r"\[.*?\]|\{.*?\}|\(.*\)", " ", pattern).lower())
    return any(all(word in name.lower() for word in words) for name in (*tree.names("all"), *tree.names("classes")))


def _words(tree: Tree) -> set[str]:
    return {word for name in tree.names("all") + tree.names("classes") for word in name.split(".")}
