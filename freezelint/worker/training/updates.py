"""Finds the ways in which the project's code updates weights, which a rehearsal never gets to run."""

import ast

from freezelint.locations import Location
from freezelint.probes.program import Program, attributes_and_callees, called_name
from freezelint.worker.syntax import loaded_nodes


def takes_steps(program: Program) -> bool:
    return any(isinstance(node, ast.Call) and called_name(node) == "step" for _, node in loaded_nodes(program, "step"))


def applies_gradients_at(program: Program) -> Location | None:
    """Where a gradient is subtracted from a weight or handed to another tensor."""
    for path, node in loaded_nodes(program, ".grad"):
        if any("grad" in attributes_and_callees(value) for value in _values_applied(node)):
            return Location.of_line(path, getattr(node, "lineno", 1))
    return None


def _values_applied(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.AugAssign(op=ast.Sub(), value=value):
            return [value]
        case ast.Assign(targets=[target], value=value) if attributes_and_callees(target) & {"grad", "_grad"}:
            # `p.grad = p.grad * mask` leaves the gradient where it is.
            return [] if _gradients_in(value) == _gradients_in(target) else [value]
        case ast.Call(func=ast.Attribute(attr="add_" | "sub_"), args=values):
            return values
    return []


def _gradients_in(node: ast.AST) -> set[str]:
    return {ast.unparse(part) for part in ast.walk(node) if getattr(part, "attr", "") == "grad"}
