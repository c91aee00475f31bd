"""Undoes a side effect of looking at a running function's variables."""

import inspect
import sys
from types import FrameType

_REFERENCES_OF_OURS = 3
"""The frame's, our variable's and the argument's."""


def release_copies_of_variables() -> None:
    """Before Python 3.13, `f_locals` is a copy that the frame keeps: a step's activations would outlive the loop."""
    if sys.version_info >= (3, 13) or sys.gettrace() or sys.getprofile():
        return
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        if code.co_flags & inspect.CO_OPTIMIZED:
            copy = frame.f_locals
            # The job may hold the same dict, from `locals()`.
            if sys.getrefcount(copy) <= _REFERENCES_OF_OURS:
                for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                    copy.pop(name, None)
        frame = frame.f_back
