"""Records whether each step of an attribute or index path finds something."""

import ast
import re
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from torch import nn

from freezelint.probes.snapshot import describe, is_model, own_tensors, walk
from freezelint.probes.witness import Witness
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import PathSite
from freezelint.records.trace import PathUse
from freezelint.records.tree import leaf_of

_MOST_LISTED = 200


class Paths:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._owners: dict[tuple[int, int], Any] = {}
        self._models: dict[int, str] = {}
        self._first_models: dict[int, tuple[int, weakref.ref[Any]]] = {}
        """With the step that is taken from each."""
        self._assumed_depths: dict[int, Doubt] = {}
        self._doubts: dict[int, Doubt | None] = {}
        """About the model that the latest step was taken from."""
        self._pending: dict[int, PathUse] = {}
        self._present: set[int] = set()
        """The sites whose latest step names an attribute that a model has."""

    def before(self, number: int, index: int, owner: Any) -> None:
        self._owners[number, index] = owner
        self._present.discard(number)
        if index == 0:
            self._models.pop(number, None)
            self._first_models.pop(number, None)
            self._assumed_depths.pop(number, None)
        if is_model(owner):
            doubt = self._doubts[number] = self._witness.certainty.of_model(owner, whole=False)
            if doubt and doubt.assumes_depth:
                self._assumed_depths[number] = doubt
            self._models.setdefault(number, describe(owner))
            self._first_models.setdefault(number, (index, weakref.ref(owner)))

    def attribute(self, number: int, path: str, site: PathSite, index: int, name: Any) -> None:
        """Writes down a miss before the step is taken; `after` strikes it out if the step succeeds."""
        owner = self._owners.pop((number, index), None)
        if index == 0 and (doubt := self._witness.certainty.of_value(owner)) and doubt.cause is Cause.FORWARD_PASS:
            self._witness.dismiss(path, site)
            self._models[number] = ""
        elif doubt := self._witness.certainty.of_value(owner) or self._witness.certainty.of_value(name):
            self._witness.stall(path, site, doubt)
        elif is_model(owner) and isinstance(name, str) and not _plainly_has(owner, name):
            use = self._miss(number, path, site, index, owner, name, AttributeError(name))
            use.available = [*_own_names(owner)][:_MOST_LISTED]
            use.first_model_step, first = self._first_models[number]
            model = owner if first() is None else first()
            use.elsewhere = sorted((found for found, _ in walk(model) if leaf_of(found) == name), key=len)[:3]
            self._pending[number] = use
        elif is_model(owner) and isinstance(name, str):
            self._present.add(number)
        elif isinstance(name, str) and (held := _models_held(owner, name)):
            use = self._miss(number, path, site, index, owner, name, AttributeError(name))
            use.owner, use.available = type(owner).__name__, held
            use.doubt = use.doubt or Doubt(f"this {use.owner} has no {name} yet, and other code may set it")
            self._pending[number] = use

    def item(self, number: int, path: str, site: PathSite, index: int, key: Any) -> None:
        owner = self._owners.pop((number, index), None)
        parts = (key.start, key.stop) if isinstance(key, slice) else (key,)
        if doubt := next(filter(None, map(self._witness.certainty.of_value, (owner, *parts))), None):
            return self._witness.stall(path, site, doubt)
        holds_modules = isinstance(owner, list | tuple) and bool(owner) and is_model(owner[0])
        if not is_model(owner) and not holds_modules:
            return None
        start = key.start if isinstance(key, slice) else key
        if (doubt := self._assumed_depths.get(number)) and isinstance(start, int) and start not in (0, -1):
            self._models[number] = ""
            return self._witness.stall(path, site, doubt)
        if isinstance(owner, nn.ModuleDict | nn.ParameterDict):
            if isinstance(key, str) and key not in owner:
                self._pending[number] = self._miss(number, path, site, index, owner, key, KeyError(key))
                self._pending[number].available = list(owner)[:_MOST_LISTED]
        elif not hasattr(type(owner), "__getitem__"):
            self._miss(number, path, site, index, owner, f"[{_shown(key)}]", TypeError())
        elif hasattr(type(owner), "__len__") and _is_past_the_end(key, len(owner)):
            use = self._miss(number, path, site, index, owner, f"[{_shown(key)}]", IndexError())
            use.available = [str(len(owner))]
            if isinstance(key, slice):
                use.handled = False
                self._models[number] = ""
            else:
                self._pending[number] = use
        return None

    def after(self, number: int, path: str, site: PathSite, index: int, value: Any) -> None:
        survived = self._pending.pop(number, None)
        doubt = self._witness.certainty.of_value(value)
        if survived and doubt and f"has no attribute {survived.missing!r}" in doubt.reason:
            return None  # The step did fail: a rehearsal answers a failed `getattr` with a stand-in.
        if survived and survived.failed_step == index and survived in self._witness.trace.paths:
            self._witness.trace.paths.remove(survived)
        if index < len(site.steps) - 1 or self._models.get(number) == "":
            return None
        if doubt and number in self._present and doubt.cause is not Cause.FORWARD_PASS:
            # Every step is spelt right, whatever the part would have been.
            return self._record(site, PathUse(path, site.key, self._models[number], 0, doubt=doubt))
        if doubt:
            return self._witness.stall(path, site, doubt)
        parts = list(_parts_in(value))
        models = [part for part in parts if is_model(part)]
        tensors = sum(1 for model in models for _ in model.parameters()) + sum(
            isinstance(part, nn.Parameter) for part in parts
        )
        # A tensor taken from a plain dict or list is no path into a model.
        if models or number in self._models:
            use = PathUse(path, site.key, self._models.get(number) or describe(parts[0]), tensors)
            if not tensors and isinstance(value, nn.ModuleList | nn.ModuleDict) and not len(value):
                use.doubt = Doubt("the container is empty so far")
            elif not tensors:
                use.doubt = next(filter(None, map(self._witness.certainty.of_model, models)), None)
                use.doubt = use.doubt or self._doubts.get(number) or self._witness.certainty.of_route()
            self._record(site, use)
        else:
            self._witness.dismiss(path, site)
        return None

    def _miss(
        self, number: int, path: str, site: PathSite, index: int, owner: Any, missing: str, error: Exception
    ) -> PathUse:
        certainty = self._witness.certainty
        whole = isinstance(owner, nn.Sequential | nn.ModuleList | nn.ModuleDict)
        doubt = (certainty.of_model(owner, whole) if is_model(owner) else None) or certainty.of_route()
        use = PathUse(
            path,
            site.key,
            self._models.get(number, type(owner).__name__),
            0,
            index,
            missing,
            describe(owner) if is_model(owner) else "the list",
        )
        use.handled, use.doubt = self._witness.program.handles(error) or self._is_asked_for(path, site, index), doubt
        use.is_late = self._witness.has_trained
        self._witness.reach(path, site)
        self._witness.trace.paths.append(use)
        return use

    def _is_asked_for(self, path: str, site: PathSite, index: int) -> bool:
        """Whether the path lies in the arm for `hasattr` of this very step."""
        file = self._witness.program.files[path]
        owner, _, name = file.source.segment(site.steps[index]).rpartition(".")
        return any(
            isinstance(branch, ast.If)
            and branch.body[0].lineno <= site.span.line <= (branch.body[-1].end_lineno or 0)
            and re.search(rf"(?<!not )hasattr\({re.escape(owner)}, '{re.escape(name)}'\)", ast.unparse(branch.test))
            for branch in file.branches.values()
        )

    def _record(self, site: PathSite, use: PathUse) -> None:
        self._witness.reach(use.path, site)
        if use not in self._witness.trace.paths:
            self._witness.trace.paths.append(use)
            self._witness.progress += 1


def _parts_in(value: Any, depth: int = 2) -> Iterator[Any]:
    """A path may end at a plain list of parts, or of pairs of them."""
    if depth and isinstance(value, list | tuple):
        yield from (part for entry in value for part in _parts_in(entry, depth - 1))
    else:
        yield value


def _models_held(owner: Any, missing: str) -> list[str]:
    """The attributes that hold models in a plain object, such as a trainer, which lacks the one asked for."""
    state = getattr(owner, "__dict__", None) if not isinstance(owner, type | ModuleType) else None
    if not isinstance(state, dict) or is_model(owner) or missing in state or hasattr(type(owner), missing):
        return []
    return [name for name, value in state.items() if is_model(value)]


def _plainly_has(model: Any, name: str) -> bool:
    """Without running a property or `__getattr__` a second time."""
    state = vars(model)
    stores = (state, state.get("_modules", ()), state.get("_parameters", ()), state.get("_buffers", ()))
    return any(name in store for store in stores) or hasattr(type(model), name)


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
