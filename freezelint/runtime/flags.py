"""Remembers the line that last flipped each parameter's `requires_grad`. Reading the flag runs no Python code."""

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


class Flip(NamedTuple):
    value: bool
    path: str
    line: int
    via: str
    """The library function that did it on the project's behalf."""

    @property
    def place(self) -> Location:
        return Location.of_line(self.path, self.line)


_flips: dict[int, Flip] = {}
_counts: Counter[int] = Counter()
_users = 0


def last_flip(tensor: Any) -> Flip | None:
    flip = _flips.get(id(tensor))
    return flip if flip and flip.value == tensor.requires_grad else None


def has_toggled(tensor: Any) -> bool:
    """Whether its flag has gone there, back and there again, even if no step saw it."""
    return _counts[id(tensor)] >= 3


@cache
def is_library(path: str) -> bool:
    is_standard = path.startswith((os.path.dirname(os.__file__) + os.sep, "<frozen"))
    return is_standard or any(folder in path for folder in _INSTALLED)


def _caller() -> tuple[str, int, str]:
    """The project's innermost line. In a job that is installed as a package, the innermost outside torch."""
    frame: FrameType | None = sys._getframe(1)
    innermost, via = None, ""
    while frame:
        code = frame.f_code
        if not frame.f_globals.get("__name__", "").startswith(_PLUMBING):
            if not is_library(code.co_filename):
                return code.co_filename, frame.f_lineno, via
            innermost = innermost or (code.co_filename, frame.f_lineno, code.co_name)
            via = code.co_name
        frame = frame.f_back
    return innermost or ("<unknown>", 1, "")


def here() -> Location:
    return Location.of_line(*_caller()[:2])


def _note(parameter: Any, value: bool) -> None:
    _flips[id(parameter)] = Flip(value, *_caller())
    _counts[id(parameter)] += 1


def _set_flag(parameter: Any, value: Any) -> None:
    before = _FLAG.__get__(parameter)
    _FLAG.__set__(parameter, value)
    if before != value:
        _note(parameter, value)


def _requires_grad_(parameter: Any, requires_grad: bool = True) -> Any:
    before = _FLAG.__get__(parameter)
    torch.Tensor.requires_grad_(parameter, requires_grad)
    if before != requires_grad:
        _note(parameter, requires_grad)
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
        _flips.clear()
        _counts.clear()
