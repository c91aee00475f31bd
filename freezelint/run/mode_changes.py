"""Notes which line puts each dropout and batch norm layer in which mode, for as long as a real job runs."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.history import ModeChange
from freezelint.probes.modes import LayerUse
from freezelint.probes.program import Program
from freezelint.probes.snapshot import has_modes

_MOST_REMEMBERED = 4


@dataclass
class _Setting:
    """One call of `train` or `eval`, with those that it makes on the parts."""

    program: Program
    mode: bool
    called_on: int

    @cached_property
    def change(self) -> ModeChange | None:
        lines, via = flags.callers(self.program.files.__contains__)
        # A library's model may override the method.
        via = "" if via == "eval" or (via == "train" and not self.mode) else via
        return ModeChange(self.mode, Location.of_line(*lines[0]), (), via, self.called_on) if lines else None


@dataclass
class _Layer:
    module: "weakref.ref[Any]"
    changes: tuple[ModeChange, ...] = ()
    since: int = 0
    """The last step before its last change."""
    has_run: bool = False
    """In eval mode and with gradients, since then."""


@dataclass
class _Looks:
    """Those at the steps of one optimizer."""

    first_step: int
    through: int = 0
    judged: set[tuple[int, ModeChange]] = field(default_factory=set)


class ModeChanges:
    def __init__(self, program: Program, attempt: Callable[..., Any], step: Callable[[], int]) -> None:
        self._program, self._attempt, self._step = program, attempt, step
        self._setting: _Setting | None = None
        self._layers: dict[int, _Layer] = {}
        self._evals = 0
        self._looks: weakref.WeakKeyDictionary[Any, _Looks] = weakref.WeakKeyDictionary()

    def train(self, train: Any, module: Any, mode: bool = True) -> Any:
        """Stands in the place of `nn.Module.train`, which the Trainer calls on every module at every step."""
        if torch.compiler.is_compiling():
            return train(module, mode)
        outer, was = self._setting, vars(module).get("training")
        if mode and was and outer:
            return train(module, mode)
        setting = self._setting = (
            outer if outer and outer.mode is mode else _Setting(self._program, mode, id(vars(module)))
        )
        try:
            result = train(module, mode)
        finally:
            self._setting = outer
        is_change = vars(module).get("training") is not was
        if is_change or not mode:
            self._attempt(self._note, module, setting, is_change)
        return result

    def _note(self, module: Any, setting: _Setting, is_change: bool) -> None:
        if (self._step() and not is_change) or not has_modes(module) or (change := setting.change) is None:
            return
        # The project's own `eval()` makes a choice of what a library has left so.
        if not is_change and not change.is_direct:
            return
        layer = self._layer(module)
        if layer is None:
            layer = self._layers[id(module)] = _Layer(weakref.ref(module))
        layer.changes = (*layer.changes[-_MOST_REMEMBERED:], change)
        layer.since, layer.has_run = self._step(), False
        self._evals += not change.training

    def _layer(self, module: Any) -> _Layer | None:
        layer = self._layers.get(id(module))
        return layer if layer and layer.module() is module else None

    def of(self, module: Any) -> tuple[ModeChange, ...]:
        layer = self._layer(module)
        return layer.changes if layer else ()

    def note_run_in_eval(self, module: Any) -> None:
        if layer := self._layer(module):
            layer.has_run = True

    def newly_in_eval(self, optimizer: Any) -> list[LayerUse]:
        """The layers that have been in eval mode for all of this step, each once. Most steps compare two numbers."""
        step = self._step()
        looks = self._looks.get(optimizer) or self._looks.setdefault(optimizer, _Looks(step))
        if looks.through == self._evals:
            return []
        uses, is_settled = [], True
        for identity, layer in list(self._layers.items()):
            if (module := layer.module()) is None:
                del self._layers[identity]
            elif module.training or (identity, layer.changes[-1]) in looks.judged:
                continue
            elif layer.since >= step - 1 and not layer.has_run:
                is_settled = False  # The change may have come after the forward pass.
            else:
                has_changed = layer.since >= looks.first_step
                looks.judged.add((identity, layer.changes[-1]))
                uses.append(LayerUse(module, False, layer.changes, module, False, False, has_changed))
        if is_settled:
            looks.through = self._evals
        return uses
