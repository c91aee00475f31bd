"""Watches what the project assigns to finished modules: new parts, replaced parts, and attributes with no effect."""

import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.program import Program
from freezelint.probes.readers import classes_read, may_look_up_by_name, project_reads
from freezelint.probes.snapshot import describe, is_model, kind_of, walk
from freezelint.probes.starts import Observer
from freezelint.probes.static_effects import mentions
from freezelint.records.state import Assignment, Removal, State
from freezelint.worker.models.doubts import BUILT_AT, Doubts, under_construction
from freezelint.worker.models.sizes import note_parameter
from freezelint.worker.tolerance.standin import doubt_of

_PLUMBING = ("torch.nn.modules.", "freezelint.")
_SIZES = ("out_features", "out_channels")
_REPLACES_A_PART = re.compile(r"reset_classifier|resize_token_embeddings|set_(in|out)put_embeddings")
_HEAD = re.compile(r"\w*heads?|classifier|fc|score")
_MODEL_LIBRARIES = ("torchvision.models.", "timm.models.", "transformers.models.")
_MOST_IN_A_HEAD = 8
_RESHAPES = re.compile(r"\.weight(\.data)?\s*=[^=]")
_KEPT_BESIDE = re.compile(r"(^|_)(ema|teacher|ref|reference|shadow|loss|criterion)($|_)")


class Assignments:
    def __init__(self, program: Program, state: State, observer: Observer, doubts: Doubts) -> None:
        self._program, self._state, self._observer, self._doubts = program, state, observer, doubts
        self._pending: dict[tuple[Location, str], tuple[str, Any, Any]] = {}
        self.called: dict[int, Any] = {}
        """The modules that the project called itself, under whatever name."""

    def note(self, owner: Any, name: str, value: Any) -> None:
        """Call before the assignment is made."""
        if isinstance(value, nn.Parameter):
            note_parameter(owner, name, value)
        is_part = is_model(value) or isinstance(value, nn.Parameter)
        if not is_part and name != "requires_grad" and (name not in _SIZES or doubt_of(vars(owner).get(name))):
            return
        if _is_being_built(owner) and (name != "requires_grad" or not self._is_plain_freeze()):
            if is_model(value) and _HEAD.fullmatch(name):
                self._note_head_of_subclass(owner, name, value)
            return
        frames = self._frames_below_the_project()
        callers = [frame for frame in frames if not _is_plumbing(frame)]
        by_peft = bool(callers) and callers[0].f_globals.get("__name__", "").startswith("peft.")
        is_asked_for = not callers or by_peft or _REPLACES_A_PART.fullmatch(callers[-1].f_code.co_name)
        if not is_asked_for or not (place := self._program.here()):
            return
        if is_part:
            self._note_part(owner, name, value, place, "PEFT" if by_peft else "")
            if not callers and _is_new_attribute(owner, name) and is_model(value) and _parameters(value):
                self._pending[place, name] = ("part", owner, value)
        elif not callers and (name in _SIZES or type(value) in (bool, int)):
            self._pending[place, name] = ("size" if name in _SIZES else "flag", owner, value)

    def _note_head_of_subclass(self, owner: Any, name: str, value: Any) -> None:
        """A subclass that inherits a library's `forward` can use only the heads which that knows of."""
        library = getattr(type(owner).forward, "__module__", "")
        if library.startswith(_MODEL_LIBRARIES) and _is_new_attribute(owner, name) and _parameters(value):
            is_direct = all(_is_plumbing(frame) for frame in self._frames_below_the_project())
            if is_direct and (place := self._program.here()):
                self._pending[place, name] = ("part", owner, value)

    def _is_plain_freeze(self) -> bool:
        """A constructor may store its argument as `self.requires_grad`; with a constant, it means to freeze."""
        place = self._program.here()
        line = self._program.files[place.path].source.line(place.span.line) if place else ""
        return bool(re.search(r"self\.requires_grad\s*=\s*False", line))

    def _frames_below_the_project(self) -> list[FrameType]:
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename not in self._program.files:
            frames.append(frame)
            frame = frame.f_back
        return frames

    def _note_part(self, owner: Any, name: str, value: Any, place: Location, by: str) -> None:
        identities = self._observer.identities
        state = vars(owner)
        old = state.get("_modules", {}).get(name, state.get("_parameters", {}).get(name))
        before, after = ({identities.of(tensor): tensor for tensor in _parameters(part)} for part in (old, value))
        if self._observer.history:
            self._observer.history.on_tensor((before, after))
        added = [identity for identity in after if identity not in before]
        # A model from elsewhere that is merely attached, as a pretrained backbone is, is not a new part.
        is_attached = old is None and vars(value).get(BUILT_AT, place) != place and len(after) > _MOST_IN_A_HEAD
        if by or (under_construction() is None and not is_attached):
            self._observer.added.update(dict.fromkeys(added, (place, by)))
        if gone := [identity for identity in before if identity not in after]:
            self._state.removals.append(Removal(place, name, gone, _size(before[identity] for identity in gone), added))

    def conclude(self) -> None:
        """Judged at the end, since a later line may still give an assignment its effect."""
        for (place, name), (kind, owner, value) in self._pending.items():
            found = getattr(self, f"_{kind}")(owner, name, value, Assignment(kind, place, describe(owner), name, 0))
            if found:
                self._state.assignments.append(found)

    def _flag(self, owner: Any, name: str, value: bool, found: Assignment) -> Assignment | None:
        found.value = str(bool(value))
        found.size = _size(tensor for tensor in owner.parameters() if tensor.requires_grad != bool(value))
        return found if found.size and not classes_read(owner, name) else None

    def _size(self, owner: Any, name: str, value: Any, found: Assignment) -> Assignment | None:
        layer = owner
        if name == "out_features" and isinstance(owner, nn.Sequential):
            layer = next((part for part in reversed(owner) if _parameters(part)), None)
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
        return None if any(mentions(self._program, _RESHAPES)) else found

    def _part(self, owner: Any, name: str, value: Any, found: Assignment) -> Assignment | None:
        if (
            _KEPT_BESIDE.search(name)
            or "forward" in vars(owner)
            or any(id(part) in self.called for _, part in walk(value))
            or classes_read(owner, name)
            or project_reads(self._program, owner, name, found.place)
        ):
            return None
        found.size = _size(value.parameters())
        layers = [
            path for path, module in walk(owner) if kind_of(module.__class__) == "linear" and path.split(".")[0] != name
        ]
        found.head = layers[-1] if layers else ""
        if may_look_up_by_name(self._program, owner):
            found.doubt = "code that looks parts up by name may use it"
        elif doubt := self._doubts.of_model(owner, whole=False):
            found.doubt = doubt.reason
        return found


def _is_plumbing(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith(_PLUMBING)


def _is_being_built(owner: Any) -> bool:
    if type(owner).__name__.endswith("DataParallel") and not vars(owner).get("_modules"):
        return True
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is owner:
            return True
        frame = frame.f_back
    return False


def _is_new_attribute(owner: Any, name: str) -> bool:
    """Not `hasattr`: a wrapper may pass reads on to its model, and still keep what is assigned to itself."""
    if isinstance(owner, nn.Sequential | nn.ModuleList | nn.ModuleDict) or type(owner) is nn.Module:
        return False
    state = vars(owner)
    tables = (state, state.get("_modules", ()), state.get("_parameters", ()), state.get("_buffers", ()))
    return not hasattr(type(owner), name) and not any(name in table for table in tables)


def _parameters(part: Any) -> list[Any]:
    return list(part.parameters()) if is_model(part) else [part] if isinstance(part, nn.Parameter) else []


def _size(tensors: Iterator[Any]) -> int:
    return sum(0 if nn.parameter.is_lazy(tensor) else tensor.numel() for tensor in tensors)
