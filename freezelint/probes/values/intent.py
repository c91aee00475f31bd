"""Reads what a loop over a model's names does with those that it selects."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from freezelint.files.syntax_tree import name_of, string_of
from freezelint.probes.program import File, called_name
from freezelint.probes.values.shapes import NAMED

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_FREEZE_HELPER = re.compile(r"_?((un)?freeze|set_(\w+_)?(requires_grad|trainable)|requires_grad|toggle_grad)\w*")
_REPORTS = re.compile(r"\w*print\w*|log|log_\w+|info|debug|warn|warning|error|write|echo")
_SUMMARIES = ("sum", "len", "any", "all", "max", "min", "next", "Counter")
_MEASURES = ("numel", "nelement", "norm", "grad", "item", "shape", "size", "dtype", "device", "mean", "detach")
_FILLS = ("append", "add", "extend")
_SAME_ITEMS = ("list", "tuple", "sorted", "tqdm")


class Effect(NamedTuple):
    """Something that a loop does for a name that it has selected."""

    node: ast.AST
    operand: ast.expr
    """It is evaluated each time."""
    kind: str
    """flag, where the operand is the value of `requires_grad`; helper, for a call that sets flags; or group."""

    @property
    def name(self) -> str:
        return f"{self.kind} {self.operand.lineno}:{self.operand.col_offset}"


def variables_in(*nodes: ast.AST) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def heads_of(loop: ast.AST) -> list[Any]:
    """Each `for` of a statement or a comprehension."""
    return [loop] if isinstance(loop, ast.For) else loop.generators if isinstance(loop, COMPREHENSIONS) else []


def function_around(file: File, node: ast.AST) -> ast.AST:
    return next((outer for outer in file.ancestors(node) if isinstance(outer, FUNCTIONS)), file.tree)


def statement_around(file: File, node: ast.AST) -> ast.stmt:
    return next(outer for outer in (node, *file.ancestors(node)) if isinstance(outer, ast.stmt))


def scope_of(file: File, node: ast.AST) -> list[str]:
    return [outer.name for outer in file.ancestors(node) if isinstance(outer, (*FUNCTIONS, ast.ClassDef))][::-1]


def is_freeze_helper(function: str) -> bool:
    return bool(_FREEZE_HELPER.fullmatch(function))


def flag_effect(node: ast.AST) -> Effect | None:
    match node:
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad"), *_], value=value):
            return Effect(node, value, "flag")
        case ast.Call(func=ast.Attribute(attr="requires_grad_", value=owner), args=arguments, keywords=keywords):
            values = [*arguments, *(keyword.value for keyword in keywords)]
            return Effect(node, values[0], "flag") if values else Effect(node, owner, "helper")
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="requires_grad_"))):
            return None
        case ast.Expr(value=ast.Call() as call) if is_freeze_helper(called_name(call)):
            return Effect(node, call, "helper")
    return None


def sets_flags(code: ast.AST) -> bool:
    return any(map(flag_effect, ast.walk(code)))


def listing_of(loop: ast.AST) -> Any:
    """The call such as `model.named_parameters()` that a loop goes through, or None."""
    for head in heads_of(loop)[:1]:
        call = head.iter
        while isinstance(call, ast.Call) and called_name(call) in _SAME_ITEMS and len(call.args) == 1:
            call = call.args[0]
        match call, head.target:
            case ast.Call(func=ast.Attribute(attr=method), args=[], keywords=[]), ast.Tuple(elts=[_, _]):
                return call if method in NAMED else None
    return None


def effects_of(loop: Any) -> list[Effect]:
    """For a loop that `listing_of` accepts. A group is a list of the parameters themselves."""
    held = variables_in(heads_of(loop)[0].target.elts[1])
    is_of_parameters = listing_of(loop).func.attr == "named_parameters"
    if not isinstance(loop, ast.For):
        fills = is_of_parameters and not isinstance(loop, ast.DictComp) and _hands_on(loop.elt, held)
        return [Effect(loop, loop.elt, "group")] if fills else []
    effects = []
    for node in (node for statement in loop.body for node in ast.walk(statement)):
        if effect := flag_effect(node):
            effects.append(effect)
        elif is_of_parameters and (value := filled_with(node)) and _hands_on(value, held):
            effects.append(Effect(node, value, "group"))
    return [effect for effect in effects if not isinstance(effect.operand, ast.Starred)]


def names_collected(loop: Any) -> list[ast.expr]:
    """For a loop that `listing_of` accepts, what it collects of the names of modules."""
    if listing_of(loop).func.attr != "named_modules" or isinstance(loop, ast.DictComp):
        return []
    if not isinstance(loop, ast.For):
        return [] if isinstance(loop.elt, ast.Starred) else [loop.elt]
    nodes = list(ast.walk(loop))
    fills = [node for node in nodes if isinstance(node, ast.Call) and filled_with(node)]
    tested = variables_in(*(node.test for node in nodes if isinstance(node, ast.If)))
    # `if leaf not in found` passes over a module only because its name is there already.
    if not tested.isdisjoint(variables_in(*(fill.func for fill in fills))):
        return []
    return [fill.args[0] for fill in fills if not isinstance(fill.args[0], ast.Starred)]


def filled_with(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Call) and called_name(node) in _FILLS and len(node.args) == 1:
        return node.args[0]
    if isinstance(node, ast.AugAssign) and isinstance(node.value, ast.List):
        return node.value
    return node.value if isinstance(node, ast.Yield | ast.YieldFrom) else None


def _hands_on(value: ast.expr, variables: set[str]) -> bool:
    """It holds one of the variables, and no measure of it such as its size."""
    measures = any(
        getattr(node, "attr", "") in _MEASURES or isinstance(node, ast.JoinedStr) for node in ast.walk(value)
    )
    return not measures and not variables.isdisjoint(variables_in(value))


def is_summed_up(file: File, comprehension: ast.AST) -> bool:
    """It only feeds a count, a question or a message."""
    for outer in file.ancestors(comprehension):
        if isinstance(outer, ast.stmt):
            return isinstance(outer, ast.Assert)
        if isinstance(outer, ast.Call) and (called_name(outer) in _SUMMARIES or _REPORTS.fullmatch(called_name(outer))):
            return True
    return False


def only_reports(statement: ast.stmt) -> bool:
    """Whether a statement, with all of its arms, does nothing but print, count or check."""
    match statement:
        case ast.If(body=body, orelse=orelse):
            acts = [each for each in (*body, *orelse) if not isinstance(each, ast.Pass)]
            return bool(acts) and all(map(only_reports, acts))
        case ast.Expr(value=ast.Call() as call):
            return bool(_REPORTS.fullmatch(called_name(call)))
        case ast.Assign(targets=[ast.Subscript()], value=ast.Call() as call):
            return called_name(call) in _MEASURES
        case ast.AugAssign(value=value):
            return not isinstance(value, ast.List)
    return isinstance(statement, ast.Assert | ast.Raise)


def only_tidies(statement: ast.stmt) -> bool:
    """`if name.startswith("student."): name = name[8:]` takes off a prefix where there is one."""
    match statement:
        case ast.If(test=test, body=[ast.Assign(targets=[ast.Name(id=variable)], value=value)], orelse=[]):
            return variable in variables_in(test) & variables_in(value)
    return False


def _is_only_reported(file: File, comprehension: ast.AST) -> bool:
    """Its list goes into a variable that is only counted or printed."""
    match file.parent[comprehension]:
        case ast.Assign(targets=[ast.Name(id=variable) as target]):
            nodes = ast.walk(function_around(file, target))
            uses = [node for node in nodes if getattr(node, "id", "") == variable and node is not target]
            return bool(uses) and all(is_summed_up(file, use) for use in uses)
    return is_summed_up(file, comprehension)


def purpose_of(file: File, loop: ast.AST) -> str | None:
    """freeze, or select for a loop that collects parts or their names. None for any other."""
    if sets_flags(loop):
        return "freeze"
    variables = variables_in(*(head.target for head in heads_of(loop)))
    if isinstance(loop, ast.For):
        values = filter(None, map(filled_with, ast.walk(loop)))
        return "select" if any(_hands_on(value, variables) for value in values) else None
    if isinstance(loop, COMPREHENSIONS):
        entry = loop.value if isinstance(loop, ast.DictComp) else loop.elt
        return "select" if _hands_on(entry, variables) and not _is_only_reported(file, loop) else None
    return None if is_summed_up(file, loop) else "select"


def only_chooses_decay(file: File, loop: ast.AST) -> bool:
    """The groups that its function writes out differ in their weight decay, and not in their rates."""
    tables = (node for node in ast.walk(function_around(file, loop)) if isinstance(node, ast.Dict))
    keys = {string_of(key) for table in tables for key in table.keys}
    return "weight_decay" in keys and "lr" not in keys


def tests_for_vectors(code: Iterable[ast.AST]) -> bool:
    compared = (node.left for each in code for node in ast.walk(each) if isinstance(node, ast.Compare))
    return any(name_of(node) in ("ndim", "dim", "shape") for left in compared for node in ast.walk(left))


def keys_looked_up(file: File, table: ast.expr) -> Iterator[str]:
    """Those that the file spells out, as in `rates["default"]`."""
    for node in file.nodes if name_of(table) else ():
        match node:
            case (
                ast.Subscript(value=holder, slice=key, ctx=ast.Load())
                | ast.Call(func=ast.Attribute(value=holder, attr="get"), args=[key, *_])
            ) if name_of(holder) == name_of(table) and string_of(key):
                yield string_of(key)
