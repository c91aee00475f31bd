"""Compares the words of a pattern with those of a model, for when its dialect or its model is only assumed."""

import re

from freezelint.names.suggest import corrections, is_slip
from freezelint.names.tree import Tree


def absent_words(pattern: str, tree: Tree) -> list[str]:
    real = _words(tree)
    return [word for word in re.findall(r"[^\W\d]\w*", pattern) if word not in real]


def holds_slip(pattern: str, tree: Tree) -> bool:
    real = _words(tree)
    absent = absent_words(pattern, tree)
    return any(is_slip(word, found) for word in absent for found in corrections(word, real, real.__contains__))


def may_match_otherwise(pattern: str, tree: Tree) -> bool:
    """As a substring, glob or regex, on any kind of name: each of these needs the pattern's words."""
    words = re.findall(r"(?<!\\)\w+", re.sub(r"\[.*?\]|\{.*?\}|\(.*\)", " ", pattern).lower())
    return any(all(word in name.lower() for word in words) for name in (*tree.names("all"), *tree.names("classes")))


def _words(tree: Tree) -> set[str]:
    return {word for name in tree.names("all") + tree.names("classes") for word in name.split(".")}
