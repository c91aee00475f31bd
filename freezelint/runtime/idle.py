"""Warns at the end of a part that was made trainable on purpose and never got a gradient (FZ403).

A part that merely was not frozen, such as a pooler that the loss does not use, is no mistake.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from freezelint.locations import Location
from freezelint.probes.optimizer_groups import groups_of, steps_copies
from freezelint.probes.snapshot import children_of, parameters_of
from freezelint.records.findings import counted
from freezelint.records.state import Change
from freezelint.records.tree import lineage
from freezelint.runtime.checksum import parts_of
from freezelint.runtime.inventory import Inventory, Slot, names_of
from freezelint.runtime.violations import Violation, brief_list, new_by_place

_MOST_GROUPS_OF_ONE = 2
"""More of them are a group for each tensor, which singles out none."""


class IdleParts:
    def __init__(self, inventory: Inventory, unfreezing: Callable[[Slot], Change | None]) -> None:
        self._inventory, self._unfreezing = inventory, unfreezing
        self._waiting: dict[Slot, Location] = {}
        """Those in an optimizer that have had no gradient yet, with the line of that optimizer."""
        self.had_gradient: set[Slot] = set()
        self._groups: dict[frozenset[Slot], None] = {}
        self._unexamined: list[Slot] = []
        self._purposes: dict[frozenset[Slot], str] = {}
        """Slots that were chosen together, and how. They are kept as such, since the model may be gone at the end."""

    def expect(self, optimizer: Any, place: Location) -> None:
        """Call when the optimizer is new, or the model has changed."""
        for group in () if steps_copies(optimizer) else groups_of(optimizer):
            held = (self._inventory.by_tensor.get(id(tensor)) for tensor in group["params"])
            # FSDP leaves a rank with empty shards of some parameters, and those get no gradient.
            slots = [slot for slot in held if slot and slot.trainable and parts_of(slot.tensor())]
            new = [slot for slot in slots if slot not in self.had_gradient and slot not in self._waiting]
            self._waiting.update(dict.fromkeys(new, place))
            self._unexamined += new
            # A rank's shards, or one tensor of a larger group, say nothing of the group.
            if new and len(slots) == sum(tensor.requires_grad for tensor in group["params"]):
                self._groups[frozenset(slots)] = None

    def note_gradients(self, held: list[Slot]) -> None:
        """Call with an optimizer's slots, when their gradients are in place."""
        waiting = self._waiting
        slots = held if len(held) < len(waiting) else waiting
        for slot in [slot for slot in slots if slot in waiting and getattr(slot.tensor(), "grad", None) is not None]:
            del waiting[slot]
            self.had_gradient.add(slot)

    def examine(self) -> None:
        """Notes why the slots that are newly left waiting were made trainable."""
        slots, self._unexamined = [slot for slot in self._unexamined if slot in self._waiting], []
        if not slots:
            return
        adapters = set(self._adapters())
        self._purposes.update((frozenset([slot]), "it is an adapter") for slot in slots if slot in adapters)
        changes = {slot: change for slot in slots if not slot.toggles and (change := self._unfreezing(slot))}
        for part in self._trainable_parts() if changes else ():
            if part[0] in changes and all(slot in changes for slot in part):
                self._purposes[frozenset(part)] = f"{changes[part[0]].place} unfreezes it"

    def _adapters(self) -> Iterator[Slot | None]:
        for part in self._inventory.parts.values():
            module = part.module()
            for name in getattr(type(module), "adapter_layer_names", ()):
                tensors = parameters_of(children_of(module).get(name))
                yield from (self._inventory.by_tensor.get(id(tensor)) for tensor in tensors)

    def _trainable_parts(self) -> list[list[Slot]]:
        """The slots of each largest module in which nothing is frozen."""
        slots = [slot for slot in self._inventory.slots if slot.is_parameter]
        with_frozen = {(slot.model, name) for slot in slots if not slot.trainable for name in lineage(slot.name)}
        parts = defaultdict(list)
        for slot in (slot for slot in slots if slot.trainable):
            tops = (name for name in reversed(lineage(slot.name)) if (slot.model, name) not in with_frozen)
            parts[slot.model, next(tops, slot.name)].append(slot)
        return list(parts.values())

    def violations(self, steps: int, step: int) -> Iterator[Violation]:
        is_one_for_each = sum(len(group) == 1 for group in self._groups) > _MOST_GROUPS_OF_ONE
        groups = [group for group in self._groups if len(group) > 1 or not is_one_for_each]
        purposes = dict.fromkeys(groups, "it has a group of its own in the optimizer") | self._purposes
        reasons = {
            slot: reason for chosen, reason in purposes.items() if self._waiting.keys() >= chosen for slot in chosen
        }
        idle = [slot for slot in self._waiting if slot in reasons and slot.trainable and not slot.reported]
        for place, slots in new_by_place(idle, "FZ403", self._waiting.__getitem__):
            names = names_of(slots)
            subject = f"{brief_list(names)} {'is' if len(names) == 1 else 'are'}"
            message = f"{subject} trainable and got no gradient in {counted(steps, 'step')}"
            notes = [
                f"{reasons[slots[0]]}, so it seems meant to train",
                "likely cause: the loss does not use it, or it runs under no_grad, behind a detach() "
                "or in a reentrant checkpoint whose inputs need no gradient",
                "if it is not meant to train, freeze it",
            ]
            yield Violation("FZ403", place, message, notes, severity="warning", names=names, step=step)
