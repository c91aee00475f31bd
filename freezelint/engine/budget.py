"""The priority queue of variants that are worth trying, and the two limits on each script.

No script draws on another's budget, so checking a folder tries for each what checking that script alone would.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import IntEnum, auto
from heapq import heappop, heappush

from freezelint.records.job import Job
from freezelint.records.variant import Change

_LEAST_PATIENCE = 12
_MOST_REPAIRS = 6
"""In a row and in vain. Further ones wait behind the other leads."""
_MOST_REPEATS = 2
"""How often one change is tried for one site, on top of different other changes."""


class Priority(IntEnum):
    SURE = auto()
    """From a run with a certain model, to sites nearby."""
    REPAIR = auto()
    """May give a model to a run that has none, and whose branches teach little without one."""
    NEAR = auto()
    FORCED = auto()
    """From a run with a certain model."""
    FAR = auto()
    OTHER_MODEL = auto()
    LONG_SHOT = auto()
    """Forced with no certain model, or far from sites that another way has led to already."""


@dataclass(eq=False)
class Candidate:
    """A variant that waits for its turn."""

    job: Job
    priority: Priority
    distance: int = 0
    change: frozenset[Change] = frozenset()
    """What sets it apart from the run that led to it."""
    towards: list[str] = field(default_factory=list)
    open_sites: set[str] = field(default_factory=set)
    """Those of `towards` that it may settle."""
    may_avert_error: bool = False
    """It gives another model, which may have the part that a dead pattern means."""


class Budget:
    def __init__(self, max_variants: int) -> None:
        self._most, self._patience = max_variants, max(_LEAST_PATIENCE, max_variants // 5)
        self._queue: list[tuple[Priority, int, int, Candidate]] = []
        self._spent: Counter[str] = Counter()
        self._in_vain: dict[str, Counter[Priority]] = defaultdict(Counter)
        """For each script, its variants since it last got further."""
        self._tried: set[tuple[object, ...]] = set()
        self._repeats: Counter[tuple[str, frozenset[Change], str]] = Counter()
        self._too_slow: set[tuple[str, frozenset[Change]]] = set()
        self.beyond_limit: dict[str, str] = {}
        """The sites that the last batch had to leave out, each with the limit that it met."""

    def offer(self, candidate: Candidate) -> None:
        priority = candidate.priority
        if priority is Priority.REPAIR and self._in_vain[candidate.job.script][priority] >= _MOST_REPAIRS:
            priority = Priority.OTHER_MODEL
        heappush(self._queue, (priority, candidate.distance, len(self._queue), candidate))

    def next_batch(self) -> list[Candidate]:
        """Empties the queue. It takes one variant towards each open site; another way can be offered again."""
        batch: list[Candidate] = []
        aimed_at: set[str] = set()
        self.beyond_limit = {}
        while self._queue:
            candidate = heappop(self._queue)[-1]
            if self._is_repeat(candidate) or (candidate.open_sites <= aimed_at and not candidate.may_avert_error):
                continue
            if limit := self._limit_reached(candidate.job.script):
                self.beyond_limit.update(dict.fromkeys(candidate.towards, limit))
                continue
            self._spend(candidate)
            aimed_at |= candidate.open_sites
            batch.append(candidate)
        return batch

    def got_further(self, script: str) -> None:
        self._in_vain[script].clear()

    def timed_out(self, candidate: Candidate) -> None:
        """Never retry this change in this script."""
        self._too_slow.add((candidate.job.script, candidate.change))

    def _is_repeat(self, candidate: Candidate) -> bool:
        script, change = candidate.job.script, candidate.change
        repeats = min((self._repeats[script, change, site] for site in candidate.open_sites), default=0)
        return repeats >= _MOST_REPEATS or (script, change) in self._too_slow or _identity(candidate.job) in self._tried

    def _limit_reached(self, script: str) -> str | None:
        if self._spent[script] >= self._most:
            return f"the script has had its {self._most} variants (`max-variants`)"
        if self._in_vain[script].total() >= self._patience:
            return f"the last {self._patience} variants of the script settled nothing"
        return None

    def _spend(self, candidate: Candidate) -> None:
        script = candidate.job.script
        self._tried.add(_identity(candidate.job))
        self._spent[script] += 1
        self._in_vain[script][candidate.priority] += 1
        self._repeats.update((script, candidate.change, site) for site in candidate.open_sites)


def _identity(job: Job) -> tuple[object, ...]:
    return job.script, tuple(job.alone), tuple(job.arguments), frozenset(job.variant.changes)
