"""Notes which modules a real job calls from where, and what its backward passes reach.

It keeps no module, activation or graph alive.
"""

import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointFunction

from freezelint.probes.cuts import leaves_of
from freezelint.probes.history import ModeChange
from freezelint.probes.program import Program
from freezelint.probes.snapshot import has_dropout
from freezelint.run.mode_changes import ModeChanges
from freezelint.run.onward import Point

_REENTRANT_CHECKPOINT = CheckpointFunction.forward.__code__
_MOST_CALLS_A_PASS = 8
"""Of one module. Generating text, or evaluating before the first step, only repeats them."""
_MOST_PASSES_A_STEP = 4
"""Accumulation may take hundreds. The gradients at the step show what the others reached."""


@dataclass(eq=False)
class Call:
    """All that one call in the project's code has run itself, in one grad mode."""

    stack: tuple[Point, ...]
    has_gradients: bool
    checkpoint_at: Point | None
    """The call that leads to a reentrant checkpoint around it, none of whose inputs needs a gradient."""
    references: dict[int, "weakref.ref[Any]"] = field(default_factory=dict)
    with_dropout: dict[int, tuple[ModeChange, ...]] = field(default_factory=dict)
    """The modules among them whose dropout was on, with the changes of mode that led to that."""
    takes_gradient: bool = False
    has_run_a_trainable: bool = False

    @property
    def modules(self) -> list[Any]:
        return [module for reference in list(self.references.values()) if (module := reference()) is not None]


class CallLog:
    def __init__(self, program: Program, modes: ModeChanges) -> None:
        self._files, self._modes = program.files, modes
        self._calls: dict[tuple[Any, ...], Call] = {}
        self._counts: Counter[tuple[int, bool]] = Counter()
        self._owned: set[int] = set()
        self._passes = 0
        self.backward_points: set[Point] = set()
        self.reached: set[int] = set()
        """The `id` of each tensor that has got a gradient."""
        self._loose: dict[int, weakref.ref[Any]] = {}

    @property
    def calls(self) -> list[Call]:
        return list(self._calls.values())

    def note_call(self, module: Any, args: tuple[Any, ...]) -> None:
        if isinstance(module, torch.jit.ScriptModule):
            return  # Its inner calls do not show.
        has_gradients = torch.is_grad_enabled()
        self._counts[id(module), has_gradients] += 1
        if self._counts[id(module), has_gradients] > _MOST_CALLS_A_PASS:
            return
        parameters = [each for each in vars(module)["_parameters"].values() if each is not None]
        self._owned.update(map(id, parameters))
        if has_gradients and not module.training:
            self._modes.note_run_in_eval(module)
        if (call := self._running_call(has_gradients)) is None:
            return
        call.references[id(module)] = weakref.ref(module)
        if module.training and has_dropout(module):
            call.with_dropout[id(module)] = self._modes.of(module)
        # Past a trainable layer, an input's gradient may come from within the call.
        if has_gradients and not call.has_run_a_trainable:
            call.takes_gradient |= any(tensor.requires_grad for tensor in _tensors_in(args))
            call.has_run_a_trainable = any(tensor.requires_grad for tensor in parameters)

    def _running_call(self, has_gradients: bool) -> Call | None:
        stack, checkpoint_at, is_in_checkpoint = [], None, False
        for frame, point in self._frames():
            if point:
                stack.append(point)
                checkpoint_at = checkpoint_at or (point if is_in_checkpoint else None)
            elif frame.f_code is _REENTRANT_CHECKPOINT and not has_gradients:
                if any(getattr(frame.f_locals.get("ctx"), "needs_input_grad", [True])):
                    return None  # The backward pass will run it again, with gradients.
                is_in_checkpoint = True
        key = (has_gradients, is_in_checkpoint, *((id(point.code), point.instruction) for point in stack))
        if stack and key not in self._calls:
            self._calls[key] = Call(tuple(stack), has_gradients, checkpoint_at)
        return self._calls.get(key)

    def _frames(self) -> Iterator[tuple[FrameType, Point | None]]:
        """Innermost first, with a point for each of the project's."""
        frame: FrameType | None = sys._getframe(1)
        file = None
        while frame:
            calls_a_library, file = file is None, self._files.get(frame.f_code.co_filename)
            yield frame, Point(file, frame.f_lineno, frame.f_code, frame.f_lasti, calls_a_library) if file else None
            frame = frame.f_back

    def note_backward(self, losses: Any) -> None:
        points = [point for _, point in self._frames() if point]
        self.backward_points.update(points)
        # A reentrant checkpoint runs a pass of its own inside the job's.
        if torch._C._current_graph_task_id() == -1:
            self._passes += 1
            if self._passes < _MOST_PASSES_A_STEP:
                self._counts.clear()
        if self._passes > _MOST_PASSES_A_STEP:
            return
        for leaf in (leaf for loss in _tensors_in([losses]) for leaf in leaves_of(loss)):
            self.reached.add(id(leaf))
            if id(leaf) not in self._owned:
                self._loose[id(leaf)] = weakref.ref(leaf)

    def end_step(self) -> list[Any]:
        """Returns the leaves that are no parameter of a called module.

        They are let go here, since torch refuses to swap a tensor that has even a weak reference.
        """
        self._passes = 0
        self._counts.clear()
        loose, self._loose = self._loose, {}
        return [leaf for reference in loose.values() if (leaf := reference()) is not None]


def _tensors_in(values: Any, depth: int = 2) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif depth and type(value) in (list, tuple, dict):
            yield from _tensors_in(value.values() if type(value) is dict else value, depth - 1)
