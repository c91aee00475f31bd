"""Tells whether the project itself keeps masked weights in place, by copying them back or by pruning them to zero."""

import ast
import re

from freezelint.files.syntax_tree import name_of, string_of
from freezelint.probes.program import File, Program, called_name
from freezelint.probes.readers import files_that_may_run, mentions_of, variables_of

_COPIES = ("copy_", "index_copy_", "index_put_", "masked_scatter_", "scatter_", "add_", "sub_", "lerp_", "div_")
_OF_WEIGHTS = ("weight", "bias", "data", "parameters", "named_parameters", "Parameter", "state_dict", "params")
_CALLED_IN_TRAINING = re.compile(r"on_\w+|\w*step|\w*hook\w*|after_\w+|forward|compute_loss|__call__")
_MOST_CALLERS = 3


def keeps_masked_weights(program: Program) -> bool:
    """Call during training. A copy that came before it, such as into a new row, does not count."""
    for file in files_that_may_run(program, "torch"):
        for node in file.nodes:
            target = _target_of(node)
            if target is None or not _may_be_a_weight(file, target):
                continue
            if _prunes(node) or not _came_before_training(program, file, node):
                return True
    return False


def _target_of(node: ast.AST) -> ast.expr | None:
    """The tensor whose values it changes."""
    match node:
        case ast.Assign(targets=[ast.Subscript() | ast.Attribute(attr="data") as target]):
            return target
        case ast.AugAssign(target=target):
            return target
        case ast.Call(func=ast.Attribute(value=target, attr=name)) if name in (*_COPIES, "mul_", "masked_fill_"):
            return target
    return None


def _may_be_a_weight(file: File, target: ast.expr) -> bool:
    tensor = target
    while isinstance(tensor, ast.Subscript) or (isinstance(tensor, ast.Attribute) and tensor.attr == "data"):
        tensor = tensor.value
    values = [tensor, *variables_of(file).values(tensor)]
    if any(name_of(part) == "grad" for value in values for part in ast.walk(value)):
        return False
    is_a_table = any(isinstance(value, ast.Dict | ast.List | ast.Constant) for value in values)
    if is_a_table or string_of(getattr(target, "slice", None)):
        return False
    blocks = (outer for outer in file.ancestors(target) if isinstance(outer, ast.With | ast.FunctionDef))
    marks = (mark for block in blocks for mark in getattr(block, "items", getattr(block, "decorator_list", ())))
    is_untracked = any(name_of(part) == "no_grad" for mark in marks for part in ast.walk(mark))
    if isinstance(file.parent[target], ast.AugAssign) and isinstance(target, ast.Name):
        is_untracked = False  # A running total in an evaluation loop.
    # A mask that is shaped like a weight is no weight.
    named = [target, *(value for value in values[1:] if not _is_new_tensor(value))]
    return is_untracked or any(name_of(part) in _OF_WEIGHTS for value in named for part in ast.walk(value))


def _is_new_tensor(value: ast.expr) -> bool:
    return any(name_of(part).startswith(("zeros", "ones", "new_")) for part in ast.walk(value))


def _prunes(node: ast.AST) -> bool:
    """Decay leaves a zero as it is."""
    match node:
        case ast.Assign(targets=[ast.Subscript()], value=value):
            return isinstance(value, ast.Constant) and value.value == 0
        case (
            ast.AugAssign(op=ast.Mult(), value=factor)
            | ast.Assign(value=ast.BinOp(op=ast.Mult(), right=factor))
            | ast.Call(func=ast.Attribute(attr="mul_"), args=[factor])
        ):
            return not isinstance(factor, ast.Constant)
        case ast.Assign(value=ast.Call() as call) | (ast.Call() as call):
            return called_name(call) in ("masked_fill_", "masked_fill", "where")
    return False


def _came_before_training(program: Program, file: File, node: ast.AST, depth: int = _MOST_CALLERS) -> bool:
    function = next((outer for outer in file.ancestors(node) if isinstance(outer, ast.FunctionDef)), None)
    name = function.name if function else "<module>"
    if name in ("__init__", "setup"):
        return True
    if _CALLED_IN_TRAINING.fullmatch(name) or not depth:
        return False
    for frame in reversed(list(program.frames())):
        around = program.files[frame.f_code.co_filename].statements_around(frame.f_lineno)
        loops = [statement.lineno for statement in around if isinstance(statement, ast.For | ast.While)]
        if (frame.f_code.co_filename, frame.f_code.co_name) == (file.source.path, name):
            return getattr(node, "lineno", 0) < min(loops, default=frame.f_lineno)
        if loops:
            break
    # A function that is handed on may be called at any time.
    return function is None or all(
        getattr(other.parent[mention], "func", None) is mention
        and _came_before_training(program, other, mention, depth - 1)
        for other, mention in mentions_of(program, function)
    )
