"""The tensors and modules under guard, listed once so that a step need not walk the model.

Nothing here keeps a model alive, and nothing refers to a tensor, even weakly: `swap_tensors` would refuse it.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from freezelint.locations import Location
from freezelint.names.selector import Selector
from freezelint.probes.snapshot import Identities, innermost, own_tensors, take_tree, unwrapped, walk
from freezelint.probes.tags import tags_of
from freezelint.runtime.checksum import checksum
from freezelint.runtime.declarations import declaration_of
from freezelint.runtime.flat_parameters import real_names
from freezelint.runtime.locks import Lock, lock_of


@dataclass(eq=False, slots=True)
class Slot:
    """The place of one parameter or buffer in its module, whichever tensor fills it."""

    name: str
    owner: "weakref.ref[Any]"
    store: Any
    key: str
    trainable: bool
    is_parameter: bool
    declared_at: Location | None = None
    """Set for a freeze made through freezelint, which is strict."""
    model: str = ""
    """The class of the model from which `name` starts."""
    has_flipped: bool = False
    has_been_frozen: bool = False
    """At some step."""
    is_thawed_in_passing: bool = False
    """A call on the whole model made it trainable, and nothing shows that it is meant to train."""
    is_exempt: bool = False
    """It has a plain freeze, and its changes are meant or have been reported."""
    flipped_at: int | None = None
    """The step at which its flag last changed, once training was under way."""
    toggles: bool = False
    """Its flag goes back and forth as a matter of course, as in a GAN."""
    steps_frozen: bool = False
    """It is frozen between its backward pass and its step as a matter of course, and so does train."""
    reported: tuple[str, ...] = ()
    is_audited: bool = False
    is_measured: bool = False
    """The account is still waiting for it to move."""
    parting: tuple[Any, Any] | None = None
    """The dtype and checksum that it had when its module was freed, if a check was still to come."""

    @property
    def is_broken(self) -> bool:
        """Its freeze has been reported as not holding."""
        return "FZ401" in self.reported or "FZ402" in self.reported

    def tensor(self) -> Any:
        return self.store.get(self.key)

    def let_go(self) -> None:
        tensor, self.store = self.tensor(), {}
        if tensor is not None and (self.declared_at or self.is_audited or self.is_measured):
            # This runs wherever the collector does, even in a forked process that cannot use the device.
            with suppress(RuntimeError):
                self.parting = tensor.dtype, checksum(tensor)


def names_of(slots: Iterable[Slot]) -> list[str]:
    """As the user knows them."""
    return [name for slot in slots for name in real_names(slot.name, slot.tensor())]


@dataclass(eq=False, slots=True)
class GuardedModule:
    """A module under guard."""

    name: str
    module: "weakref.ref[Any]"
    model: str = ""
    """The class of the model from which `name` starts."""
    lock: Lock | None = None
    slots: dict[str, Slot] = field(default_factory=dict)
    is_reported: bool = False

    def has_left_eval_mode(self) -> bool:
        module = self.module()
        return module is not None and module.training and self.lock is not None and self.lock.holds_eval_mode


class _ScriptStore:
    """A scripted module's parameters are not in a dict."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper

    def get(self, key: str) -> Any:
        return self._wrapper[key]


class Inventory:
    def __init__(self, allow: list[str]) -> None:
        self._allow = allow
        self._models: list[weakref.ref[Any]] = []
        self.parts: dict[int, GuardedModule] = {}
        """By the `id` of the module."""
        self.slots: list[Slot] = []
        """One for each tensor, without those that are allowed to change."""
        self.by_tensor: dict[int, Slot] = {}
        self.allowed: set[int] = set()
        """The `id` of each module and tensor that is exempt."""
        self.used_allowances: set[str] = set()
        self.left_to_others: weakref.WeakSet[Any] = weakref.WeakSet()
        """Modules that another guard watches."""
        self._departed: dict[int, GuardedModule] = {}
        """Those that live on outside the models, by the `id` of their reference. Their slots must let go too."""
        self.is_stale = True
        self.on_freed: weakref.WeakMethod[Callable[[], None]] | None = None
        self._forget = functools.partial(_forget, weakref.ref(self))

    @property
    def models(self) -> list[Any]:
        return [model for reference in self._models if (model := reference()) is not None]

    def set_models(self, models: Iterable[Any]) -> None:
        self._models = [weakref.ref(model) for model in models]
        self.is_stale = True

    def refresh(self) -> None:
        """A slot that is still there keeps what is known of it."""
        self.is_stale = False
        models = self.models
        named: dict[int, tuple[str, Any, str]] = {}
        for model in models:
            model_name = type(innermost(model)).__name__
            for name, module in walk(model):
                named.setdefault(id(module), (name, module, model_name))
        self.allowed = {identity for model in models for identity in self._allowed_in(model)}
        for module in self.left_to_others:
            self.allowed |= {id(module), *(id(tensor) for _, _, tensor in own_tensors("", module))}
        parts: dict[int, GuardedModule] = {}
        self.by_tensor = {}
        for identity, (name, module, model_name) in named.items():
            part = self.parts.get(identity)
            if part is None or part.module() is not module:
                part = GuardedModule(name, weakref.KeyedRef(module, self._forget, identity))
            parts[identity] = part
            part.model = model_name
            self._describe(part, name, module, named.keys())
        gone = (part for identity, part in self.parts.items() if identity not in parts and part.module() is not None)
        self._departed.update((id(part.module), part) for part in gone)
        self.parts = parts
        self.slots = list(self.by_tensor.values())

    def _describe(self, part: GuardedModule, name: str, module: Any, watched: Any) -> None:
        def is_strict(mark: Any) -> bool:
            # Beside its original, a copy is an average or a teacher, and is there to be changed.
            return bool(mark) and (mark.owner == id(module) or mark.owner not in watched)

        lock, declaration = lock_of(module), declaration_of(module)
        part.name = real_names(name, None)[0]
        part.lock = lock if is_strict(lock) and id(module) not in self.allowed else None
        places = declaration.places if declaration and is_strict(declaration) else {}
        known, part.slots = part.slots, {}
        for key, kind, tensor in own_tensors("", module):
            is_parameter = kind == "parameter"
            if id(tensor) in self.allowed or not (is_parameter or key in places):
                continue
            store = vars(module)["_parameters" if is_parameter else "_buffers"]
            slot = known.get(key) or Slot("", part.module, None, key, tensor.requires_grad, is_parameter)
            slot.name, slot.declared_at = f"{name}.{key}" if name else key, places.get(key) or _flat_place(tensor)
            slot.model = part.model
            slot.store = store if isinstance(store, dict) else _ScriptStore(store)
            part.slots[key] = slot
            first = self.by_tensor.setdefault(id(tensor), slot)
            first.declared_at = first.declared_at or slot.declared_at

    def _allowed_in(self, model: Any) -> Iterator[int]:
        """Patterns are tried inside each wrapper too, since a framework may add one after they were written."""
        while self._allow and model is not None:
            selector = Selector(take_tree(model, Identities()), tags_of(model))
            names: set[str] = set()
            for pattern in self._allow:
                selection = selector.select([pattern])
                names |= selection.covered
                if not selection.misses:
                    self.used_allowances.add(pattern)
            for path, module in walk(model):
                tensors = [id(tensor) for name, _, tensor in own_tensors(path, module) if name in names]
                yield from tensors
                if path in names or (tensors and len(tensors) == len(list(own_tensors("", module)))):
                    yield id(module)
            model = unwrapped(model)


def _forget(inventory: "weakref.ref[Inventory]", reference: Any) -> None:
    if (alive := inventory()) is None:
        return
    part = alive._departed.pop(id(reference), None) or alive.parts.get(reference.key)
    if part and part.module is reference:
        alive.is_stale = True
        for slot in part.slots.values():
            slot.let_go()
        if alive.on_freed and (listener := alive.on_freed()):
            listener()


def _flat_place(tensor: Any) -> Location | None:
    """FSDP merges parameters into a flat one, which is as frozen as all of them."""
    merged = getattr(tensor, "_param_infos", ())
    places = [getattr(declaration_of(each.module), "places", {}).get(each.param_name) for each in merged]
    return places[0] if places and all(places) else None
