"""Constants, defaults and keyword arguments in the code, which serve as options when nothing else does."""

import ast
from collections.abc import Iterator
from typing import Any

from freezelint.probes.facts import per_file
from freezelint.probes.program import File
from freezelint.worker.options import ANY_VALUE


def constants(nodes: Iterator[ast.AST] | list[ast.AST]) -> Iterator[tuple[str, Any]]:
    """Each place where a name is given a literal value."""
    for node in nodes:
        pairs: list[tuple[Any, Any]] = []
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            defaults = [keyword.value for keyword in getattr(node.value, "keywords", ()) if keyword.arg == "default"]
            pairs = [
                (getattr(target, "id", None) or getattr(target, "attr", None), value)
                for value in defaults or [node.value]
            ]
        elif isinstance(node, ast.arguments):
            named = zip([*node.posonlyargs, *node.args][::-1], node.defaults[::-1], strict=False)
            pairs = [
                (name.arg, value) for name, value in (*named, *zip(node.kwonlyargs, node.kw_defaults, strict=True))
            ]
        elif isinstance(node, ast.keyword):
            pairs = [(node.arg, node.value)]
        elif isinstance(node, ast.Dict):
            pairs = [(getattr(key, "value", None), value) for key, value in zip(node.keys, node.values, strict=True)]
        for name, value in pairs:
            if isinstance(name, str) and name != "requires_grad" and _is_literal(value):
                yield name, value


@per_file
def constant_values(file: File) -> list[tuple[str, Any]]:
    return [(name, ast.literal_eval(constant)) for name, constant in constants(file.nodes)]


def _is_literal(node: Any) -> bool:
    match node:
        case ast.Constant() | ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int())):
            return True
    return False


def override_constants(tree: ast.Module, values: dict[str, Any]) -> None:
    for name, constant in constants(ast.walk(tree)) if values else ():
        if values.get(name, ANY_VALUE) == ANY_VALUE:
            continue
        if isinstance(constant, ast.Constant):
            constant.value = values[name]
        elif isinstance(values[name], int | float):
            constant.operand.value = -values[name]
