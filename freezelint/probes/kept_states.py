"""Finds the lines that set a model's best state aside without copying it."""

import ast
from collections.abc import Iterator
from functools import cache

from freezelint.files.syntax_tree import name_of
from freezelint.locations import Location
from freezelint.probes.program import File, called_name
from freezelint.probes.save_calls import words_of
from freezelint.records.saves import KeptState

_STATE_DICTS = ("state_dict", "get_peft_model_state_dict", "get_state_dict")
_ORDER = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


@cache
def keeping_lines(file: File) -> dict[ast.Assign, tuple[KeptState, ast.expr]]:
    """Each with its value. They are a mistake if that holds the model's own tensors and the model trains on."""
    found = {}
    for node in file.nodes if "best" in file.source.text or "state_dict" in file.source.text else ():
        if isinstance(node, ast.Assign):
            for target, value in _pairs(node):
                if _is_kept(file, node, target, value) and (use := _later_use(file, node, target)):
                    place, used_at = (Location(file.source.path, file.span(each)) for each in (value, use))
                    found[node] = KeptState(place, ast.unparse(target), ast.unparse(value), used_at), value
    return found


def _pairs(assignment: ast.Assign) -> Iterator[tuple[ast.expr, ast.expr]]:
    match assignment:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign(targets=[target], value=value):
            yield target, value


def _is_kept(file: File, assignment: ast.Assign, target: ast.expr, value: ast.expr) -> bool:
    is_best = "best" in words_of(ast.unparse(target))
    is_model_itself = is_best and isinstance(value, ast.Name | ast.Attribute)
    if not is_model_itself and not _is_own_state(value):
        return False
    block = _block_of(file, assignment)
    if not is_best and not _keeps_a_record(file.parent[assignment], block):
        return False
    # A copy or a save on the spot settles it, and so does leaving the loop.
    later = [node for statement in block[block.index(assignment) + 1 :] for node in ast.walk(statement)]
    is_touched = any(_is_same_variable(node, target) and not _is_logged(file, node) for node in later)
    return not is_touched and not isinstance(block[-1], ast.Break)


def _is_own_state(value: ast.expr) -> bool:
    """A state dict, or something that holds its very tensors."""
    match value:
        case ast.Call() if called_name(value) in _STATE_DICTS:
            return True
        case ast.Call(func=ast.Attribute(attr="copy" | "items", value=inner), args=[]):
            return _is_own_state(inner)
        case ast.Call(args=[inner]) if called_name(value) in ("dict", "OrderedDict", "copy"):
            return _is_own_state(inner)
        case ast.Dict(values=values):
            return any(map(_is_own_state, values))
        case ast.DictComp(value=entry, generators=[loop]):
            calls = [called_name(node) for node in ast.walk(entry) if isinstance(node, ast.Call)]
            is_plain = isinstance(entry, ast.Name | ast.Attribute | ast.Call) and set(calls) <= {"detach"}
            return is_plain and _is_own_state(loop.iter)
    return False


def _block_of(file: File, statement: ast.stmt) -> list[ast.stmt]:
    blocks = (getattr(file.parent[statement], part, []) for part in ("body", "orelse", "finalbody"))
    return next(block for block in blocks if statement in block)


def _keeps_a_record(branch: ast.AST, block: list[ast.stmt]) -> bool:
    """`if loss < lowest: lowest = loss`."""
    tests = ast.walk(branch.test) if isinstance(branch, ast.If) else ()
    orders = [node for node in tests if isinstance(node, ast.Compare) and isinstance(node.ops[0], _ORDER)]
    compared = {name_of(node) for order in orders for node in ast.walk(order)} - {""}
    pairs = (pair for statement in block if isinstance(statement, ast.Assign) for pair in _pairs(statement))
    return any({name_of(target), name_of(value)} <= compared for target, value in pairs)


def _is_same_variable(node: ast.AST, target: ast.expr) -> bool:
    if isinstance(target, ast.Subscript):
        return _is_same_variable(node, target.value)
    return type(node) is type(target) and name_of(node) == name_of(target)


def _later_use(file: File, assignment: ast.Assign, target: ast.expr) -> ast.AST | None:
    """Where it is read after further steps. None if it may be saved or copied before the next."""
    scope = next((outer for outer in file.ancestors(assignment) if isinstance(outer, ast.FunctionDef)), file.tree)
    loops = (outer for outer in file.ancestors(assignment) if isinstance(outer, ast.For | ast.While | ast.FunctionDef))
    turn = set(ast.walk(next(loops, file.tree)))
    nodes = ast.walk(scope) if isinstance(target, ast.Name) else file.nodes
    reads = [node for node in nodes if _is_same_variable(node, target) and _is_read(file, node)]
    at_once = [node for node in reads if node in turn and getattr(node, "lineno", 0) > assignment.lineno]
    if any(_callee_given(file, node) != "load_state_dict" for node in at_once):
        return None
    return next((node for node in reads if node in at_once or node not in turn), None)


def _is_read(file: File, node: ast.AST) -> bool:
    """Not to see whether it is there, or to put something into it."""
    user = file.parent[node]
    is_filled = isinstance(user, ast.Subscript) and isinstance(user.ctx, ast.Store)
    is_tested = isinstance(user, ast.Compare | ast.If | ast.BoolOp | ast.UnaryOp)
    return isinstance(getattr(node, "ctx", None), ast.Load) and not (is_filled or is_tested or _is_logged(file, node))


def _is_logged(file: File, node: ast.AST) -> bool:
    return _callee_given(file, node) in ("print", "info", "debug")


def _callee_given(file: File, node: ast.AST) -> str:
    return next((called_name(outer) for outer in file.ancestors(node) if isinstance(outer, ast.Call)), "")
