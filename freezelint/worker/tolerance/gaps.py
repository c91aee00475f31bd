"""Keeps track of what skipped code could have changed: flags, modes or optimizers."""

import ast
import inspect
import re
from types import CodeType
from typing import Any

from torch import nn

from freezelint.probes.program import Program, called_name
from freezelint.probes.snapshot import is_model, walk
from freezelint.probes.static_effects import sets_modes, with_callees
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.tolerance.effects import keeps_names
from freezelint.worker.training.exhaustion import WatchedParameters

_CHANGES_FLAGS = re.compile(r"requires_grad|toggle_grad|freez|trainable|peft|adapter|lora", re.IGNORECASE)
_ONLY_READS = re.compile(r"_?(print|count|num|log|save|is|has|show)_|get_(?!peft_model$)|.*Config$")
_MAKES_OPTIMIZER = re.compile(r"optim|adam|sgd|lars|lamb$|lion|rmsprop|adafactor|add_param_group", re.IGNORECASE)
_COLLECTS_PARAMETERS = re.compile(r"param|group|decay|trainable")


class Gaps:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._seen: set[str] = set()
        self.flags: Doubt | None = None
        self.modes: Doubt | None = None
        self.optimizers: Doubt | None = None

    def skipped(self, code: str, doubt: Doubt) -> None:
        if code in self._seen:
            return
        self._seen.add(code)
        nodes = with_callees(code, self._program)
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
        is_grad_upkeep = name.startswith("clip_grad")
        if _MAKES_OPTIMIZER.search(name) or name == "initialize" or (has_parameters and not is_grad_upkeep):
            self.optimizers = self.optimizers or doubt
        # A function of a missing package may do anything to what it is given.
        is_opaque = doubt.cause is Cause.PACKAGE and not keeps_names(name) and not _MAKES_OPTIMIZER.search(name)
        if has_parameters or any(map(is_model, given)):
            if is_opaque or (_CHANGES_FLAGS.search(name) and not _ONLY_READS.match(name)):
                self.flags = self.flags or doubt
            if is_opaque or re.search("freez|eval$|train$", name):
                self.modes = self.modes or doubt


def _changes_flags(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = called_name(node)
        is_setattr = name == "setattr" and "requires_grad" in ast.unparse(node)
        is_reload = name == "from_pretrained" and "Peft" in ast.unparse(node.func)
        return is_setattr or is_reload or bool(_CHANGES_FLAGS.search(name) and not _ONLY_READS.match(name))
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == "requires_grad"


def _changes_optimizers(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        if called_name(node) in ("append", "extend", "insert", "update"):
            return bool(_COLLECTS_PARAMETERS.search(ast.unparse(node)))
        return bool(_MAKES_OPTIMIZER.search(called_name(node))) and not called_name(node).endswith("step")
    if isinstance(node, ast.Assign | ast.AugAssign):
        target = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        return bool(re.search(r"(optim\w*|params|parameters|groups|\['params'\])$", target)) and not re.match(
            r"(n|num|total)_", target
        )
    return False


def _holds_parameters(value: Any) -> bool:
    if type(value) in (list, tuple) and value:
        return isinstance(value[0], nn.Parameter) or (type(value[0]) is dict and "params" in value[0])
    return (
        type(value) in (filter, WatchedParameters)
        or getattr(getattr(value, "gi_code", None), "co_name", "") == "parameters"
    )
