"""A parsed file with the look-ups that every finder needs, gathered in one walk."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import libcst as cst

from freezelint.files.source import Source
from freezelint.files.syntax_tree import imports_in
from freezelint.files.variables import Variables
from freezelint.locations import Span
from freezelint.records.sites import Written
from freezelint.scan.positions import Positions

Node = cst.CSTNode
COMPREHENSIONS = (cst.ListComp, cst.SetComp, cst.GeneratorExp, cst.DictComp)
SEQUENCES = (cst.List, cst.Tuple, cst.Set)
NOT_CONSTANT = object()
SETTINGS = r"(?i)^(?![\w.]*from_)([\w.]*[._])?(args|opts?|cfg|hparams|conf|flags|namespace|\w*config)$|omegaconf"
"""For `Syntax.comes_from`: what holds options, and no part of a model."""
_N = TypeVar("_N", bound=Node)
_ASSIGNMENTS = (cst.Assign, cst.AnnAssign, cst.AugAssign)
_LEAVES = (cst.Name, cst.SimpleString, cst.Integer, cst.Float, cst.Import, cst.ImportFrom)
_TRIVIA = frozenset(
    {
        *(cst.SimpleWhitespace, cst.ParenthesizedWhitespace, cst.TrailingWhitespace, cst.EmptyLine, cst.Comma, cst.Dot),
        *(
            cst.LeftParen,
            cst.RightParen,
            cst.LeftSquareBracket,
            cst.RightSquareBracket,
            cst.AssignEqual,
            cst.Annotation,
            cst.MaybeSentinel,
        ),
    }
)


class _FieldOrder(cst.CSTVisitor):
    """Learns from one node in which fields its class keeps its children, in the order of the source."""

    known: ClassVar[dict[type, list[str]]] = {leaf: [] for leaf in _LEAVES}

    def __init__(self, node: Node) -> None:
        self._node = node
        self.fields: list[str] = []

    def on_visit(self, node: Node) -> bool:
        return node is self._node

    def on_visit_attribute(self, node: Node, attribute: str) -> None:
        if not attribute.startswith("whitespace") and attribute not in ("lpar", "rpar"):
            self.fields.append(attribute)

    @classmethod
    def of(cls, node: Node) -> list[str]:
        if type(node) not in cls.known:
            node.visit(order := cls(node))
            cls.known[type(node)] = order.fields
        return cls.known[type(node)]


class Syntax:
    def __init__(self, source: Source, module: cst.Module, lines: list[int] | None, parsed: ast.Module | None) -> None:
        """If `module` is only an excerpt, `lines` gives the source's number for each of its lines."""
        self._lines, self._parsed = lines, parsed
        self.source = source
        self.module = module
        self.parent: dict[Node, Node] = {}
        self.children: dict[Node, list[Node]] = defaultdict(list)
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        self._positions: Positions | None = None
        self._gather(module)
        self.aliases = self._import_aliases()
        self.functions: dict[str, list[cst.FunctionDef]] = defaultdict(list)
        for function in self.all(cst.FunctionDef):
            self.functions[function.name.value].append(function)

    def _gather(self, node: Node) -> None:
        """A visitor of libcst's would build every node anew, at four times the cost."""
        self._by_type[type(node)].append(node)
        for name in _FieldOrder.of(node):
            value = getattr(node, name)
            for child in value if type(value) in (list, tuple) else (value,):
                if child is not None and type(child) not in _TRIVIA:
                    self.parent[child] = node
                    self.children[node].append(child)
                    self._gather(child)

    def all(self, kind: type[_N]) -> list[_N]:
        return self._by_type[kind]

    def span(self, node: Node) -> Span:
        self._positions = self._positions or Positions(self.module)
        (first, column), (last, end_column) = self._positions.of(node)
        if self._lines:
            first, last = self._lines[first - 1], self._lines[last - 1]
        return Span(first, column + 1, last, end_column + 1)

    def text(self, node: Node) -> str:
        return self.source.segment(self.span(node))

    @cached_property
    def whole(self) -> Variables:
        """For what may lie outside the excerpt."""
        return Variables(self.source.text, self._parsed)

    @cached_property
    def imported_modules(self) -> set[str]:
        """By the whole file."""
        return {each[0] for each in (imports_in(self._parsed) if self._parsed else self.whole.imports)}

    def in_whole(self, node: Node) -> ast.AST:
        """The smallest statement or expression of `whole` that covers the node."""
        span = self.span(node)
        start = span.line, len(self.source.line(span.line)[: span.column - 1].encode(errors="replace"))
        end = span.end_line, len(self.source.line(span.end_line)[: span.end_column - 1].encode(errors="replace"))
        found: ast.AST = self.whole.module
        pending: list[Any] = list(self.whole.module.body)
        while pending:
            each = pending.pop()
            if not hasattr(each, "lineno"):
                pending += ast.iter_child_nodes(each)
            elif (each.lineno, each.col_offset) <= start and end <= (each.end_lineno, each.end_col_offset):
                found, pending = each, list(ast.iter_child_nodes(each))
                if isinstance(node, cst.BaseStatement) and (each.lineno, each.col_offset) == start:
                    break
        return found

    def comes_from(self, node: Node, names: str) -> bool:
        """Whether this regex finds the name of the attribute, or one of the `Variables.origins` of a variable."""
        is_variable = isinstance(node, cst.Name) and node.value != "self"
        origins = self.whole.origins(self.in_whole(node)) if is_variable else [last_name(node)]
        return any(re.search(names, origin) for origin in origins)

    def ancestors(self, node: Node) -> Iterator[Node]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def descendants(self, node: Node) -> Iterator[Node]:
        pending = [node]
        while pending:
            yield (current := pending.pop())
            pending += reversed(self.children.get(current, ()))

    def function_of(self, node: Node) -> cst.FunctionDef | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, cst.FunctionDef)), None)

    def statement_of(self, node: Node) -> Node:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, cst.BaseStatement))

    def scope(self, node: Node) -> list[str]:
        outers = [outer for outer in self.ancestors(node) if isinstance(outer, cst.FunctionDef | cst.ClassDef)]
        return [outer.name.value for outer in reversed(outers)]

    def qualified(self, node: Node) -> str:
        """The dotted name with imports resolved; `?` stands for a receiver that is not a name."""
        if isinstance(node, cst.Attribute):
            return f"{self.qualified(node.value)}.{node.attr.value}"
        return self.aliases.get(node.value, node.value) if isinstance(node, cst.Name) else "?"

    def callees(self, call: cst.Call) -> list[cst.FunctionDef]:
        """The functions of this file that the call may mean."""
        return self.functions_named(call.func)

    def functions_named(self, node: Node) -> list[cst.FunctionDef]:
        if isinstance(node, cst.Name):
            return self.functions.get(node.value, [])
        if (
            isinstance(node, cst.Attribute)
            and isinstance(node.value, cst.Name)
            and node.value.value not in self.aliases
        ):
            return [found for found in self.functions.get(node.attr.value, []) if self.scope(found)]
        return []

    def bindings(self, name: cst.Name) -> list[Node]:
        """What binds a variable, in the nearest scope that does: assignments, loops or a parameter."""
        for outer in self.ancestors(name):
            if isinstance(outer, (cst.For, *COMPREHENSIONS)):
                for loop in loops_of(outer):
                    if name.value in bound_names(loop.target) and loop.iter not in (name, *self.ancestors(name)):
                        return [loop]
            elif isinstance(outer, cst.FunctionDef | cst.Lambda | cst.Module):
                found: list[Node] = [param for param in parameters_of(outer) if param.name.value == name.value]
                for assign in (each for kind in _ASSIGNMENTS for each in self._by_type[kind]):
                    targets = [target.value for target in targets_of(assign) if isinstance(target, cst.Name)]
                    if name.value in targets and (self.function_of(assign) or self.module) is outer:
                        found.append(assign)
                if found:
                    return found
        return []

    def written(self, node: Node, depth: int = 0) -> list[Written]:
        """The patterns in an expression as far as the source shows them, else the expression itself."""
        value = constant(node)
        if isinstance(value, str | int) and not isinstance(value, bool):
            return [Written(str(value), self.span(node))]
        if isinstance(node, SEQUENCES):
            return [found for element in node.elements for found in self.written(element.value, depth)]
        if isinstance(node, cst.Dict):
            return [found for item in node.elements for found in self.written(getattr(item, "key", item.value), depth)]
        if (
            isinstance(node, cst.Call)
            and node.args
            and self.qualified(node.func) in ("tuple", "list", "set", "re.compile")
        ):
            return self.written(node.args[0].value, depth)
        if isinstance(node, cst.Name) and depth < 3 and len(bindings := self.bindings(node)) == 1:
            bound = bindings[0]
            held = getattr(bound, "iter", None) or getattr(bound, "value", None)
            if isinstance(held, (cst.Name, cst.SimpleString, *SEQUENCES)) and constant(held) is not None:
                return self.written(held, depth + 1) or self._as_written(node)
        if isinstance(node, cst.Subscript) and depth < 3 and (entry := self._entry(node)):
            return self.written(entry, depth + 1)
        return self._as_written(node)

    def _entry(self, node: cst.Subscript) -> Node | None:
        """What `names[-1]` stands for, if its function assigns `names` one list."""
        index, holder = node.slice[0].slice, dotted(node.value)
        position = constant(index.value) if isinstance(index, cst.Index) else None
        if not holder or not isinstance(position, int):
            return None
        values = [
            assign.value
            for assign in self.all(cst.Assign)
            if holder in map(dotted, targets_of(assign)) and self.function_of(assign) is self.function_of(node)
        ]
        elements = values[0].elements if len(values) == 1 and isinstance(values[0], cst.List | cst.Tuple) else ()
        is_plain = all(isinstance(constant(element.value), str) for element in elements)
        return elements[position].value if is_plain and -len(elements) <= position < len(elements) else None

    def _as_written(self, node: Node) -> list[Written]:
        return [Written(" ".join(self.text(node).split()), self.span(node), is_literal=False)]

    def _import_aliases(self) -> dict[str, str]:
        aliases = {}
        for statement in self.all(cst.Import):
            for alias in statement.names:
                name = alias.evaluated_name if alias.asname else alias.evaluated_name.split(".")[0]
                aliases[alias.evaluated_alias or name] = name
        for source in self.all(cst.ImportFrom):
            package = dotted(source.module) if source.module else ""
            for alias in () if isinstance(source.names, cst.ImportStar) else source.names:
                aliases[alias.evaluated_alias or alias.evaluated_name] = f"{package}.{alias.evaluated_name}"
        return aliases


def dotted(node: Node) -> str | None:
    if isinstance(node, cst.Attribute):
        return f"{receiver}.{node.attr.value}" if (receiver := dotted(node.value)) else None
    return node.value if isinstance(node, cst.Name) else None


def last_name(node: Node) -> str:
    """`c` for `a.b.c` and for `c`."""
    return node.attr.value if isinstance(node, cst.Attribute) else node.value if isinstance(node, cst.Name) else ""


def constant(node: Node | None) -> Any:
    if node is None or (isinstance(node, cst.Name) and node.value == "None"):
        return None
    if isinstance(node, cst.SimpleString | cst.ConcatenatedString | cst.Integer | cst.Float):
        value = node.evaluated_value
        return NOT_CONSTANT if value is None else value
    if isinstance(node, cst.Name) and node.value in ("True", "False"):
        return node.value == "True"
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        return -node.expression.evaluated_value if isinstance(node.expression, cst.Integer) else NOT_CONSTANT
    return NOT_CONSTANT


def is_empty(node: Node | None) -> bool:
    """`[]`, `{}`, `dict()` and the like."""
    if isinstance(node, cst.Call):
        return last_name(node.func) in ("dict", "OrderedDict") and not node.args
    return isinstance(node, (cst.Dict, *SEQUENCES)) and not node.elements


def sets_flag(node: Node) -> bool:
    if isinstance(node, cst.Call):
        return last_name(node.func).endswith("requires_grad_")
    return isinstance(node, cst.AssignTarget) and dotted(node.target) != "requires_grad" == last_name(node.target)


def loops_of(node: Node) -> list[cst.For | cst.CompFor]:
    if isinstance(node, cst.For):
        return [node]
    loops: list[cst.For | cst.CompFor] = []
    loop = getattr(node, "for_in", None)
    while loop is not None:
        loops.append(loop)
        loop = loop.inner_for_in
    return loops


def bound_names(target: Node) -> list[str]:
    if isinstance(target, cst.Tuple | cst.List):
        return [name for element in target.elements for name in bound_names(element.value)]
    return [target.value] if isinstance(target, cst.Name) else []


def targets_of(assign: cst.Assign | cst.AnnAssign | cst.AugAssign) -> list[cst.BaseExpression]:
    return [target.target for target in assign.targets] if isinstance(assign, cst.Assign) else [assign.target]


def parameters_of(function: Node) -> list[cst.Param]:
    if not isinstance(function, cst.FunctionDef | cst.Lambda):
        return []
    star = [function.params.star_arg] if isinstance(function.params.star_arg, cst.Param) else []
    return [*function.params.posonly_params, *function.params.params, *star, *function.params.kwonly_params]


def arguments_by_parameter(call: cst.Call, function: cst.FunctionDef) -> list[tuple[cst.Param, cst.BaseExpression]]:
    parameters = [param for param in parameters_of(function) if param.name.value not in ("self", "cls")]
    pairs = []
    for position, argument in enumerate(call.args):
        if argument.keyword:
            pairs += [(param, argument.value) for param in parameters if param.name.value == argument.keyword.value]
        elif starred := [param for param in parameters[: position + 1] if param.star == "*"]:
            pairs.append((starred[0], argument.value))
        elif not argument.star and position < len(parameters):
            pairs.append((parameters[position], argument.value))
    return pairs


def argument_of(call: cst.Call, position: int, *keywords: str) -> cst.BaseExpression | None:
    for index, argument in enumerate(call.args):
        if argument.keyword.value in keywords if argument.keyword else index == position and not argument.star:
            return argument.value
    return None
