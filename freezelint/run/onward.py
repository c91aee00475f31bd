"""Follows the result of a call through the source of the running functions, on to a backward pass.

The real graph shows that a part is cut off, and not where. Wrapping `detach` or `torch.tensor` would show it, but
tensor subclasses and TorchScript know those by their identity. So the line is looked up instead.
"""

import ast
from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise
from types import CodeType
from typing import Any, NamedTuple

from freezelint.names.listed import is_listed
from freezelint.probes.program import File, called_name

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Module)
_INLINE = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>", "<lambda>")
_COLLECTING = ("append", "extend", "insert", "update", "add_", "copy_")
_PRODUCTS = ("linear", "matmul", "mm", "bmm", "einsum", "conv1d", "conv2d")
_MOST_DEPTH = 2


class Point(NamedTuple):
    """Where one of the project's frames stood."""

    file: File
    line: int
    code: CodeType
    instruction: int
    calls_a_library: bool


class Stop(NamedTuple):
    """An operation that passes no gradient back."""

    kind: str
    """detach or rewrap, or empty for one that has no derivative, such as `argmax`."""
    written: str
    lines: tuple[tuple[File, int], ...]
    """Its own, then those of its callers."""


class Way(NamedTuple):
    stop: Stop | None = None
    """The first one on it."""
    feeds_trained: bool = False


Ways = frozenset[Way]
_NONE: Ways = frozenset()


@cache
def calls_at(point: Point) -> frozenset[ast.AST]:
    """The running call. Python 3.10 tells only its line."""
    calls = [node for node in _calls_in(point.file) if node.lineno <= point.line <= (node.end_lineno or 0)]
    if not hasattr(point.code, "co_positions"):
        runs_backward = [node for node in calls if called_name(node).endswith("backward")]
        return frozenset(node for node in calls if node not in runs_backward or len(calls) == 1)
    _, line, _, column = next(islice(point.code.co_positions(), point.instruction // 2, None))
    return frozenset(node for node in calls if (node.end_lineno, node.end_col_offset) == (line, column))


@cache
def _calls_in(file: File) -> list[ast.Call]:
    return [node for node in file.nodes if isinstance(node, ast.Call)]


def ways_to_the_loss(stack: tuple[Point, ...], backward: set[ast.AST], trained: set[ast.AST]) -> Ways:
    """`backward` are the calls that led to a backward pass, and `trained` those that ran a part which trains."""
    points = [point for at, point in enumerate(stack) if not at or stack[at - 1].code.co_name not in _INLINE]
    carried, arrived = frozenset([Way()]), _NONE
    for depth, point in enumerate(points):
        sources = calls_at(point)
        if not sources or not carried:
            break
        # A trainer runs backward on what the step returns.
        if point.calls_a_library and not backward.isdisjoint(sources):
            return arrived | carried
        callers = tuple((each.file, each.line) for each in points[depth + 1 :])
        function = _Function(point.file, callers, backward, trained)
        function.follow_from(sources, carried)
        carried, arrived = function.returned, arrived | function.arrived
    return arrived


class _Function:
    """One pass over its statements, with the ways that lead to each variable."""

    def __init__(
        self, file: File, callers: tuple[tuple[File, int], ...], backward: set[ast.AST], trained: set[ast.AST]
    ) -> None:
        self._file, self._callers, self._backward, self._trained = file, callers, backward, trained
        self._sources: dict[ast.AST, Ways] = {}
        self._variables: dict[str, Ways] = {}
        self._depth = 0
        self.returned = self.arrived = _NONE

    def follow_from(self, sources: frozenset[ast.AST], ways: Ways) -> None:
        self._sources = dict.fromkeys(sources, ways)
        outer = list(self._file.ancestors(min(sources, key=lambda node: getattr(node, "lineno", 0))))
        statement = next(node for node in outer if isinstance(node, ast.stmt))
        self._run([statement], is_certain=True)
        for inner, node in pairwise(outer):
            for block in (value for _, value in ast.iter_fields(node) if isinstance(value, list)):
                if isinstance(inner, ast.stmt) and inner in block:
                    self._run(block[block.index(inner) + 1 :], is_certain=True)
            if isinstance(node, _SCOPES):
                break

    def _run(self, block: list[ast.stmt], is_certain: bool) -> None:
        for statement in block:
            match statement:
                case ast.Assign(targets=targets, value=value):
                    self._assign(targets, self._of(value), is_certain)
                case ast.AnnAssign(target=target, value=ast.expr() as value):
                    self._assign([target], self._of(value), is_certain)
                case ast.AugAssign(target=target, value=value):
                    self._assign([target], self._of(value) | self._of(target), is_certain)
                case ast.Return(value=ast.expr() as value):
                    self.returned |= self._of(value)
                case ast.Expr(value=value):
                    self._of(value)
                case ast.For(target=target, iter=values):
                    self._assign([target], self._of(values), is_certain)
            if not isinstance(statement, _SCOPES):
                for name in ("body", "orelse", "finalbody"):
                    self._run(getattr(statement, name, []), is_certain and isinstance(statement, ast.With | ast.Try))

    def _assign(self, targets: list[Any], ways: Ways, is_certain: bool) -> None:
        for target in targets:
            if isinstance(target, ast.Tuple | ast.List):
                self._assign(target.elts, ways, is_certain)
            elif isinstance(target, ast.Subscript | ast.Starred):
                self._assign([target.value], ways | self._of(target.value), True)
            # Since the part is known to be cut off, a branch that cuts it is taken to have run.
            elif is_certain or _is_cut(ways):
                self._variables[ast.unparse(target)] = ways
            else:
                self._variables[ast.unparse(target)] = ways | self._of(target)

    def _of(self, node: ast.AST) -> Ways:
        match node:
            case ast.Name(id=name):
                return self._variables.get(name, _NONE)
            case ast.Attribute(value=owner, attr=name):
                ways = _NONE if is_listed(name, "describes_a_tensor") else self._of(owner)
                ways = self._stopped(ways, "detach", ".data", node) if name == "data" else ways
                return ways | self._variables.get(ast.unparse(node), _NONE)
            case ast.Call():
                return self._of_call(node)
            case ast.IfExp(body=first, orelse=second):
                arms = self._of(first), self._of(second)
                return next(filter(_is_cut, arms), arms[0] | arms[1])
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                for loop in node.generators:
                    self._assign([loop.target], self._of(loop.iter), True)
                return self._of(node.value if isinstance(node, ast.DictComp) else node.elt)
        ways = _NONE.union(*map(self._of, ast.iter_child_nodes(node)))
        if isinstance(node, ast.Compare):
            return self._stopped(ways, "", "", node)
        return _feeding(ways) if isinstance(getattr(node, "op", None), ast.MatMult) else ways

    def _of_call(self, call: ast.Call) -> Ways:
        name = called_name(call)
        arguments = [self._of(each) for each in (*call.args, *call.keywords)]
        given = _NONE.union(*arguments)
        ways = given | self._of(call.func)
        is_method = isinstance(call.func, ast.Attribute)
        if call in self._backward or name.endswith("backward"):
            self.arrived |= ways
        if isinstance(call.func, ast.Attribute) and name in _COLLECTING:
            self._assign([call.func.value], ways, True)
        if is_listed(name, "describes_a_tensor"):
            ways = _NONE
        elif is_listed(name, "has_no_derivative"):
            ways = self._stopped(ways, "", "", call)
        elif is_method and is_listed(name, "detaches"):
            ways = self._stopped(ways, "detach", f".{name}()", call)
        elif not is_method and name in ("float", "int"):
            ways = self._stopped(ways, "detach", f"{name}(...)", call)
        elif is_listed(name, "wraps_a_value"):
            ways = self._stopped(ways, "rewrap", f"{name}(...)", call)
        elif call in self._trained or name in _PRODUCTS:
            ways = _feeding(ways)
        elif given and (function := self._function_called(call)):
            ways = self._through(function, call, arguments)
        return ways | self._sources.get(call, _NONE)

    def _function_called(self, call: ast.Call) -> ast.FunctionDef | None:
        """A function of this file, or a method on `self`, whose arguments can be told apart."""
        functions = self._file.functions.get(called_name(call), [])
        is_own = isinstance(call.func, ast.Name) or getattr(getattr(call.func, "value", None), "id", "") == "self"
        is_spread = any(isinstance(each, ast.Starred) for each in call.args) or not all(k.arg for k in call.keywords)
        is_followed = is_own and len(functions) == 1 and not is_spread and self._depth < _MOST_DEPTH
        return functions[0] if is_followed else None

    def _through(self, function: ast.FunctionDef, call: ast.Call, arguments: list[Ways]) -> Ways:
        inner = _Function(self._file, ((self._file, call.lineno), *self._callers), self._backward, self._trained)
        names = [each.arg for each in (*function.args.posonlyargs, *function.args.args) if each.arg != "self"]
        if len(call.args) > len(names):
            return _NONE.union(*arguments)
        names = [*names[: len(call.args)], *(keyword.arg or "" for keyword in call.keywords)]
        inner._variables, inner._depth = dict(zip(names, arguments, strict=True)), self._depth + 1
        inner._run(function.body, is_certain=True)
        return inner.returned

    def _stopped(self, ways: Ways, kind: str, written: str, node: ast.expr) -> Ways:
        line = (getattr(node, "func", node).end_lineno or 0) if kind == "detach" else node.lineno
        stop = Stop(kind, written, ((self._file, line), *self._callers))
        return frozenset(way if way.stop else way._replace(stop=stop) for way in ways)


def _is_cut(ways: Ways) -> bool:
    return bool(ways) and all(way.stop for way in ways)


def _feeding(ways: Ways) -> Ways:
    return frozenset(way._replace(feeds_trained=True) for way in ways)


def first_stop(ways: Ways) -> Stop | None:
    """None if one of them passes a gradient back."""
    return min(_named_stops(ways), key=lambda stop: stop.lines[0][1], default=None) if _is_cut(ways) else None


def _named_stops(ways: Ways) -> Iterator[Stop]:
    return (way.stop for way in ways if way.stop and way.stop.kind)
