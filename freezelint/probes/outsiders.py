"""Describes the tensors that get a gradient and lie outside every model that an optimizer holds a part of."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import nn

from freezelint.files.syntax_tree import name_of
from freezelint.locations import Location
from freezelint.probes.cuts import leaves_of
from freezelint.probes.families import Family
from freezelint.probes.program import File, Program
from freezelint.probes.snapshot import Identities, describe, is_model, size_of
from freezelint.records.steps import Outsider

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_MOST_ENTRIES = 256
Variables = dict[int, tuple[str, Location | None]]
"""By the `id` of a module or a tensor: its variable, and the line outside any loop that binds it."""


def variables_in_sight(program: Program) -> Variables:
    found: Variables = {}
    for frame in program.frames():
        for scope in (frame.f_locals, frame.f_globals):
            for name, value in list(scope.items()):
                is_leaf = issubclass(type(value), torch.Tensor) and value.requires_grad and value.is_leaf
                if name != "self" and (is_leaf or is_model(value)):
                    place = _binding(program.files[frame.f_code.co_filename], name, frame.f_lineno)
                    if place or id(value) not in found:
                        found[id(value)] = name, place
    return found


@cache
def _binding(file: File, name: str, line: int) -> Location | None:
    around = {file.tree, *file.statements_around(line)}
    for statement in file.statements.values():
        if isinstance(statement, ast.Assign) and any(getattr(each, "id", "") == name for each in statement.targets):
            outer = list(file.ancestors(statement))
            scope = next(node for node in outer if isinstance(node, ast.FunctionDef | ast.Module))
            if scope in around and not any(isinstance(node, ast.For | ast.While) for node in outer):
                return Location.of_line(file.source.path, statement.lineno)
    return None


class Outsiders:
    def __init__(self, program: Program, identities: Identities, family: Family, variables: Variables) -> None:
        self._program, self._identities, self._family, self._variables = program, identities, family, variables

    def among(self, reached: list[Any], optimized: list[Any], serving: set[int]) -> list[Outsider]:
        """`serving` has the `id` of each module that takes a gradient from, or feeds, a part that trains."""
        family, held = self._family, set(map(id, optimized))
        trained = {id(family.root_of(owner)) for owner in map(family.owner_of, optimized) if owner is not None}
        loose = {}
        by_root: dict[int, tuple[Any, list[Any]]] = {}
        for tensor in (tensor for tensor in reached if id(tensor) not in held):
            if (owner := family.owner_of(tensor)) is None:
                loose[id(tensor)] = tensor
            elif id(root := family.root_of(owner)) not in trained:
                by_root.setdefault(id(root), (root, []))[1].append(tensor)
        if not loose and not by_root:
            return []
        found = list(self._in_attributes(loose, by_root))
        for root, tensors in by_root.values():
            name, place = self._variables.get(id(root), (describe(root), None))
            outsider = self._outsider("module", name, place, tensors, [root])
            outsider.only_gives_targets = serving.isdisjoint(map(id, root.modules()))
            found.append(outsider)
        for tensor in loose.values():
            name, place = self._variables.get(id(tensor), ("", None))
            if place:
                found.append(self._outsider("loose", name, place, [tensor], []))
        return found

    def _in_attributes(self, loose: dict[int, Any], by_root: dict[int, tuple[Any, list[Any]]]) -> Iterator[Outsider]:
        """Takes out of both tables what a module keeps without registering it."""
        for module in self._family.modules:
            for attribute in sorted(vars(module).keys() - _OF_EVERY_MODULE):
                value = vars(module)[attribute]
                entries = _entries(value)
                parts = [by_root.pop(id(entry)) for entry in entries if id(entry) in by_root]
                leaves = [leaf for entry in entries for leaf in leaves_of(entry)] if loose else []
                tensors = [loose.pop(id(leaf)) for leaf in leaves if id(leaf) in loose]
                tensors += [tensor for _, own in parts for tensor in own]
                # What a forward pass keeps for later, such as its input, is not meant as a parameter.
                if tensors and (place := self._assignment_in_constructor(module, attribute)):
                    kind = "cast" if issubclass(type(value), torch.Tensor) else "unregistered"
                    name = f"{type(module).__name__}.{attribute}"
                    yield self._outsider(kind, name, place, tensors, [root for root, _ in parts])

    def _assignment_in_constructor(self, module: Any, attribute: str) -> Location | None:
        for cls in type(module).__mro__:
            code = getattr(vars(cls).get("__init__"), "__code__", None)
            if code is None or (file := self._program.files.get(code.co_filename)) is None:
                continue
            constructors = (each for each in file.functions.get("__init__", ()) if each.lineno >= code.co_firstlineno)
            constructor = min(constructors, key=lambda each: each.lineno, default=None)
            for node in ast.walk(constructor) if constructor else ():
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and name_of(node) == attribute:
                    is_placeholder = getattr(getattr(file.parent[node], "value", None), "value", True) is None
                    if not is_placeholder:
                        return Location.of_line(code.co_filename, node.lineno)
        return None

    def _outsider(
        self, kind: str, name: str, place: Location | None, tensors: list[Any], modules: list[Any]
    ) -> Outsider:
        identities = [self._identities.of(tensor) for tensor in tensors]
        found = Outsider(kind, name, place, identities, sum(size_of(tensor)[0] for tensor in tensors))
        found.is_in_eval = any(not module.training for module in modules)
        found.are_parameters = all(isinstance(tensor, nn.Parameter) for tensor in tensors)
        return found


def _entries(value: Any, depth: int = 2) -> list[Any]:
    if type(value) in (list, tuple) or issubclass(type(value), dict):
        if not depth or len(value) > _MOST_ENTRIES:
            return []
        values = value if type(value) in (list, tuple) else dict.values(value)
        return [entry for each in values for entry in _entries(each, depth - 1)]
    return [value] if issubclass(type(value), torch.Tensor) else [value] if is_model(value) else []
