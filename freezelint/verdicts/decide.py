"""The table that gives every pattern and path its verdict. The first row that applies wins.

1. In a job, with no doubt, not harmless, and its whole list selects nothing: dead.
2. It matches on a basis above `borrowed`: matched, or spare if a job's model lacks it.
3. An entry of the `harmless` list applies: spare.
4. It misses in a job, with no doubt: dead.
5. It misses on `hinted` or `explored`, with no doubt, and the project's code can build no such part: dead.
6. It matches only on `borrowed`: matched, and counted apart.
7. Any other miss that is a slip of a real name, or whose siblings match: unverified, with a warning.
8. Anything else: unverified.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from freezelint.records.certainty import Basis, Doubt

if TYPE_CHECKING:
    from freezelint.verdicts.match import Match, PathMatch


@dataclass(frozen=True)
class Observation:
    """One pattern or path meeting one model, or failing to meet any."""

    basis: Basis | None
    """None if it met no model."""
    matches: int = 0
    doubt: Doubt | None = None
    harmless: str | None = None
    """For a miss: why it does no harm."""
    has_live_sibling: bool = False
    buildable: Doubt | None = None
    """For a miss: the project's code can build such a part."""
    is_suspect: bool = False
    """For a miss: it is a slip of a real name, or stands beside patterns that match."""
    has_effect: bool = True
    """False for a weight-decay list while the decay is 0, and the like."""
    match: "Match | PathMatch | None" = None
    """What the messages are made from. The table does not read it."""


@dataclass(frozen=True)
class Decision:
    verdict: Literal["matched", "dead", "spare", "unverified"]
    severity: Literal["error", "warning", "note"] | None
    row: int
    deciding: Observation
    elsewhere: Observation | None = None
    """For a spare pattern, where it does match."""


def decide(observations: Iterable[Observation]) -> Decision:
    """For all that was seen of one pattern. Of several observations that fit a row, the strongest decides."""
    seen = sorted(observations, key=lambda each: (-(each.basis or 0), each.doubt is not None))
    found = [each for each in seen if each.matches]
    missed = [each for each in seen if each.basis is not None and not each.matches]
    certain = [each for each in missed if each.doubt is None and each.basis is not Basis.BORROWED]
    harmful = [each for each in certain if each.harmless is None]
    in_jobs = [each for each in harmful if each.basis is Basis.REQUESTED]

    if alone := [each for each in in_jobs if not each.has_live_sibling]:
        return _dead(1, alone)
    if found and found[0].basis is not Basis.BORROWED:
        if lacking := [each for each in certain if each.basis is Basis.REQUESTED]:
            return Decision("spare", "note", 2, lacking[0], elsewhere=found[0])
        return Decision("matched", None, 2, found[0])
    # What is harmless with one model does not excuse a job in which it is not.
    excused = [each for each in missed if each.harmless is not None]
    if excused and not in_jobs:
        return Decision("spare", "note", 3, excused[0])
    if in_jobs:
        return _dead(4, in_jobs)
    if unbuildable := [each for each in harmful if each.buildable is None]:
        return _dead(5, unbuildable)
    if found:
        return Decision("matched", None, 6, found[0])
    if suspect := [each for each in missed if each.is_suspect]:
        return Decision("unverified", "warning", 7, suspect[0])
    return Decision("unverified", "note", 8, seen[0])


def _dead(row: int, misses: list[Observation]) -> Decision:
    deciding = next((each for each in misses if each.has_effect), misses[0])
    return Decision("dead", "error" if deciding.has_effect else "warning", row, deciding)
