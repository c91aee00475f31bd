"""The life of each parameter, as one row that the rules query and `show` displays.

born (loaded or new) -> trainable -> gets a gradient -> in an optimizer -> is saved
"""

from dataclasses import dataclass
from functools import cached_property

from freezelint.records.births import UNKNOWN, Birth
from freezelint.records.saves import Save
from freezelint.records.state import Change, Group, Model, Parameter
from freezelint.records.steps import Cut
from freezelint.records.tree import TensorRow
from freezelint.verdicts.moments import Moment


@dataclass
class Life:
    model: Model
    row: TensorRow
    parameter: Parameter

    birth: Birth
    """Where the values that it starts with come from."""

    last_change: Change | None
    """The line that last set `requires_grad`."""

    cut: Cut | None
    """What keeps every gradient from it. None also where that is not known."""

    groups: list[Group]
    """One entry for each time that an optimizer lists it."""

    saves: list[Save]
    """Those that hold it, or a copy of it. `Saving.is_certain` says whether there can be others."""

    @property
    def trains(self) -> bool:
        """As far as is known."""
        return self.parameter.trainable and bool(self.groups) and self.cut is None


class Lives:
    """Those of the models at one start of training."""

    def __init__(self, moment: Moment) -> None:
        self._moment, self._state = moment, moment.state

    def of(self, model: Model) -> list[Life]:
        known = self._moment.lives
        if id(model) not in known:
            known[id(model)] = [self._life(model, row) for row in model.rows]
        return list(known[id(model)])

    def birth_of(self, identity: int) -> Birth:
        """For any parameter, also one that is in none of the models."""
        return next(reversed(self.births_of(identity)), Birth(UNKNOWN))

    def births_of(self, identity: int) -> list[Birth]:
        """Each time that it was given values before this start, oldest first."""
        return self._births.get(identity, [])

    @cached_property
    def earlier_starts(self) -> int:
        starts = self._state.starts
        return next((index for index, start in enumerate(starts) if start is self._moment.start), len(starts))

    @cached_property
    def _births(self) -> dict[int, list[Birth]]:
        births: dict[int, list[Birth]] = {}
        for birth in self._state.births:
            for identity in birth.tensors if birth.starts <= self.earlier_starts else ():
                births.setdefault(identity, []).append(birth)
        return births

    def _life(self, model: Model, row: TensorRow) -> Life:
        return Life(
            model,
            row,
            model.of(row),
            birth=self.birth_of(row.identity),
            last_change=self._moment.last_change(model, row),
            cut=self._cuts.get(row.identity),
            groups=self._groups.get(row.identity, []),
            saves=self._saves.get(row.identity, []),
        )

    @cached_property
    def _cuts(self) -> dict[int, Cut]:
        reached = set(self._state.steps.reached)
        cuts = reversed(self._state.steps.cuts)
        return {identity: cut for cut in cuts for identity in cut.tensors if identity not in reached}

    @cached_property
    def _saves(self) -> dict[int, list[Save]]:
        saves: dict[int, list[Save]] = {}
        for save in self._state.saving.saves:
            for identity in save.tensors:
                saves.setdefault(identity, []).append(save)
        return saves

    @cached_property
    def _groups(self) -> dict[int, list[Group]]:
        groups: dict[int, list[Group]] = {}
        for optimizer in self._moment.start.optimizers:
            for group in optimizer.groups:
                for identity in group.tensors:
                    groups.setdefault(identity, []).append(group)
        return groups
