"""Finds the options that pick a class, a function or a module by its name, and what their other values would pick."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from freezelint.probes.literals import identifiers
from freezelint.probes.program import File, called_name
from freezelint.source import UnreadableError, read_source
from freezelint.worker.conditions import identifier_of
from freezelint.worker.options import Option
from freezelint.worker.scouting.holders import Holders
from freezelint.worker.scouting.steering import Steering
from freezelint.worker.stage import Stage
from freezelint.worker.standin import doubt_of

_PICKS_MODEL = re.compile(r"(\w+_)?(model|arch|architecture|backbone)(_name|_type)?", re.IGNORECASE)
_IMPORTS_BY_NAME = re.compile(r"import_module\(|__import__\(")
_TARGET = re.compile(r"""_target_:\s*["']?([\w.]+)\.(\w+)""")
_MOST_SIBLINGS = 64


class Selected(NamedTuple):
    names: set[str]
    """The functions and classes."""
    imports: list[list[str]]
    """As in `Lead`."""


Selection = tuple[Option, str, Selected]


def selections(stage: Stage, steering: Steering, holders: Holders) -> Iterator[Selection]:
    files = list(stage.program.files.values())
    options = [option for option in stage.options.known.values() if not option.name.startswith("group:")]
    yield from _from_tables(files, steering, holders)
    yield from _from_definitions(files, options)
    yield from _from_groups(stage)
    if any(_IMPORTS_BY_NAME.search(file.source.text) for file in files):
        yield from _from_modules(list(stage.program.files), options)


def _from_tables(files: list[File], steering: Steering, holders: Holders) -> Iterator[Selection]:
    """`MODELS[args.kind](config)`."""
    tables: dict[str | None, dict[str, ast.expr]] = {}
    keys: dict[str | None, ast.expr] = {}
    for node in (node for file in files for node in file.nodes):
        match node:
            case (
                ast.Assign(targets=[target], value=ast.Dict() as table)
                | ast.AnnAssign(target=target, value=ast.Dict() as table)
            ):
                entries = zip(table.keys, table.values, strict=True)
                named = {getattr(key, "value", None): value for key, value in entries if identifiers(value)}
                tables[identifier_of(target)] = {key: value for key, value in named.items() if isinstance(key, str)}
            case ast.Subscript(value=owner, slice=key) | ast.Call(func=ast.Attribute(owner, "get"), args=[key, *_]):
                if not isinstance(key, ast.Constant):
                    keys.setdefault(identifier_of(owner), key)
    for name, entries_by_key in tables.items():
        leads_to_sites = name in keys and any(holders.of(identifiers(code)) for code in entries_by_key.values())
        identifier = identifier_of(keys[name]) if name and leads_to_sites else None
        options = steering.options_behind(identifier, identifiers(keys[name])) if identifier else ()
        if option := next(
            (each for each in options if doubt_of(each.value) or str(each.value) in entries_by_key), None
        ):
            for value, code in entries_by_key.items():
                if value != str(option.value):
                    yield option, value, Selected(identifiers(code), [])


def _from_definitions(files: list[File], options: list[Option]) -> Iterator[Selection]:
    """`getattr(models, args.arch)`, `models.__dict__[args.arch]` and registries."""
    definitions = [
        (file, node) for file in files for node in file.tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)
    ]
    chosen = {_name_of(node): (file, node) for file, node in definitions}
    for option in options:
        current = chosen.get(option.value) if type(option.value) is str else None
        if not current and not _PICKS_MODEL.fullmatch(option.identifier):
            # Only some of its choices may be names in the code, beside those of checkpoints.
            for name in filter(chosen.__contains__, option.choices):
                yield option, name, Selected({chosen[name][1].name}, [])
            continue
        for file, node in definitions:
            if current is None:
                is_like = any("model" in registry.lower() for registry in _registries(node))
            else:
                is_beside = os.path.dirname(file.source.path) == os.path.dirname(current[0].source.path)
                if registries := _registries(current[1]):
                    # A bare `@register` lists loaders, losses and models alike.
                    is_like = registries == _registries(node) and (is_beside or registries != {"register"})
                else:
                    is_like = is_beside and _shape(node) == _shape(current[1])
            name = _name_of(node)
            if is_like and name != str(option.value) and (not option.choices or name in option.choices):
                yield option, name, Selected({node.name}, [])


def _from_modules(loaded: list[str], options: list[Option]) -> Iterator[Selection]:
    """`import_module(f"methods.{args.method}")`."""
    by_stem = {os.path.basename(path).removesuffix(".py"): path for path in loaded[1:]}
    for option in options:
        package, dot, stem = option.value.rpartition(".") if type(option.value) is str else ("", "", "")
        if path := by_stem.get(stem):
            siblings = sorted(name[:-3] for name in os.listdir(os.path.dirname(path)) if name.endswith(".py"))
            for other in [name for name in siblings if name not in by_stem][:_MOST_SIBLINGS]:
                if not other.startswith("_") and (not option.choices or package + dot + other in option.choices):
                    yield option, package + dot + other, Selected(set(), [[path, "." + other]])


def _from_groups(stage: Stage) -> Iterator[Selection]:
    """The `_target_`s in the other files of one of Hydra's groups."""
    folders = {os.path.dirname(path) for path in stage.program.config_files}
    for option in (each for each in list(stage.options.known.values()) if each.name.startswith("group:")):
        group = option.name.removeprefix("group:").partition("@")[0].replace("/", os.sep)
        for folder in sorted(folder for folder in folders if folder.endswith(os.sep + group))[:1]:
            for choice in [choice for choice in option.choices if choice != option.value][:_MOST_SIBLINGS]:
                with suppress(UnreadableError):
                    targets = _TARGET.findall(read_source(os.path.join(folder, f"{choice}.yaml")).text)
                    imports = [[stage.job.script, module] for module, _ in targets]
                    yield option, choice, Selected({name for _, name in targets}, imports)


def _registries(node: ast.FunctionDef | ast.ClassDef) -> set[str]:
    callees = (ast.unparse(getattr(decorator, "func", decorator)) for decorator in node.decorator_list)
    return {callee for callee in callees if "regist" in callee.lower()}


def _name_of(node: ast.FunctionDef | ast.ClassDef) -> str:
    """A registry may list it under another name."""
    for call in node.decorator_list:
        if isinstance(call, ast.Call) and "regist" in called_name(call).lower():
            given = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "name")]
            if given and isinstance(name := getattr(given[0], "value", None), str):
                return name
    return node.name


def _shape(node: ast.FunctionDef | ast.ClassDef) -> tuple[type, int]:
    """Only what needs as many arguments can take the place of another."""
    functions = [node] if isinstance(node, ast.FunctionDef) else node.body
    called = (
        each for each in functions if isinstance(each, ast.FunctionDef) and (each is node or each.name == "__init__")
    )
    return type(node), next((len(each.args.args) - len(each.args.defaults) for each in called), -1)
