"""Calls back around each step of any optimizer, without changing what `torch.compile` captures."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from freezelint.runtime import deepspeed_steps

Callback = Callable[[Any, bool], None]
"""Takes the optimizer, and whether it was given a closure."""


class StepHooks:
    def __init__(self, before: Callback, after: Callback) -> None:
        self._before, self._after = before, after
        self._depth = 0
        self._handles = [
            register_optimizer_step_pre_hook(torch.compiler.disable(self._enter)),
            register_optimizer_step_post_hook(torch.compiler.disable(self._leave)),
        ]
        deepspeed_steps.listen((before, after))

    def remove(self) -> None:
        if self._handles:
            deepspeed_steps.stop_listening((self._before, self._after))
        while self._handles:
            self._handles.pop().remove()

    def _enter(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # A subclass that calls `super().step()` fires the hooks twice. A step that raised fired only this one.
        self._depth = self._depth + 1 if self._depth and _steps_on_stack() > 1 else 1
        if self._depth == 1 and not _is_capturing() and not deepspeed_steps.is_in_engine():
            self._before(optimizer, _has_closure(args, kwargs))

    def _leave(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._depth -= 1
        if self._depth == 0 and not _is_capturing() and not deepspeed_steps.is_in_engine():
            self._after(optimizer, _has_closure(args, kwargs))
        self._depth = max(self._depth, 0)


def _has_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return callable(kwargs.get("closure", args[1] if len(args) > 1 else None))


def _is_capturing() -> bool:
    """Whatever ran now would become part of a CUDA graph."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _steps_on_stack() -> int:
    count = 0
    frame: FrameType | None = sys._getframe(1)
    while frame:
        count += frame.f_globals.get("__name__") == "torch.optim.optimizer" and "wrapper" in frame.f_code.co_name
        frame = frame.f_back
    return count
