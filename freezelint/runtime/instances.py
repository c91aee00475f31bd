"""Finds the job's modules and optimizers in memory. That saves patching constructors, which have often run already."""

import gc
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from itertools import compress, islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from freezelint.probes.patches import Patches

_MOST_VISITED = 100_000
_MOST_ENTRIES = 256
"""Of one container. A data set in a list holds no optimizer."""

_hidden: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The modules and optimizers that `gc.freeze()` has taken off the collector's lists."""
_patches = Patches()


def follow_gc_freeze() -> None:
    """Call it before the job has built anything."""

    def freeze(original: Any) -> None:
        _hidden.update({id(each): each for each in _listed_by_collector(nn.Module, torch.optim.Optimizer)})
        original()

    _patches.wrap(gc, "freeze", freeze)


def live_instances(cls: type) -> list[Any]:
    """It takes a fraction of a second."""
    has_missed_a_freeze = not _patches.are_in_place and gc.get_freeze_count() > 0
    hidden = _near_the_stack() if has_missed_a_freeze else list(_hidden.values())
    found = [*(each for each in hidden if issubclass(type(each), cls)), *_listed_by_collector(cls)]
    return list({id(each): each for each in found}.values())


def subclasses_of(*bases: type) -> list[type]:
    """With the bases themselves."""
    found, pending = {}, list(bases)
    while pending:
        if id(kind := pending.pop()) not in found:
            found[id(kind)] = kind
            pending += type.__subclasses__(kind)
    return list(found.values())


def _listed_by_collector(*bases: type) -> list[Any]:
    kinds = set(map(id, subclasses_of(*bases)))
    objects = gc.get_objects()
    return list(compress(objects, map(kinds.__contains__, map(id, map(type, objects)))))


def _near_the_stack() -> Iterator[Any]:
    """What the running functions' variables lead to, nearest first: a job keeps its optimizers close at hand."""
    pending: deque[Any] = deque()
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("freezelint."):
            pending += [*frame.f_locals.values(), *frame.f_globals.values()]
        frame = frame.f_back
    seen: set[int] = set()
    while pending and len(seen) < _MOST_VISITED:
        value = pending.popleft()
        is_code = issubclass(type(value), type | ModuleType | FunctionType)
        if id(value) in seen or is_code or not gc.is_tracked(value):
            continue
        seen.add(id(value))
        yield value
        if type(value) in (list, tuple, set, dict):
            pending += islice(value.values() if type(value) is dict else value, _MOST_ENTRIES)
        else:
            pending += gc.get_referents(value)[:_MOST_ENTRIES]
