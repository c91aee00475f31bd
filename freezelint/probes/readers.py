"""Looks for code that reads an attribute of a module, and so may put a new part to use."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from freezelint.files.source import UnreadableError
from freezelint.files.syntax_tree import name_of, string_of, syntax_error
from freezelint.files.variables import Variables
from freezelint.locations import Location
from freezelint.probes.program import File, Program, called_name
from freezelint.probes.static_effects import (
    attribute_of_self,
    forward_nodes,
    looks_up_by_name,
    methods,
    nodes_in,
    source_of,
)

_UPKEEP = frozenset(
    """parameters named_parameters requires_grad_ requires_grad train eval to cuda apply in_features out_features
    state_dict load_state_dict reset_parameters shape size numel grad detach clone zero_grad""".split()
)
_UPKEEP_CALL = re.compile(r"print|debug|info|warning|\w*(freeze|requires_grad|trainable|init|normal|uniform)\w*|\w+_")
_LOOKUPS = ("getattr", "get_submodule")


def classes_read(model: Any, name: str) -> bool:
    sources = (source_of(method) for _, method in methods(model))
    return any(_name_read_by(node) == name for source in sources if name in source for node in nodes_in(source))


def _name_read_by(node: ast.AST) -> object:
    match node:
        case ast.Attribute(ctx=ast.Load()):
            return attribute_of_self(node)
        case ast.Subscript(value=ast.Attribute(attr="_modules"), slice=ast.Constant(value=name)):
            return name
        case ast.Call(args=[ast.Name(id="self"), ast.Constant(value=name), *_] | [ast.Constant(value=name)]):
            return name if called_name(node) in (*_LOOKUPS, "hasattr") else None
    return None


def project_reads(program: Program, model: Any, name: str, assigned_at: Location) -> bool:
    classes = {cls.__name__ for cls in type(model).__mro__}
    for file in (*program.files_with(name), *_not_yet_imported(program)):
        assignment = file.statement_at(assigned_at.span.line) if file.source.path == assigned_at.path else None
        with suppress(SyntaxError):
            if any(_uses(file, node, name, classes, assignment) for node in file.nodes):
                return True
    return False


def _uses(file: File, node: ast.AST, name: str, classes: set[str], assignment: ast.AST | None) -> bool:
    """Handing a part's parameters to an optimizer, or initialising them, does not put the part to use."""
    outer = file.parent.get(node)
    if isinstance(node, ast.Constant):
        is_lookup = isinstance(outer, ast.Call) and called_name(outer) in _LOOKUPS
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
    call = statement.value if isinstance(statement, ast.Expr) else None
    is_upkeep = isinstance(call, ast.Call) and _UPKEEP_CALL.fullmatch(called_name(call)) and not is_called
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


@cache
def variables_of(file: File) -> Variables:
    return Variables(file.source.text, file.tree)


def files_that_may_run(program: Program, word: str) -> Iterator[File]:
    """Those that hold the word, loaded or not yet."""
    yield from program.files_with(word)
    for file in _not_yet_imported(program):
        if word in file.source.text and syntax_error(file.source.text) is None:
            yield file


def mentions_of(program: Program, function: ast.FunctionDef) -> Iterator[tuple[File, ast.AST]]:
    """Where the project refers to a function's name, other than inside it or to import it as it is."""
    inside = set(ast.walk(function))
    for file in files_that_may_run(program, function.name):
        for node in file.nodes:
            name = node.name if isinstance(node, ast.alias) and node.asname else name_of(node) or string_of(node)
            if name == function.name and node not in inside:
                yield file, node


def _not_yet_imported(program: Program) -> Iterator[File]:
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
                yield File(program.reader.source(path))


def may_look_up_by_name(program: Program, model: Any) -> bool:
    files = program.files_with("getattr")
    return any(map(looks_up_by_name, forward_nodes(model))) or any(map(_calls_what_it_looks_up, files))


def _calls_what_it_looks_up(file: File) -> bool:
    """`getattr(model, task)(x)`, at once or through a variable. What an imported module holds is no part of a model."""
    imported = {(node.asname or node.name).partition(".")[0] for node in file.nodes if isinstance(node, ast.alias)}
    called = {ast.unparse(node.func) for node in file.nodes if isinstance(node, ast.Call)}
    for node in file.nodes:
        match node:
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, name, *_]) if not isinstance(name, ast.Constant):
                outer = file.parent[node]
                results = map(ast.unparse, [node, *getattr(outer, "targets", ())])
                is_used = isinstance(outer, ast.Return) or not called.isdisjoint(results)
                if is_used and ast.unparse(owner).partition(".")[0] not in imported:
                    return True
    return False
