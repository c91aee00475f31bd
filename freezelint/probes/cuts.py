"""Finds the line that cuts a gradient off, and tells whether it does so in every step."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from freezelint.files.syntax_tree import name_of
from freezelint.locations import Location
from freezelint.names.listed import is_listed
from freezelint.probes.program import File, Program, called_name

Lines = list[tuple[File, int]]
"""A line, then those of its callers."""
_WITHOUT_GRADIENTS = ("no_grad", "inference_mode", "set_grad_enabled")
_STEADY_CALLS = ("isinstance", "hasattr", "getattr", "get", "len", "bool", "type", "lower", "startswith", "endswith")
_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_SETUP_METHODS = ("__init__", "__post_init__", "setup")


def leaves_of(tensor: Any) -> list[Any]:
    """The tensors to which a backward pass from this one would give a gradient, as far as its graph shows."""
    if not isinstance(tensor, torch.Tensor) or not tensor.requires_grad:
        return []
    if tensor.grad_fn is None:
        return [tensor]
    leaves, seen, pending = [], {tensor.grad_fn}, [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if type(node).__name__ == "AccumulateGrad":
            leaves.append(node.variable)
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                pending.append(following)
    return leaves


def running_lines(program: Program) -> Lines:
    return [(program.files[frame.f_code.co_filename], frame.f_lineno) for frame in program.frames()]


def gradients_turned_off_at(program: Program, lines: Lines | None = None) -> tuple[Location, str] | None:
    """The innermost `with torch.no_grad()` or the like around these lines, or the running ones, and its name."""
    for file, line in lines or running_lines(program):
        if found := _switch_around(file, line):
            return found
    return None


@cache
def _switch_around(file: File, line: int) -> tuple[Location, str] | None:
    for statement in reversed(file.statements_around(line)):
        if switch := next(switches_of(statement), None):
            return Location.of_line(file.source.path, switch.lineno), name_of(switch)
        if isinstance(statement, ast.FunctionDef):
            break
    return None


def switches_of(statement: ast.AST) -> Iterator[ast.expr]:
    """Each `no_grad` or the like in the items of a `with`, or among the decorators of a function."""
    for mark in getattr(statement, "items", getattr(statement, "decorator_list", ())):
        yield from (
            node for node in ast.walk(mark) if isinstance(node, ast.expr) and name_of(node) in _WITHOUT_GRADIENTS
        )


def is_in_function_without_gradients(program: Program) -> bool:
    """Whether a function on the stack is decorated with `no_grad`, and so never has them."""
    return any(stops_gradients(function) for line in running_lines(program) if (function := _function_around(*line)))


def stops_gradients(node: ast.AST) -> bool:
    """A block or a function that always runs without gradients."""
    return any(name_of(switch) != "set_grad_enabled" for switch in switches_of(node))


def is_evaluation(file: File, line: int) -> bool:
    """Whether the line lies in a function that runs something without gradients, and trains nothing."""
    function = _function_around(file, line)
    if function is None or function.name in ("forward", "train", *_SETUP_METHODS):
        return False
    nodes = list(ast.walk(function))
    calls = {called_name(node) for node in nodes if isinstance(node, ast.Call)}
    return "backward" not in calls and any(next(switches_of(node), None) for node in nodes)


def may_be_temporary(program: Program, lines: Lines | None = None) -> bool:
    """Whether these lines, or the running ones, depend on a condition that may go the other way in a later step."""
    lines = running_lines(program) if lines is None else lines
    tests = ((test, file) for file, line in lines for test in _tests_around(file, line))
    return any(may_change(test, file, program) for test, file in tests if not _asks_for_an_input(test))


def _asks_for_an_input(test: ast.expr) -> bool:
    """A step without it has no use for the part that takes it."""
    match test:
        case ast.Compare(left=ast.Name(), ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]):
            return True
    return False


@cache
def may_change(test: ast.expr, file: File, program: Program) -> bool:
    """A count, a draw, an argument or an attribute that something sets again. An option stays as it is."""
    for node in _with_sources(test, file):
        if (_is_about_a_number(node) and not _compares_settings(node, program)) or _is_given_anew(node, file):
            return True
        if isinstance(node, ast.Call) and called_name(node) not in _STEADY_CALLS:
            return True
        is_own_attribute = isinstance(node, ast.Attribute) and name_of(node.value) == "self"
        if is_own_attribute and any(
            name_of(node) in _attributes_set(other)[1] for other in program.files_with(name_of(node))
        ):
            return True
    return False


def _is_about_a_number(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        has_number = any(type(getattr(each, "value", None)) in (int, float) for each in (node.left, *node.comparators))
        return has_number or any(isinstance(operator, _ORDERS) for operator in node.ops)
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)


def _compares_settings(node: ast.AST, program: Program) -> bool:
    """As `self.config.alpha > 0` does. A trainer keeps counters in attributes too, which no constructor sets."""
    if not isinstance(node, ast.Compare):
        return False
    for operand in (node.left, *node.comparators):
        if isinstance(operand, ast.Constant) and operand.value in (0, 1):
            continue
        if not isinstance(operand, ast.Attribute):
            return False
        files, owner = program.files_with(operand.attr), name_of(operand.value)
        is_set_once = owner == "self" and any(operand.attr in _attributes_set(file)[0] for file in files)
        is_setting = is_set_once or is_listed(owner, "holds_settings")
        if not is_setting or any(operand.attr in _attributes_set(file)[1] for file in files):
            return False
    return True


def _is_given_anew(node: ast.AST, file: File) -> bool:
    """The value of a loop's variable or of a parameter, as `frozen` in `model(batch, frozen=epoch < 5)`."""
    if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Load):
        return False
    around = file.parent[node]
    asks_for_presence = isinstance(around, ast.Compare) and isinstance(around.ops[0], ast.Is | ast.IsNot)
    if asks_for_presence or (isinstance(around, ast.Call) and called_name(around) in ("isinstance", "type", "hasattr")):
        return False
    for outer in file.ancestors(node):
        if isinstance(outer, ast.For) and node.id in map(name_of, ast.walk(outer.target)):
            return True
        if isinstance(outer, ast.FunctionDef):
            # The attributes of a parameter are mostly options.
            is_parameter = any(each.arg == node.id for each in (*outer.args.args, *outer.args.kwonlyargs))
            return is_parameter and not isinstance(around, ast.Attribute | ast.Subscript)
    return False


@cache
def _tests_around(file: File, line: int) -> list[ast.expr]:
    """The conditions on which a line runs, or runs without gradients, within its function and its training loop."""
    statements = file.statements_around(line)
    tests: list[ast.expr] = []
    for statement in reversed(statements):
        if isinstance(statement, ast.FunctionDef):
            break
        if isinstance(statement, ast.If) and "__name__" not in map(name_of, ast.walk(statement.test)):
            tests.append(statement.test)
        elif isinstance(statement, ast.With):
            tests += [test for item in statement.items for test in _tests_of_context(item.context_expr, file)]
        elif not hasattr(statement, "body"):
            tests += [node.test for node in ast.walk(statement) if isinstance(node, ast.IfExp)]
    return tests


def _tests_of_context(context: ast.expr, file: File) -> list[ast.expr]:
    if isinstance(context, ast.Call) and called_name(context) in _WITHOUT_GRADIENTS:
        given = [*context.args, *(keyword.value for keyword in context.keywords)]
        return [value for value in given if not isinstance(value, ast.Constant)]
    return [node.test for node in _with_sources(context, file) if isinstance(node, ast.IfExp)]


def _with_sources(start: Any, file: File) -> list[ast.AST]:
    """Its nodes, with those of the plain values that its variables are given and of the conditions for that."""
    nodes = list(ast.walk(start))
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute | ast.Subscript)}
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in owners}
    for assignment in _assignments(_function_around(file, start.lineno) or file.tree):
        if not names.isdisjoint(map(name_of, assignment.targets)):
            nodes += ast.walk(assignment.value)
            if isinstance(around := file.parent[assignment], ast.If):
                nodes += ast.walk(around.test)
    return nodes


@cache
def _assignments(scope: ast.AST) -> list[ast.Assign]:
    return [node for node in ast.walk(scope) if isinstance(node, ast.Assign)]


@cache
def _function_around(file: File, line: int) -> ast.FunctionDef | None:
    return next((node for node in reversed(file.statements_around(line)) if isinstance(node, ast.FunctionDef)), None)


@cache
def _attributes_set(file: File) -> tuple[set[str], set[str]]:
    """Those that a constructor assigns, and those that are assigned anywhere else."""
    stores = (node for node in file.nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    at_first, again = set(), set()
    for store in stores:
        function = next((node for node in file.ancestors(store) if isinstance(node, ast.FunctionDef)), None)
        if getattr(function, "name", "") in _SETUP_METHODS:
            at_first.add(store.attr)
        else:
            again.add(store.attr)
    return at_first, again
