"""Records how each test on a layer's number came out, in a loop over the parts of a model."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.program import File, called_name, peek
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import is_model
from freezelint.probes.values.index_shapes import IndexShape, index_shapes, indexed_lists
from freezelint.probes.values.plan import Place, node_at, place_of
from freezelint.records.certainty import Doubt
from freezelint.records.trace import IndexTest

_COLLECTIONS = (list, tuple, set, frozenset, range)
_MOST_BOUNDS = 1000


@dataclass
class _Test:
    shape: IndexShape
    record: IndexTest
    is_plain: bool = True


@dataclass
class _Loop:
    node: ast.For
    tests: list[_Test]
    is_followed: bool = False
    owners: list[Any] = field(default_factory=list)
    """The models whose doubts apply, while the loop runs."""


class Indexes:
    def __init__(self, recording: Recording, observe: Callable[..., None]) -> None:
        self._recording, self._observe = recording, observe
        self._loops: dict[tuple[Any, ...], _Loop] = {}
        self._tests: dict[tuple[Any, ...], _Test] = {}

    def loop(self, place: tuple[Any, ...], entries: Any) -> Any:
        """Hands on the very same entries."""
        self._observe(self._begin, Place(*place), entries)
        loop = self._loops.get(place)
        return self._follow(loop, entries) if loop and loop.is_followed else entries

    def operand(self, place: tuple[Any, ...], position: int, value: Any) -> Any:
        if test := self._tests.get(place):
            (_note_index if position == test.shape.position else _note_bound)(test, value)
        return value

    def outcome(self, place: tuple[Any, ...], value: Any) -> Any:
        if test := self._tests.get(place):
            if type(value) is not bool:
                _give_up(test)
            elif value not in test.record.outcomes:
                test.record.outcomes.append(value)
        return value

    def _begin(self, place: Place, entries: Any) -> None:
        frame = next(self._recording.program.frames(), None)
        if frame is None or frame.f_code.co_filename != place.path:
            return
        if place not in self._loops:
            self._loops[place] = self._read(self._recording.program.files[place.path], place)
        loop = self._loops[place]
        loop.is_followed = False
        if type(entries) is range:
            held = (peek(node, frame) for node in indexed_lists(loop.node))
            loop.owners = [each for each in held if type(each) in (nn.ModuleList, nn.Sequential)]
            loop.is_followed = any(len(each) == len(entries) for each in loop.owners)
        elif type(entries) in (enumerate, GeneratorType, list, nn.ModuleList, nn.Sequential):
            paths = (node for node in ast.walk(loop.node.iter) if isinstance(node, ast.Name | ast.Attribute))
            named = [peek(node, frame) for node in paths]
            # A plain list of parameters does not say which model it is from.
            loop.owners = list(filter(is_model, named)) or list(filter(is_model, list(frame.f_locals.values())))
            loop.is_followed = any(
                _part_in(each[0] if type(each) is list and each else each) is not None for each in named
            )
        if not loop.is_followed:
            loop.owners = []

    def _read(self, file: File, place: Place) -> _Loop:
        node: Any = file.parent[node_at(file, place)]
        loop = _Loop(node, [])
        for shape in index_shapes(node):
            bounds = [each for position, each in enumerate(shape.operands) if position != shape.position]
            record = IndexTest(
                Location(place.path, file.span(shape.test)),
                Location(place.path, file.span(node)),
                "" if shape.test.ops[1:] else type(shape.test.ops[0]).__name__,
                all(map(_is_spelt_out, bounds)),
                shape.is_only_way,
            )
            loop.tests.append(_Test(shape, record))
            self._tests[place_of(file, f"index {node.lineno}", shape.test)] = loop.tests[-1]
            self._recording.trace.index_tests.append(record)
        return loop

    def _follow(self, loop: _Loop, entries: Any) -> Iterator[Any]:
        owners, loop.owners = loop.owners, []
        parts = []
        for entry in entries:
            parts.append(entry if type(entries) is range else _part_in(entry))
            yield entry
        self._observe(self._end, loop, owners, parts)

    def _end(self, loop: _Loop, owners: list[Any], parts: list[Any]) -> None:
        if self._recording.has_trained or any(part is None for part in parts):
            return
        models = owners or list(filter(is_model, parts))
        for test in loop.tests:
            record = test.record
            if len(record.outcomes) != 1 or not record.indexes or not test.is_plain or not models:
                continue
            if test.shape.is_counted:
                # Another test may have kept the last parts from this one.
                record.indexes[1] = max(record.indexes[1], len(parts) - 1)
            record.is_complete, record.doubt = True, record.doubt or self._doubt([*owners, *filter(is_model, parts)])

    def _doubt(self, models: list[Any]) -> Doubt | None:
        certainty = self._recording.certainty
        return next(filter(None, map(certainty.of_model, models)), None) or certainty.of_route()


def _part_in(entry: Any) -> Any:
    """Of `layer`, `(i, layer)` or `(i, (name, layer))`."""
    while type(entry) is tuple and entry:
        entry = entry[-1]
    return entry if is_model(entry) or issubclass(type(entry), nn.Parameter) else None


def _is_spelt_out(bound: ast.expr) -> bool:
    if isinstance(bound, ast.Call) and called_name(bound) == "len":
        return True
    return not any(isinstance(node, ast.Name) and node.id != "range" for node in ast.walk(bound))


def _note_index(test: _Test, value: Any) -> None:
    if type(value) is int:
        seen = [*test.record.indexes, value]
        test.record.indexes = [min(seen), max(seen)]
    else:
        _give_up(test)


def _note_bound(test: _Test, value: Any) -> None:
    is_short = type(value) in _COLLECTIONS and len(value) <= _MOST_BOUNDS
    for bound in value if is_short else [value]:
        if type(bound) is not int and not (type(bound) is str and bound.isdecimal()):
            _give_up(test)
        elif bound not in test.record.bounds:
            test.record.bounds.append(bound)


def _give_up(test: _Test) -> None:
    test.is_plain = test.record.is_complete = False
