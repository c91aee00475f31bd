"""Cuts a file into the runs of lines that an excerpt keeps or drops whole, and says what each binds and uses."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from freezelint.files.source import Source

_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_WORD = re.compile(r"\w+")
_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
FILLING = frozenset(("append", "extend", "add", "update", "insert", "setdefault", "remove", "pop"))


@dataclass(eq=False)
class Step:
    """A simple statement, or the header of a compound one."""

    unit: "Unit"
    node: ast.AST
    parts: list[ast.AST]
    """Every node that is in it and not in a block below it."""

    @cached_property
    def text(self) -> str:
        first: int = getattr(self.node, "lineno", 0) or self.node.pattern.lineno  # type: ignore[attr-defined]
        last = max(getattr(part, "end_lineno", first) for part in self.parts[1:]) if self.parts[1:] else first
        return "\n".join(self.unit.source.lines[first - 1 : last])

    @cached_property
    def uses(self) -> set[str]:
        return {part.id for part in self.parts if isinstance(part, ast.Name)} - {"self"}

    def stores(self, attributes: set[str]) -> bool:
        targets = (part for part in self.parts if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store))
        return any(target.attr in attributes for target in targets)

    @cached_property
    def binds(self) -> set[str]:
        """The variables that it binds or fills."""
        stored = [part for part in self.parts if isinstance(getattr(part, "ctx", None), ast.Store)]
        methods = (part.func for part in self.parts if isinstance(part, ast.Call))
        stored += [method.value for method in methods if isinstance(method, ast.Attribute) and method.attr in FILLING]
        names = {getattr(indexed(part), "id", "") for part in stored} | {getattr(self.node, "name", "")}
        return names - {""} | {
            part.asname or part.name.partition(".")[0] for part in self.parts if isinstance(part, ast.alias)
        }


@dataclass(eq=False)
class Unit:
    """The statements that share some lines, or the header of a function or class."""

    first: int
    last: int
    nodes: list[ast.stmt]
    owner: "Unit | None"
    source: Source
    body: "list[Unit]" = field(default_factory=list)
    """What a header heads."""

    @cached_property
    def text(self) -> str:
        if all(isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) for node in self.nodes):
            return ""
        text = "\n".join(self.source.lines[self.first - 1 : self.last])
        return _COMMENT_LINE.sub("", text) if "#" in text else text

    def mentions(self, names: set[str]) -> bool:
        is_plainly_absent = len(names) < 4 and not any(name in self.text for name in names)
        return not is_plainly_absent and not names.isdisjoint(self._words)

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    @property
    def name(self) -> str:
        return getattr(self.nodes[0], "name", "")

    @property
    def is_function(self) -> bool:
        return bool(self.body) and not isinstance(self.nodes[0], ast.ClassDef)

    @property
    def function(self) -> "Unit | None":
        """The header of the function whose variables it sees."""
        return self.owner if self.owner and self.owner.is_function else None

    @cached_property
    def parameters(self) -> list[str]:
        """In the order in which positional arguments fill them."""
        written: ast.arguments = self.nodes[0].args  # type: ignore[attr-defined]
        nodes = [*written.posonlyargs, *written.args, written.vararg, *written.kwonlyargs, written.kwarg]
        return [node.arg for node in nodes if node and node.arg not in ("self", "cls")]

    @cached_property
    def steps(self) -> list[Step]:
        steps = []
        blocks: list[ast.AST] = list(self.nodes)
        for block in blocks:
            parts = [block]
            for part in parts:
                for child in ast.iter_child_nodes(part):
                    (blocks if isinstance(child, _BLOCKS) else parts).append(child)
            steps.append(Step(self, block, parts))
            if self.body:
                break
        return steps


def indexed(target: ast.AST) -> ast.AST:
    """`a` for `a[0]` and `*a`."""
    while isinstance(target, ast.Subscript | ast.Starred):
        target = target.value
    return target


def units_of(body: list[ast.stmt], source: Source, owner: Unit | None = None) -> Iterator[Unit]:
    """In the order of the file. A function inside a function stays whole."""
    previous: Unit | None = None
    is_in_function = owner is not None and not isinstance(owner.nodes[0], ast.ClassDef)
    for node in body:
        first, last = _first_line(node), node.end_lineno or node.lineno
        if previous and first <= previous.last:
            previous.nodes.append(node)
            previous.last = last
        elif isinstance(node, _Definition) and not is_in_function and _starts_its_line(node.body[0], source):
            yield (previous := Unit(first, _first_line(node.body[0]) - 1, [node], owner, source))
            inner = list(units_of(node.body, source, previous))
            previous.body = [unit for unit in inner if unit.owner is previous]
            yield from inner
        else:
            yield (previous := Unit(first, last, [node], owner, source))


def _first_line(node: ast.stmt) -> int:
    decorators = getattr(node, "decorator_list", None)
    return decorators[0].lineno if decorators else node.lineno


def _starts_its_line(node: ast.stmt, source: Source) -> bool:
    return not source.line(node.lineno).encode()[: node.col_offset].strip()
