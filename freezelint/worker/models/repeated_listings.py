"""Speeds up code that lists all parameters once for each, as `dict(model.named_parameters())[name]` does."""

import functools
import operator
import weakref
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch

_LEAST_REPEATS = 16


class _KeptListing:
    def __init__(self, model: Any, entries: Iterator[Any]) -> None:
        self.entries = list(entries)
        self._tables = [table for part in model.modules() for table in (part._parameters, part._modules)]
        self._contents = self._present_contents()

    def _present_contents(self) -> list[Any]:
        values = map(operator.methodcaller("values"), self._tables)
        return [*chain.from_iterable(self._tables), *chain.from_iterable(values)]

    def is_current(self) -> bool:
        present = self._present_contents()
        return len(present) == len(self._contents) and all(map(operator.is_, present, self._contents))


def keep_repeated_listings() -> None:
    listed = torch.nn.Module.named_parameters
    latest: Any = None
    repeats, kept = 0, None

    @functools.wraps(listed)
    def named_parameters(model: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        nonlocal latest, repeats, kept
        if args or kwargs:
            return listed(model, *args, **kwargs)
        if latest is None or latest() is not model or (kept and not kept.is_current()):
            latest, repeats, kept = weakref.ref(model), 0, None
        repeats += 1
        if repeats < _LEAST_REPEATS:
            return listed(model)
        kept = kept or _KeptListing(model, listed(model))
        return iter(kept.entries)

    torch.nn.Module.named_parameters = named_parameters
