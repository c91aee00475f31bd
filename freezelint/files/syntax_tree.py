"""Python's own syntax tree of a file, for questions that comments and formatting must not influence."""

import ast
import gc
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, TypeVar

_N = TypeVar("_N", bound=ast.AST)
_MOST_LINES_LEFT_OUT = 30
_PLAIN_FIELDS = frozenset(("id", "ctx", "attr", "arg", "op", "ops", "type_comment", "conversion"))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsing makes many objects and no garbage, so collecting would double its time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def parse(text: str) -> ast.Module:
    """Raises SyntaxError, whatever is wrong."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except ValueError as error:
        raise SyntaxError(str(error)) from error
    except (RecursionError, MemoryError) as error:
        raise SyntaxError("too many nested expressions") from error


def nodes_of(text: str) -> list[ast.AST]:
    """Empty for a file that does not parse, which is reported elsewhere."""
    try:
        return list(ast.walk(parse(text)))
    except SyntaxError:
        return []


def syntax_error(text: str) -> SyntaxError | None:
    try:
        parse(text)
    except SyntaxError as error:
        return error
    return None


def _parse_leniently(text: str) -> ast.Module:
    """Leaves out the lines that this interpreter cannot read: the project's may be a newer one."""
    for _ in range(_MOST_LINES_LEFT_OUT):
        try:
            return parse(text)
        except SyntaxError as error:
            lines = text.split("\n")
            written = [index for index, line in enumerate(lines[: error.lineno or 0]) if line.strip()]
            if not written:
                break
            line = lines[written[-1]].rstrip()
            filler = line.removesuffix(line.lstrip()) + {":": "if _:", ",": "_,"}.get(line[-1], "_")
            lines[written[-1]] = "" if line == filler else filler
            text = "\n".join(lines)
    return ast.Module([], [])


class SyntaxTree:
    def __init__(self, text: str, module: ast.Module | None = None) -> None:
        self.module = module or _parse_leniently(text)
        self.parent: dict[ast.AST, ast.AST] = {}
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        parent, by_type = self.parent, self._by_type
        # This takes half the time of `ast.walk`, and every file of a project comes here.
        nodes: list[ast.AST] = [self.module]
        for node in nodes:
            kind: type = type(node)
            by_type[kind].append(node)
            if kind is ast.Name or kind is ast.Constant:
                continue
            for name in _fields_with_nodes(kind):
                value = getattr(node, name, None)
                for child in value if type(value) is list else (value,):
                    if isinstance(child, ast.AST) and child._fields:
                        parent[child] = node
                        nodes.append(child)

    def all(self, *kinds: type[_N]) -> list[_N]:
        return [node for kind in kinds for node in self._by_type[kind]]

    def enclosing(self, node: ast.AST, *kinds: type[ast.AST]) -> ast.AST:
        """The nearest node of these kinds above it, or else the module."""
        while node in self.parent and not isinstance(node := self.parent[node], kinds):
            pass
        return node

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.all(ast.Call) if name_of(call.func) in names]

    @cached_property
    def imports(self) -> list[tuple[str, str, ast.alias]]:
        return imports_in(self.module)

    @cached_property
    def strings(self) -> set[str]:
        """Without docstrings, and other strings that stand alone."""
        used = (node for node in self.all(ast.Constant) if not isinstance(self.parent[node], ast.Expr))
        return {node.value for node in used if isinstance(node.value, str)}


def children_of(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, in a third of the time, and without `Load`, operators and the like."""
    children = []
    kind: type = type(node)
    for name in _fields_with_nodes(kind):
        value = getattr(node, name, None)
        if type(value) is list:
            children += [child for child in value if isinstance(child, ast.AST) and child._fields]
        elif isinstance(value, ast.AST) and value._fields:
            children.append(value)
    return children


@cache
def _fields_with_nodes(kind: Any) -> tuple[str, ...]:
    return () if kind is ast.Constant else tuple(name for name in kind._fields if name not in _PLAIN_FIELDS)


def imports_in(module: ast.Module) -> list[tuple[str, str, ast.alias]]:
    """Each module, with its leading dots, and the name taken from it, or nothing."""
    found = []
    statements: list[ast.AST] = [module]
    for statement in statements:
        if isinstance(statement, ast.ImportFrom):
            origin = "." * statement.level + (statement.module or "")
            found += [(origin, alias.name, alias) for alias in statement.names]
        elif isinstance(statement, ast.Import):
            found += [(alias.name, "", alias) for alias in statement.names]
        else:
            kind: type = type(statement)
            for block in _blocks_of(kind):
                statements += getattr(statement, block)
    return sorted(found, key=lambda each: each[2].lineno)


@cache
def _blocks_of(kind: Any) -> tuple[str, ...]:
    return tuple(name for name in kind._fields if name in ("body", "handlers", "orelse", "finalbody", "cases"))


def name_of(node: ast.AST | None) -> str:
    """`c` for `a.b.c` and for `c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def path_of(node: ast.AST) -> list[str]:
    """`a`, `b` and `c` for `a.b["c"]`. A step without a name is empty."""
    steps = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        steps.append(node.attr if isinstance(node, ast.Attribute) else string_of(node.slice))
        node = node.value
    return [name_of(node), *reversed(steps)]


def string_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def strings_in(node: ast.AST) -> list[str]:
    """Of one literal, or of a list of them."""
    return list(filter(None, map(string_of, getattr(node, "elts", [node]))))


def is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)
