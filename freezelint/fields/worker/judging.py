"""Judges the fields given to a config class. A class with logic of its own is built, and has the last word."""

import copy
import dataclasses
import functools
import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from freezelint.credentials import note_value
from freezelint.fields.worker import schemas
from freezelint.fields.worker.schemas import Schema, is_config_base, is_model_config, is_near_miss, schema_of
from freezelint.files.store import digest
from freezelint.names.suggest import is_slip, nearest
from freezelint.records.fields import BadField, Problem
from freezelint.records.job import UNKNOWN_VALUE
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import doubt_of

_MOST_VERSIONS = 1024
_FAILED = object()
_SAME_NAME = "several classes have that name"
_Table = tuple[type, dict[str, Any], list[str]]
"""A class, the table that fills it, and the keys that lead there."""


@dataclass
class Given:
    """What goes into a class or function."""

    values: dict[str, Any]
    is_whole: bool = True
    """Nothing else is added, so what is absent is missing."""
    is_loaded: bool = False
    """A loader converts the values, builds the nested tables and gives None to an optional field."""
    only_slips: bool = False
    """Other keys may be dropped on purpose."""
    path: list[str] = field(default_factory=list)


class Fields:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal

    def judge(self, callee: Any, given: Given) -> list[BadField]:
        schema = self._model_schema(callee) if is_model_config(callee) else schema_of(callee)
        if schema is None:
            return []
        if is_config_base(callee):
            found = list(self._by_constructing(callee, schema, given))
        else:
            found = list(self._by_signature(callee, schema, given))
        # A misspelt field also leaves the real one missing, which is one mistake.
        meant = {bad.suggestions[0] for bad in found if bad.problem is Problem.UNKNOWN and bad.suggestions}
        found = [bad for bad in found if bad.problem is not Problem.MISSING or bad.path[-1] not in meant]
        found = [
            bad
            for bad in found
            if bad.is_slip or bad.problem not in (Problem.UNKNOWN, Problem.MISSING) or not given.only_slips
        ]
        return [*found, *self._types(callee, schema, given), *self._nested(schema, given)]

    def attempt(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """The result, or the exception. Statements that fail are not skipped meanwhile."""
        was_strict, self._rehearsal.is_strict = self._rehearsal.is_strict, True
        try:
            return function(*args, **kwargs)
        except Exception as error:
            return error
        finally:
            self._rehearsal.is_strict = was_strict

    def _accepts(self, cls: type, values: dict[str, Any]) -> bool:
        return not isinstance(self.attempt(cls, **values), Exception)

    def _by_signature(self, callee: Any, schema: Schema, given: Given) -> Iterator[BadField]:
        for name in (name for name in given.values if name not in schema.fields):
            if not schema.takes_any:
                bad = _unknown(schema, given, name, f"{schema.name} raises TypeError")
                is_misspelt = any(is_slip(name, near) for near in bad.suggestions)
                bad.library = "" if is_misspelt else self._library(callee)
                yield bad
            elif (real := _near_miss(name, schema, given)) and not _is_read_by_library(callee, name):
                outcome = f"{schema.name} takes any keyword without a word, and {real} keeps its default"
                yield BadField(
                    Problem.UNKNOWN, schema.name, [*given.path, name], outcome, [real], is_slip=True, is_legal=True
                )
        if given.is_whole and not is_model_config(callee):
            yield from (_missing(schema, given, name) for name in _absent(schema, given))

    def _by_constructing(self, cls: type, schema: Schema, given: Given) -> Iterator[BadField]:
        values, accepts = given.values, functools.partial(self._accepts, cls)
        # What a loader or an unknown `**` adds must not count as missing in these attempts.
        supplied: dict[str, Any] = {name: None for name in schema.required if name not in values}
        if "version" in supplied:
            supplied["version"] = max(_versions(cls))
        absent = _absent(schema, given) if given.is_whole else []
        if accepts({**{name: value for name, value in supplied.items() if name not in absent}, **values}):
            return
        least = {**supplied, **{name: value for name, value in values.items() if name in (*schema.required, "version")}}
        if not _is_known(least.get("version")):
            return
        if not accepts(least):
            if "version" in values and any(accepts({**least, "version": other}) for other in _versions(cls)):
                outcome = f"{schema.name} refuses version {values['version']!r}"
                yield BadField(Problem.VERSION, schema.name, [*given.path, "version"], outcome)
            return
        needed = (name for name in absent if not accepts({key: least[key] for key in least if key != name}))
        yield from (_missing(schema, given, name) for name in needed)
        for name in (name for name in values if name not in least and not accepts({**least, name: values[name]})):
            others = _versions(cls) if "version" in least else []
            allowing = [other for other in others if accepts({**least, name: values[name], "version": other})]
            if allowing and "version" in values:
                yield _not_in_version(schema, given, name, allowing, others)
            elif not allowing and name not in schema.fields:
                yield _unknown(schema, given, name, f"{schema.name} refuses it")

    def _types(self, callee: Any, schema: Schema, given: Given) -> Iterator[BadField]:
        for name, value in given.values.items():
            declared = schema.fields.get(name)
            is_judged = declared and _is_known(value) and not schemas.is_loosely_typed(name, value)
            if declared and is_judged and schemas.misfits(value, declared, given.is_loaded):
                is_config = isinstance(callee, type) and (dataclasses.is_dataclass(callee) or is_config_base(callee))
                # The annotations of other callables are too loose for more than a word in place of a number.
                is_plain = isinstance(value, str) and declared.annotation in (int, float) and "auto" not in value
                if (is_config and not self._converts(callee, schema, given, name)) or (is_plain and not is_config):
                    note_value(name, str(value))
                    outcome = f"is {value!r}, where {schema.name} declares {schemas.shown(declared.annotation)}"
                    bad = BadField(Problem.TYPE, schema.name, [*given.path, name], outcome, value=digest(repr(value)))
                    bad.is_harmless = schemas.means_true(value, declared) and not self._insists(callee, given, name)
                    yield bad

    def _insists(self, cls: type, given: Given, name: str) -> bool:
        """Whether the class checks the type itself."""
        return not self._accepts(cls, given.values) and self._accepts(cls, {**given.values, name: True})

    def _converts(self, cls: type, schema: Schema, given: Given, name: str) -> bool:
        """A class may turn a string into a list or a number itself, or test for a word that its annotation omits."""
        needed = {key: given.values.get(key) for key in (*schema.required, name)}
        known = {key: value for key, value in given.values.items() if key in schema.fields}
        built = self.attempt(cls, **copy.copy({**needed, **known}))
        stored = _FAILED if isinstance(built, Exception) else getattr(built, name, _FAILED)
        value = given.values[name]
        if stored is not _FAILED and (type(stored) is not type(value) or stored != value):
            return True
        # Only now is a string for a list known to be split into characters, which FZ105 reports for patterns.
        return hasattr(cls, "peft_type") and isinstance(value, str) and name.endswith(("modules", "save", "pattern"))

    def _nested(self, schema: Schema, given: Given) -> Iterator[BadField]:
        for name in (name for name in given.values if name in schema.fields):
            for found in _tables(schema.fields[name].annotation, given.values[name], [*given.path, name]):
                if isinstance(found, BadField):
                    yield found
                else:
                    cls, table, path = found
                    is_whole = given.is_whole and given.is_loaded
                    yield from self.judge(cls, Given(table, is_whole, True, given.only_slips, path))

    def _model_schema(self, cls: Any) -> Schema | None:
        """A transformers config has fields that its signature does not show."""
        schema = schema_of(cls)
        if schema:
            default = self.attempt(cls)
            stored = [] if isinstance(default, Exception) else list(vars(default))
            properties = [name for name in dir(cls) if isinstance(getattr(cls, name, None), property)]
            for name in (*stored, *properties, *getattr(cls, "attribute_map", ()), "tie_word_embeddings"):
                schema.fields.setdefault(name, schemas.Field(default=None))
            schema.takes_any = True
        return schema

    def _library(self, callee: Any) -> str:
        """Libraries rename their fields, so an unknown one may be right for the version that the project pins."""
        for owner in getattr(callee, "__mro__", [callee]):
            module = sys.modules.get(owner.__module__)
            top = sys.modules.get(owner.__module__.partition(".")[0])
            version = getattr(top, "__version__", None)
            if getattr(module, "__file__", "") not in self._rehearsal.program.files and isinstance(version, str):
                is_stable = top is None or top.__name__ == "peft"
                return "" if is_stable else f"{owner.__module__.partition('.')[0]} {version}"
        return ""


def _is_known(value: Any) -> bool:
    if type(value) in (list, tuple, set, dict):
        return all(map(_is_known, value.values() if type(value) is dict else value))
    return not doubt_of(value) and not (isinstance(value, str) and value.startswith(UNKNOWN_VALUE))


def _absent(schema: Schema, given: Given) -> list[str]:
    def is_optional(name: str) -> bool:
        return given.is_loaded and type(None) in schemas.alternatives_of(schema.fields[name].annotation)

    return [name for name in schema.required if name not in given.values and not is_optional(name)]


def _unknown(schema: Schema, given: Given, name: str, outcome: str) -> BadField:
    free = [known for known in schema.fields if known not in given.values and not known.startswith("_")]
    near = nearest(name, free) or nearest(name, schema.fields, 1)
    slips = [known for known in near if is_slip(name, known) and known in free]
    return BadField(Problem.UNKNOWN, schema.name, [*given.path, name], outcome, slips[:1] or near, is_slip=bool(slips))


def _missing(schema: Schema, given: Given, name: str) -> BadField:
    return BadField(
        Problem.MISSING, schema.name, [*given.path, name], f"it has no default, so {schema.name} raises an error"
    )


def _not_in_version(schema: Schema, given: Given, name: str, allowing: list[int], tried: list[int]) -> BadField:
    first, last = allowing[0], allowing[-1]
    if last == tried[-1]:
        span = f"{first} and later"
    else:
        span = f"{last} and earlier" if first == tried[0] else f"{first} to {last}"
    outcome = f"{schema.name} refuses it in version {given.values['version']!r}, and takes it in version {span}"
    return BadField(Problem.VERSION, schema.name, [*given.path, name], outcome)


def _near_miss(name: str, schema: Schema, given: Given) -> str | None:
    return next((real for real in schema.fields if real not in given.values and is_near_miss(name, real)), None)


def _is_read_by_library(callee: Any, name: str) -> bool:
    """Code that takes any keyword may read this one, as a model reads a setting that its config does not list."""
    for owner in getattr(callee, "__mro__", [callee]):
        path = getattr(sys.modules.get(owner.__module__), "__file__", None) or ""
        if "site-packages" not in path:
            continue
        for each in {path, path.replace("configuration_", "modeling_")}:
            with suppress(OSError), open(each, encoding="utf-8") as file:
                text = file.read()
                if any(f"{before}{name}{after}" in text for before, after in ('""', "''", ("config.", ""))):
                    return f"config.{name}" not in text or f"config.{name}s" not in text
    return False


def _versions(cls: type) -> list[int]:
    """Those around every number in the class's constructors and its module's constants."""
    numbers = {1}
    for base in cls.__mro__:
        code = getattr(vars(base).get("__init__"), "__code__", None)
        constants = vars(sys.modules[base.__module__]).items() if code and base.__module__ in sys.modules else ()
        named = [value for name, value in constants if "VERSION" in name]
        numbers.update(value for value in (*getattr(code, "co_consts", ()), *named) if type(value) is int)
    return list(range(min(max(numbers) + 2, _MOST_VERSIONS)))


def _tables(annotation: Any, value: Any, path: list[str]) -> Iterator[_Table | BadField]:
    """The nested tables of a value, each with the class that it fills where that is clear."""
    options = [each for each in schemas.alternatives_of(annotation) if each is not type(None)]
    parts = typing.get_args(options[0]) if len(options) == 1 else ()
    if type(value) in (list, tuple) and parts[:1] and parts[1:] in ((), (...,)):
        for index, entry in enumerate(value):
            yield from _tables(parts[0], entry, [*path, str(index)])
    elif type(value) is dict and typing.get_origin(options[0] if options else None) is dict and len(parts) == 2:
        for key, entry in value.items():
            yield from _tables(parts[1], entry, [*path, str(key)])
    elif type(value) is dict and all(isinstance(key, str) for key in value):
        yield from _classes_for(options, value, path)


def _classes_for(options: list[Any], table: dict[str, Any], path: list[str]) -> Iterator[_Table | BadField]:
    bases = list(filter(is_config_base, options))
    classes = bases or [each for each in options if isinstance(each, type) and dataclasses.is_dataclass(each)]
    key = next(iter(table), "")
    if len(table) == 1 and key[:1].isupper() and type(table[key]) is dict:
        if bases:
            yield from _component(bases, key, table[key], [*path, key])
    elif len(classes) == len(options) == 1 and "_target_" not in table and not is_model_config(classes[0]):
        yield classes[0], table, path
    elif bases and bases[0] is options[0] and table:
        # PyText takes the first of a union, which depends on the order of registration if that one has kin.
        if _with_subclasses(bases[:1])[1:] and getattr(bases[0], "__EXPANSIBLE__", False):
            yield BadField(Problem.UNJUDGED, path[-1], path, "the table does not name its class")
        else:
            yield bases[0], table, path
    elif doubt := next(filter(None, map(doubt_of, options)), None):
        yield BadField(Problem.UNJUDGED, path[-1], path, doubt.reason)


def _component(classes: list[type], name: str, table: dict[str, Any], path: list[str]) -> Iterator[_Table | BadField]:
    """PyText names the class of a component by the table's one key. Its config need not derive from the declared."""
    root = next(base for base in reversed(classes[0].__mro__) if is_config_base(base))
    for candidates in (_with_subclasses(classes), _with_subclasses([root])):
        if named := [cls for cls in candidates if name.lower() == _component_name(cls).lower()]:
            yield (named[0], table, path) if len(named) == 1 else BadField(Problem.UNJUDGED, name, path, _SAME_NAME)
            return
    known = [_component_name(cls) for cls in _with_subclasses(classes)]
    if slips := [near for near in nearest(name, known) if is_slip(name, near)]:
        outcome = "no component has that name"
        yield BadField(
            Problem.UNKNOWN, _component_name(classes[0]), path, outcome, slips[:1], is_slip=True, is_legal=True
        )
    else:
        yield BadField(Problem.UNJUDGED, name, path, f"no class called {name} was imported with {root.__name__}")


def _with_subclasses(classes: list[type]) -> list[type]:
    found = [each for cls in classes for each in (cls, *_with_subclasses(type.__subclasses__(cls)))]
    return list(dict.fromkeys(found))


def _component_name(cls: type) -> str:
    name = cls.__qualname__ if cls.__name__ == "Config" else cls.__name__
    return name.rpartition("<locals>.")[2].removesuffix(".Config")
