"""Turns the calls and gradients of a real job's steps into the record that the rules read."""

import ast
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.cuts import Lines, gradients_turned_off_at, may_be_temporary
from freezelint.probes.families import Family
from freezelint.probes.modes import LayerUse, Modes
from freezelint.probes.outsiders import Outsiders, variables_in_sight
from freezelint.probes.program import Program
from freezelint.probes.snapshot import Identities, children_of, is_model, parameters_of, walk
from freezelint.probes.static_effects import attribute_of_self, nodes_in, source_of
from freezelint.records.steps import Cut, ModeUse, Outsider
from freezelint.run.calls import Call, CallLog
from freezelint.run.onward import Point, Ways, calls_at, first_stop, ways_to_the_loss


class StepRecords:
    """For one moment, since it holds the modules. The source is read only for what the graph has made a suspect."""

    def __init__(
        self, program: Program, identities: Identities, log: CallLog, family: Family, learning: list[Any]
    ) -> None:
        """`learning` are the tensors in the optimizers that get a gradient, or may yet."""
        self._program, self._identities, self._log, self._family = program, identities, log, family
        self._learning = learning
        owners = {id(owner): owner for owner in map(family.owner_of, learning) if owner is not None}
        self._learns = {id(module) for owner in owners.values() for module in family.lineage(owner)}
        self._called = {identity for call in log.calls for identity in call.references}

    @cached_property
    def _calls_of_note(self) -> tuple[set[ast.AST], set[ast.AST]]:
        backward = {node for point in self._log.backward_points for node in calls_at(point)}
        points = {point for call in self._log.calls if self._trains(call) for point in call.stack}
        return backward, {node for point in points for node in calls_at(point)}

    def _trains(self, call: Call) -> bool:
        return not self._learns.isdisjoint(call.references)

    def _ways(self, call: Call) -> Ways:
        return ways_to_the_loss(call.stack, *self._calls_of_note)

    def cuts(self, unreached: set[int]) -> list[Cut]:
        """`unreached` has the `id` of each tensor that should have got a gradient by now, and has not."""
        cuts = []
        for call in self._log.calls if unreached else ():
            tensors = [each for each in self._tensors_of(call) if id(each) in unreached]
            found = [(self._cut_of(call), tensors)] if tensors else []
            for cut, same in (*self._bypasses(call), *found):
                if cut and (lost := [self._identities.of(each) for each in same if id(each) in unreached]):
                    cut.tensors = lost
                    cuts.append(cut)
        return cuts

    def _tensors_of(self, call: Call) -> Iterator[Any]:
        """A library's module may use a part without calling it."""
        pending, seen = call.modules, set()
        while pending:
            seen.add(id(module := pending.pop()))
            yield from (each for each in vars(module)["_parameters"].values() if each is not None)
            for child in () if self._is_own(module) else children_of(module).values():
                is_new = isinstance(child, nn.Module) and id(child) not in self._called and id(child) not in seen
                if is_new and not self._is_own(child):
                    pending.append(child)

    def _is_own(self, module: Any) -> bool:
        return getattr(sys.modules.get(type(module).__module__), "__file__", None) in self._program.files

    def _cut_of(self, call: Call) -> Cut | None:
        lines, cut = _lines(call), None
        if call.has_gradients:
            # What is left out of a call that trains, such as a pooler, is unused and not cut off.
            if not self._trains(call) and (stop := first_stop(self._ways(call))):
                lines = list(stop.lines)
                cut = Cut(stop.kind, Location.of_line(lines[0][0].source.path, lines[0][1]), [], stop.written)
        elif switch := gradients_turned_off_at(self._program, lines):
            cut = Cut("no_grad", switch[0], [], switch[1]) if self._ways(call) else None
        elif call.checkpoint_at:
            cut = Cut("checkpoint", _place(call.checkpoint_at), [], "checkpoint")
        return None if cut is None or may_be_temporary(self._program, lines) else cut

    def _bypasses(self, call: Call) -> Iterator[tuple[Cut, list[Any]]]:
        for module in call.modules if call.has_gradients else ():
            for name, child in children_of(module).items():
                is_uncalled = is_model(child) and "base_layer" in children_of(child) and id(child) not in self._called
                if not is_uncalled or not (read := _reading_of_weight(module.__class__, name)):
                    continue
                base = set(map(id, parameters_of(children_of(child)["base_layer"])))
                adapters = [tensor for tensor in child.parameters() if id(tensor) not in base]
                if self._is_own(module):
                    yield Cut("bypass", read, []), adapters
                else:
                    yield Cut("bypass", _place(call.stack[0]), [], type(module).__name__), adapters

    def outsiders(self, tensors: list[Any], optimized: list[Any]) -> list[Outsider]:
        """`tensors` get gradients and stay as they are."""
        if not tensors:
            return []
        owners = {id(self._family.owner_of(tensor)) for tensor in tensors}
        calls = (call for call in self._log.calls if not owners.isdisjoint(call.references))
        serving = [call for call in calls if call.takes_gradient or self._feeds_trained(call)]
        outsiders = Outsiders(self._program, self._identities, self._family, variables_in_sight(self._program))
        return outsiders.among(tensors, optimized, {identity for call in serving for identity in call.references})

    def _feeds_trained(self, call: Call) -> bool:
        return self._trains(call) or any(way.feeds_trained for way in self._ways(call))

    def frozen_with_dropout(self, unreached: set[int]) -> list[ModeUse]:
        uses = []
        for call in self._log.calls:
            layers = [each for each in call.modules if id(each) in call.with_dropout and self._is_in_frozen(each)]
            if not layers or call.takes_gradient or self._is_meant_to_train(call, unreached):
                continue
            if self._trains(call) or self._ways(call):
                feeds = self._feeds_trained(call)
                for layer in layers:
                    uses.append(LayerUse(layer, True, call.with_dropout[id(layer)], layer, False, feeds, False))
        return Modes(self._program, self._identities, self._family, self._learning).wrong(uses) if uses else []

    def _is_meant_to_train(self, call: Call, unreached: set[int]) -> bool:
        """A teacher may be in the optimizer too, but then it always runs without gradients."""
        if unreached.isdisjoint(map(id, self._tensors_of(call))):
            return False
        return call.has_gradients or may_be_temporary(self._program, _lines(call))

    def _is_in_frozen(self, layer: Any) -> bool:
        frozen = [each for each in self._family.lineage(layer) if id(each) not in self._learns]
        return bool(frozen) and any(vars(part).get("_parameters") for _, part in walk(frozen[-1]))


def _lines(call: Call) -> Lines:
    return [(point.file, point.line) for point in call.stack]


def _place(point: Point) -> Location:
    return Location.of_line(point.file.source.path, point.line)


@cache
def _reading_of_weight(cls: Any, child: str) -> Location | None:
    """The line at which `forward` computes with `self.CHILD.weight`, if it never calls that child."""
    nodes = nodes_in(source_of(cls.forward))
    if any(isinstance(node, ast.Call) and attribute_of_self(node.func) == child for node in nodes):
        return None
    described = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr not in ("T", "t", "to")}
    for node in nodes:
        is_weight = isinstance(node, ast.Attribute) and node.attr == "weight" and attribute_of_self(node.value) == child
        if is_weight and node not in described and (code := getattr(cls.forward, "__code__", None)):
            return Location.of_line(code.co_filename, code.co_firstlineno + getattr(node, "lineno", 1) - 1)
    return None
