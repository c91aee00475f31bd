"""Watches what the project assigns to finished modules: new parts, replaced parts, and attributes with no effect."""

import ast
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.module_flags import ModuleFlags
from freezelint.probes.program import Program
from freezelint.probes.readers import classes_read, may_look_up_by_name, project_reads
from freezelint.probes.snapshot import (
    describe,
    is_model,
    kind_of,
    modules_being_built,
    parameters_of,
    plainly_has,
    size_of,
    walk,
)
from freezelint.probes.starts import Observer
from freezelint.records.state import Assignment, State
from freezelint.worker.lists import is_listed
from freezelint.worker.syntax import loaded_nodes
from freezelint.worker.unknowns.doubts import BUILT_AT, Doubts, under_construction
from freezelint.worker.unknowns.sizes import note_parameter
from freezelint.worker.unknowns.standin import doubt_of

_SIZES = ("out_features", "out_channels")
_MOST_IN_A_HEAD = 8


class Assignments:
    def __init__(self, program: Program, state: State, observer: Observer, doubts: Doubts) -> None:
        self._program, self._state, self._observer, self._doubts = program, state, observer, doubts
        self._flags = ModuleFlags(program, state)
        self._flagged: list[Any] = []
        """Kept alive until the end."""
        self._pending: dict[tuple[Location, str], tuple[Any, Any]] = {}
        self.called: dict[int, Any] = {}
        """The modules that the project called itself, under whatever name."""

    def note(self, owner: Any, name: str, value: Any) -> None:
        """Call before the assignment is made."""
        if isinstance(value, nn.Parameter):
            note_parameter(owner, name, value)
        if is_model(value) or isinstance(value, nn.Parameter):
            self._note_part(owner, name, value)
        elif name == "requires_grad":
            self._flagged.append(owner)
            self._flags.note(owner, value)
        elif name in _SIZES and not doubt_of(vars(owner).get(name)) and not _is_being_built(owner):
            self._judge_at_the_end(owner, name, value)

    def _judge_at_the_end(self, owner: Any, name: str, value: Any) -> None:
        """A later line may still give an assignment its effect."""
        if not self._program.library_frames() and (place := self._program.here()):
            self._pending[place, name] = owner, value

    def _note_part(self, owner: Any, name: str, value: Any) -> None:
        is_being_built = _is_being_built(owner)
        # A subclass that inherits a library's `forward` can use only the heads which that knows of.
        may_be_unused = not is_being_built or (is_listed(name, "head") and _has_forward_of_library(owner))
        if may_be_unused and is_model(value) and _is_new_attribute(owner, name) and parameters_of(value):
            self._judge_at_the_end(owner, name, value)
        if is_being_built or not (place := self._program.here()):
            return
        callers = self._program.library_frames()
        by = "PEFT" if callers and callers[0].f_globals.get("__name__", "").startswith("peft.") else ""
        if callers and not by and not is_listed(callers[-1].f_code.co_name, "replaces_a_part"):
            return
        old = vars(owner).get("_modules", {}).get(name, vars(owner).get("_parameters", {}).get(name))
        added = self._observer.note_replacement(self._state, place, name, old, value)
        # A model from elsewhere that is merely attached, as a pretrained backbone is, is not a new part.
        is_attached = old is None and vars(value).get(BUILT_AT, place) != place and len(added) > _MOST_IN_A_HEAD
        if by or (under_construction() is None and not is_attached):
            self._observer.added.update(dict.fromkeys(added, (place, by)))

    def conclude(self) -> None:
        self._flags.conclude()
        for (place, name), (owner, value) in self._pending.items():
            kind, judge = ("part", self._unused_part) if is_model(value) else ("size", self._wrong_size)
            if found := judge(owner, name, value, Assignment(kind, place, describe(owner), name, 0)):
                self._state.assignments.append(found)

    def _wrong_size(self, owner: Any, name: str, value: Any, found: Assignment) -> Assignment | None:
        layer = owner
        if name == "out_features" and isinstance(owner, nn.Sequential):
            layer = next((part for part in reversed(owner) if parameters_of(part)), None)
        if not isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) or nn.parameter.is_lazy(layer.weight):
            return None
        if layer is not owner and (not isinstance(layer, nn.Linear) or type(value) is not int):
            return None
        found.size = layer.weight.shape[0]
        if type(value) is int:
            found.value = str(value)
            is_stale = vars(owner).get(name) != value
            return found if value != found.size and not is_stale and not self._doubts.of_model(owner) else None
        found.value = "the new number"
        # Pruning code cuts the weights down too, with indexes that a rehearsal does not have.
        return None if any(_sets_a_weight(node) for _, node in loaded_nodes(self._program, "weight")) else found

    def _unused_part(self, owner: Any, name: str, value: Any, found: Assignment) -> Assignment | None:
        if (
            is_listed(name, "kept_beside_the_model")
            or "forward" in vars(owner)
            or any(id(part) in self.called for _, part in walk(value))
            or classes_read(owner, name)
            or project_reads(self._program, owner, name, found.place)
        ):
            return None
        found.size = sum(size_of(tensor)[0] for tensor in value.parameters())
        layers = [
            path for path, module in walk(owner) if kind_of(module.__class__) == "linear" and path.split(".")[0] != name
        ]
        found.head = layers[-1] if layers else ""
        if may_look_up_by_name(self._program, owner):
            found.doubt = "code that looks parts up by name may use it"
        elif doubt := self._doubts.of_model(owner, whole=False):
            found.doubt = doubt.reason
        return found


def _is_being_built(owner: Any) -> bool:
    is_empty_wrapper = type(owner).__name__.endswith("DataParallel") and not vars(owner).get("_modules")
    return is_empty_wrapper or any(module is owner for module in modules_being_built())


def _has_forward_of_library(owner: Any) -> bool:
    return is_listed(getattr(type(owner).forward, "__module__", ""), "model_zoo")


def _is_new_attribute(owner: Any, name: str) -> bool:
    is_container = isinstance(owner, nn.Sequential | nn.ModuleList | nn.ModuleDict) or type(owner) is nn.Module
    return not is_container and not plainly_has(owner, name)


def _sets_a_weight(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(attr="weight") | ast.Attribute(attr="data", value=ast.Attribute(attr="weight")):
            return isinstance(node.ctx, ast.Store)
    return False
