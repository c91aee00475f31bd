"""Looks for code that reads an attribute of a module, and so may put a new part to use."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from freezelint.files.source import UnreadableError
from freezelint.locations import Location
from freezelint.probes.program import File, Program, called_name
from freezelint.probes.static_effects import DYNAMIC_LOOKUP, forward_sources, methods, source_of

_UPKEEP = frozenset(
    """parameters named_parameters requires_grad_ requires_grad train eval to cuda apply in_features out_features
    state_dict load_state_dict reset_parameters shape size numel grad detach clone zero_grad""".split()
)
_UPKEEP_STATEMENT = re.compile(
    r"(print|logg(er|ing)\.\w+|log\.\w+|\w*(freeze|requires_grad|trainable|init|normal_|uniform_)\w*)\(|"
    r"(torch\.)?(nn\.)?init\.|.*\.(data|weight|bias)\.\w+_\("
)


def classes_read(model: Any, name: str) -> bool:
    word = re.escape(name)
    reads = re.compile(rf"""\bself\.{word}\b(?!\s*=[^=])|(attr\(\s*self\s*,|_modules\[|submodule\()\s*["']{word}["']""")
    return any(reads.search(source_of(method)) for _, method in methods(model))


def project_reads(program: Program, model: Any, name: str, assigned_at: Location) -> bool:
    classes = {cls.__name__ for cls in type(model).__mro__}
    for path, file in program.files.items():
        assignment = file.statement_at(assigned_at.span.line) if path == assigned_at.path else None
        if name in file.source.text and any(_uses(file, node, name, classes, assignment) for node in file.nodes):
            return True
    return any(re.search(rf"(?<!self)\.{re.escape(name)}\b(?!\s*=[^=])", text) for text in _not_yet_imported(program))


def _uses(file: File, node: ast.AST, name: str, classes: set[str], assignment: ast.AST | None) -> bool:
    """Handing a part's parameters to an optimizer, or initialising them, does not put the part to use."""
    outer = file.parent.get(node)
    if isinstance(node, ast.Constant):
        is_lookup = isinstance(outer, ast.Call) and called_name(outer) in ("getattr", "get_submodule")
        return node.value == name and is_lookup
    if not (isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Load)):
        return False
    around = list(file.ancestors(node))
    inside = next((found.name for found in around if isinstance(found, ast.ClassDef)), None)
    if getattr(node.value, "id", "") == "self" and inside and inside not in classes:
        return False
    if assignment and _are_exclusive(file, node, assignment):
        return False
    while isinstance(outer, ast.Subscript) or getattr(outer, "attr", "") in ("weight", "bias", "data"):
        outer = file.parent[outer]  # type: ignore[index]
    statement = next(found for found in around if isinstance(found, ast.stmt))
    is_called = isinstance(outer, ast.Call) and outer.func in (node, *around)
    is_upkeep = isinstance(statement, ast.Expr) and _UPKEEP_STATEMENT.match(ast.unparse(statement)) and not is_called
    is_set = isinstance(statement, ast.Assign) and not {*statement.targets}.isdisjoint(around)
    return getattr(outer, "attr", "") not in _UPKEEP and not is_upkeep and not is_set


def _are_exclusive(file: File, first: ast.AST, second: ast.AST) -> bool:
    """In different arms of one `if`, as with one arm for each architecture."""
    paths = [{node, *file.ancestors(node)} for node in (first, second)]
    for branch in (node for node in paths[0] & paths[1] if isinstance(node, ast.If)):
        arms = [(not path.isdisjoint(branch.body), not path.isdisjoint(branch.orelse)) for path in paths]
        if set(arms) == {(True, False), (False, True)}:
            return True
    return False


def _not_yet_imported(program: Program) -> Iterator[str]:
    """The project's files that an import inside a function or branch would load."""
    folders = {os.getcwd(), *map(os.path.dirname, program.files)}
    modules = set()
    for node in (node for file in program.files.values() for node in file.nodes):
        if isinstance(node, ast.Import | ast.ImportFrom) and node.col_offset:
            base = getattr(node, "module", None) or ""
            modules |= {base, *(f"{base}.{alias.name}".lstrip(".") for alias in node.names)}
    for path in (os.path.join(folder, *module.split(".")) + ".py" for folder in folders for module in modules):
        if path not in program.files and os.path.isfile(path):
            with suppress(UnreadableError):
                yield program.reader.source(path).text


def may_look_up_by_name(program: Program, model: Any) -> bool:
    return any(map(DYNAMIC_LOOKUP.search, forward_sources(model))) or any(
        map(_looks_up_by_variable, program.files.values())
    )


def _looks_up_by_variable(file: File) -> bool:
    if "getattr(" not in file.source.text:
        return False
    calls = (
        node for node in file.nodes if isinstance(node, ast.Call) and called_name(node) == "getattr" and node.args[1:]
    )
    return any(
        not isinstance(call.args[1], ast.Constant)
        and re.fullmatch(r"(self\.)?(self|\w*model|\w*net)", ast.unparse(call.args[0]))
        for call in calls
    )
