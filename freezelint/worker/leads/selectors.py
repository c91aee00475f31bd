"""Finds the options that pick a class, a function or a module by its name, and what their other values would pick."""

import ast
import os
from collections.abc import Iterator
from typing import NamedTuple

from freezelint.probes.facts import callees, per_file
from freezelint.probes.literals import identifiers
from freezelint.probes.program import File, called_name
from freezelint.worker.leads.call_graph import CallGraph
from freezelint.worker.leads.finished_run import FinishedRun, Imports
from freezelint.worker.leads.option_solver import OptionSolver
from freezelint.worker.leads.option_values import picks_model
from freezelint.worker.options import Option
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.syntax import identifier_of
from freezelint.worker.unknowns.standin import doubt_of

_MOST_SIBLINGS = 64


class Selection(NamedTuple):
    option: Option
    value: str
    names: set[str]
    """The functions and classes that this value picks."""
    imports: Imports


def selections(run: FinishedRun, calls: CallGraph) -> Iterator[Selection]:
    """Of the options that the run's variant has not set."""
    files = list(run.files.values())
    options = [option for option in run.solver.options if not option.name.startswith("group:")]
    found = [*_from_tables(files, run.solver, calls), *_from_definitions(files, options), *_from_groups(run.rehearsal)]
    if any(callee[-1] in ("import_module", "__import__") for file in files for callee in callees(file)):
        found += _from_modules(list(run.files), options)
    return (each for each in found if each.option.name not in {*run.variant.options, *run.variant.constants})


def _from_tables(files: list[File], solver: OptionSolver, calls: CallGraph) -> Iterator[Selection]:
    """`MODELS[args.kind](config)`."""
    tables = {name: entries for file in files for name, entries in _tables(file).items()}
    keys = {name: key for file in reversed(files) for name, key in _keys(file).items()}
    for name, entries in tables.items():
        identifier, words = keys.get(name, (None, set()))
        if not identifier or not any(map(calls.of, entries.values())):
            continue
        options = solver.options_behind(identifier, words)
        if option := next((each for each in options if doubt_of(each.value) or str(each.value) in entries), None):
            for value, names in entries.items():
                if value != str(option.value):
                    yield Selection(option, value, names, [])


@per_file
def _tables(file: File) -> dict[str, dict[str, set[str]]]:
    """For each table, the names that each of its entries uses."""
    tables = {}
    for node in file.nodes:
        match node:
            case (
                ast.Assign(targets=[target], value=ast.Dict() as table)
                | ast.AnnAssign(target=target, value=ast.Dict() as table)
            ) if name := identifier_of(target):
                entries = zip(table.keys, map(identifiers, table.values), strict=True)
                named = {getattr(key, "value", None): names for key, names in entries if names}
                tables[name] = {key: names for key, names in named.items() if isinstance(key, str)}
    return tables


@per_file
def _keys(file: File) -> dict[str | None, tuple[str | None, set[str]]]:
    """For each table, the variable by which it is first looked up, and the words around that."""
    keys: dict[str | None, tuple[str | None, set[str]]] = {}
    for node in file.nodes:
        match node:
            case ast.Subscript(value=owner, slice=key) | ast.Call(func=ast.Attribute(owner, "get"), args=[key, *_]):
                if not isinstance(key, ast.Constant):
                    keys.setdefault(identifier_of(owner), (identifier_of(key), identifiers(key)))
    return keys


class _Definition(NamedTuple):
    folder: str
    name: str
    listed_as: str
    registries: set[str]
    shape: tuple[str, int]


@per_file
def _definitions(file: File) -> list[tuple[str, str, set[str], tuple[str, int]]]:
    nodes = (node for node in file.tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    return [(node.name, _name_of(node), _registries(node), _shape(node)) for node in nodes]


def _from_definitions(files: list[File], options: list[Option]) -> Iterator[Selection]:
    """`getattr(models, args.arch)`, `models.__dict__[args.arch]` and registries."""
    definitions = [
        _Definition(os.path.dirname(file.source.path), *found) for file in files for found in _definitions(file)
    ]
    chosen = {each.listed_as: each for each in definitions}
    for option in options:
        current = chosen.get(option.value) if type(option.value) is str else None
        if not current and not picks_model(option):
            # Only some of its choices may be names in the code, beside those of checkpoints.
            for name in filter(chosen.__contains__, option.choices):
                yield Selection(option, name, {chosen[name].name}, [])
            continue
        for other in definitions:
            name = other.listed_as
            if _may_replace(other, current) and name != str(option.value) and name in (option.choices or [name]):
                yield Selection(option, name, {other.name}, [])


def _may_replace(other: _Definition, current: _Definition | None) -> bool:
    if current is None:
        return any("model" in registry.lower() for registry in other.registries)
    is_beside = other.folder == current.folder
    if current.registries:
        # A bare `@register` lists loaders, losses and models alike.
        return other.registries == current.registries and (is_beside or current.registries != {"register"})
    return is_beside and other.shape == current.shape


def _from_modules(loaded: list[str], options: list[Option]) -> Iterator[Selection]:
    """`import_module(f"methods.{args.method}")`."""
    by_stem = {os.path.basename(path).removesuffix(".py"): path for path in loaded[1:]}
    for option in options:
        package, dot, stem = option.value.rpartition(".") if type(option.value) is str else ("", "", "")
        if path := by_stem.get(stem):
            siblings = sorted(name[:-3] for name in os.listdir(os.path.dirname(path)) if name.endswith(".py"))
            for other in [name for name in siblings if name not in by_stem][:_MOST_SIBLINGS]:
                if not other.startswith("_") and (not option.choices or package + dot + other in option.choices):
                    yield Selection(option, package + dot + other, set(), [[path, "." + other]])


def _from_groups(rehearsal: Rehearsal) -> Iterator[Selection]:
    """The `_target_`s in the other files of one of Hydra's groups."""
    folders = {os.path.dirname(path) for path in rehearsal.program.config_files}
    for option in (each for each in list(rehearsal.options.known.values()) if each.name.startswith("group:")):
        group = option.name.removeprefix("group:").partition("@")[0].replace("/", os.sep)
        for folder in sorted(folder for folder in folders if folder.endswith(os.sep + group))[:1]:
            choices = [choice for choice in option.choices if choice != option.value][:_MOST_SIBLINGS]
            answers = rehearsal.channel.ask("targets", folder, [f"{choice}.yaml" for choice in choices])
            for choice, found in zip(choices, answers, strict=True):
                targets = [each.rpartition(".") for each in found]
                imports = [[rehearsal.job.script, module] for module, _, _ in targets if module]
                yield Selection(option, choice, {name for _, _, name in targets}, imports)


def _registries(node: ast.FunctionDef | ast.ClassDef) -> set[str]:
    decorators = (ast.unparse(getattr(decorator, "func", decorator)) for decorator in node.decorator_list)
    return {name for name in decorators if "regist" in name.lower()}


def _name_of(node: ast.FunctionDef | ast.ClassDef) -> str:
    """A registry may list it under another name."""
    for call in node.decorator_list:
        if isinstance(call, ast.Call) and "regist" in called_name(call).lower():
            given = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "name")]
            if given and isinstance(name := getattr(given[0], "value", None), str):
                return name
    return node.name


def _shape(node: ast.FunctionDef | ast.ClassDef) -> tuple[str, int]:
    """Only what needs as many arguments can take the place of another."""
    functions = [node] if isinstance(node, ast.FunctionDef) else node.body
    called = (
        each for each in functions if isinstance(each, ast.FunctionDef) and (each is node or each.name == "__init__")
    )
    return type(node).__name__, next((len(each.args.args) - len(each.args.defaults) for each in called), -1)
