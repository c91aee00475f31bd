"""What a freeze leaves on a module. It lives there, and not on tensors, since FSDP and loading replace those.

Pickles of whole models refer to `Declaration` and `EvalLock` by this path, and hold their attributes.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from freezelint.locations import Location
from freezelint.probes.snapshot import own_tensors, walk

_ATTRIBUTE = "_freezelint_frozen"

listeners: list[Callable[[set[int]], None]] = []
"""Called just before an unfreeze, with the `id` of each tensor that it releases, and after any change with none."""


def announce(released: set[int]) -> None:
    for listener in list(listeners):
        listener(released)


@dataclass
class Declaration:
    owner: int
    """The `id` of the module that was frozen, by which a copy of it is told apart."""
    places: dict[str, Location] = field(default_factory=dict)
    """The line that froze each of the module's own tensors, by attribute name."""
    was_trainable: dict[str, bool] = field(default_factory=dict)
    """For the parameters among them."""


def declaration_of(module: Any) -> Declaration | None:
    return vars(module).get(_ATTRIBUTE)


def declare(module: Any, key: str, place: Location, was_trainable: bool | None = None) -> None:
    declaration = vars(module).setdefault(_ATTRIBUTE, Declaration(id(module)))
    declaration.owner, declaration.places[key] = id(module), place
    if was_trainable is not None:
        declaration.was_trainable.setdefault(key, was_trainable)


def release(module: Any, key: str) -> bool | None:
    """Whether the parameter was trainable before its freeze. None if freezelint did not freeze it."""
    declaration = declaration_of(module)
    if declaration is None:
        return None
    declaration.places.pop(key, None)
    if not declaration.places:
        del vars(module)[_ATTRIBUTE]
    return declaration.was_trainable.pop(key, None)


def caller() -> Location:
    """The innermost line outside freezelint."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("freezelint."):
        frame = frame.f_back
    return Location.of_line(frame.f_code.co_filename, frame.f_lineno)


class EvalLock:
    """Takes the place of a module's `train`. Unlike a closure, it follows its module through deepcopy and pickle."""

    def __init__(self, module: Any, place: Location, recursive: bool) -> None:
        self.module, self.place, self.recursive = module, place, recursive
        self.owner = id(module)
        self.replaced = vars(module).get("train")
        self.wanted: bool = module.training
        """The mode that the module would be in without the lock."""

    def __call__(self, mode: bool = True) -> Any:
        module = self.module
        parts = [part for _, part in walk(module)] if mode else []
        if mode and _has_lapsed(parts):
            self._set(mode)
            for part in parts:
                if lock_of(part) and not any(True for _ in part.parameters()):
                    part.training = True
        elif mode and self.recursive and not any(map(_has_trainable, parts)):
            # Passing False down also holds the layers that replaced locked ones, as SyncBatchNorm does.
            self._set(False)
            for lock in filter(None, map(lock_of, parts)):
                lock.wanted = True
        else:
            self._set(mode)
            module.training = False
        self.wanted = mode
        return module

    def _set(self, mode: bool) -> None:
        if self.replaced:
            self.replaced(mode)
        else:
            type(self.module).train(self.module, mode)


def _has_trainable(module: Any) -> bool:
    return any(kind == "parameter" and tensor.requires_grad for _, kind, tensor in own_tensors("", module))


def _has_lapsed(parts: list[Any]) -> bool:
    """Whether plain `requires_grad` has undone the freeze, so that a lock would train the part in eval mode."""
    has_any = False
    for part in parts:
        declaration = declaration_of(part)
        for key, _, tensor in own_tensors("", part) if declaration else ():
            if declaration and key in declaration.was_trainable:
                if not tensor.requires_grad:
                    return False
                has_any = True
    return has_any


def lock_of(module: Any) -> EvalLock | None:
    found = vars(module).get("train")
    return found if isinstance(found, EvalLock) else None


def lock(modules: list[Any], place: Location, recursive: bool) -> None:
    for module in modules:
        if existing := lock_of(module):
            existing.owner = id(module)
            existing.recursive |= recursive
        else:
            vars(module)["train"] = EvalLock(module, place, recursive)
    for module in modules:
        module.training = False


def unlock(module: Any) -> None:
    if found := lock_of(module):
        del vars(module)["train"]
        if found.replaced:
            vars(module)["train"] = found.replaced
        module.training = found.wanted
