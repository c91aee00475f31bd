"""Keeps track of what skipped code could have changed: flags, modes or optimizers."""

import ast
import inspect
from types import CodeType
from typing import Any

from torch import nn

from freezelint.probes.program import Program, called_name
from freezelint.probes.snapshot import is_model, walk
from freezelint.probes.static_effects import sets_modes, with_callees
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.lists import is_listed, keeps_names
from freezelint.worker.syntax import ADDING_METHODS, has_listed, identifier_of, identifiers, targets_of
from freezelint.worker.training.exhaustion import WatchedParameters


class SkippedCode:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._seen: set[ast.stmt] = set()
        self.flags: Doubt | None = None
        self.modes: Doubt | None = None
        self.optimizers: Doubt | None = None

    def skipped(self, statement: ast.stmt, doubt: Doubt) -> None:
        if statement in self._seen:
            return
        self._seen.add(statement)
        nodes = with_callees(list(ast.walk(statement)), self._program)
        if any(map(_changes_flags, nodes)):
            self.flags = self.flags or doubt
        if sets_modes(nodes):
            self.modes = self.modes or doubt
        if any(map(_changes_optimizers, nodes)):
            self.optimizers = self.optimizers or doubt

    def in_forward(self, models: list[Any]) -> Doubt | None:
        """A rehearsal runs no forward pass, and a module may make its parameters in its first."""
        for cls in dict.fromkeys(type(module) for model in models for _, module in walk(model)):
            if "Parameter" in self._names_used_by(cls, "forward", set()):
                return Doubt(f"{cls.__name__} makes parameters in its forward pass, which a rehearsal does not run")
        return None

    def _names_used_by(self, cls: type, method: str, seen: set[str]) -> set[str]:
        code = getattr(inspect.getattr_static(cls, method, None), "__code__", None)
        if isinstance(code, CodeType) and code.co_filename in self._program.files:
            new = set(code.co_names) - seen
            seen.update(new)
            for name in new:
                self._names_used_by(cls, name, seen)
        return seen

    def unknown_call(self, name: str, given: list[Any], doubt: Doubt) -> None:
        has_parameters = any(map(_holds_parameters, given))
        makes_optimizer = is_listed(name, "makes_optimizer")
        is_grad_upkeep = name.startswith("clip_grad")
        if makes_optimizer or name == "initialize" or (has_parameters and not is_grad_upkeep):
            self.optimizers = self.optimizers or doubt
        # A function of a missing package may do anything to what it is given.
        is_opaque = doubt.cause is Cause.PACKAGE and not keeps_names(name) and not makes_optimizer
        if has_parameters or any(map(is_model, given)):
            if is_opaque or _may_change_flags(name):
                self.flags = self.flags or doubt
            if is_opaque or is_listed(name, "changes_modes"):
                self.modes = self.modes or doubt


def _may_change_flags(function: str) -> bool:
    return function == "get_peft_model" or is_listed(function, "changes_flags")


def _changes_flags(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = called_name(node)
        is_setattr = name == "setattr" and "requires_grad" in identifiers(node)
        is_reload = name == "from_pretrained" and any("Peft" in owner for owner in identifiers(node.func))
        return is_setattr or is_reload or _may_change_flags(name)
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == "requires_grad"


def _changes_optimizers(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return any(is_listed(identifier_of(target) or "", "holds_optimizer_input") for target in _unpacked(node))
    if (name := called_name(node)) in ADDING_METHODS:
        return has_listed(node, "collects_parameters")
    return is_listed(name, "makes_optimizer") and not name.endswith("step")


def _unpacked(assignment: ast.AST) -> list[ast.expr]:
    return [part for target in targets_of(assignment) for part in getattr(target, "elts", [target])]


def _holds_parameters(value: Any) -> bool:
    if type(value) in (list, tuple) and value:
        return isinstance(value[0], nn.Parameter) or (type(value[0]) is dict and "params" in value[0])
    return (
        type(value) in (filter, WatchedParameters)
        or getattr(getattr(value, "gi_code", None), "co_name", "") == "parameters"
    )
