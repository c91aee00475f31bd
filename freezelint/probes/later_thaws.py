"""Tells at the first step of a real job whether code that has yet to run may unfreeze something."""

import ast

from freezelint.probes.program import File, Program, called_name
from freezelint.records.state import State


def may_thaw_later(program: Program, state: State) -> bool:
    passed = {(place.path, place.span.line) for change in state.changes for place in change.stack}
    running = [(frame.f_code.co_filename, frame.f_lineno) for frame in program.frames()]
    for file in dict.fromkeys([*program.files_with("requires_grad"), *program.files_with("unfreeze")]):
        path = file.source.path
        for thaw in filter(_may_thaw, file.nodes):
            scope = _scope_of(file, thaw)
            lines = [line for at, line in running if at == path and _scope_of(file, file.statement_at(line)) is scope]
            if lines:
                is_ahead = vars(thaw)["lineno"] >= _first_line_to_come(file, lines[0])
            else:
                is_ahead = not any(
                    at == path and _scope_of(file, file.statement_at(line)) is scope for at, line in passed
                )
            if is_ahead:
                return True
    return False


def _may_thaw(node: ast.AST) -> bool:
    match node:
        case ast.Assign(value=ast.Constant(value=False)) | ast.Call(args=[ast.Constant(value=False)]):
            return False
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad")]):
            return True
    return isinstance(node, ast.Call) and (called_name(node) == "requires_grad_" or "unfreeze" in called_name(node))


def _scope_of(file: File, node: ast.AST | None) -> ast.AST:
    around = file.ancestors(node) if node else ()
    return next((outer for outer in around if isinstance(outer, ast.FunctionDef)), file.tree)


def _first_line_to_come(file: File, line: int) -> int:
    """A loop comes back to its start."""
    loops = (block for block in file.statements_around(line) if isinstance(block, ast.For | ast.While))
    return next((loop.lineno for loop in loops), line)
