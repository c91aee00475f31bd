"""torch's optimizers: notes what may read their groups, and which gradients are masked before a step."""

import sys
from typing import Any

import torch

from freezelint.records.certainty import Cause
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import data, doubt_of

_HOLD_NO_SCHEDULE = ("freezelint", "functools", "logging")


def install(rehearsal: Rehearsal) -> None:
    def note_user(function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not any(issubclass(type(value), torch.optim.Optimizer) for value in (*args, *kwargs.values())):
            return
        if doubt := doubt_of(function):
            # Any other stand-in is the result of a call that was itself seen here.
            is_library = doubt.cause is Cause.PACKAGE
        else:
            module = sys.modules.get(getattr(function, "__module__", None) or "")
            is_own = getattr(module, "__file__", None) in rehearsal.program.files
            is_library = not is_own and not name.startswith(_HOLD_NO_SCHEDULE)
        if is_library:
            rehearsal.training.optimizer_users.add(name)

    rehearsal.watchers.append(note_user)
    rehearsal.training.masks.watch_statements(rehearsal.recorder.observe, data("it depends on a gradient"))
