"""Replacements of attributes that can be taken back."""

import functools
from collections.abc import Callable
from typing import Any

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any, Any]] = []

    @property
    def are_in_place(self) -> bool:
        return bool(self._made)

    def put(self, owner: Any, name: str, value: Any) -> None:
        self._made.append((owner, name, vars(owner).get(name, _ABSENT), value))
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the original function before the call's own arguments."""
        original = getattr(owner, name)
        self.put(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    def undo(self) -> None:
        """What the job has since patched itself is left as it is."""
        while self._made:
            owner, name, original, value = self._made.pop()
            if vars(owner).get(name) is value:
                delattr(owner, name) if original is _ABSENT else setattr(owner, name, original)
