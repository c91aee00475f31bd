"""Names in capitals that the code gives a literal. They are there to be edited, and so serve as options."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from freezelint.probes.facts import per_file
from freezelint.probes.program import File
from freezelint.worker.options import ANY_VALUE, Option


class Constant(Option):
    """An option that only an edit of the code can set."""


def constants_in(files: Iterable[File]) -> dict[str, Constant]:
    values: dict[str, set[Any]] = {}
    for file in files:
        for name, value in _constant_values(file):
            values.setdefault(name, set()).add(value)
    # With differing values in the code, the one that is in effect is not known.
    return {
        name: Constant(name, each.pop() if len(each) == 1 else ..., f"{name}={{}}") for name, each in values.items()
    }


def override_constants(tree: ast.Module, values: dict[str, Any]) -> None:
    if not values:
        return
    for name, literal in _literals(ast.walk(tree)):
        if values.get(name, ANY_VALUE) == ANY_VALUE:
            continue
        if isinstance(literal, ast.Constant):
            literal.value = values[name]
        elif isinstance(values[name], int | float):
            literal.operand.value = -values[name]


@per_file
def _constant_values(file: File) -> list[tuple[str, Any]]:
    return [(name, ast.literal_eval(literal)) for name, literal in _literals(file.nodes)]


def _literals(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, Any]]:
    for node in nodes:
        for name, value in _named_values(node):
            match value:
                case ast.Constant() | ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int())):
                    if isinstance(name, str) and name.isupper():
                        yield name, value


def _named_values(node: ast.AST) -> list[tuple[Any, Any]]:
    match node:
        case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=value):
            return [(getattr(target, "id", None) or getattr(target, "attr", None), value)]
        case ast.keyword(arg=name, value=value):
            return [(name, value)]
        case ast.Dict(keys=keys, values=values):
            return [(getattr(key, "value", None), value) for key, value in zip(keys, values, strict=True)]
    return []
