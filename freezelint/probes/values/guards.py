"""Finds the code that sets the flags of a part which `hasattr`, `getattr` or a table was asked for."""

import ast
import operator
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from freezelint.files.syntax_tree import name_of
from freezelint.locations import Location, Span
from freezelint.names.parts import part_named
from freezelint.names.suggest import is_slip
from freezelint.probes.conditions import is_a_choice
from freezelint.probes.program import MISSING, File, called_name, peek
from freezelint.probes.values.intent import (
    function_around,
    is_freeze_helper,
    sets_flags,
    statement_around,
    variables_in,
)
from freezelint.records.trace import FeatureTest

IsPart = Callable[[ast.AST], bool]
_RELATIONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class _Uses(NamedTuple):
    freezing: list[ast.stmt]
    is_returned: bool


def feature_test(
    files: dict[str, File], frames: list[FrameType], lookup: ast.expr, key: ast.expr
) -> FeatureTest | None:
    """None unless flags are set on what it finds, here or by a caller, and the options ask for that."""
    file, node = files[frames[0].f_code.co_filename], lookup
    is_part = _same_part(file, lookup, key)
    is_listed = _is_one_of_a_list(file, lookup, key)
    for frame, caller in zip(frames, [*frames[1:], None], strict=True):
        uses = _uses(file, node, is_part)
        if uses.freezing:
            asked = [each for each in uses.freezing if not _is_switched_off(file, each, frame)]
            # A function that sets the flags of whatever part it is given the name of serves each call by itself.
            is_listed = is_listed or (node is lookup and _is_parameter(file, key))
            return _described(file, node, key, asked[-1], is_listed) if asked else None
        if not uses.is_returned or caller is None:
            break
        file = files[caller.f_code.co_filename]
        call = _call_of(file, frame.f_code.co_name, caller.f_lineno)
        if call is None:
            break
        node, is_part = call, _is_node(call)
        is_listed = is_listed or _is_one_of_a_list(file, call, call)
    return None


def _is_parameter(file: File, key: ast.expr) -> bool:
    function = function_around(file, key)
    return isinstance(function, ast.FunctionDef) and name_of(key) in {each.arg for each in function.args.args}


def split_path(file: File, lookup: ast.expr, key: ast.expr) -> ast.expr | None:
    """`path`, where the lookup takes one step of `for key in path.split("."):`."""
    match getattr(_loop_over_keys(file, lookup, key), "iter", None):
        case ast.Call(func=ast.Attribute(value=path, attr="split"), args=[ast.Constant(value=".")]):
            return path
    return None


def _is_node(wanted: ast.AST) -> IsPart:
    return lambda node: node is wanted


def _call_of(file: File, function: str, line: int) -> ast.Call | None:
    calls = (node for node in file.nodes if isinstance(node, ast.Call) and called_name(node) == function)
    return next((call for call in calls if call.lineno <= line <= (call.end_lineno or 0)), None)


def _same_part(file: File, lookup: ast.expr, key: ast.expr) -> IsPart:
    """After `hasattr(model, "visual")`: `model.visual`, `getattr(model, "visual")` and `table["visual"]`."""
    if not isinstance(lookup, ast.Compare) and name_of(getattr(lookup, "func", None)) != "hasattr":
        return _is_node(lookup)
    text, written = getattr(key, "value", None), ast.dump(key)
    branch = statement_around(file, lookup)
    guarded = {node for each in branch.body for node in ast.walk(each)} if isinstance(branch, ast.If) else set()

    def is_part(node: ast.AST) -> bool:
        match node:
            case ast.Attribute() if _unwraps(file.parent[node]):
                return False
            case ast.Attribute(attr=attribute):
                # A method that only some models have is no part.
                is_called = getattr(file.parent[node], "func", None) is node
                return not is_called and (attribute == text or (node in guarded and _is_alias(attribute, text)))
            case ast.Subscript(slice=other) | ast.Call(func=ast.Name(id="getattr"), args=[_, other, *_]):
                return ast.dump(other) == written and getattr(file.parent[node], "func", None) is not node
            case ast.Call(func=ast.Attribute(attr="get_submodule"), args=[other]):
                return ast.dump(other) == written
        return False

    return is_part


def _unwraps(statement: ast.AST) -> bool:
    """`model = model.module` goes on with either."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=variable)], value=ast.Attribute(value=owner)):
            return name_of(owner) == variable
    return False


def _is_alias(used: str, asked: object) -> bool:
    """The arm for "vision_tower" may use `model.visual`, if only one of the two has been renamed."""
    return type(asked) is str and (is_slip(asked, used) or (part_named(asked) or "") == part_named(used))


def _uses(file: File, start: ast.expr, is_part: IsPart) -> _Uses:
    """Follows the part through the variables of one function, in the order of the source."""
    function, first = function_around(file, start), statement_around(file, start)
    later = (node for node in ast.walk(function) if isinstance(node, ast.stmt) and node.lineno >= first.lineno)
    holders: set[str] = set()
    freezing: list[ast.stmt] = []
    is_returned = False

    def holds(value: ast.AST | None) -> bool:
        nodes = ast.walk(value) if value else ()
        return any(is_part(node) or getattr(node, "id", None) in holders for node in nodes)

    for statement in sorted(later, key=lambda node: (node.lineno, node.col_offset)):
        if function_around(file, statement) is not function:
            continue
        if isinstance(statement, ast.For):
            freezing += [statement] if holds(statement.iter) and sets_flags(statement) else []
        elif isinstance(statement, ast.If):
            named = (node for node in ast.walk(statement.test) if isinstance(node, ast.NamedExpr))
            holders.update(node.target.id for node in named if holds(node.value))
        elif isinstance(statement, ast.Return):
            is_returned |= holds(statement.value)
        elif not hasattr(statement, "body") and holds(statement):
            freezing += [statement] if sets_flags(statement) else []
            holders.update(_filled_by(statement))
    return _Uses(freezing, is_returned)


def _filled_by(statement: ast.stmt) -> Iterator[str]:
    match statement:
        case (
            ast.Assign(targets=[ast.Name(id=variable)])
            | ast.AugAssign(target=ast.Name(id=variable))
            | ast.AnnAssign(target=ast.Name(id=variable))
            | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=variable), attr="append" | "extend")))
        ):
            yield variable


def _is_switched_off(file: File, statement: ast.stmt, frame: FrameType) -> bool:
    """It lies behind `if args.freeze_vision and ...`, and that option is off."""
    inner: ast.AST = statement
    for outer in file.ancestors(statement):
        if (
            isinstance(outer, ast.If)
            and inner in outer.body
            and any(_is_off(test, frame) for test in _all_of(outer.test))
        ):
            return True
        inner = outer
    return False


def _all_of(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


def _is_off(test: ast.expr, frame: FrameType) -> bool:
    match test:
        case ast.Compare(left=option, ops=[relation], comparators=[ast.Constant(value=bound)]):
            value, holds = peek(option, frame), _RELATIONS.get(type(relation))
            return holds is not None and type(value) is type(bound) and not holds(value, bound)
    is_negated = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    value = peek(test.operand if isinstance(test, ast.UnaryOp) else test, frame)
    return value is not MISSING and type(value) in (bool, int) and bool(value) == is_negated


def _loop_over_keys(file: File, lookup: ast.expr, key: ast.expr) -> Any:
    loops = (outer for outer in file.ancestors(lookup) if isinstance(outer, ast.For))
    return next((loop for loop in loops if variables_in(loop.target) & variables_in(key)), None)


def _is_one_of_a_list(file: File, lookup: ast.expr, key: ast.expr) -> bool:
    """The loop takes every part that it finds. One that stops at the first is a chain of alternatives."""
    if isinstance(lookup, ast.BinOp) or name_of(getattr(lookup, "func", None)) == "intersection":
        return True
    for outer in file.ancestors(lookup):
        if isinstance(outer, ast.ListComp) and variables_in(outer.generators[0].target) & variables_in(key):
            return True
    loop = _loop_over_keys(file, lookup, key)
    if loop is None or split_path(file, lookup, key):
        return False
    return not any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(loop))


def _described(file: File, lookup: ast.expr, key: ast.expr, last: ast.stmt, is_listed: bool) -> FeatureTest:
    first = _loop_over_keys(file, lookup, key) or statement_around(file, lookup)
    while isinstance(outer := file.parent[first], ast.If) and (first in outer.orelse or _asks(outer.test)):
        first = outer
    guards = (outer for outer in file.ancestors(first) if isinstance(outer, ast.If | ast.FunctionDef))
    is_behind_option = isinstance(first, ast.If) and not all(map(_asks, _all_of(first.test)))
    block = first if is_behind_option else next(guards, None)
    end = max(first.end_lineno or 0, last.end_lineno or 0)
    chain = Span(first.lineno, 1, end, 1)
    lines = (block.lineno, max(block.end_lineno or 0, end)) if block else (1, len(file.source.lines))
    path = file.source.path
    is_requested = is_a_choice(block) if isinstance(block, ast.If) else is_freeze_helper(getattr(block, "name", ""))
    return FeatureTest(Location(path, chain), Location(path, Span(lines[0], 1, lines[1], 1)), is_listed, is_requested)


def _asks(test: ast.expr) -> bool:
    return any(isinstance(node, ast.Call) and called_name(node) in ("hasattr", "getattr") for node in ast.walk(test))
