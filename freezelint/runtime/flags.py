"""Remembers the lines that last set each parameter's `requires_grad`. Reading the flag runs no Python code."""

import os
import sys
from collections import Counter
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from freezelint.locations import Location

_FLAG = torch.Tensor.requires_grad
_INSTALLED = ("site-packages", "dist-packages")
_PLUMBING = ("torch.", "freezelint.")


class Setting(NamedTuple):
    """One line setting the flag."""

    value: bool
    lines: tuple[tuple[str, int], ...]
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


def _callers() -> tuple[tuple[tuple[str, int], ...], str]:
    """The project's lines and the library function that they called.

    In a job that is installed as a package, the innermost line outside torch.
    """
    frame: FrameType | None = sys._getframe(1)
    lines, innermost, via = [], None, ""
    while frame and frame.f_globals.get("__name__") != "freezelint.run.script":
        code = frame.f_code
        if not frame.f_globals.get("__name__", "").startswith(_PLUMBING):
            if not is_library(code.co_filename):
                lines.append((code.co_filename, frame.f_lineno))
            elif not lines:
                innermost = innermost or (((code.co_filename, frame.f_lineno),), code.co_name)
                via = code.co_name
        frame = frame.f_back
    if lines:
        return tuple(lines), via
    return innermost or ((("<unknown>", 1),), "")


def here() -> Location:
    return Location.of_line(*_callers()[0][0])


def _note(parameter: Any, value: bool, before: bool) -> None:
    if not value and not before:
        return
    _settings[id(parameter)] = setting = Setting(value, *_callers())
    if value != before:
        _flips[id(parameter)] = setting
        _counts[id(parameter)] += 1
    if not value:
        _freezes[id(parameter)] = setting


def _set_flag(parameter: Any, value: Any) -> None:
    before = _FLAG.__get__(parameter)
    _FLAG.__set__(parameter, value)
    _note(parameter, value, before)


def _requires_grad_(parameter: Any, requires_grad: bool = True) -> Any:
    before = _FLAG.__get__(parameter)
    torch.Tensor.requires_grad_(parameter, requires_grad)
    _note(parameter, requires_grad, before)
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
