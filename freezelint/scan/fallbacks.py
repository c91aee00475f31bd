"""Finds the keys of a table of patterns that the code treats apart, as it does "default" in a table of rates."""

import ast
from collections.abc import Iterator

import libcst as cst

from freezelint.files.syntax_tree import string_of, strings_in
from freezelint.files.variables import Variables
from freezelint.scan.syntax import Node, Syntax


def fallbacks_of(syntax: Syntax, pattern: Node, group: Node) -> list[str]:
    """`group` is the loop over the names."""
    names = [node for node in syntax.descendants(pattern) if isinstance(node, cst.Name)]
    if not names:
        return []
    whole, tables = syntax.whole, [pattern]
    found: list[tuple[str, ast.AST]] = []
    for name in names:
        for loop in syntax.bindings(name):
            if isinstance(loop, cst.For | cst.CompFor):
                tables.append(loop.iter)
                found += _compared_keys(whole, syntax.in_whole(name))
    found += [key for table in tables for key in _looked_up_keys(whole, syntax.in_whole(table))]
    # Where the code spells out several keys, as it does to collect each group, only the loop tells which is special.
    if len({key for key, _ in found}) > 1:
        in_loop = set(ast.walk(syntax.in_whole(group)))
        found = [(key, node) for key, node in found if node in in_loop]
    return sorted({key for key, _ in found})


def _compared_keys(whole: Variables, key: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    loop = whole.enclosing(key, ast.For)
    within = set(ast.walk(whole.enclosing(key, ast.stmt) if loop is whole.module else loop))
    for use in within.intersection(whole.occurrences(key)):
        match whole.parent[use]:
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[right]):
                yield from ((text, use) for text in strings_in(left) + strings_in(right))
            case ast.Compare(comparators=[ast.Tuple() | ast.List() | ast.Set() as listed]):
                yield from ((text, use) for text in strings_in(listed))


def _looked_up_keys(whole: Variables, table: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    while isinstance(table, ast.Call):  # As in `sorted(rates.items())`.
        table = table.func.value if isinstance(table.func, ast.Attribute) else next(iter(table.args), table.func)
    for use in whole.occurrences(table):
        user = whole.parent[use]
        match whole.parent[user] if isinstance(user, ast.Attribute) else user:
            case ast.Subscript(slice=key, ctx=ast.Load()) | ast.Call(func=ast.Attribute(attr="get"), args=[key, *_]):
                if string_of(key):
                    yield string_of(key), use
