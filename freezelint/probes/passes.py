"""Remembers the forward passes that a rehearsal skipped: which modules they called, and in which state."""

from dataclasses import replace
from typing import Any

import torch

from freezelint.probes.program import Program
from freezelint.probes.snapshot import is_model, walk
from freezelint.probes.starts import Observer, outermost, updates_statistics
from freezelint.probes.static_effects import parts_without_gradients
from freezelint.records.state import Model, Statistics


class Passes:
    """Those since the last start of training."""

    def __init__(self, program: Program, observer: Observer, is_of_a_framework: bool = False) -> None:
        self._program, self._observer = program, observer
        self.is_of_a_framework = is_of_a_framework
        self.called: dict[int, Any] = {}
        self._with_gradients: set[int] = set()
        self._callers: dict[int, Any] = {}
        self._norms: dict[int, Statistics | None] = {}

    def note(self, module: Any) -> None:
        self.called[id(module)] = module
        if torch.is_grad_enabled():
            self._with_gradients.add(id(module))
        for _, part in walk(module):
            if "track_running_stats" in vars(part):
                self._norms[id(part)] = self._observer.statistics("", part) if updates_statistics(part) else None
        for frame in self._program.frames():
            if is_model(owner := frame.f_locals.get("self")) and any(part is module for _, part in walk(owner)):
                self._callers[id(owner)] = owner

    def models(self) -> list[Any]:
        """Parts that are called one by one, as in `model.head(model.body(x))`, stand for the model that holds them."""
        pieces = outermost([*self.called.values(), *self._callers.values()])
        if len(pieces) > 1:
            scopes = (scope for frame in self._program.frames() for scope in (frame.f_locals, frame.f_globals))
            in_sight = {id(value): value for scope in scopes for value in scope.values() if is_model(value)}
            parts = {key: {id(part) for _, part in walk(model)} for key, model in in_sight.items()}
            for key in sorted(parts, key=lambda key: len(parts[key])):
                is_own_whole = type(in_sight[key]) not in (torch.nn.ModuleList, torch.nn.ModuleDict)
                if is_own_whole and sum(id(piece) in parts[key] for piece in pieces) > 1:
                    pieces = outermost([*pieces, in_sight[key]])
        return pieces

    def describe(self, model: Any, state: Model, by_framework: bool) -> None:
        """Adds what the passes showed. A framework makes calls of its own, so there an uncalled part may be in use."""
        modules = dict(walk(model))
        norms = {found.name: found for found in state.updating}
        for name, module in modules.items():
            if id(module) in self._norms:
                norms.pop(name, None)
                if seen := self._norms[id(module)]:
                    norms[name] = replace(seen, name=name)
        state.updating = [norms[name] for name in modules if name in norms]
        called = [module for module in modules.values() if id(module) in self.called]
        active = self._tensors([module for module in called if id(module) in self._with_gradients])
        idle = self._tensors(called if by_framework or not called else list(model.children())) - active
        for identity in idle | self._tensors(list(parts_without_gradients(model, self._program))):
            if str(identity) in state.parameters:
                state.parameters[str(identity)].is_idle = True

    def _tensors(self, modules: list[Any]) -> set[int]:
        return {self._observer.identities.of(tensor) for module in modules for tensor in module.parameters()}
