"""Tells of each step of a DeepSpeed engine.

One such step calls torch's optimizer once for each group, on flat copies, and only then writes to the model. So torch's
hooks count wrongly there, and come too early to see a weight move.
"""

import sys
from collections.abc import Callable
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.optimizer_groups import note_wrapper
from freezelint.probes.patches import Patches
from freezelint.runtime.instances import live_instances

Listener = tuple[Callable[[Any, bool], None], Callable[[Any, bool], None]]
"""For before and after a step. Each takes the optimizer, and whether it was given a closure."""

_ENGINE = "deepspeed.runtime.engine"
_listeners: list[Listener] = []
_patches = Patches()
_busy_engines = 0
_awaits_import = False


def is_in_engine() -> bool:
    return _busy_engines > 0


def listen(listener: Listener) -> None:
    global _awaits_import
    _listeners.append(listener)
    if _ENGINE in sys.modules:
        _patch(sys.modules[_ENGINE])
    elif not _awaits_import:
        _awaits_import = True
        after_import(_ENGINE, _patch)


def stop_listening(listener: Listener) -> None:
    _listeners.remove(listener)
    if not _listeners:
        _patches.undo()


def _patch(module: Any) -> None:
    engine_class = getattr(module, "DeepSpeedEngine", None)
    if _patches.are_in_place or not _listeners or not hasattr(engine_class, "_take_model_step"):
        return
    assert engine_class
    _patches.wrap(engine_class, "__init__", _initialise)
    _patches.wrap(engine_class, "_take_model_step", _step)
    for engine in live_instances(engine_class):
        note_wrapper(vars(engine).get("optimizer"))


def _inside(function: Any, *args: Any, **kwargs: Any) -> Any:
    global _busy_engines
    _busy_engines += 1
    try:
        return function(*args, **kwargs)
    finally:
        _busy_engines -= 1


def _initialise(initialise: Any, engine: Any, *args: Any, **kwargs: Any) -> None:
    """Some versions take a step with zero gradients here, to make the optimizer's state."""
    _inside(initialise, engine, *args, **kwargs)
    note_wrapper(vars(engine).get("optimizer"))


def _step(step: Any, engine: Any, *args: Any, **kwargs: Any) -> Any:
    optimizer = note_wrapper(engine.optimizer)
    if optimizer is None:
        # Without ZeRO or mixed precision, the engine steps the model's own parameters in the usual way.
        return step(engine, *args, **kwargs)
    listeners = list(_listeners)
    for before, _ in listeners:
        before(optimizer, False)
    result = _inside(step, engine, *args, **kwargs)
    for _, after in listeners:
        after(optimizer, False)
    return result
