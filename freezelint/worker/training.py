"""Follows a rehearsal up to each start of training, and records the state there."""

import re
from collections.abc import Mapping
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.history import History
from freezelint.probes.snapshot import describe, is_model, unwrapped, walk
from freezelint.probes.starts import Observer, outermost
from freezelint.probes.witness import Witness
from freezelint.state import Load, Model, Start
from freezelint.trace import Doubt
from freezelint.worker.assignments import Assignments, forward_sets_modes
from freezelint.worker.doubts import Doubts
from freezelint.worker.standin import Size

_MOST_STARTS = 16
_MOST_KEYS = 5000
_CHANGES_FLAGS = re.compile(
    r"requires_grad(_\(|\s*=[^=])|freez|trainable|\.(train|eval)\((False|True)?\)|\.training\s*=[^=]|peft|adapter",
    re.IGNORECASE,
)
_CHANGES_OPTIMIZERS = re.compile(
    r"add_param_group|optim\w*\s*=[^=]|optim\.[A-Z]|\b(Adam|SGD)\w*\(|_optimizer\(", re.IGNORECASE
)


class Training:
    def __init__(self, witness: Witness, doubts: Doubts) -> None:
        self._program, self._state, self._doubts = witness.program, witness.trace.state, doubts
        self.history = History(witness.program, self._state, witness.identities)
        self.observer = Observer(witness.identities, self.history)
        self.assignments = Assignments(witness.program, self._state, self.observer, doubts)
        # Tensors are known by their `id`, which must not pass to another.
        self._alive: list[Any] = []
        self.history.on_tensor = self._alive.append
        self._called: dict[int, Any] = {}
        self._latest: list[Any] = []
        self.built: list[Any] = []
        self.optimizers: list[tuple[Any, Location | None]] = []
        self._doubt: Doubt | None = None
        self._optimizer_doubt: Doubt | None = None
        self._seen: tuple[Any, ...] = ()
        self.has_read_checkpoint = self.has_unknown_checkpoint = False
        """A state dict that a filter has emptied says something only if what went in was real."""

    def called(self, model: Any) -> None:
        self._called[id(model)] = model

    def skipped(self, code: str, doubt: Doubt) -> None:
        """Some code did not run as it really would."""
        if _CHANGES_FLAGS.search(code):
            self._doubt = self._doubt or doubt
        if _CHANGES_OPTIMIZERS.search(code):
            self._optimizer_doubt = self._optimizer_doubt or doubt

    def unknown_call(self, name: str, given: list[Any], doubt: Doubt) -> None:
        if re.search("optim|adam|sgd|lars|lamb|initialize", name, re.IGNORECASE) or any(map(_holds_parameters, given)):
            self._optimizer_doubt = self._optimizer_doubt or doubt
        if any(map(is_model, given)) and re.search("freez|trainable|grad|eval$|train$|peft|adapter|lora", name):
            self._doubt = self._doubt or doubt

    def begins(self, models: list[Any], has_begun: bool = True) -> None:
        """`models` are those that a framework trains; otherwise the ones that were just called count."""
        self._latest = outermost(filter(is_model, models or self._called.values())) or self._latest
        self._called.clear()
        seen = (
            sum(len(change.flipped) for change in self._state.changes),
            len(self.optimizers),
            *map(id, self._latest),
        )
        if seen == self._seen or not self._latest or len(self._state.starts) >= _MOST_STARTS:
            return
        self._seen = seen
        states = [self._model(model) for model in self._latest]
        optimizers = [self.observer.optimizer(optimizer, place, states) for optimizer, place in self.optimizers]
        loop = self.history.loops[-1] if self.history.loops and not models else None
        doubt, optimizer_doubt = (
            found and found.reason for found in (self._doubt or self._doubts.everything, self._optimizer_doubt)
        )
        self._state.starts.append(
            Start(self._program.here(), states, optimizers, has_begun, loop, doubt, optimizer_doubt)
        )

    def _model(self, model: Any) -> Model:
        self._alive.append(list(model.parameters()))
        state = self.observer.model(model)
        core = model
        while (inner := unwrapped(core)) is not None:
            core = inner
        state.tree.built_at, state.tree.built_from = self._doubts.provenance(core)
        state.doubt = doubt.reason if (doubt := self._doubts.of_model(model)) else None
        if state.updating and forward_sets_modes(model, self._program):
            state.updating = []
        for _, module in walk(model):
            if any(type(value) is Size for value in vars(module).values()):
                for tensor in vars(module)["_parameters"].values():
                    if tensor is not None:
                        state.parameters[str(self.observer.identities.of(tensor))].is_guessed_size = True
        return state

    def loaded(self, model: Any, keys: Mapping[str, Any], expected: list[str]) -> None:
        """A `load_state_dict(strict=False)` of the project's own."""
        place = self._program.here()
        if (
            place
            and expected
            and keys.keys().isdisjoint(expected)
            and (keys or (self.has_read_checkpoint and not self.has_unknown_checkpoint))
        ):
            doubt = self._doubts.of_model(model) or self._doubts.of_route()
            names = [str(key) for key in keys][:_MOST_KEYS]
            self._state.loads.append(Load(place, describe(model), names, expected[:_MOST_KEYS], doubt and doubt.reason))
        elif expected:
            # A loader that tries one spelling of the keys after another has now succeeded.
            self._state.loads = [
                load
                for load in self._state.loads
                if load.expected != expected[:_MOST_KEYS] or keys.keys().isdisjoint(expected)
            ]

    def conclude(self) -> None:
        self.assignments.conclude()
        if not self._state.starts:
            touched = {identity for change in self._state.changes for identity in change.tensors}
            touched.update(
                identity
                for optimizer, _ in self.optimizers
                for group in getattr(optimizer, "param_groups", ())
                for identity in map(self.observer.identities.of, group["params"])
            )
            candidates = outermost(model for reference in reversed(self.built) if (model := reference()) is not None)
            models = [
                model
                for model in candidates
                if not touched.isdisjoint(map(self.observer.identities.of, model.parameters()))
            ]
            self.begins(models[:4] or candidates[:1], has_begun=False)


def _holds_parameters(value: Any) -> bool:
    if type(value) in (list, tuple) and value:
        return isinstance(value[0], nn.Parameter) or (type(value[0]) is dict and "params" in value[0])
    return type(value) is filter or getattr(getattr(value, "gi_code", None), "co_name", "") == "parameters"
