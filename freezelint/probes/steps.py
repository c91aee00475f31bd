"""Turns what happens in the steps of training into their record, in a rehearsal and in a real job alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from freezelint.probes.cuts import gradients_turned_off_at, may_be_temporary, running_lines
from freezelint.probes.families import Family
from freezelint.probes.history import History, ModeChange
from freezelint.probes.modes import LayerUse, Modes
from freezelint.probes.outsiders import Outsiders, Variables, variables_in_sight
from freezelint.probes.program import Program
from freezelint.probes.snapshot import Identities, has_modes
from freezelint.records.steps import Cut, Steps


@dataclass(eq=False)
class Use:
    """One call of a module."""

    module: Any
    layers: list[tuple[Any, bool, tuple[ModeChange, ...]]]
    """Those whose mode matters, each with its mode at the time and the changes that led to that."""
    takes_gradient: bool
    """An input comes from a trainable parameter."""
    feeds_trained: bool = False
    """Its output goes into a part that trains."""


class StepLog:
    """It keeps the modules and tensors that it is told of alive."""

    def __init__(self, program: Program, history: History, identities: Identities) -> None:
        self._program, self._history, self._identities = program, history, identities
        self._reached: dict[int, Any] = {}
        self._possible: dict[int, Any] = {}
        self._cuts: list[Cut] = []
        self._layers: list[tuple[Use, int, bool]] = []
        self._modes_seen: set[tuple[int, bool]] = set()
        self._uses: list[Use] = []
        self._variables: Variables = {}
        self.backward_passes = 0
        self.outer_frames = 0
        """How many of the project's frames lie outside the training loop."""

    def use(self, module: Any, parts: Iterable[Any], takes_gradient: bool) -> Use:
        """`parts` are the modules that ran in this call, and have no `Use` of their own."""
        changes = self._history.modes
        layers = [(part, part.training, tuple(changes.get(id(part), ()))) for part in parts if has_modes(part)]
        self._uses.append(Use(module, layers, takes_gradient))
        return self._uses[-1]

    def cut(self, kind: str, tensors: Iterable[Any], written: str = "") -> Cut | None:
        """At the running line. None if a later step may do otherwise, or no line of the project is to blame."""
        place, lines = self._program.here(), running_lines(self._program)
        if kind == "no_grad":
            place, written = gradients_turned_off_at(self._program, lines) or (None, "")
        if place is None or may_be_temporary(self._program, lines[: max(0, len(lines) - self.outer_frames)]):
            return None
        return Cut(kind, place, [self._identities.of(tensor) for tensor in tensors], written)

    def may_reach(self, tensors: Iterable[Any]) -> None:
        """Code that was not followed may give these a gradient."""
        self._possible.update((id(tensor), tensor) for tensor in tensors)

    def backward(self, reached: Iterable[Any], cuts: Iterable[Cut], uses: Iterable[Use]) -> None:
        """`cuts` and `uses` are those that the loss depends on."""
        self.backward_passes += 1
        self._reached.update((id(tensor), tensor) for tensor in reached)
        self._cuts += [cut for cut in cuts if cut not in self._cuts]
        self._variables = {**variables_in_sight(self._program), **self._variables}
        seen = set()
        for use in uses:
            for index, (layer, training, _) in enumerate(use.layers):
                if (id(layer), training) not in self._modes_seen:
                    self._layers.append((use, index, (id(layer), not training) in self._modes_seen))
                    seen.add((id(layer), training))
        self._modes_seen |= seen

    def record(self, modules: Iterable[Any], optimized: list[Any]) -> Steps:
        """`modules` are all those of the job, and `optimized` the tensors in its optimizers."""
        family, reached = Family(modules), list(self._reached.values())
        identities = [self._identities.of(tensor) for tensor in (self._reached | self._possible).values()]
        with_gradient = set(identities)
        cuts = [cut for cut in self._cuts if not with_gradient.issuperset(cut.tensors)]
        serving = {id(use.module) for use in self._uses if use.takes_gradient or use.feeds_trained}
        outsiders = Outsiders(self._program, self._identities, family, self._variables)
        layers = (
            LayerUse(*use.layers[index], use.module, use.takes_gradient, use.feeds_trained, had_other_mode)
            for use, index, had_other_mode in self._layers
        )
        held = set(map(id, optimized))
        learning = [tensor for tensor in reached if id(tensor) in held or not held]
        modes = Modes(self._program, self._identities, family, learning).wrong(layers)
        return Steps(identities, cuts, outsiders.among(reached, optimized, serving), modes)
