"""The calls that `rules/rehearsal/calls.toml` replaces, whether or not their library is installed."""

import functools
from typing import Any

from freezelint.worker.lists import CALLS
from freezelint.worker.models.hub import shown
from freezelint.worker.rehearsal import Rehearsal, Replacement, as_given
from freezelint.worker.unknowns.standin import StandIn, doubt_of


def install(rehearsal: Rehearsal) -> None:
    replacements: dict[str, Replacement] = {
        "as_given": as_given,
        "return_none": lambda *args, **kwargs: None,
        "return_true": lambda *args, **kwargs: True,
        "return_zero": lambda *args, **kwargs: 0,
        "return_one": lambda *args, **kwargs: 1,
        "return_the_model": lambda function, *args, **kwargs: next(iter([*args, *kwargs.values()])),
        "spawn": _spawn,
        "launch": lambda function, main, *others, args=(), **kwargs: main(*args),
        "read_settings": functools.partial(_read_settings, rehearsal),
    }
    for kind, replacement in replacements.items():
        rehearsal.replace_calls(" ".join(CALLS[kind]), replacement)
    for what, callees in CALLS["left_out"].items():
        rehearsal.replace_calls(" ".join(callees), functools.partial(_leave_out, rehearsal, what))


def _spawn(function: Any, fn: Any, args: Any = (), *others: Any, **kwargs: Any) -> None:
    fn(0, *args)


def _read_settings(rehearsal: Rehearsal, function: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
    if doubt_of(file):
        return file
    loaded = function(file, *args, **kwargs)
    rehearsal.options.settle_table(loaded, shown(rehearsal, str(getattr(file, "name", "the config"))))
    return loaded


def _leave_out(rehearsal: Rehearsal, what: str, /, *args: Any, **kwargs: Any) -> StandIn:
    return rehearsal.left_out(what)
