"""Small questions about the syntax trees of the project's code."""

import ast
from collections.abc import Container, Iterator

from freezelint.probes.program import Program
from freezelint.worker.lists import is_listed

ADDING_METHODS = ("append", "extend", "insert", "update")


def identifiers(tree: ast.AST, but_for: Container[str] = ()) -> set[str]:
    """Its attributes and keywords, the strings that may be keys, and its variables `but_for` some."""
    nodes = list(ast.walk(tree))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    found = set()
    for node in nodes:
        match node:
            case ast.Name(id=name) if name not in but_for:
                found.add(name)
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                found.add(name)
            case ast.Constant(value=str(name)) if node not in docstrings and name.isidentifier():
                found.add(name)
    return found


def identifier_of(node: ast.AST) -> str | None:
    """`x` for `x`, `args.x`, `config["x"]`, `config.get("x")`, `getattr(args, "x")`, `x.lower()` and `len(x)`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
        case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(value=str(name)), *_]):
            return name
        case ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(value=str(name)), *_]):
            return name
        case ast.Call(func=ast.Attribute(attr="lower" | "upper" | "strip", value=inner)):
            return identifier_of(inner)
        case ast.Call(func=ast.Name(id="len" | "bool" | "int" | "str"), args=[inner]):
            return identifier_of(inner)
    return None


def has_listed(tree: ast.AST, kind: str) -> bool:
    return any(is_listed(name, kind) for name in identifiers(tree))


def targets_of(node: ast.AST) -> list[ast.expr]:
    """What an assignment of any kind binds."""
    if isinstance(node, ast.AnnAssign | ast.AugAssign):
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else []


def own_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a block at any depth, leaving out inner functions and classes."""
    for node in body:
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for part in ("body", "orelse", "finalbody"):
                    yield from own_statements(getattr(owner, part, []))


def loaded_nodes(program: Program, *pieces: str) -> Iterator[tuple[str, ast.AST]]:
    """The nodes of the loaded files, with their paths. A file without any of `pieces` is not worth parsing."""
    for path, file in program.files.items():
        if any(piece in file.source.text for piece in pieces):
            yield from ((path, node) for node in file.nodes)


def uses_name(program: Program, *endings: str) -> bool:
    """Whether the loaded files read or import a name that ends so."""
    for _, node in loaded_nodes(program, *endings):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name) if name.endswith(endings):
                return True
    return False
