"""Finds the option behind a variable, and the values that it can take."""

import ast
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from freezelint.files.source import has_suffix
from freezelint.probes.literals import identifiers
from freezelint.probes.origins import rings
from freezelint.records.certainty import Doubt
from freezelint.records.forcing import CONSTANT
from freezelint.worker.leads.conditions import Wish, identifier_of, literal_values, ways_to_make
from freezelint.worker.leads.constants import constant_values
from freezelint.worker.options import ANY_VALUE, Option
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import doubt_of

DESCRIBES_MODEL = re.compile(r"model|arch|backbone|encoder|net|family|type|^is_", re.IGNORECASE)
NAMES_CONFIG = re.compile(r"(\w+_)?(config|cfg|conf|yaml)(_?(file|path))?")
MOST_CHOICES = 6
"""How many other values of one option are tried."""
_NAMES_WEIGHTS = re.compile(r"pretrained|ckpt|checkpoint|weights$", re.IGNORECASE)
_CONFIG_FOLDERS = ("configs", "config", "cfgs", "cfg", "conf", "experiments", "exps", "options")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_MOST_HOPS = 4
Changes = dict[str, tuple[Option, Any]]


class Steering:
    def __init__(self, stage: Stage, blocking: set[Doubt]) -> None:
        """`blocking` are the doubts that keep sites open."""
        self._stage, self._blocking = stage, blocking
        self._files = stage.program.files
        self._fed_by: dict[str, set[str]] = {}
        self._compared: dict[str, list[Any]] = {}

    def ways(self, test: ast.expr, outcome: bool) -> list[Changes]:
        """The changes of options that would give a condition this outcome."""
        words, held = identifiers(test), self._stage.operands.get(test, {})
        ways = (
            dict(change for wish in way for change in self._granting(wish, words, held.get(wish.identifier)))
            for way in ways_to_make(test, outcome)
        )
        return [changes for changes in ways if changes]

    def _granting(self, wish: Wish, words: set[str], held: str | None) -> Iterator[tuple[str, tuple[Option, Any]]]:
        options = list(self.options_behind(wish.identifier, words))
        holding = (each for each in options if held is not None and str(each.value).lower() == held.lower())
        option = next(itertools.chain(holding, options), None)
        if option is not None:
            for value in _allowed(_values_for(wish, option, self.candidates(option)), option)[:1]:
                yield option.name, (option, value)
                # A default in a signature is of no account when a caller passes a switch of another name.
                for name in (
                    self._feeding(wish.identifier) if option.name.startswith(CONSTANT) and type(value) is bool else ()
                ):
                    if name.isupper() and (other := self._constants.get(name)) and other.value is (not value):
                        yield other.name, (other, value)

    def _feeding(self, identifier: str) -> list[str]:
        """The variables that one gets its value from, nearest first."""
        return [name for ring in rings({identifier}, self._sources, _MOST_HOPS + 1) for name in sorted(ring)]

    def _sources(self, name: str) -> set[str]:
        if name not in self._fed_by:
            origins = self._stage.recorder.witness.origins
            paths = (path for path, file in self._files.items() if name in file.words)
            self._fed_by[name] = {source for path in paths for source in origins.of(path).feeds.get(name, ())}
        return self._fed_by[name]

    def option_behind(self, identifier: str, words: Iterable[str] = ()) -> Option | None:
        return next(self.options_behind(identifier, words), None)

    def options_behind(self, identifier: str, words: Iterable[str] = ()) -> Iterator[Option]:
        """The options that a variable may get its value from: real ones first, then constants in the code.

        `words` are those around the variable, which tell `MODEL.NAME` from `OPTIMIZER.NAME`.
        """
        names = self._feeding(identifier)
        for name in names:
            same = self._by_identifier.get(name.lower(), ())
            yield from sorted(same, key=lambda each: (not _has_owner(each, words), not _has_owner(each, names)))
        yield from filter(None, map(self._constants.get, names))

    @property
    def _options(self) -> list[Option]:
        return list(self._stage.options.known.values())

    @cached_property
    def _by_identifier(self) -> dict[str, list[Option]]:
        found: dict[str, list[Option]] = {}
        for option in self._options:
            found.setdefault(option.identifier.lower(), []).append(option)
        return found

    @cached_property
    def _constants(self) -> dict[str, Option]:
        found: dict[str, Option] = {}
        for file in self._files.values():
            for name, value in constant_values(file):
                # With differing values in the code, the one that is in effect is not known.
                found.setdefault(name, Option(CONSTANT + name, value, f"{name}={{}}")).choices.append(value)
        for option in found.values():
            option.value, option.choices = option.value if len(set(option.choices)) == 1 else ..., []
        return found

    @cached_property
    def refused(self) -> dict[str, list[str]]:
        """For each option whose value was missing from a table on the way to a model, the keys that the table has."""
        found: dict[str, list[str]] = {}
        for variable, key, keys, doubt, is_in_model in self._stage.missed_keys:
            names = {name.lower() for name in self._feeding(variable)}
            for option in self._options if is_in_model or doubt in self._blocking else ():
                is_same = doubt_of(key) == doubt_of(option.value) and (doubt_of(key) or key == option.value)
                if is_same and (doubt_of(key) or option.identifier.lower() in names):
                    found.setdefault(option.name, keys)
        return found

    def candidates(self, option: Option) -> list[Any]:
        """An option's choices, else the values that the code compares it with or looks it up among."""
        if option.choices or option.name.startswith(CONSTANT):
            return [choice for choice in option.choices if isinstance(choice, str | int | float)]
        if lacks_config(option):
            return self._config_files
        if option.identifier not in self._compared:
            self._compared[option.identifier] = list(self._compared_with(option.identifier))
        values = [*self.refused.get(option.name, ()), *self._compared[option.identifier]]
        return list(dict.fromkeys(value for value in values if isinstance(value, str) and value))

    def _compared_with(self, identifier: str) -> Iterator[Any]:
        for file in (file for file in self._files.values() if identifier in file.source.text):
            for node in file.nodes:
                if isinstance(node, ast.Compare) and identifier_of(node.left) == identifier:
                    yield from literal_values(node.comparators[0])
                elif isinstance(node, ast.Subscript) and identifier_of(node.slice) == identifier:
                    yield from self._keys_of(identifier_of(node.value))

    @cached_property
    def _config_files(self) -> list[str]:
        """One from each folder in turn, since the files of a folder mostly share a model."""
        job = self._stage.job
        reads_python = job.script in self._files and "Config.fromfile" in self._files[job.script].source.text
        suffixes = (".py",) if reads_python else _CONFIG_SUFFIXES
        own = os.path.dirname(job.script)
        bases = [own, os.path.dirname(own) if own != job.root else own, job.root]
        by_folder = [
            [
                os.path.relpath(os.path.join(folder, file), job.root)
                for file in sorted(files)
                if has_suffix(file, suffixes)
            ]
            for base in dict.fromkeys(bases)
            for name in _CONFIG_FOLDERS
            for folder, _, files in sorted(os.walk(os.path.join(base, name)))
            if "_base_" not in folder
        ]
        return [path for row in itertools.zip_longest(*by_folder) for path in row if path]

    def _keys_of(self, table: str | None) -> list[Any]:
        files = (file for file in self._files.values() if table and table in file.source.text)
        assignments = (node for file in files for node in file.nodes if isinstance(node, ast.Assign))
        tables = (node.value for node in assignments if identifier_of(node.targets[0]) == table)
        return [
            key.value
            for found in tables
            if isinstance(found, ast.Dict)
            for key in found.keys
            if isinstance(key, ast.Constant)
        ]


def _has_owner(option: Option, words: Iterable[str]) -> bool:
    return any(part in words for part in option.name.split(".")[-2:-1])


def _allowed(values: list[Any], option: Option) -> list[Any]:
    """A value that is none of the choices was meant for something derived from them, which the next choice may give."""
    choices = [choice for choice in option.choices if isinstance(choice, str | int | float)]
    if not choices or not values:
        return values
    if valid := [value for value in values if value in choices]:
        return valid
    position = choices.index(option.value) + 1 if not doubt_of(option.value) and option.value in choices else 0
    return choices[position:]


def _values_for(wish: Wish, option: Option, candidates: list[Any]) -> list[Any]:
    """Values that grant a wish. None if the option's present value already does."""
    current = ... if doubt_of(option.value) else option.value
    is_known = current is not ...
    match wish.relation:
        case "true" if not (is_known and current):
            is_switch = (
                current is ...
                or isinstance(current, bool)
                or "{}" not in option.spelling
                or (current is None and option.name.startswith(CONSTANT))
            )
            return (
                [True]
                if is_switch
                else [1]
                if isinstance(current, int | float)
                else [*filter(None, candidates), ANY_VALUE]
            )
        case "false" if not is_known or current:
            return [
                type(current)() if isinstance(current, bool | int | float | str) else False if current is ... else None
            ]
        case "is" if not is_known or current not in wish.values:
            return list(wish.values)
        case "is-not" if not is_known or current in wish.values:
            flipped = [not current] if isinstance(current, bool) else [current + 2] if isinstance(current, int) else []
            return [*flipped, *(value for value in candidates if value not in wish.values), ANY_VALUE]
        case "contains" if not any(str(part) in str(current) for part in wish.values):
            holding = [value for value in candidates if any(str(part) in str(value) for part in wish.values)]
            # A part of the name of a model or a file names nothing.
            names_one = DESCRIBES_MODEL.search(option.identifier) or _NAMES_WEIGHTS.search(option.identifier)
            is_free = isinstance(current, str) and not option.choices and not names_one
            return holding or ([*wish.values] if is_free else [])
        case "lacks" if any(str(part) in str(current) for part in wish.values):
            return [value for value in candidates if not any(str(part) in str(value) for part in wish.values)]
    return []


def lacks_config(option: Option) -> bool:
    is_absent = (
        type(option.value) is str and has_suffix(option.value, _CONFIG_SUFFIXES) and not os.path.exists(option.value)
    )
    # Under any other name, a JSON file is more often data.
    if not NAMES_CONFIG.fullmatch(option.identifier):
        return is_absent and not has_suffix(option.value, ".json") and not option.file
    return bool(doubt_of(option.value)) or ((is_absent or option.value in ("", None)) and not option.file)
