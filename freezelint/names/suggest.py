"""Finds the real names nearest to a pattern that matches nothing."""

import re
from collections.abc import Callable, Iterable

from freezelint.records.findings import quoted

_WORD = re.compile(r"(?<!\\)[^\W\d]\w*")
_MOST = 3


def distance(left: str, right: str) -> int:
    """Edits between two words, with a swap of neighbours counted as one."""
    before: list[int] = []
    previous = list(range(len(right) + 1))
    for i, a in enumerate(left, 1):
        row = [i]
        for j, b in enumerate(right, 1):
            cost = min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (a != b))
            if i > 1 and j > 1 and a == right[j - 2] and left[i - 2] == b:
                cost = min(cost, before[j - 2] + 1)
            row.append(cost)
        before, previous = previous, row
    return previous[-1]


def gap(written: str, real: str) -> float:
    """How far a word is from a real one, where case and underscores count for little."""
    if written.lower().replace("_", "") == real.lower().replace("_", ""):
        return 0.5 if written != real else 0
    return distance(written.lower(), real.lower())


def is_slip(written: str, real: str) -> bool:
    """Whether the difference looks like a slip of the hand rather than another name."""
    return _gap_within(written, real, 2 if len(written) >= 9 else 1 if len(written) >= 4 else 0.5) is not None


def _gap_within(written: str, real: str, limit: float) -> float | None:
    """Each letter that only one word has takes an edit, which rules out most pairs at a glance."""
    left, right = set(written.lower()) - {"_"}, set(real.lower()) - {"_"}
    if max(len(left - right), len(right - left)) > limit:
        return None
    return found if (found := gap(written, real)) <= limit else None


def nearest(written: str, candidates: Iterable[str], most: int = _MOST) -> list[str]:
    limit = max(1, len(written) * 0.4)
    scored = []
    for candidate in dict.fromkeys(candidates):
        if (
            abs(len(candidate) - len(written)) <= limit
            and (found := _gap_within(written, candidate, limit)) is not None
        ):
            scored.append((found, candidate))
        elif min(len(candidate), len(written)) >= 3 and (written in candidate or candidate in written):
            scored.append((limit + 1, candidate))
    return [candidate for _, candidate in sorted(scored)[:most]]


def suggestion(written: str, known: list[str], better: list[str] | None = None) -> str:
    near = better or nearest(written, known, 1)
    return f"; did you mean {quoted(near[0])}?" if near else ""


def corrections(
    pattern: str, names: Iterable[str], matches: Callable[[str], object], pieces: bool = False
) -> list[str]:
    """Patterns that differ in one word and match, nearest first. With `pieces`, part of a name will do."""
    words = {word for name in names for word in name.split(".") if word and not word.isdigit()}
    if pieces:
        words |= {piece for word in words for piece in pieces_of(word)}
    scored = {}
    for written in _WORD.finditer(pattern):
        if written[0] in words and not pieces and len(_WORD.findall(pattern)) == 1:
            continue
        for word in nearest(written[0], words - {written[0]}, 2 * _MOST):
            candidate = pattern[: written.start()] + word + pattern[written.end() :]
            if matches(candidate):
                scored[candidate] = gap(written[0], word)
    ranked = sorted(scored, key=lambda candidate: (scored[candidate], candidate))
    return [candidate for candidate in ranked if scored[candidate] <= scored[ranked[0]] + 0.5][:_MOST]


def pieces_of(word: str) -> list[str]:
    parts = word.split("_")
    runs = ["_".join(parts[start:end]) for start in range(len(parts)) for end in range(start + 1, len(parts) + 1)]
    return [piece for run in runs for piece in (run, run.rstrip("0123456789")) if len(piece) >= 3]
