"""Tells which open sites lie behind a piece of code, and through how many calls."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from freezelint.probes.facts import per_file
from freezelint.probes.program import File, called_name
from freezelint.records.sites import Site

_MOST_HOPS = 4
_OF_EVERY_MODULE = ("__init__", "__call__", "forward", "parameters", "named_parameters", "state_dict", "to")
Distances = dict[str, int]
"""For each site (`path site`), the number of calls on the way to it."""


class CallGraph:
    def __init__(self, files: dict[str, File], sites: dict[str, tuple[str, Site]]) -> None:
        self._files, self.sites = files, sites

    def behind(self, file: File, code: list[Any]) -> Distances:
        named = self.of(_used_by(code))
        return dict(sorted({**named, **dict.fromkeys(self._inside(file, code), 0)}.items()))

    def near(self, file: File, code: list[Any]) -> list[str]:
        """The sites in this code, or in a function that it calls itself."""
        called = {called_name(node) for part in code for node in ast.walk(part) if isinstance(node, ast.Call)}
        inside = self._inside(file, code)
        return [key for key, (_, site) in self.sites.items() if key in inside or called & {*site.scope} - {"__init__"}]

    def of(self, names: Iterable[str]) -> Distances:
        """The sites that these functions and classes lead to."""
        return _nearest(self._by_name.get(name, {}) for name in names)

    def _inside(self, file: File, code: list[Any]) -> set[str]:
        lines = range(code[0].lineno, code[-1].end_lineno + 1) if code else ()
        return {key for key, (path, site) in self.sites.items() if path == file.source.path and site.span.line in lines}

    @cached_property
    def _by_name(self) -> dict[str, Distances]:
        holders: dict[str, Distances] = defaultdict(dict)
        for key, (_, site) in self.sites.items():
            for name in site.scope:
                holders[name][key] = 1
        for _ in range(_MOST_HOPS):
            names = holders.keys() - _OF_EVERY_MODULE
            files = [file for file in self._files.values() if not names.isdisjoint(file.words)]
            for name, used in (definition for file in files for definition in _definitions(file)):
                if behind := _nearest(holders[other] for other in used & holders.keys()):
                    holders[name] = _nearest([holders[name], {key: hops + 1 for key, hops in behind.items()}])
        return holders


@per_file
def _definitions(file: File) -> list[tuple[str, set[str]]]:
    return [(node.name, _used_by([node])) for node in file.nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]


def _used_by(code: list[Any]) -> set[str]:
    """The names of whatever this code may call, but for the methods that every module has."""
    names = set()
    for node in (node for part in code for node in ast.walk(part)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and node.attr not in _OF_EVERY_MODULE:
            names.add(node.attr)
    return names


def _nearest(groups: Iterable[Distances]) -> Distances:
    nearest: Distances = {}
    for group in groups:
        for key, hops in group.items():
            nearest[key] = min(hops, nearest.get(key, hops))
    return nearest


def imported_by(code: list[Any]) -> list[str]:
    """The modules that this code loads, with the leading dots of a relative import."""
    modules = []
    for node in (node for part in code for node in ast.walk(part)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            modules += [module, *(f"{module}{'.' * bool(node.module)}{alias.name}" for alias in node.names)]
    return modules
