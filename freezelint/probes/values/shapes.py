"""The expressions at which a model's name can meet a string. Only their values tell whether one does."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from freezelint.probes.program import called_name

NAMED = ("named_parameters", "named_modules", "named_children", "named_buffers")
LISTINGS = (*NAMED, "modules", "children")
_METHODS = {
    "startswith": "prefix",
    "endswith": "suffix",
    **dict.fromkeys(("find", "rfind", "count", "__contains__"), "contains"),
    **dict.fromkeys(("intersection", "isdisjoint", "issubset", "issuperset", "difference"), "overlap"),
}
_REGEX = {"match": "regex-match", "fullmatch": "regex-fullmatch", "search": "regex-search", "findall": "regex-search"}
_TEXT_FUNCTIONS = ("str", "set", "frozenset", "tuple", "list", "type", "join", "sub")


class Shape(NamedTuple):
    node: ast.expr
    kind: str
    """A dialect whose subject comes first; or in, contains, get, equals, overlap, case; a listing; or a lookup."""
    first: ast.expr | None
    """Python evaluates it before the second."""
    second: ast.expr


def shape_of(node: ast.AST) -> Shape | None:
    match node:
        case ast.Compare(left=left, ops=[ast.In() | ast.NotIn()], comparators=[right]):
            return _if_textual(Shape(node, "in", left, right))
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[right]):
            return _if_textual(Shape(node, "equals", left, right))
        case (
            ast.Compare(left=left, ops=[ast.LtE() | ast.GtE()], comparators=[right])
            | ast.BinOp(left=left, op=ast.Sub(), right=right)
        ) if _is_set(left) or _is_set(right):
            return _if_textual(Shape(node, "overlap", left, right))
        case ast.BinOp(left=left, op=ast.BitAnd(), right=right):
            return _if_textual(Shape(node, "overlap", left, right))
        case ast.Call(args=arguments) if not any(isinstance(each, ast.Starred) for each in arguments):
            return _of_call(node)
        case ast.For(
            iter=ast.Call(func=ast.Attribute(value=ast.Attribute(value=owner, attr="_modules"), attr="items")) as items
        ):
            return Shape(items, "named_children", owner, items)
        case ast.Match(subject=subject) if any(case_literals(node)):
            return Shape(subject, "case", None, subject)
    return None


def _of_call(call: ast.Call) -> Shape | None:
    method = called_name(call)
    if call.keywords and not ignores_case(call):
        return None
    match call.func, call.args:
        case ast.Attribute(value=owner), [] if method in LISTINGS:
            return Shape(call, method, owner, call)
        case (ast.Name(id="hasattr"), [owner, key]) | (ast.Name(id="getattr"), [owner, key, _]):
            return Shape(call, "attribute", owner, key)
        case ast.Name(id="eval"), [path]:
            return Shape(call, "eval", None, path)
        case ast.Call(args=[path]) as getter, [owner] if called_name(getter) == "attrgetter":
            return Shape(call, "path", path, owner)
        case _, [ast.Name(id="getattr"), path, owner] if method == "reduce":
            return Shape(call, "path", path, owner)
    return _of_test(call, method)


def _of_test(call: ast.Call, method: str) -> Shape | None:
    match call.func, call.args:
        case ast.Attribute(value=ast.Name(id="re" | "regex")), [pattern, name, *flags] if method in _REGEX:
            is_plain = not flags or ignores_case(call)
            return _if_textual(Shape(call, _REGEX[method], pattern, name)) if is_plain else None
        case ast.Attribute(value=pattern), [name] if method in _REGEX:
            return _if_textual(Shape(call, _REGEX[method], pattern, name))
        case _, [name, pattern] if method in ("fnmatch", "fnmatchcase"):
            return _if_textual(Shape(call, "fnmatch", name, pattern))
        case ast.Attribute(value=name), [pattern] if method in _METHODS:
            return _if_textual(Shape(call, _METHODS[method], name, pattern))
        case ast.Attribute(value=table), [key, *fallback] if method == "get":
            if list(map(ast.dump, fallback)) == [ast.dump(key)]:
                return None  # `renamed.get(name, name)` selects nothing.
            is_of_parts = isinstance(table, ast.Name | ast.Call) or getattr(table, "attr", "") == "_modules"
            return Shape(call, "get", table, key) if _may_be_name(key) or is_of_parts else None
    return None


def ignores_case(call: ast.AST) -> bool:
    flags = [*getattr(call, "args", [])[2:], *(keyword.value for keyword in getattr(call, "keywords", []))]
    return len(flags) == 1 and getattr(flags[0], "attr", "") in ("I", "IGNORECASE")


def _if_textual(shape: Shape) -> Shape | None:
    """Most comparisons are of numbers or of options, and a tap there would only slow the program."""
    operands = [each for each in (shape.first, shape.second) if each]
    if any(isinstance(each, ast.Constant) and not isinstance(each.value, str) for each in operands):
        return None
    return shape if any(map(_may_be_name, operands)) else None


def _may_be_name(node: ast.expr) -> bool:
    """A variable, or what string operations make of one. `args.mode` and `row["split"]` are neither."""
    match node:
        case ast.Name(id=variable):
            return variable != "__name__"
        case ast.Attribute(attr=attribute):
            return attribute in ("__name__", "__qualname__", "__class__", "name")
        case ast.Subscript(value=holder, slice=key):
            return _may_be_name(holder) and not isinstance(getattr(key, "value", None), str)
        case ast.Call(args=[*_, last]) if called_name(node) in _TEXT_FUNCTIONS:
            return _may_be_name(last)
        case ast.Call(func=ast.Attribute(value=text, attr=method)):
            return method == "_get_name" or (hasattr(str, method) and _may_be_name(text))
        case ast.Call(args=[name]):
            return called_name(node) not in ("len", "int", "float") and _may_be_name(name)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _may_be_name(left) or _may_be_name(right)
    return isinstance(node, ast.JoinedStr)


def _is_set(node: ast.expr) -> bool:
    is_made = isinstance(node, ast.Call) and called_name(node) in ("set", "frozenset")
    return is_made or isinstance(node, ast.Set | ast.SetComp)


def case_literals(statement: ast.Match) -> Iterator[tuple[ast.Constant, int | None]]:
    """Each string of its patterns, with the index at which it stands in a sequence."""
    for case in statement.cases:
        yield from _literals(case.pattern, None)


def _literals(pattern: ast.pattern | None, index: int | None) -> Iterator[tuple[ast.Constant, int | None]]:
    match pattern:
        case ast.MatchValue(value=ast.Constant(value=str()) as literal):
            yield literal, index
        case ast.MatchAs(pattern=inner):
            yield from _literals(inner, index)
        case ast.MatchOr(patterns=choices):
            yield from (found for choice in choices for found in _literals(choice, index))
        case ast.MatchSequence(patterns=items) if index is None:
            for position, item in enumerate(items):
                is_after_star = any(isinstance(each, ast.MatchStar) for each in items[:position])
                yield from _literals(item, position - len(items) if is_after_star else position)
