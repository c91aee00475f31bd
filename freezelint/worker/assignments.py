"""Watches what the project assigns to finished modules: new parts, replaced parts, and attributes with no effect."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.program import File, Program, called_name
from freezelint.probes.snapshot import describe, is_model, kind_of, unwrapped, walk
from freezelint.probes.starts import Observer
from freezelint.state import Assignment, Removal, State
from freezelint.worker.doubts import Doubts, under_construction

_PLUMBING = ("torch.nn.modules.", "freezelint.")
_SIZES = ("out_features", "out_channels")
_MAINTENANCE = frozenset(
    "parameters named_parameters requires_grad_ requires_grad train eval to cuda apply in_features out_features".split()
)
_DYNAMIC = re.compile(r"getattr\(\s*self\s*,\s*[^\s\"']|self\.(_modules|(named_)?children\(\))|\bin self\s*[:\]]")


class Assignments:
    def __init__(self, program: Program, state: State, observer: Observer, doubts: Doubts) -> None:
        self._program, self._state, self._observer, self._doubts = program, state, observer, doubts
        self._pending: dict[tuple[Location, str], tuple[str, Any, Any]] = {}

    def note(self, owner: Any, name: str, value: Any) -> None:
        """Call before the assignment is made."""
        is_part = is_model(value) or isinstance(value, nn.Parameter)
        if not is_part and name != "requires_grad" and name not in _SIZES:
            return
        frame: Any = sys._getframe(1)
        while frame.f_globals.get("__name__", "").startswith(_PLUMBING) and frame.f_back:
            frame = frame.f_back
        is_direct = frame.f_code.co_filename in self._program.files
        by_peft = frame.f_globals.get("__name__", "").startswith("peft.")
        if (not is_direct and not by_peft) or _is_being_built(owner, frame) or not (place := self._program.here()):
            return
        if is_part:
            self._note_part(owner, name, value, place, "PEFT" if by_peft else "")
        elif is_direct and (name in _SIZES or isinstance(value, bool)):
            self._pending[place, name] = ("size" if name in _SIZES else "flag", owner, value)

    def _note_part(self, owner: Any, name: str, value: Any, place: Location, by: str) -> None:
        identities = self._observer.identities
        state = vars(owner)
        old = state.get("_modules", {}).get(name, state.get("_parameters", {}).get(name))
        before, after = ({identities.of(tensor): tensor for tensor in _parameters(part)} for part in (old, value))
        if self._observer.history:
            self._observer.history.on_tensor((before, after))
        if by or under_construction() is None:
            self._observer.added.update(dict.fromkeys(after.keys() - before.keys(), (place, by)))
        if gone := [identity for identity in before if identity not in after]:
            self._state.removals.append(Removal(place, name, gone, _size(before[identity] for identity in gone)))
        is_container = isinstance(owner, nn.Sequential | nn.ModuleList | nn.ModuleDict) or type(owner) is nn.Module
        if not by and after and is_model(value) and not is_container and not hasattr(owner, name):
            self._pending[place, name] = ("part", owner, value)

    def conclude(self) -> None:
        """Judged at the end, since a later line may still give an assignment its effect."""
        for (place, name), (kind, owner, value) in self._pending.items():
            found = getattr(self, f"_{kind}")(owner, name, value, Assignment(kind, place, describe(owner), name, 0))
            if found:
                self._state.assignments.append(found)

    def _flag(self, owner: Any, name: str, value: bool, found: Assignment) -> Assignment | None:
        found.value = str(value)
        found.size = _size(tensor for tensor in owner.parameters() if tensor.requires_grad != value)
        return found if found.size and not re.search(r"self\.requires_grad\b(?!\s*=[^=])", _source(owner)) else None

    def _size(self, owner: Any, name: str, value: Any, found: Assignment) -> Assignment | None:
        if not isinstance(owner, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) or nn.parameter.is_lazy(owner.weight):
            return None
        found.size, found.value = owner.weight.shape[0], str(int(value)) if type(value) is int else "the new number"
        return found if type(value) is not int or value != found.size else None

    def _part(self, owner: Any, name: str, value: Any, found: Assignment) -> Assignment | None:
        source = _source(owner)
        if re.search(
            rf"\bself\.{re.escape(name)}\b(?!\s*=[^=])|[\"']{re.escape(name)}[\"']", source
        ) or "forward" in vars(owner):
            return None
        files = list(self._program.files.values())
        if any(_reads(file, name) for file in files if name in file.source.text):
            return None
        found.size = _size(value.parameters())
        layers = [
            path for path, module in walk(owner) if kind_of(module.__class__) == "linear" and path.split(".")[0] != name
        ]
        found.head = layers[-1] if layers else ""
        forward = "".join(_source_of(method) for key, method in _methods(owner) if "forward" in key)
        if _DYNAMIC.search(forward) or any(map(_looks_up_by_variable, files)):
            found.doubt = "code that looks parts up by name may use it"
        elif doubt := self._doubts.of_model(owner, whole=False):
            found.doubt = doubt.reason
        return found


def _is_being_built(owner: Any, frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is owner:
            return True
        frame = frame.f_back
    return False


def _parameters(part: Any) -> list[Any]:
    return list(part.parameters()) if is_model(part) else [part] if isinstance(part, nn.Parameter) else []


def _size(tensors: Iterator[Any]) -> int:
    return sum(0 if nn.parameter.is_lazy(tensor) else tensor.numel() for tensor in tensors)


def _methods(model: Any) -> list[tuple[str, Any]]:
    classes = [cls for cls in type(model).__mro__ if cls not in nn.Module.__mro__]
    inner = unwrapped(model) if type(model).__name__ == "OptimizedModule" else None
    return [item for cls in classes for item in vars(cls).items()] + (_methods(inner) if inner is not None else [])


def _source_of(method: Any) -> str:
    with suppress(OSError, TypeError, SyntaxError, ValueError):
        return (
            inspect.getsource(getattr(method, "fget", None) or method)
            if inspect.isfunction(method) or isinstance(method, property)
            else ""
        )
    return ""


def _source(model: Any) -> str:
    return "".join(_source_of(method) for _, method in _methods(model))


def forward_sets_modes(model: Any, program: Program) -> bool:
    """Whether a forward pass, which a rehearsal skips, would put modules into eval mode."""
    classes = {type(module): module for _, module in walk(model)}
    methods = (method for module in classes.values() for name, method in _methods(module) if "forward" in name)
    own = (
        method
        for method in methods
        if getattr(getattr(inspect.unwrap(method), "__code__", None), "co_filename", "") in program.files
    )
    return any(re.search(r"\.eval\(\)|\.train\(|\.training\s*=[^=]|freez", _source_of(method)) for method in own)


def _reads(file: File, name: str) -> bool:
    """Handing a part's parameters to an optimizer, or initialising them, does not put the part to use."""
    for node in file.nodes:
        outer = file.parent.get(node)
        if isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Load):
            statement = next(found for found in file.ancestors(node) if isinstance(found, ast.stmt))
            is_upkeep = isinstance(statement, ast.Expr) and re.match(
                r"print\(|(torch\.)?(nn\.)?init\.|.*\.data\.\w+_\(", ast.unparse(statement)
            )
            if getattr(outer, "attr", "") not in _MAINTENANCE and not is_upkeep:
                return True
        elif (
            isinstance(node, ast.Constant)
            and node.value == name
            and isinstance(outer, ast.Call)
            and called_name(outer) in ("getattr", "get_submodule")
        ):
            return True
    return False


def _looks_up_by_variable(file: File) -> bool:
    if "getattr(" not in file.source.text:
        return False
    calls = (
        node for node in file.nodes if isinstance(node, ast.Call) and called_name(node) == "getattr" and node.args[1:]
    )
    return any(
        not isinstance(call.args[1], ast.Constant)
        and re.fullmatch(r"(self\.)?(self|\w*model|\w*net)", ast.unparse(call.args[0]))
        for call in calls
    )
