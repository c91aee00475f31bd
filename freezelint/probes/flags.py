"""Sees each line that sets a parameter's `requires_grad`. Reading the flag runs no Python code."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from freezelint.locations import Location

_FLAG = torch.Tensor.requires_grad
_INSTALLED = ("site-packages", "dist-packages")
_PLUMBING = ("torch.", "freezelint.")
_IMITATIONS = "freezelint.worker.libraries."
_INTERCEPTED_CALL = ("freezelint.worker.tolerance.calls", "invoke")
Lines = tuple[tuple[str, int], ...]


class Setting(NamedTuple):
    """One line setting the flag."""

    value: bool
    lines: Lines
    """The project's lines that led to it, innermost first."""
    via: str
    """The library function that did it on the project's behalf."""

    @property
    def place(self) -> Location:
        return Location.of_line(*self.lines[0])


_settings: dict[int, Setting] = {}
_flips: dict[int, Setting] = {}
_freezes: dict[int, Setting] = {}
_counts: Counter[int] = Counter()
_users = 0


def last_setting(tensor: Any) -> Setting | None:
    """Even one that only restated the flag."""
    return _settings.get(id(tensor))


def last_flip(tensor: Any) -> Setting | None:
    flip = _flips.get(id(tensor))
    return flip if flip and flip.value == tensor.requires_grad else None


def last_freeze(tensor: Any) -> Setting | None:
    """Even one that has been undone since."""
    return _freezes.get(id(tensor))


def count_flips(tensor: Any) -> int:
    return _counts.get(id(tensor), 0)


def has_toggled(tensor: Any) -> bool:
    """Whether its flag has gone there, back and there again, even if no step saw it."""
    return count_flips(tensor) >= 3


@cache
def is_library(path: str) -> bool:
    is_standard = path.startswith((os.path.dirname(os.__file__) + os.sep, "<frozen"))
    return is_standard or any(folder in path for folder in _INSTALLED)


def callers(is_own: Callable[[str], bool]) -> tuple[Lines, str]:
    """The lines on the stack that lie in the project's files, and the library function that the innermost called."""
    frame: FrameType | None = sys._getframe(1)
    lines, via, is_imitated = [], "", False
    while frame and (module := frame.f_globals.get("__name__", "")) != "freezelint.run.script":
        # Each look at a frame's code runs the audit hooks, so there are as few as possible.
        if not module.startswith("freezelint."):
            code = frame.f_code
            if is_own(code.co_filename) and not module.startswith("deepspeed."):
                lines.append((code.co_filename, frame.f_lineno))
            elif not lines and not module.startswith("torch.nn."):
                via = via if code.co_name[:1] in "<_" or code.co_name == "wrapper" else code.co_name
        elif not lines:
            if is_imitated and module == _INTERCEPTED_CALL[0] and frame.f_code.co_name == _INTERCEPTED_CALL[1]:
                # An adapter did the library's work, so only the call itself knows the library's name for it.
                via = frame.f_locals["call"].shown_name or via
            is_imitated |= module.startswith(_IMITATIONS)
        frame = frame.f_back
    return tuple(lines), via


def _callers_in_any_job() -> tuple[Lines, str]:
    """In a job that is installed as a package, the innermost line outside torch."""
    lines, via = callers(lambda path: not is_library(path))
    if lines:
        return lines, via
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    return ((frame.f_code.co_filename, frame.f_lineno),), frame.f_code.co_name


def here() -> Location:
    return Location.of_line(*_callers_in_any_job()[0][0])


def note(parameter: Any, value: bool, before: bool) -> None:
    """Keeps only the latest. Until training begins, `History` takes its place and keeps them all."""
    if not value and not before:
        return
    _settings[id(parameter)] = setting = Setting(value, *_callers_in_any_job())
    if value != before:
        _flips[id(parameter)] = setting
        _counts[id(parameter)] += 1
    if not value:
        _freezes[id(parameter)] = setting


def _set_flag(parameter: Any, value: Any) -> None:
    before = _FLAG.__get__(parameter)
    _FLAG.__set__(parameter, value)
    note(parameter, value, before)


def _requires_grad_(parameter: Any, requires_grad: bool = True) -> Any:
    before = _FLAG.__get__(parameter)
    torch.Tensor.requires_grad_(parameter, requires_grad)
    note(parameter, requires_grad, before)
    return parameter


def start() -> None:
    global _users
    _users += 1
    if _users == 1:
        install()


def install() -> None:
    """Call again once dynamo has been imported, which would otherwise try to compile these functions."""
    hidden = torch.compiler.disable if "torch._dynamo" in sys.modules else lambda function: function
    nn.Parameter.requires_grad = property(_FLAG.__get__, hidden(_set_flag))
    nn.Parameter.requires_grad_ = hidden(_requires_grad_)


def stop() -> None:
    global _users
    _users -= 1
    if _users == 0:
        del nn.Parameter.requires_grad, nn.Parameter.requires_grad_
        for record in (_settings, _flips, _freezes, _counts):
            record.clear()
