"""Finds where a rehearsal's code and config files fill config classes, and has their fields judged."""

import ast
import copy
import dataclasses
import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch

from freezelint.fields.worker.judging import Fields, Given
from freezelint.fields.worker.schemas import is_config_base, is_model_config, is_near_miss, schema_of
from freezelint.fields.worker.tables import judge_table
from freezelint.files.catalogue import libraries
from freezelint.files.store import digest
from freezelint.locations import Location, Span
from freezelint.names.configs import is_training_config
from freezelint.probes.facts import callees
from freezelint.probes.program import File, called_name, peek, peek_attribute
from freezelint.records.fields import BadField, Problem
from freezelint.records.job import MODEL_LIBRARIES, UNKNOWN_VALUE
from freezelint.worker.models.recipes import locate
from freezelint.worker.preload import file_of, modules_since_mark
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import UNKNOWN_KEYWORDS, StandIn, doubt_of

LOADER = re.compile(r"(?:^|_)from_(?:json|dict|yaml)|^(?:parse|load|build)_config|^structure$")
_STRICT_LOADERS = re.compile(r"config_from_json$")
_EXPECTS_FAILURE = re.compile(r"raises|Raises|suppress")
_ASKS_THE_LIBRARY = re.compile(r"__version__|version\.parse|Version\(|_version\(|signature|hasattr|_fields|available")


class Constructions:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal, self._fields = rehearsal, Fields(rehearsal)
        self._found = rehearsal.recorder.recording.trace.bad_fields
        self._seen: set[tuple[Any, ...]] = set()
        self._reached: set[ast.Call] = set()

    def watch(
        self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[Any], None] | None:
        leaf = name.rpartition(".")[2]
        if type(function) is StandIn:
            # A loader such as dacite's need not be installed: the class is the judge.
            if LOADER.search(leaf):
                self._loaded(function, leaf, [None, *args, *kwargs.values()])
            return None
        owner = getattr(function, "__self__", None)
        if isinstance(function, type) and self._is_config(function):
            self._constructed(function, args, kwargs)
        elif isinstance(function, type) and issubclass(function, torch.optim.Optimizer):
            self._groups(function, kwargs.get("params", args[0] if args else None), leaf)
        elif leaf == "add_param_group":
            self._groups(type(owner), list(args), leaf)
        elif leaf == "_replace" or name == "dataclasses.replace":
            self._replaced(owner if leaf == "_replace" else args[0] if args else None, kwargs, leaf)
        elif LOADER.search(leaf) or name.endswith("OmegaConf.merge"):
            self._loaded(function, leaf, [owner, *args, *kwargs.values()])
        elif "HfArgumentParser.parse_" in name and leaf != "parse_args_into_dataclasses":
            self._parsed(owner, leaf, [*args, *kwargs.values()])
        elif leaf in ("from_pretrained", "for_model") and kwargs:
            return lambda result: self._overridden(result, kwargs, leaf)
        return None

    def conclude(self) -> None:
        """Calls that did not run are judged on what is written, and so are the job's tables."""
        modules = _by_file([sys.modules.get("__main__"), *modules_since_mark().values()])
        if not modules.keys() >= self._rehearsal.program.files.keys():
            modules = _by_file(list(sys.modules.values()))  # One may have taken the place of an earlier module.
        for path, file in list(self._rehearsal.program.files.items()):
            scope: Any = SimpleNamespace(f_locals={}, f_globals=vars(modules.get(path, ast)), f_builtins={})
            called = (
                functools.reduce(peek_attribute, rest, peek(ast.Name(root), scope)) for root, *rest in callees(file)
            )
            if not any(isinstance(each, type) and self._is_config(each) for each in called):
                continue
            for call in (node for node in file.nodes if isinstance(node, ast.Call) and node not in self._reached):
                cls = peek(call.func, scope)
                if isinstance(cls, type) and self._is_config(cls) and not _is_shadowed(file, call):
                    values = {word.arg or UNKNOWN_KEYWORDS: _literal(word.value) for word in call.keywords}
                    is_starred = any(isinstance(argument, ast.Starred) for argument in call.args)
                    given = _given(cls, tuple(map(_literal, call.args)), values)
                    given.is_whole &= not is_starred
                    self._report(self._fields.judge(cls, given), file, call)
        for number, construction in enumerate(self._rehearsal.job.constructions):
            found = judge_table(self._fields, construction)
            self._found += [dataclasses.replace(bad, construction=number) for bad in found]
        build = functools.cache(self._rehearsal.build_from_registry)
        self._rehearsal.recorder.deferred.conclude_registries(build)

    def _is_config(self, cls: type) -> bool:
        if is_config_base(cls) or is_model_config(cls):
            return True
        if any(base.__module__.partition(".")[0] in MODEL_LIBRARIES for base in cls.__mro__):
            return dataclasses.is_dataclass(cls) and cls.__name__.endswith(("Config", "Arguments", "Args"))
        return dataclasses.is_dataclass(cls) and is_training_config(cls.__name__, " ".join(cls.__dataclass_fields__))

    def _constructed(self, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        file, call = self._call_here(lambda node, frame: peek(node.func, frame) is cls)
        key = (cls, call, self._rehearsal.program.here(), *kwargs)
        # What `_replace` passes on was judged at its own call.
        if key not in self._seen and all(
            frame.f_code.co_name != "_replace" for frame in self._rehearsal.program.frames()
        ):
            self._seen.add(key)
            given = _given(cls, args, kwargs)
            unpacks = call is None or any(word.arg is None for word in call.keywords)
            given.is_whole &= not unpacks or not self._rests_on_a_guess()
            self._report(self._fields.judge(cls, given), file, call)

    def _rests_on_a_guess(self) -> bool:
        """A branch on an unknown value may have kept keys out of a table, earlier in this function."""
        doubts = self._rehearsal.doubts
        frame = next(self._rehearsal.program.frames(), None)
        return bool(doubts.of_route() or (frame and doubts.guessed.get(frame)))

    def _replaced(self, config: Any, changes: dict[str, Any], leaf: str) -> None:
        if self._is_config(type(config)) and (schema := schema_of(type(config))):
            current = {name: getattr(config, name, None) for name in schema.fields}
            file, call = self._call_here(lambda node, _: called_name(node) == leaf)
            found = self._fields.judge(type(config), _given(type(config), (), {**current, **changes}))
            for bad in found:
                bad.suggestions = bad.suggestions or [name for name in current if is_near_miss(bad.path[0], name)]
            self._report([bad for bad in found if bad.path[0] in changes], file, call)

    def _loaded(self, function: Any, leaf: str, given: list[Any]) -> None:
        """`config_from_json(Config, table)`, `Config.from_dict(table)` and `OmegaConf.merge(schema, table)`."""
        if leaf == "merge":
            from omegaconf import DictConfig, OmegaConf

            configs = [each for each in given if isinstance(each, DictConfig)]
            given = [OmegaConf.get_type(configs[0]), OmegaConf.to_container(configs[-1])] if configs[1:] else []
        cls = next((each for each in given if isinstance(each, type) and self._is_config(each)), None)
        table = next((each for each in given if type(each) is dict and all(type(key) is str for key in each)), None)
        if (
            cls
            and table is not None
            and not any(LOADER.search(frame.f_code.co_name) for frame in self._rehearsal.program.frames())
        ):
            is_strict = leaf == "merge" or bool(_STRICT_LOADERS.search(leaf))
            if leaf != "merge" and self._rehearsal.is_own_code(function) and given[0] in (None, cls):
                arguments = [copy.deepcopy(each) if each is table else each for each in given[1:]]
                if is_strict and not isinstance(self._fields.attempt(function, *arguments), Exception):
                    return
            values = {key: _without_references(value) for key, value in table.items()}
            found = self._fields.judge(cls, Given(values, leaf != "merge", is_loaded=True, only_slips=not is_strict))
            self._report(found, *self._call_here(lambda node, _: called_name(node) == leaf))

    def _parsed(self, parser: Any, leaf: str, given: list[Any]) -> None:
        """`HfArgumentParser` shares one table among its dataclasses."""
        if not given or doubt_of(given[0]) or True in given[1:]:
            return
        read = {"parse_json_file": "json.load", "parse_yaml_file": "yaml.safe_load"}.get(leaf)
        table = self._fields.attempt(_read_table, read, given[0]) if read else given[0]
        if type(table) is dict:
            shared = _joined(parser.dataclass_types)
            found = [bad for bad in self._fields.judge(shared, Given(table)) if bad.problem is Problem.UNKNOWN]
            for bad in found:
                bad.outcome = "HfArgumentParser raises ValueError for a key that it does not use"
                bad.library = "" if bad.is_slip else f"transformers {sys.modules['transformers'].__version__}"
            self._report(found, *self._call_here(lambda node, _: called_name(node) == leaf))

    def _overridden(self, result: Any, kwargs: dict[str, Any], leaf: str) -> None:
        config = result[0] if type(result) is tuple and result else result
        config = config if is_model_config(type(config)) else getattr(config, "config", None)
        if is_model_config(type(config)):
            found = self._fields.judge(type(config), Given(kwargs, is_whole=False))
            for bad in (found := [bad for bad in found if bad.problem is Problem.UNKNOWN]):
                bad.outcome = f"{leaf} does not apply it, and {bad.suggestions[0]} keeps the model's own value"
            self._report(found, *self._call_here(lambda node, _: called_name(node) == leaf))

    def _groups(self, optimizer: type, groups: Any, leaf: str) -> None:
        schema = schema_of(optimizer)
        file, call = self._call_here(lambda node, _: called_name(node) == leaf)
        # Under another name, it stands in for an optimizer that its library has dropped.
        if not schema or schema.takes_any or not call or type(groups) not in (list, tuple):
            return
        aliases = libraries()["torch"]["group_aliases"]
        for group in (group for group in groups if type(group) is dict):
            for key in (key for key in group if isinstance(key, str) and key not in schema.fields):
                free = [name for name in schema.fields if name not in group]
                if real := next((name for name in free if aliases.get(key) == name or is_near_miss(key, name)), None):
                    outcome = f"{schema.name} stores it and never reads it, so this group gets the default {real}"
                    owner = f"a parameter group of {schema.name}"
                    self._report(
                        [BadField(Problem.UNKNOWN, owner, [key], outcome, [real], True, is_legal=True)], file, call
                    )

    def _call_here(self, is_it: Callable[[ast.Call, Any], bool]) -> tuple[File | None, ast.Call | None]:
        frame = next(self._rehearsal.program.frames(), None)
        if frame is None:
            return None, None
        file = self._rehearsal.program.files[frame.f_code.co_filename]
        around = (
            node
            for node in file.nodes
            if isinstance(node, ast.Call) and node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
        )
        calls = [node for node in around if is_it(node, frame)]
        call = min(
            calls,
            key=lambda node: (node in self._reached, frame.f_lineno - node.lineno, -node.col_offset),
            default=None,
        )
        self._reached.update(filter(None, [call]))
        return file, call

    def _report(self, found: list[BadField], file: File | None, call: ast.Call | None) -> None:
        is_live = next(self._rehearsal.program.frames(), None) is not None
        if not found or file is None or (is_live and self._rehearsal.program.handles(TypeError())):
            return
        if call and _is_guarded(file, call, is_live):
            return
        for bad in found:
            bad.call_at = Location(file.source.path, file.span(call.func)) if call else self._rehearsal.program.here()
            bad.files = list(self._rehearsal.program.config_files)
            span = _written_at(file, call, bad) if call and bad.problem is not Problem.MISSING else None
            bad.written_at = Location(file.source.path, span) if span else None
            is_explicit = call and any(word.arg == bad.path[0] for word in call.keywords)
            if span or not is_explicit:
                self._found += [bad] if bad not in self._found else []


def _given(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Given:
    schema = schema_of(cls)
    values = {**dict(zip(schema.positional if schema else (), args, strict=False)), **kwargs}
    return Given(
        {key: value for key, value in values.items() if key != UNKNOWN_KEYWORDS}, UNKNOWN_KEYWORDS not in kwargs
    )


def _joined(classes: list[Any]) -> type:
    """One dataclass with the fields of all."""
    types = {field.name: field.type for cls in classes for field in dataclasses.fields(cls)}
    return dataclasses.make_dataclass(
        " and ".join(cls.__name__ for cls in classes),
        [(name, annotation, None) for name, annotation in types.items()],
        namespace={"__module__": classes[0].__module__},
    )


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return UNKNOWN_VALUE


def _without_references(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_references(entry) for key, entry in value.items()}
    return UNKNOWN_VALUE if isinstance(value, str) and ("${" in value or value == "???") else value


def _read_table(reader: str, path: Any) -> Any:
    with open(path, encoding="utf-8") as file:
        return locate(reader)(file)


def _by_file(modules: list[Any]) -> dict[str | None, Any]:
    """The first for each file."""
    return {file_of(module): module for module in reversed(modules)}


def _is_shadowed(file: File, call: ast.Call) -> bool:
    name = ast.unparse(call.func).partition(".")[0]
    functions = (outer for outer in file.ancestors(call) if isinstance(outer, ast.FunctionDef | ast.Lambda))
    for node in (node for function in functions for node in ast.walk(function)):
        is_stored = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name
        if is_stored or any(getattr(node, binding, None) == name for binding in ("arg", "name", "asname")):
            return True
    return False


def _is_guarded(file: File, call: ast.Call, has_run: bool) -> bool:
    """The code expects the call to fail, or makes it only under some versions of a library."""
    for outer in file.ancestors(call):
        if isinstance(outer, ast.With) and any(_expects_failure(item.context_expr) for item in outer.items):
            return True
        if not has_run and isinstance(outer, ast.Try) and outer.handlers:
            return True
        if not has_run and isinstance(outer, ast.If | ast.IfExp) and _ASKS_THE_LIBRARY.search(ast.unparse(outer.test)):
            return True
    return False


def _expects_failure(context: ast.expr) -> bool:
    return isinstance(context, ast.Call) and bool(_EXPECTS_FAILURE.search(called_name(context)))


def _written_at(file: File, call: ast.Call, bad: BadField) -> Span | None:
    """The keyword or dict key. For a wrong type it is the value, and only a literal counts."""
    for scope in (ast.walk(call), file.nodes):
        entries = list(_entries(file, call, scope, bad.path[-1]))
        if bad.problem is Problem.TYPE:
            entries = [(file.span(value), value) for _, value in entries if bad.value == digest(repr(_literal(value)))]
        if entries:
            return min((span for span, _ in entries), key=lambda span: abs(span.line - call.lineno))
    return None


def _entries(file: File, call: ast.Call, nodes: Any, name: str) -> Iterator[tuple[Span, ast.expr]]:
    for node in nodes:
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from ((file.span(key), value) for key, value in pairs if getattr(key, "value", None) == name)
        elif node is call or (isinstance(node, ast.Call) and called_name(node) == "dict"):
            for word in (word for word in node.keywords if word.arg == name):
                start = file.span(word)
                yield Span(start.line, start.column, start.line, start.column + len(name)), word.value
