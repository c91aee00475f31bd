"""Blanks the code that cannot hold a site, so that libcst parses little. Line numbers are kept."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from freezelint.scan.triggers import NAME_TRIGGER, site_trigger
from freezelint.source import Source

_CALLED = re.compile(r"(\w+)\s*[(,)]")
_NAMES = re.compile(NAME_TRIGGER)
_STORES_NAMES = re.compile(rf"self\.\w+\s*(?::[^=\n]+)?=[^\n]*(?:{NAME_TRIGGER}|[\[({{]\n)")


@dataclass
class _Function:
    name: str
    first: int
    last: int
    indent: str
    text: str


def excerpt(source: Source) -> str:
    """Raises SyntaxError when this interpreter cannot parse the file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = ast.parse(source.text)
    functions = list(_functions(module.body, source))
    lines = list(source.lines)
    for function in functions:
        _blank(lines, function)
    for function in _needed(functions, "\n".join(lines)):
        lines[function.first - 1 : function.last] = source.lines[function.first - 1 : function.last]
    return "\n".join(lines)


def _functions(body: list[ast.stmt], source: Source) -> Iterator[_Function]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node.body, source)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in (node, *node.decorator_list))
            last = node.end_lineno or first
            if source.line(first).lstrip().startswith(("@", "def", "async")):
                text = "\n".join(source.lines[first - 1 : last])
                yield _Function(node.name, first, last, source.line(node.lineno)[: node.col_offset], text)


def _blank(lines: list[str], function: _Function) -> None:
    lines[function.first - 1 : function.last] = [function.indent + "pass"] + [""] * (function.last - function.first)


def _needed(functions: list[_Function], top_level: str) -> list[_Function]:
    """Functions with a trigger, their callers, and the helpers that they may hand a name to."""
    triggered = [function for function in functions if site_trigger().search(function.text)]
    naming = [function.text for function in triggered if _NAMES.search(function.text)]
    if any(_STORES_NAMES.search(text) for text in naming):
        return functions
    if _NAMES.search(top_level):
        if re.search(rf"^\w+\s*=[^\n]*(?:{NAME_TRIGGER})", top_level, re.MULTILINE):
            return functions
        naming.append(top_level)
    needed = {id(function): function for function in triggered}
    holders = {function.name for function in triggered if not function.name.startswith("__")} - {"forward"}
    for function in functions:
        if id(function) not in needed and any(name + "(" in function.text for name in holders):
            needed[id(function)] = function
            naming += [function.text] if naming else []
    while naming:
        called = set(_CALLED.findall(naming.pop())) - {"__init__", "forward"}
        for function in functions:
            if function.name in called and id(function) not in needed:
                needed[id(function)] = function
                naming.append(function.text)
    return list(needed.values())
