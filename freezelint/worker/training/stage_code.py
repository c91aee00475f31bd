"""Reads a schedule's code: which statements start a stage, and the epochs or steps at which they may do so."""

import ast
import operator
from collections.abc import Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from contextlib import suppress
from itertools import accumulate, islice
from types import FrameType
from typing import Any

from freezelint.probes.program import MISSING, File, Program, called_name, peek_attribute
from freezelint.probes.program import peek as peek_variable
from freezelint.probes.static_effects import with_callees
from freezelint.worker.lists import is_listed
from freezelint.worker.syntax import own_statements, targets_of

_MOST_PERIODS = 24
"""How many rounds of `step % 500` or `step // 500` are visited."""
_MOST_ENTRIES = 64
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_LEAVING = (ast.Return, ast.Continue, ast.Break)


def _reached_from(code: Sequence[ast.AST], program: Program) -> list[ast.AST]:
    return with_callees([node for part in code for node in ast.walk(part)], program)


def starts_a_stage(code: Sequence[ast.AST], program: Program) -> bool:
    """Whether it, or a function of the project that it calls, sets `requires_grad` or extends an optimizer."""
    return any(map(_starts_a_stage, _reached_from(code, program)))


def _starts_a_stage(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(attr="requires_grad", ctx=ast.Store()):
            return True
        case ast.Call(func=ast.Name(id="setattr"), args=[_, ast.Constant(value="requires_grad"), _]):
            return True
    return isinstance(node, ast.Call) and is_listed(called_name(node), "starts_a_stage")


def makes_an_optimizer(code: Sequence[ast.AST], program: Program) -> bool:
    for node in _reached_from(code, program):
        name = called_name(node) if isinstance(node, ast.Call) else ""
        if is_listed(name, "makes_optimizer") and not name.endswith("step") and name != "optimizers":
            return True
    return False


def function_of(file: File, name: str, first_line: int) -> ast.FunctionDef | None:
    """A code object's first line is that of its first decorator."""
    for node in file.statements.values():
        if isinstance(node, ast.FunctionDef) and node.name == name:
            top = min((each.lineno for each in node.decorator_list), default=node.lineno)
            if top <= first_line <= node.lineno:
                return node
    return None


def deciding_expressions(body: list[ast.stmt], program: Program) -> list[ast.expr]:
    """Those of a block that decide when flags, optimizers or parts change, and what goes into their variables."""
    statements = list(own_statements(body))
    acting = [each for each in statements if starts_a_stage([each], program) or makes_an_optimizer([each], program)]
    acting += [each for each in statements if isinstance(each, ast.If) and _may_change_names(each, program)]
    if not acting:
        return []
    early_exits = [each for each in statements if isinstance(each, ast.If) and isinstance(each.body[-1], _LEAVING)]
    found = [expression for statement in (*acting, *early_exits) for expression in _header(statement)]
    for statement in reversed(statements):
        assigned = {node.id for target in targets_of(statement) for node in _names(target)}
        if assigned and any(node.id in assigned for expression in found for node in _names(expression)):
            found += _header(statement)
    return found


def _may_change_names(branch: ast.If, program: Program) -> bool:
    """What a periodic branch does, such as saving, has had its turn before anything is skipped."""
    if any(isinstance(node, ast.Mod) for node in ast.walk(branch.test)):
        return False
    for node in _reached_from([branch], program):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            return True
        if isinstance(node, ast.Call) and is_listed(called_name(node), "changes_names_between_steps"):
            return True
    return False


def goes_through_batches(loop: ast.stmt, program: Program) -> bool:
    """Whether it trains, and its items do not say what trains. Their count may."""
    if not isinstance(loop, ast.For):
        return False
    calls = (called_name(node) for node in _reached_from(loop.body, program) if isinstance(node, ast.Call))
    counting = called_name(loop.iter) if isinstance(loop.iter, ast.Call) else ""
    targets = loop.target.elts[1:] if counting == "enumerate" and isinstance(loop.target, ast.Tuple) else [loop.target]
    items = set() if counting in ("range", "trange") else {node.id for target in targets for node in _names(target)}
    acting = [statement for statement in loop.body if starts_a_stage([statement], program)]
    return "backward" in calls and not any(node.id in items for statement in acting for node in _names(statement))


def all_expressions(body: list[ast.stmt]) -> list[ast.expr]:
    return [expression for statement in own_statements(body) for expression in _header(statement)]


def _names(node: ast.AST) -> Iterator[ast.Name]:
    return (part for part in ast.walk(node) if isinstance(part, ast.Name) and part.id != "self")


def _header(statement: ast.stmt) -> list[ast.expr]:
    """Its own expressions, without those of the statements inside it."""
    own = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr)]
    patterns = (node for case in getattr(statement, "cases", ()) for node in ast.walk(case.pattern))
    return own + [node.value for node in patterns if isinstance(node, ast.MatchValue)]


def numbers_in(expressions: list[ast.expr], frame: FrameType) -> set[int]:
    """The counts that they mention, directly or in a table, with the multiples of those that they divide by."""
    found: set[int] = set()
    for node in (node for expression in expressions for node in ast.walk(expression)):
        found.update(_numbers_held_by(_value_of(node, frame)))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod | ast.FloorDiv):
            for period in _numbers_held_by(_value_of(node.right, frame)):
                found.update(period * count for count in range(1, _MOST_PERIODS + 1))
    return found


def _value_of(node: ast.AST, frame: FrameType) -> Any:
    """MISSING where only running the project's code would tell."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Attribute(value=owner, attr=name):
            holder = _value_of(owner, frame)
            # Lightning's `hparams` is a property that only hands out a table.
            return getattr(holder, name, MISSING) if name == "hparams" else peek_attribute(holder, name)
        case ast.Subscript(value=owner, slice=key) | ast.Call(func=ast.Attribute(owner, "get"), args=[key, *_]):
            table, entry = _value_of(owner, frame), _value_of(key, frame)
            if isinstance(table, Mapping) and type(entry) is str and entry in table:
                with suppress(Exception):
                    return table[entry]
        case ast.BinOp(left=left, op=operation, right=right) if type(operation) in _ARITHMETIC:
            operands = _value_of(left, frame), _value_of(right, frame)
            if all(type(operand) in (int, float) for operand in operands):
                with suppress(ArithmeticError):
                    return _ARITHMETIC[type(operation)](*operands)
    return peek_variable(node, frame) if isinstance(node, ast.Name) else MISSING


def _numbers_held_by(value: Any, depth: int = 2) -> list[int]:
    if type(value) in (int, float):
        return [int(value)] if 1 <= value < 2**31 else []
    if type(value) is str:
        # The keys of a table that was read from JSON.
        return [int(value)] if value.isdecimal() and len(value) < 10 else []
    entries: list[Any] = []
    with suppress(Exception):
        if depth and isinstance(value, Mapping):
            entries = [part for pair in islice(value.items(), _MOST_ENTRIES) for part in pair]
        elif depth and isinstance(value, Sequence | AbstractSet) and len(value) <= _MOST_ENTRIES:
            entries = list(value)
    found = [number for entry in entries for number in _numbers_held_by(entry, depth - 1)]
    # A list may give the length of each stage, and not its start.
    return [*found, *accumulate(found)] if isinstance(value, Sequence) else found
