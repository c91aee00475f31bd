"""Tells where one step of training ends, in a job whose optimizers take turns."""

import weakref
from typing import Any

from freezelint.runtime.inventory import Slot


class Turns:
    """The optimizers that have stepped in the current step."""

    def __init__(self) -> None:
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._taken: set[Slot] = set()
        self._not_yet_in_taken: list[list[Slot]] = []
        """Only a new optimizer asks what has been taken, so an ordinary step does not go through the slots."""

    def __len__(self) -> int:
        return len(self._optimizers)

    def begins_a_step(self, optimizer: Any, slots: list[Slot], is_new: bool) -> bool:
        """An optimizer's second turn does, and so does a new optimizer that takes over from an earlier one."""
        begins = optimizer in self._optimizers or not self._optimizers
        if is_new and not begins:
            while self._not_yet_in_taken:
                self._taken.update(self._not_yet_in_taken.pop())
            begins = not self._taken or not self._taken.isdisjoint(slots)
        if begins:
            self._optimizers.clear()
            self._taken, self._not_yet_in_taken = set(), []
        self._optimizers.add(optimizer)
        self._not_yet_in_taken.append(slots)
        return begins
