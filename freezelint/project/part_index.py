"""The names that the project's code can give to parts of a model, read from its syntax trees."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from freezelint.files.source import PYTHON_SUFFIXES, Source, UnreadableError, has_suffix
from freezelint.files.syntax_tree import nodes_of
from freezelint.locations import Location

_REGISTERING = ("add_module", "register_module", "register_parameter", "register_buffer", "setattr", "set_submodule")
_SETTINGS = ("args", "opt", "opts", "cfg", "config", "hparams")
_LITERALS = (ast.Constant, ast.JoinedStr, ast.List, ast.Dict, ast.Set, ast.UnaryOp, ast.Compare)


@dataclass
class _Names:
    """Of one file, each with its first line."""

    assigned: dict[str, int] = field(default_factory=dict)
    """Attributes that get a value which may be a part."""
    built: dict[str, int] = field(default_factory=dict)
    """Those that get a new object, or are registered as parts."""
    used: dict[str, int] = field(default_factory=dict)
    classes: set[str] = field(default_factory=set)
    """Defined or imported."""


class PartIndex:
    """A file is parsed only when a word that it holds is asked for."""

    def __init__(self, files: Callable[[], list[str]], source: Callable[[str], Source]) -> None:
        self._files, self._source = files, source
        self._names: dict[str, _Names] = {}

    def where_built(self, word: str) -> Location | None:
        """A pattern may spell only a piece of a part's name, as `lora` does for `self.lora_A`."""
        for path, names in self._holding(word):
            pieces = (line for name, line in names.built.items() if f"_{word}" in f"_{name}")
            if line := names.assigned.get(word) or next(pieces, None):
                return Location.of_line(path, line)
        return self.where_used("peft") if word.lower().startswith("lora") else None

    def has_class(self, name: str) -> bool:
        return any(name in names.classes for _, names in self._holding(name))

    def where_used(self, name: str) -> Location | None:
        """As a variable, attribute, keyword, import or string, in code or a config, outside its own definition."""
        for path, names in self._holding(name):
            if name in names.used:
                return Location.of_line(path, names.used[name])
        return None

    def _holding(self, word: str) -> Iterator[tuple[str, _Names]]:
        for path in self._files():
            if word in (source := self._source(path)).text:
                if path not in self._names:
                    self._names[path] = (
                        _names_in(source.text) if has_suffix(path, PYTHON_SUFFIXES) else _words_in(source)
                    )
                yield path, self._names[path]


def _words_in(config: Source) -> _Names:
    from freezelint.configs.reading import read_config

    try:
        return _Names(used=dict.fromkeys(re.findall(r"\w+", repr(read_config(config).plain())), 1))
    except UnreadableError:
        return _Names()


def _names_in(text: str) -> _Names:
    names, nodes = _Names(), nodes_of(text)
    idle: set[ast.AST] = {node.value for node in nodes if isinstance(node, ast.Expr)}  # Docstrings.
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        idle.update(node for node in ast.walk(function) if getattr(node, "id", None) == function.name)
    names.classes = {
        node.name for node in nodes if isinstance(node, ast.ClassDef | ast.alias) and node.name[0].isupper()
    }
    for node in nodes:
        for name, value in _parts_named_by(node):
            if value is None or _makes_an_object(value):
                names.built.setdefault(name, getattr(node, "lineno", 1))
            elif _may_be_a_part(value):
                names.assigned.setdefault(name, getattr(node, "lineno", 1))
    for node in (node for node in nodes if node not in idle):
        for name in _names_used_by(node):
            names.used.setdefault(name, getattr(node, "lineno", 1))
    return names


def _parts_named_by(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """With the value that each gets, or None where it is registered as a part."""
    match node:
        case ast.Assign(targets=targets, value=value):
            yield from (pair for target in targets for pair in _assigned(target, value))
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _assigned(target, value)
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=args) if called in _REGISTERING:
            yield from ((name, None) for argument in args[:2] for name in _texts(argument))
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)) if called.lower().endswith("dict"):
            yield from ((each.arg, each.value) for each in node.keywords if each.arg and _makes_an_object(each.value))
            pairs = (
                pair.elts for each in node.args for pair in getattr(each, "elts", []) if isinstance(pair, ast.Tuple)
            )
            yield from ((name, pair[-1]) for pair in pairs if pair for name in _texts(pair[0]))
        case ast.Tuple(elts=[key, value]) if _makes_an_object(value):
            yield from ((name, value) for name in _texts(key))
        case ast.Dict(keys=keys, values=values):
            items = ((key, value) for key, value in zip(keys, values, strict=True) if key and _makes_an_object(value))
            yield from ((name, value) for key, value in items for name in _texts(key))


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    match target:
        case ast.Attribute(value=owner, attr=name) if not _is_settings(owner):
            yield name, value
        case ast.Subscript(value=ast.Name(id=table) | ast.Attribute(attr=table), slice=key):
            if _makes_an_object(value) or table in ("_modules", "_parameters", "__dict__"):
                yield from ((name, value) for name in _texts(key))
        case ast.Tuple(elts=targets):
            yield from (pair for each in targets for pair in _assigned(each, ast.Name("_")))


def _texts(node: ast.expr) -> list[str]:
    """The string, or the written pieces of one that is put together."""
    pieces = ast.walk(node) if isinstance(node, ast.JoinedStr | ast.BinOp | ast.Constant) else ()
    return [each.value for each in pieces if isinstance(each, ast.Constant) and isinstance(each.value, str)]


def _makes_an_object(value: ast.expr) -> bool:
    match value:
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)):
            return called[0].isupper()
        case ast.IfExp(body=body, orelse=other):
            return _makes_an_object(body) or _makes_an_object(other)
    return False


def _may_be_a_part(value: ast.expr) -> bool:
    is_a_setting = isinstance(value, ast.Attribute) and _is_settings(value.value)
    return not isinstance(value, _LITERALS) and not is_a_setting


def _is_settings(node: ast.expr) -> bool:
    return (getattr(node, "id", None) or getattr(node, "attr", None)) in _SETTINGS


def _names_used_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
            return [name]
        case ast.alias(name=dotted) | ast.ImportFrom(module=str(dotted)) | ast.Constant(value=str(dotted)):
            return dotted.split(".")
    return []
