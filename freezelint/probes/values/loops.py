"""Counts what a loop over a model's names selects, whatever its test looks like."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from operator import methodcaller
from types import BuiltinFunctionType, FrameType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from freezelint.locations import Location
from freezelint.probes.flags import is_library
from freezelint.probes.program import MISSING, File, peek
from freezelint.probes.recording import Recording
from freezelint.probes.values.intent import (
    Effect,
    effects_of,
    function_around,
    heads_of,
    is_summed_up,
    listing_of,
    statement_around,
    variables_in,
)
from freezelint.probes.values.listings import Listing
from freezelint.probes.values.plan import Place, node_at
from freezelint.records.trace import Loop

_MOST_DEPTH = 3


class Loops:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._outcomes: dict[Listing, dict[int, set[Any]]] = {}
        self._loops: dict[Place, tuple[Any, list[Effect], list[ast.expr]] | None] = {}
        self._records: dict[Place, Loop] = {}

    def selected(self, listing: Listing, effect: str, value: Any) -> None:
        flag = value if effect.startswith("flag") and type(value) is bool else None
        # `list(model.named_parameters())` has ended before the loop begins, so its turns cannot be told apart.
        if listing.name is not None:
            self._outcomes.setdefault(listing, {}).setdefault(len(listing.names), set()).add((effect, flag))

    def end(self, listing: Listing) -> None:
        """Call as the loop takes its last turn, while its frame is still running."""
        turns, place = self._outcomes.pop(listing, {}), listing.place
        recording, file = self._recording, self._recording.program.files[place.path]
        if place not in self._loops:
            self._loops[place] = _read(file, node_at(file, place))
        frame = next(recording.program.frames(), None)
        if (read := self._loops[place]) is None or frame is None or not listing.names:
            return
        loop, effects, tests = read
        outcomes = Counter(frozenset(each) for each in turns.values())
        is_uniform = not turns or list(outcomes.values()) == [len(listing.names)]
        record = self._records.get(place)
        if record is None:
            record = self._records[place] = Loop(Location(place.path, file.span(tests[0])), effects[0].kind != "group")
            recording.trace.loops.append(record)
        record.sites = sorted({*record.sites, *listing.sites})
        selects = _selection(effects, next(iter(outcomes), frozenset())) if is_uniform else "some"
        if selects != "some" and not _is_free_of_options(loop, tests, frame):
            selects = "some"
        record.selects = selects if record.selects in ("", selects) else "some"
        if record.selects != "some" and len(listing.names) > record.offered:
            record.offered, record.unit = len(listing.names), listing.place.kind.removeprefix("named_")
            record.tree, record.doubt = listing.tree_and_doubt(recording) or (-1, None)
            record.doubt = record.doubt or recording.certainty.of_route()


def _selection(effects: list[Effect], outcome: frozenset[tuple[str, bool | None]]) -> str:
    """For a loop that has treated all names alike: nothing; everything; or some, where that may well be meant."""
    if not outcome:
        return "nothing"
    met = [effect for effect in effects if effect.name in dict(outcome)]
    is_computed = any(effect.kind == "flag" and not isinstance(effect.operand, ast.Constant) for effect in met)
    thaws = any(flag for _, flag in outcome)
    # To freeze or to optimize all that a test lets through is usual. To thaw all, or to leave an arm unused, is not.
    return "everything" if len(met) < len(effects) or is_computed or thaws else "some"


def _read(file: File, call: ast.expr) -> tuple[Any, list[Effect], list[ast.expr]] | None:
    """The loop over this call, its effects, and the tests that choose them. None unless names alone decide."""
    loop = file.parent[call]
    loop = file.parent[loop] if isinstance(loop, ast.comprehension) else loop
    if listing_of(loop) is not call or not (effects := effects_of(loop)):
        return None
    if not isinstance(loop, ast.For) and is_summed_up(file, loop):
        return None
    named = _follow(loop, variables_in(heads_of(loop)[0].target.elts[0]))
    parts = variables_in(heads_of(loop)[0].target.elts[1])
    tests = list(_tests(loop, effects, named))
    operands = [each for test in tests for each in _operands(test)]
    if not tests or any(named.isdisjoint(variables_in(each)) or parts & variables_in(each) for each in operands):
        return None
    if all(effect.kind == "group" for effect in effects) and not _is_required_group(file, loop, effects):
        return None
    return loop, effects, tests


def _follow(loop: ast.AST, variables: set[str]) -> set[str]:
    """With the variables that the loop computes from these."""
    assignments = [node for node in ast.walk(loop) if isinstance(node, ast.Assign)]
    for each in sorted(assignments, key=lambda node: node.lineno):
        if variables & variables_in(each.value):
            variables |= variables_in(*(target for target in each.targets if isinstance(target, ast.Name | ast.Tuple)))
    return variables


def _tests(loop: Any, effects: list[Effect], named: set[str]) -> Iterator[ast.expr]:
    if not isinstance(loop, ast.For):
        yield from (test for head in loop.generators for test in head.ifs)
        return
    acts = {effect.node for effect in effects} | {node for node in ast.walk(loop) if isinstance(node, ast.Continue)}
    for node in ast.walk(loop):
        if isinstance(node, ast.If | ast.Match) and not acts.isdisjoint(ast.walk(node)):
            yield node.test if isinstance(node, ast.If) else node.subject
    yield from (each.operand for each in effects if each.kind == "flag" and named & variables_in(each.operand))


def _operands(test: ast.expr) -> list[ast.expr]:
    if isinstance(test, ast.UnaryOp):
        return _operands(test.operand)
    return [each for value in test.values for each in _operands(value)] if isinstance(test, ast.BoolOp) else [test]


def _is_required_group(file: File, loop: Any, effects: list[Effect]) -> bool:
    """It is for an optimizer, and the code does not ask whether it is empty."""
    nodes = list(ast.walk(function_around(file, loop)))
    words = (
        getattr(node, "value", None) if isinstance(node, ast.Constant) else getattr(node, "attr", "") for node in nodes
    )
    if not any(word in ("params", "optim") for word in words):
        return False
    targets = getattr(statement_around(file, loop), "targets", [])
    groups = variables_in(*targets, *(getattr(effect.node, "func", effect.operand) for effect in effects))
    groups -= variables_in(heads_of(loop)[0].target)
    tests = [node.test for node in nodes if isinstance(node, ast.If | ast.IfExp) and node.lineno >= loop.end_lineno]
    tests += [test for node in nodes if isinstance(node, ast.comprehension) for test in node.ifs]
    drops_empty_groups = any(getattr(node, "value", None) == "params" for test in tests for node in ast.walk(test))
    return not drops_empty_groups and groups.isdisjoint(variables_in(*tests))


def _is_free_of_options(loop: ast.AST, tests: list[ast.expr], frame: FrameType) -> bool:
    """With a count of 0, an empty list or a switch, a test may select nothing or everything on request."""
    own = {node.id for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in ast.walk(loop) if isinstance(node, ast.arg)}
    code = [*tests, *(node.value for node in ast.walk(loop) if isinstance(node, ast.Assign))]
    code += [node.iter for node in ast.walk(loop) if isinstance(node, ast.For) and node is not loop]
    return all(_is_fixed(peek(node, frame), _MOST_DEPTH) for each in code for node in _values_read(each, own))


def _values_read(node: ast.AST, own: set[str]) -> Iterator[ast.AST]:
    root = node
    while isinstance(root, ast.Attribute):
        root = root.value
    if isinstance(root, ast.Name):
        yield from [] if root.id in own else [node]
    else:
        yield from (each for child in ast.iter_child_nodes(node) for each in _values_read(child, own))


def _is_fixed(value: Any, depth: int) -> bool:
    """Whether it can stand for no option that is off."""
    if value is MISSING or not depth or type(value) is bool:
        return False
    if type(value) in (int, float):
        return bool(value > 0)
    if type(value) in (str, list, tuple, set, frozenset, dict, range):
        return bool(value)
    if type(value) is FunctionType and not is_library(value.__code__.co_filename):
        return all(_is_fixed(each, depth - 1) for each in _values_used_by(value))
    if isinstance(value, partial):
        return all(_is_fixed(each, depth - 1) for each in (value.func, *value.args, *value.keywords.values()))
    if isinstance(value, BuiltinFunctionType):
        return _is_fixed(value.__self__, depth)
    return isinstance(value, ModuleType | re.Pattern | type | FunctionType | MethodDescriptorType | methodcaller)


def _values_used_by(function: FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            yield MISSING
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, type(code))]
        names = (name for name in code.co_names if not name.startswith("__"))
        yield from (function.__globals__[name] for name in names if name in function.__globals__)
