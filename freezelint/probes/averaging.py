"""Tells from its source whether a project keeps a moving average of some weights."""

import ast

from freezelint.names.listed import is_listed
from freezelint.probes.program import Program, attributes_and_callees


def averages_weights(program: Program) -> bool:
    return any(_is_averaging(node) for file in program.files.values() for node in file.nodes)


def _is_averaging(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(attr="add_", value=receiver)):
            return "mul_" in attributes_and_callees(receiver)
        case ast.Call(func=ast.Attribute(attr="copy_")) | ast.Assign(targets=[ast.Attribute(attr="data")]):
            return any(isinstance(part, ast.Mult) for part in ast.walk(node))
        case ast.Call(func=ast.Name(id="zip"), args=lists):
            return sum(bool(attributes_and_callees(each) & {"parameters", "named_parameters"}) for each in lists) > 1
        case ast.Call(func=ast.Name(id=name)) | ast.Attribute(attr=name) | ast.FunctionDef(name=name):
            return is_listed(name, "averages_weights")
    return False
