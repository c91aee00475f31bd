"""What a freeze leaves on a module. It lives there, and not on tensors, since FSDP and loading replace those.

Pickles of whole models refer to `Declaration` by this path, and hold its attributes.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from freezelint.locations import Location

ATTRIBUTE = "_freezelint_frozen"

Event = Literal["releasing", "released", "frozen"]
listeners: list[Callable[[Event, set[int]], None]] = []
"""Called before and after an unfreeze and after a freeze, with the `id` of each tensor concerned."""


def announce(event: Event, tensors: set[int]) -> None:
    for listener in list(listeners):
        listener(event, tensors)


@dataclass
class Declaration:
    owner: int
    """The `id` of the module that was frozen, by which a copy of it is told apart."""
    places: dict[str, Location] = field(default_factory=dict)
    """The line that froze each of the module's own tensors, by attribute name."""
    was_trainable: dict[str, bool] = field(default_factory=dict)
    """For the parameters among them."""


def declaration_of(module: Any) -> Declaration | None:
    return vars(module).get(ATTRIBUTE)


def declare(module: Any, key: str, place: Location, was_trainable: bool | None = None) -> None:
    declaration = vars(module).setdefault(ATTRIBUTE, Declaration(id(module)))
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
        del vars(module)[ATTRIBUTE]
    return declaration.was_trainable.pop(key, None)


def caller() -> Location:
    """The innermost line outside freezelint."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("freezelint."):
        frame = frame.f_back
    return Location.of_line(frame.f_code.co_filename, frame.f_lineno)
