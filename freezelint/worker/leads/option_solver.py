"""Finds the option behind a variable, and the values of options that would turn a condition."""

import ast
import itertools
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from freezelint.files.source import has_suffix
from freezelint.probes.facts import callees
from freezelint.probes.literals import identifiers
from freezelint.probes.origins import rings
from freezelint.records.certainty import Doubt
from freezelint.worker.constants import Constant, constants_in
from freezelint.worker.leads.conditions import Constraint, literal_values, ways_to_make
from freezelint.worker.leads.option_values import CONFIG_SUFFIXES, lacks_config, values_meeting
from freezelint.worker.options import Option
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.syntax import identifier_of
from freezelint.worker.unknowns.standin import doubt_of

_CONFIG_FOLDERS = ("configs", "config", "cfgs", "cfg", "conf", "experiments", "exps", "options")
_MOST_HOPS = 5
NewValues = dict[str, tuple[Option, Any]]
"""Options with the values to give them, by name."""


class OptionSolver:
    def __init__(self, rehearsal: Rehearsal, blocking: set[Doubt]) -> None:
        """`blocking` are the doubts that keep sites open."""
        self._rehearsal, self._blocking = rehearsal, blocking
        self._files = rehearsal.program.files
        self.options = list(rehearsal.options.known.values())
        self._fed_by: dict[str, set[str]] = {}
        self._compared: dict[str, list[Any]] = {}

    def ways(self, test: ast.expr, outcome: bool) -> list[NewValues]:
        """Each would give the condition this outcome."""
        words, held = identifiers(test), self._rehearsal.operands.get(test, {})
        ways = (
            dict(item for each in way for item in self._solve(each, words, held.get(each.identifier)).items())
            for way in ways_to_make(test, outcome)
        )
        return list(filter(None, ways))

    def _solve(self, constraint: Constraint, words: set[str], held: str | None) -> NewValues:
        options = list(self.options_behind(constraint.identifier, words))
        holding = (each for each in options if held is not None and str(each.value).lower() == held.lower())
        option = next(itertools.chain(holding, options), None)
        if option and (values := values_meeting(constraint, option, self.candidates(option))):
            return {option.name: (option, values[0])}
        return {}

    def _feeding(self, identifier: str) -> list[str]:
        """The variables that one gets its value from, nearest first."""
        return [name for ring in rings({identifier}, self._sources, _MOST_HOPS) for name in sorted(ring)]

    def _sources(self, name: str) -> set[str]:
        if name not in self._fed_by:
            origins = self._rehearsal.recorder.recording.origins
            paths = (path for path, file in self._files.items() if name in file.words)
            self._fed_by[name] = {source for path in paths for source in origins.of(path).feeds.get(name, ())}
        return self._fed_by[name]

    def option_behind(self, identifier: str) -> Option | None:
        return next(self.options_behind(identifier), None)

    def options_behind(self, identifier: str, words: Iterable[str] = ()) -> Iterator[Option]:
        """The options that a variable may get its value from: real ones first, then constants in the code.

        `words` are those around the variable, which tell `MODEL.NAME` from `OPTIMIZER.NAME`.
        """
        names = self._feeding(identifier)
        for name in names:
            same = self._by_identifier.get(name.lower(), ())
            yield from sorted(same, key=lambda each: (not _has_owner(each, words), not _has_owner(each, names)))
        yield from filter(None, map(self._constants.get, names))

    @cached_property
    def _by_identifier(self) -> dict[str, list[Option]]:
        found: dict[str, list[Option]] = {}
        for option in self.options:
            found.setdefault(option.identifier.lower(), []).append(option)
        return found

    @cached_property
    def _constants(self) -> dict[str, Constant]:
        return constants_in(self._files.values())

    @cached_property
    def refused(self) -> dict[str, list[str]]:
        """For each option whose value was missing from a table on the way to a model, the keys that the table has."""
        found: dict[str, list[str]] = {}
        for variable, key, keys, doubt, is_in_model in self._rehearsal.missed_keys:
            if not is_in_model and doubt not in self._blocking:
                continue
            names = {name.lower() for name in self._feeding(variable)}
            for option in self.options:
                if doubt_of(key) != doubt_of(option.value):
                    continue
                if doubt_of(key) or (key == option.value and option.identifier.lower() in names):
                    found.setdefault(option.name, keys)
        return found

    def candidates(self, option: Option) -> list[Any]:
        """An option's choices, else the values that the code compares it with or looks it up among."""
        if option.choices or isinstance(option, Constant):
            return [choice for choice in option.choices if isinstance(choice, str | int | float)]
        if lacks_config(option):
            return self._config_files
        if option.identifier not in self._compared:
            self._compared[option.identifier] = list(self._compared_with(option.identifier))
        values = [*self.refused.get(option.name, ()), *self._compared[option.identifier]]
        return list(dict.fromkeys(value for value in values if isinstance(value, str) and value))

    def _compared_with(self, identifier: str) -> Iterator[Any]:
        for node in self._nodes_near(identifier):
            if isinstance(node, ast.Compare) and identifier_of(node.left) == identifier:
                yield from literal_values(node.comparators[0])
            elif isinstance(node, ast.Subscript) and identifier_of(node.slice) == identifier:
                yield from self._keys_of(identifier_of(node.value) or identifier)

    def _keys_of(self, table: str) -> Iterator[Any]:
        for node in self._nodes_near(table):
            match node:
                case ast.Assign(targets=[target, *_], value=ast.Dict(keys=keys)) if identifier_of(target) == table:
                    yield from (key.value for key in keys if isinstance(key, ast.Constant))

    def _nodes_near(self, word: str) -> Iterator[ast.AST]:
        """Those of the files that hold the word."""
        return (node for file in self._files.values() if word in file.source.text for node in file.nodes)

    @cached_property
    def _config_files(self) -> list[str]:
        """One from each folder in turn, since the files of a folder mostly share a model."""
        job = self._rehearsal.job
        called = callees(self._files[job.script]) if job.script in self._files else ()
        suffixes = (".py",) if any(callee[-2:] == ("Config", "fromfile") for callee in called) else CONFIG_SUFFIXES
        own = os.path.dirname(job.script)
        bases = dict.fromkeys([own, os.path.dirname(own) if own != job.root else own, job.root])
        by_folder = []
        for top in (os.path.join(base, name) for base in bases for name in _CONFIG_FOLDERS):
            for folder, _, names in sorted(os.walk(top)):
                if "_base_" not in folder:
                    by_folder.append(
                        [os.path.join(folder, name) for name in sorted(names) if has_suffix(name, suffixes)]
                    )
        return [os.path.relpath(path, job.root) for row in itertools.zip_longest(*by_folder) for path in row if path]


def _has_owner(option: Option, words: Iterable[str]) -> bool:
    return any(part in words for part in option.name.split(".")[-2:-1])
