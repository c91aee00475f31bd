"""Finds the dropout and batch norm layers that served the loss in a mode which their part does not call for."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import nn

from freezelint.probes.cuts import is_evaluation
from freezelint.probes.families import Family
from freezelint.probes.history import ModeChange
from freezelint.probes.program import Program
from freezelint.probes.snapshot import Identities, has_dropout
from freezelint.records.steps import ModeUse


class LayerUse(NamedTuple):
    """A layer whose mode matters, as it was when it ran."""

    layer: Any
    training: bool
    changes: tuple[ModeChange, ...]
    called: Any
    """The module whose call ran it: itself, or one further out whose inner calls were not seen."""
    takes_gradient: bool
    feeds_trained: bool
    had_other_mode: bool
    """In an earlier step."""


class Modes:
    def __init__(self, program: Program, identities: Identities, family: Family, reached: list[Any]) -> None:
        self._program, self._identities, self._family = program, identities, family
        owners = {id(owner): owner for owner in map(family.owner_of, reached) if owner is not None}
        self._learning = {id(module) for owner in owners.values() for module in family.lineage(owner)}
        """The modules that hold a parameter which gets a gradient."""

    def wrong(self, uses: Iterable[LayerUse]) -> list[ModeUse]:
        found: dict[tuple[Any, ...], ModeUse] = {}
        counted = set()
        for use in uses:
            judged = self._frozen_with_dropout(use) if use.training else self._training_in_eval(use)
            if judged is None or id(use.layer) in counted:
                continue
            counted.add(id(use.layer))
            part, mode = judged
            if (key := (id(part), mode.set_at, use.training)) not in found:
                mode.name = self._family.name_of(part)
                mode.tensors = [self._identities.of(tensor) for tensor in part.parameters()]
                found[key] = mode
            found[key].layers += 1
            if mode.role == "frozen":
                found[key].role = "frozen"
        return list(found.values())

    def _training_in_eval(self, use: LayerUse) -> tuple[Any, ModeUse] | None:
        if not use.changes or (change := use.changes[-1]).training or not self._is_near_learning(use.layer):
            return None
        part = next((each for each in self._family.lineage(use.layer) if id(vars(each)) == change.called_on), None)
        # `eval()` on a single layer, or on a frozen part, is a choice.
        if part is None or part is use.layer or id(part) not in self._learning:
            return None
        mode = ModeUse("trains", "", 0, [], change.place, change.via, has_changed=use.had_other_mode)
        mode.is_for_evaluation = is_evaluation(self._program.files[change.place.path], change.place.span.line)
        return part, mode

    def _is_near_learning(self, layer: Any) -> bool:
        holders = (each for each in self._family.lineage(layer) if each is not layer or vars(layer)["_modules"])
        nearest = next((each for each in holders if not isinstance(each, nn.ModuleDict | nn.ModuleList)), None)
        return id(layer) in self._learning or id(nearest) in self._learning

    def _frozen_with_dropout(self, use: LayerUse) -> tuple[Any, ModeUse] | None:
        frozen = [each for each in self._family.lineage(use.layer) if id(each) not in self._learning]
        if not has_dropout(use.layer) or use.takes_gradient or not frozen:
            return None
        if next(frozen[-1].parameters(), None) is None:
            return None
        mode = ModeUse("frozen" if use.feeds_trained or id(use.called) in self._learning else "teacher", "", 0, [])
        for change in reversed(use.changes):
            if not change.training:
                if change.is_direct and mode.set_at and any(id(vars(each)) == change.called_on for each in frozen):
                    mode.undoes = change.place
                break
            mode.set_at, mode.via = change.place, change.via
        return frozen[-1], mode
