"""Records whether each step of an attribute or index path finds something."""

import ast
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from torch import nn

from freezelint.probes.program import MISSING, peek_attribute
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import describe, is_model, own_tensors, plainly_has, walk
from freezelint.records.certainty import NEEDS_PROCESSES, Cause, Doubt
from freezelint.records.sites import PathSite
from freezelint.records.trace import PathUse
from freezelint.records.tree import leaf_of

_MOST_LISTED = 200


@dataclass
class _Walk:
    """How far the program has got along one path."""

    model: str | None = None
    """The first on the way."""
    first_model: tuple[int, weakref.ref[Any]] | None = None
    """With the step that is taken from it."""
    last_model: weakref.ref[Any] | None = None
    doubt: Doubt | None = None
    """About the last model."""
    assumed_depth: Doubt | None = None
    miss: PathUse | None = None
    """Stands unless its step succeeds after all."""
    is_present: bool = False
    """The latest step names an attribute that a model has."""
    is_over: bool = False


class Paths:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._owners: dict[tuple[int, int], Any] = {}
        self._walks: dict[int, _Walk] = {}

    def before(self, number: int, index: int, owner: Any) -> None:
        self._owners[number, index] = owner
        if index == 0 or number not in self._walks:
            self._walks[number] = _Walk()
        way = self._walks[number]
        way.is_present = False
        if is_model(owner):
            way.last_model, way.doubt = weakref.ref(owner), self._recording.certainty.of_model(owner, whole=False)
            if way.doubt and way.doubt.assumes_depth:
                way.assumed_depth = way.doubt
            if way.first_model is None:
                way.model, way.first_model = describe(owner), (index, way.last_model)

    def attribute(self, number: int, path: str, site: PathSite, index: int, name: Any) -> None:
        """Writes down a miss before the step is taken; `after` strikes it out if the step succeeds."""
        owner, way = self._owners.pop((number, index), None), self._walks[number]
        if index == 0 and (doubt := self._recording.certainty.of_value(owner)) and doubt.cause is Cause.FORWARD_PASS:
            self._recording.dismiss(path, site)
            way.is_over = True
        elif doubt := self._recording.certainty.of_value(owner) or self._recording.certainty.of_value(name):
            self._recording.note_waiting(path, site, doubt)
        elif is_model(owner) and isinstance(name, str) and not plainly_has(owner, name):
            use = self._miss(way, path, site, index, owner, name, AttributeError(name))
            use.available = [*_own_names(owner)][:_MOST_LISTED]
            use.first_model_step, first = way.first_model or (index, weakref.ref(owner))
            model = owner if first() is None else first()
            use.elsewhere = sorted((found for found, _ in walk(model) if leaf_of(found) == name), key=len)[:3]
            way.miss = use
        elif is_model(owner) and isinstance(name, str):
            way.is_present = True
        elif isinstance(name, str) and (held := _models_held(owner, name)):
            use = self._miss(way, path, site, index, owner, name, AttributeError(name))
            use.owner, use.available = type(owner).__name__, held
            use.doubt = use.doubt or Doubt(f"this {use.owner} has no {name} yet, and other code may set it")
            way.miss = use

    def item(self, number: int, path: str, site: PathSite, index: int, key: Any) -> None:
        owner, way = self._owners.pop((number, index), None), self._walks[number]
        parts = (key.start, key.stop) if isinstance(key, slice) else (key,)
        if doubt := next(filter(None, map(self._recording.certainty.of_value, (owner, *parts))), None):
            return self._recording.note_waiting(path, site, doubt)
        holds_modules = isinstance(owner, list | tuple) and bool(owner) and is_model(owner[0])
        if not is_model(owner) and not holds_modules:
            return None
        start = key.start if isinstance(key, slice) else key
        if (doubt := way.assumed_depth) and isinstance(start, int) and start not in (0, -1):
            way.is_over = True
            return self._recording.note_waiting(path, site, doubt)
        if isinstance(owner, nn.ModuleDict | nn.ParameterDict):
            if isinstance(key, str) and key not in owner:
                way.miss = self._miss(way, path, site, index, owner, key, KeyError(key))
                way.miss.available = list(owner)[:_MOST_LISTED]
        elif not hasattr(type(owner), "__getitem__"):
            self._miss(way, path, site, index, owner, f"[{_shown(key)}]", TypeError())
        elif hasattr(type(owner), "__len__") and _is_past_the_end(key, len(owner)):
            use = self._miss(way, path, site, index, owner, f"[{_shown(key)}]", IndexError())
            use.available = [str(len(owner))]
            if isinstance(key, slice):
                use.handled = False
                way.is_over = True
            else:
                way.miss = use
        return None

    def after(self, number: int, path: str, site: PathSite, index: int, value: Any) -> None:
        way, doubt = self._walks.setdefault(number, _Walk()), self._recording.certainty.of_value(value)
        miss, way.miss = way.miss, None
        if miss and doubt and peek_attribute(way.last_model and way.last_model(), miss.missing) is MISSING:
            return None  # The step did fail: a rehearsal answers a failed `getattr` with a stand-in.
        if miss and miss.failed_step == index and miss in self._recording.trace.paths:
            self._recording.trace.paths.remove(miss)
        if index < len(site.steps) - 1 or way.is_over:
            return None
        if doubt and way.is_present and doubt.cause is not Cause.FORWARD_PASS:
            # Every step is spelt right, whatever the part would have been.
            return self._record(site, PathUse(path, site.key, way.model or "", 0, doubt=doubt))
        if doubt:
            return self._recording.note_waiting(path, site, doubt)
        parts = list(_parts_in(value))
        models = [part for part in parts if is_model(part)]
        tensors = sum(1 for model in models for _ in model.parameters()) + sum(
            isinstance(part, nn.Parameter) for part in parts
        )
        # A tensor taken from a plain dict or list is no path into a model.
        if models or way.model:
            use = PathUse(path, site.key, way.model or describe(parts[0]), tensors)
            if not tensors and isinstance(value, nn.ModuleList | nn.ModuleDict) and not len(value):
                use.doubt = Doubt("the container is empty so far")
            elif not tensors:
                use.doubt = next(filter(None, map(self._recording.certainty.of_model, models)), None)
                use.doubt = use.doubt or way.doubt or self._recording.certainty.of_route()
            self._record(site, use)
        else:
            self._recording.dismiss(path, site)
        return None

    def _miss(
        self, way: _Walk, path: str, site: PathSite, index: int, owner: Any, missing: str, error: Exception
    ) -> PathUse:
        certainty = self._recording.certainty
        whole = isinstance(owner, nn.Sequential | nn.ModuleList | nn.ModuleDict)
        doubt = (certainty.of_model(owner, whole) if is_model(owner) else None) or certainty.of_route()
        if missing == "module" and is_model(owner) and certainty.ddp_at(owner) == "":
            doubt = doubt or NEEDS_PROCESSES
        use = PathUse(path, site.key, way.model or type(owner).__name__, 0, index, missing)
        use.owner = describe(owner) if is_model(owner) else "the list"
        use.handled, use.doubt = self._recording.program.handles(error) or self._is_asked_for(path, site, index), doubt
        use.is_late = self._recording.has_trained
        self._recording.reach(path, site)
        self._recording.trace.paths.append(use)
        return use

    def _is_asked_for(self, path: str, site: PathSite, index: int) -> bool:
        """Whether the path lies in the arm for `hasattr` of this very step."""
        file = self._recording.program.files[path]
        attributes = (node for node in file.nodes if isinstance(node, ast.Attribute))
        step = next((node for node in attributes if file.span(node) == site.steps[index]), None)
        if step is None:
            return False
        around = list(file.ancestors(step))
        branches = [node for node in around if isinstance(node, ast.If) and not set(around).isdisjoint(node.body)]
        calls = [node for branch in branches for node in ast.walk(branch.test) if isinstance(node, ast.Call)]
        question = ast.unparse(ast.Call(ast.Name("hasattr"), [step.value, ast.Constant(step.attr)], []))
        return any(ast.unparse(call) == question and not isinstance(file.parent[call], ast.UnaryOp) for call in calls)

    def _record(self, site: PathSite, use: PathUse) -> None:
        self._recording.reach(use.path, site)
        if use not in self._recording.trace.paths:
            self._recording.trace.paths.append(use)
            self._recording.progress += 1


def _parts_in(value: Any, depth: int = 2) -> Iterator[Any]:
    """A path may end at a plain list or dict of parts, or of pairs of them."""
    if depth and isinstance(value, list | tuple | dict):
        entries = value.values() if isinstance(value, dict) else value
        yield from (part for entry in entries for part in _parts_in(entry, depth - 1))
    else:
        yield value


def _models_held(owner: Any, missing: str) -> list[str]:
    """The attributes that hold models in a plain object, such as a trainer, which lacks the one asked for."""
    state = getattr(owner, "__dict__", None) if not isinstance(owner, type | ModuleType) else None
    if not isinstance(state, dict) or is_model(owner) or missing in state or hasattr(type(owner), missing):
        return []
    return [name for name, value in state.items() if is_model(value)]


def _own_names(model: Any) -> list[str]:
    return [*vars(model).get("_modules", ()), *(name for name, _, _ in own_tensors("", model))]


def _is_past_the_end(key: Any, length: int) -> bool:
    if isinstance(key, slice):
        # `layers[:0]` and `layers[len(layers) - 0:]` mean "none" on purpose.
        starts_late = isinstance(key.start, int) and (
            key.start > length or (key.start == length and key.stop is not None and key.stop != key.start)
        )
        return starts_late and key.step is None
    return isinstance(key, int) and not -length <= key < length


def _shown(key: Any) -> str:
    if isinstance(key, slice):
        return ":".join("" if part is None else str(part) for part in (key.start, key.stop))
    return repr(key)
