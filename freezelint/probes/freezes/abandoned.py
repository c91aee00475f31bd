"""Finds the freezes that were made on one copy of a model, while another copy trains."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from torch import nn

from freezelint.files.syntax_tree import name_of
from freezelint.probes.freezes.in_sight import attributes_of, reachable, values_still_to_be_read, variables
from freezelint.probes.readers import variables_of
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import own_tensors, walk
from freezelint.records.freezes import AbandonedFreeze
from freezelint.records.state import Change, Model, Start

_MOST_SEARCHES = 64
_MOST_OBJECTS = 200_000
"""With more in reach, a model is taken to be among them."""


@dataclass
class _Owner:
    """A model as it was when a line froze part of it. It may be gone by the start of training."""

    cls: str
    names: dict[int, str]
    """By the identity of each parameter."""


class AbandonedFreezes:
    def __init__(self, recording: Recording) -> None:
        self._program, self._identities = recording.program, recording.identities
        self._state = recording.trace.state
        self._owners: dict[int, _Owner] = {}
        """By the identity of each frozen tensor."""
        self._searches = 0
        self._ownerless: set[int] = set()
        """The `id` of each change for which no model was in sight."""
        self._used: set[int] = set()
        self.on_freeze: Callable[[], None] = lambda: None
        """From then on, calls must be noted."""

    def note_change(self, change: Change, parameter: Any) -> None:
        if change.value or not change.is_asked_for or self._state.starts:
            return
        identity = self._identities.of(parameter)
        if identity in self._owners or self._searches >= _MOST_SEARCHES or id(change) in self._ownerless:
            return
        self._searches += 1
        if owner := self._owner_of(parameter):
            self._owners.update(dict.fromkeys(owner.names, owner))
            self.on_freeze()
        else:
            self._ownerless.add(id(change))

    def note_use(self, module: Any) -> None:
        """It is called, or handed to code that is not followed."""
        if self._owners and issubclass(type(module), nn.Module):
            self._used.update(self._identities.get(id(tensor), -1) for _, tensor in _parameters(module))

    def note_call(self, module: Any) -> None:
        """In a real job each layer is seen as it is called."""
        tensors = vars(module).get("_parameters", {}).values()
        self._used.update(self._identities.get(id(tensor), -1) for tensor in tensors)

    def note_start(self, start: Start) -> None:
        """Call at the first."""
        used = self._used.union(row.identity for model in start.models for row in model.rows)
        changes = self._state.changes
        latest = {identity: change for change in changes for identity in change.tensors}
        frozen = {identity for identity, change in latest.items() if not change.value and identity in self._owners}
        # A line in a loop may make several changes, and it has done its work if one of them holds.
        at_work = {tuple(change.stack) for change in changes if not used.isdisjoint(change.tensors)}
        for index, change in enumerate(changes):
            tensors = frozen.intersection(change.tensors)
            if change.value or not change.is_asked_for or not tensors or tuple(change.stack) in at_work:
                continue
            owner = self._owners[min(tensors)]
            if change.in_constructor and not self._is_built_again(change, owner.cls):
                continue
            successors = next(self._successors(owner, tensors, frozen, start), None)
            if successors and not self._may_be_used(tensors):
                self._state.freezes.abandoned.append(AbandonedFreeze(index, owner.cls, successors))

    def _is_built_again(self, change: Change, cls: str) -> bool:
        """Into the same variable. Otherwise the model that a constructor froze may only be a source of weights."""
        for place in change.stack:
            file = self._program.files[place.path]
            match file.statement_at(place.span.line):
                case ast.Assign(targets=[ast.Name() as variable]):
                    later = (each for each in variables_of(file).values(variable) if each.lineno > place.span.line)
                    if any(name_of(node) == cls for value in later for node in ast.walk(value)):
                        return True
        return False

    def _successors(self, owner: _Owner, tensors: set[int], frozen: set[int], start: Start) -> Iterator[list[int]]:
        """For each module of the owner's class that goes into training, its tensors with the same names."""
        removed = {identity for removal in self._state.removals for identity in removal.tensors}
        # A head that was replaced after the freeze was meant to train.
        given_up = removed if tensors - removed else set()
        names, all_frozen = (
            {name for identity, name in owner.names.items() if identity in each and identity not in given_up}
            for each in (tensors, frozen)
        )
        for model in start.models:
            parts = (row.name for row in model.tree.modules if row.cls == owner.cls)
            yield from filter(None, (_with_names(model, part, names, all_frozen) for part in parts))

    def _identity(self, value: Any) -> int:
        return self._identities.get(id(value), -1)

    def _may_be_used(self, tensors: set[int]) -> bool:
        """As a teacher, a reference or the model of a later stage."""
        objects = reachable(values_still_to_be_read(self._program), self._program)
        for value in islice(objects, _MOST_OBJECTS):
            if issubclass(type(value), nn.Parameter) and self._identity(value) in tensors:
                return True
        return next(objects, None) is not None

    def _owner_of(self, parameter: Any) -> _Owner | None:
        """The largest model that holds it, among the variables and their attributes."""
        values = [value for _, value in variables(self._program)]
        holders = (value for value in values if not issubclass(type(value), nn.Module))
        values += [held for holder in holders for held in attributes_of(holder).values()]
        models = {id(value): value for value in values if issubclass(type(value), nn.Module)}
        listed = ((model, list(_parameters(model))) for model in models.values())
        holding = [(model, named) for model, named in listed if any(tensor is parameter for _, tensor in named)]
        if not holding:
            return None
        model, named = max(holding, key=lambda pair: len(pair[1]))
        names = {self._identities.of(tensor): name for name, tensor in named}
        return _Owner(type(model).__name__, names)


def _parameters(model: Any) -> Iterator[tuple[str, Any]]:
    for name, module in walk(model):
        yield from ((key, tensor) for key, kind, tensor in own_tensors(name, module) if kind == "parameter")


def _with_names(model: Model, part: str, names: set[str], frozen: set[str]) -> list[int]:
    """The tensors of that part with these names. Empty if the earlier copy was frozen whole, as a teacher is."""
    prefix = f"{part}." if part else ""
    rows = {row.name.removeprefix(prefix): row for row in model.tree.parameters if row.name.startswith(prefix)}
    others = {row.identity for row in rows.values()} - {rows[name].identity for name in frozen & rows.keys()}
    return sorted(rows[name].identity for name in names) if names <= rows.keys() and others else []
