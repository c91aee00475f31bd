"""Decides which leads are followed first, and when a search for open sites is given up."""

from collections import Counter, defaultdict
from collections.abc import Set
from enum import IntEnum, auto
from typing import Any

from freezelint.records.forcing import is_forced
from freezelint.records.trace import Lead, Trace

_LEAST_PATIENCE = 12
_SCRIPTS_IN_VAIN = 4
"""A toolbox has many scripts. The search gives up after as many variants as this many would spend in vain."""
_MOST_REPAIRS = 6
_MOST_LONG_SHOTS = 3
_MOST_REPEATS = 2
"""How often one change of options is tried for one site, on top of different other options."""
_MOST_SCRIPTS = 2
"""In how many scripts one change is tried for one aim. Those of a toolbox mostly share their code and options."""
_NEAR = 2


class Rank(IntEnum):
    SURE = auto()
    """From a run with a certain model, to sites nearby."""
    REPAIR = auto()
    """May give a model to a run that has none, and whose branches teach little without one."""
    NEAR = auto()
    FAR = auto()
    OTHER_MODEL = auto()
    FORCED = auto()
    LONG_SHOT = auto()
    """Far from sites that another way has led to already."""
    SECOND_OPINION = auto()
    """Another model for a pattern that is dead in this one."""


class Budget:
    def __init__(self, most: int) -> None:
        self._most, self._patience = most, max(_LEAST_PATIENCE, most // 5)
        self._spent: Counter[str] = Counter()
        self._in_vain: dict[str, Counter[Rank]] = {}
        """For each script, its variants since the last one that settled a site."""
        self._all_in_vain = 0
        self._aimed_at: Counter[str] = Counter()
        """For each site, the variants of any script that were made for it in vain."""
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._too_slow: set[str] = set()
        self._scripts: dict[tuple[str, object], set[str]] = defaultdict(set)

    def rank(self, script: str, lead: Lead, is_whole: bool, is_needed: bool, is_reached: bool) -> Rank:
        """`is_whole`: its run has a certain model. `is_needed`: no such run has got as far."""
        if is_forced(lead.variant):
            return Rank.FORCED
        if lead.changes_model and not lead.towards:
            return Rank.SECOND_OPINION
        if lead.changes_model:
            return Rank.REPAIR if is_needed and self._vain(script)[Rank.REPAIR] < _MOST_REPAIRS else Rank.OTHER_MODEL
        if lead.distance <= _NEAR:
            return Rank.SURE if is_whole else Rank.NEAR
        return Rank.LONG_SHOT if is_reached else Rank.FAR

    def is_worth_trying(self, script: str, rank: Rank, change: str, sites: set[str]) -> bool:
        """`sites` are the open ones that the change may lead to."""
        if script + change in self._too_slow or (
            rank == Rank.LONG_SHOT and self._vain(script)[rank] >= _MOST_LONG_SHOTS
        ):
            return False
        return not sites or any(
            self._repeats[script + change, site] < _MOST_REPEATS
            and self._aimed_at[site] < self._patience + _MOST_REPAIRS
            for site in sites
        )

    def is_left_to_others(self, script: str, change: str, aims: Set[object]) -> bool:
        """`aims` are open sites, or else the dead patterns that another model may have."""
        return bool(aims) and all(len(self._scripts[change, aim] - {script}) >= _MOST_SCRIPTS for aim in aims)

    def note_aims(self, script: str, change: str, aims: Set[object]) -> None:
        for aim in aims:
            self._scripts[change, aim].add(script)

    def bound_reached(self, script: str, rank: Rank, may_avert_error: bool) -> str | None:
        if self._spent[script] >= self._most:
            return f"the script has had its {self._most} variants (`max-variants`)"
        # Forced runs come last and mostly succeed, so other variants must not use up their turn.
        has_own_turn = rank == Rank.FORCED and self._vain(script)[rank] < _MOST_LONG_SHOTS
        if self._vain(script).total() >= self._patience and not has_own_turn:
            return f"the last {self._patience} variants of the script settled nothing"
        if self._all_in_vain >= self._patience * _SCRIPTS_IN_VAIN and not has_own_turn and not may_avert_error:
            return f"the last {self._patience * _SCRIPTS_IN_VAIN} variants of all scripts settled nothing"
        return None

    def spend(self, script: str, rank: Rank, change: str, sites: set[str]) -> None:
        self._spent[script] += 1
        self._all_in_vain += 1
        self._vain(script)[rank] += 1
        self._aimed_at.update(sites)
        self._repeats.update((script + change, site) for site in sites)

    def paid_off(self, script: str, sites: set[str]) -> None:
        """A variant that was aimed at these sites has settled some site."""
        self._vain(script).clear()
        self._all_in_vain = 0
        self._aimed_at.subtract(sites)

    def timed_out(self, script: str, change: str) -> None:
        """On top of other options it would take as long."""
        self._too_slow.add(script + change)

    def start_afresh(self) -> None:
        """What scripts tried in vain says nothing about a class that is built alone."""
        self._aimed_at.clear()
        self._all_in_vain = 0

    def _vain(self, script: str) -> Counter[Rank]:
        return self._in_vain.setdefault(script, Counter())


def has_certain_model(trace: Trace) -> bool:
    met: list[Any] = [*trace.uses, *trace.paths]
    answered = {(use.path, use.site) for use in met}
    models = [*(model for start in trace.state.starts for model in start.models), *met]
    is_unstalled = all((stall.path, stall.site) in answered for stall in trace.stalls)
    return is_unstalled and any(not each.doubt for each in models)
