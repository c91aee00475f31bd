"""Cuts a file into the runs of lines that an excerpt keeps or drops whole, and says what each binds and uses."""

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from freezelint.files.source import Source
from freezelint.files.syntax_tree import children_of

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
    """Every node with fields that is in it and not in a block below it."""

    @cached_property
    def text(self) -> str:
        first: int = getattr(self.node, "lineno", 0) or self.node.pattern.lineno  # type: ignore[attr-defined]
        last = max(getattr(part, "end_lineno", first) for part in self.parts[1:]) if self.parts[1:] else first
        return "\n".join(self.unit.source.lines[first - 1 : last])

    @cached_property
    def uses(self) -> set[str]:
        return {part.id for part in self.parts if isinstance(part, ast.Name)} - {"self"}

    @cached_property
    def attributes(self) -> set[str]:
        return {part.attr for part in self.parts if isinstance(part, ast.Attribute)}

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
    is_function: bool = False
    function: "Unit | None" = None
    """The header of the function whose variables it sees."""

    @cached_property
    def text(self) -> str:
        if all(isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) for node in self.nodes):
            return ""
        text = "\n".join(self.source.lines[self.first - 1 : self.last])
        return _COMMENT_LINE.sub("", text) if "#" in text else text

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    @property
    def name(self) -> str:
        return getattr(self.nodes[0], "name", "")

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
                for child in children_of(part):
                    (blocks if isinstance(child, _BLOCKS) else parts).append(child)
            steps.append(Step(self, block, parts))
            if self.body:
                break
        return steps


class Units:
    """Those of one file. Most are never looked at, so they are found by a search through its text."""

    def __init__(self, module: ast.Module, source: Source) -> None:
        self.all = list(units_of(module.body, source))
        self._text = source.text
        offsets = [0, *accumulate(len(line) + 1 for line in source.lines)]
        self._starts = [offsets[unit.first - 1] for unit in self.all]
        self._holding: dict[str, list[Unit]] = {}

    def holding(self, text: str) -> list[Unit]:
        """Without those that have it only in a docstring or on a line of comment."""
        if text not in self._holding:
            found = []
            position = self._text.find(text)
            while position >= 0:
                following = bisect_right(self._starts, position)
                if following and text in self.all[following - 1].text:
                    found.append(self.all[following - 1])
                position = self._text.find(text, self._starts[following]) if following < len(self.all) else -1
            self._holding[text] = found
        return self._holding[text]

    def mentioning(self, names: set[str]) -> list[Unit]:
        return list(dict.fromkeys(unit for name in names for unit in self.holding(name) if name in unit.words))

    def mentioning_outside_functions(self, names: set[str]) -> list[Unit]:
        return list(dict.fromkeys(unit for name in names for unit in self._outside_by_word.get(name, ())))

    @cached_property
    def _outside_by_word(self) -> dict[str, list[Unit]]:
        found = defaultdict(list)
        for unit in (unit for unit in self.all if not unit.function and not unit.is_function):
            for word in unit.words:
                found[word].append(unit)
        return found

    def release(self) -> None:
        """Without their cycles, the syntax tree is freed at once and the collector need not search it."""
        for unit in self.all:
            unit.__dict__.clear()


def indexed(target: ast.AST) -> ast.AST:
    """`a` for `a[0]` and `*a`."""
    while isinstance(target, ast.Subscript | ast.Starred):
        target = target.value
    return target


def units_of(body: list[ast.stmt], source: Source, owner: Unit | None = None) -> Iterator[Unit]:
    """In the order of the file. A function inside a function stays whole."""
    previous: Unit | None = None
    function = owner if owner and owner.is_function else None
    for node in body:
        first, last = _first_line(node), node.end_lineno or node.lineno
        if previous and first <= previous.last:
            previous.nodes.append(node)
            previous.last = last
        elif isinstance(node, _Definition) and not function and _starts_its_line(node.body[0], source):
            previous = Unit(first, _first_line(node.body[0]) - 1, [node], owner, source)
            previous.is_function = not isinstance(node, ast.ClassDef)
            yield previous
            inner = list(units_of(node.body, source, previous))
            previous.body = [unit for unit in inner if unit.owner is previous]
            yield from inner
        else:
            yield (previous := Unit(first, last, [node], owner, source, function=function))


def _first_line(node: ast.stmt) -> int:
    decorators = getattr(node, "decorator_list", None)
    return decorators[0].lineno if decorators else node.lineno


def _starts_its_line(node: ast.stmt, source: Source) -> bool:
    return not source.line(node.lineno).encode()[: node.col_offset].strip()
