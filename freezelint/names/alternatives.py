"""Splits a regex or glob at its `|`, so that a live alternative cannot hide a dead one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_INLINE_FLAGS = re.compile(r"\(\?[aiLmsux]+\)")
_LEADING_EXCLUSIONS = re.compile(r"(\(\?[aiLmsu]+\))?\^?(?=\(\?!)")
_ENDS = re.compile(r"^(\^|\.[*+]\??|\\[.b])+|(\$|\.[*+]|\\[.b])+$")
_PLAIN = re.compile(r"(\w|\\?\.)+")
_GROUP_START = re.compile(r"\((?:\?:|\?P<\w+>|(?!\?))")


class Alternative(NamedTuple):
    text: str
    """As it is written."""
    pattern: str
    """A whole pattern that matches through this alternative alone."""


def alternatives(dialect: str, pattern: str, flags: int = 0) -> list[Alternative]:
    """The top-level alternatives, or the pattern itself."""
    whole = [Alternative(pattern, pattern)]
    if "|" not in pattern or not _has_alternation(dialect, pattern, flags):
        return whole
    inline = _INLINE_FLAGS.match(pattern) if dialect.startswith("regex") else None
    prefix = inline[0] if inline else ""
    body = pattern[len(prefix) :]
    parts = [Alternative(part, prefix + part) for part in _split(body) if part]
    if len(parts) > 1:
        return parts
    # In `^(head|neck)$` and `@(head|neck)` the group is all there is.
    for start, end in _groups(dialect, body):
        if re.fullmatch(r"\^?(\(|\(\?:)|@\(", body[:start]) and body[end:] in (")", ")$"):
            return [Alternative(part, prefix + body[:start] + part + body[end:]) for part in _split(body[start:end])]
    return whole


def inner_alternatives(dialect: str, pattern: str, flags: int = 0) -> list[Alternative]:
    """The alternatives inside groups, as in `.*\\.(q_proj|v_proj)`."""
    if "|" not in pattern or not _has_alternation(dialect, pattern, flags):
        return []
    return [
        Alternative(part, pattern[:start] + part + pattern[end:])
        for start, end in _groups(dialect, pattern)
        if len(parts := _split(pattern[start:end])) > 1
        for part in parts
        if _PLAIN.fullmatch(part)
    ]


def excluded_alternatives(dialect: str, pattern: str, flags: int = 0) -> list[Alternative]:
    """What a leading `(?!.*(visual|merger))` keeps out, each as a pattern that matches those very names."""
    start = _LEADING_EXCLUSIONS.match(pattern)
    if not dialect.startswith("regex") or not start or not _has_alternation(dialect, pattern, flags):
        return []
    found, position = [], start.end()
    closings = [at for at, char, depth in _structure(pattern) if char == ")" and depth == 0]
    while pattern.startswith("(?!", position) and (end := next((at for at in closings if at > position), None)):
        for part in _split(pattern[position + 3 : end]):
            for each in inner_alternatives(dialect, part, flags) or [Alternative(_ENDS.sub("", part), part)]:
                found.append(Alternative(each.text, f"{start[0]}(?={each.pattern}).*"))
        position = end + 1
    return [each for each in found if _PLAIN.fullmatch(each.text)]


def _has_alternation(dialect: str, pattern: str, flags: int) -> bool:
    if dialect.startswith("regex"):
        # Removing an alternative renumbers the groups, and verbose mode allows `|` in comments.
        return not (flags & re.VERBOSE or re.search(r"\\[1-9]|\(\?P=|\(\?\(|\(\?[a-zA-Z]*x", pattern))
    if dialect.startswith("wcmatch"):
        from wcmatch import fnmatch

        return bool(flags & fnmatch.SPLIT) and not flags & fnmatch.NEGATE
    return dialect == "glob"


def _structure(pattern: str) -> Iterator[tuple[int, str, int]]:
    """Each `(`, `)` and `|` that is not escaped or in a set, with its position and the depth outside it."""
    depth = 0
    for token in re.finditer(r"\\.|\[[\^!]?\]?(?:\\.|[^\]\\])*\]|[()|]", pattern, re.DOTALL):
        if token[0] == ")":
            depth -= 1
        if token[0] in "()|":
            yield token.start(), token[0], depth
        if token[0] == "(":
            depth += 1


def _split(pattern: str) -> list[str]:
    cuts = [position for position, char, depth in _structure(pattern) if char == "|" and depth == 0]
    return [pattern[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(pattern)], strict=True)]


def _groups(dialect: str, pattern: str) -> Iterator[tuple[int, int]]:
    """The insides of the outermost groups that must match: no lookaround, negation or optional group."""
    opened = 0
    for position, char, depth in _structure(pattern):
        if depth == 0 and char == "(":
            opened = position
        elif depth == 0 and char == ")":
            if not dialect.startswith("regex"):
                if pattern[opened - 1 : opened] in ("@", "+"):
                    yield opened + 1, position
            elif (start := _GROUP_START.match(pattern, opened)) and pattern[position + 1 : position + 2] not in (
                "?",
                "*",
            ):
                yield start.end(), position
