"""Measures which of the tensors in the optimizers have moved, by a checksum from before their first step."""

import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

from freezelint.names.folding import fold
from freezelint.probes.snapshot import Identities, own_tensors, size_of
from freezelint.records.tree import lineage
from freezelint.runtime.checksum import Comparison, checksum
from freezelint.runtime.flat_parameters import real_names
from freezelint.runtime.inventory import Inventory, Slot
from freezelint.runtime.moves import held_by

Name = tuple[str, str]
"""Of the model, and of the parameter or part in it."""
_OUTCOMES = ("moved", "still", "unmeasured", "unoptimized", "frozen", "unsaved")
_OUTSIDE = "tensors outside any model"
_MOST_MEASURED = 200_000
"""A job may make new parameters for each batch."""


@dataclass(eq=False, slots=True)
class _Measured:
    slot: Slot | None
    """None for a tensor that is exempt from the guard, or lies outside any model, as a prompt may."""
    identity: int
    names: list[Name]
    size: int
    form: tuple[Any, ...]
    checksum: Any


@dataclass
class _Progress:
    """Of one optimizer."""

    waiting: dict[int, _Measured]
    """By the position in the optimizer of each tensor that has not been seen to move."""
    known: set[int]
    steps: int = 0
    slots: list[Slot] | None = None
    size: int = 0


class Movement:
    def __init__(self, inventory: Inventory, identities: Identities) -> None:
        self._inventory, self._identities = inventory, identities
        self._optimizers: weakref.WeakKeyDictionary[Any, _Progress] = weakref.WeakKeyDictionary()
        self._by_slot: dict[Slot, _Measured] = {}
        self._outcomes: dict[_Measured, str] = {}
        self._sizes: dict[tuple[Name, ...], int] = {}
        """Of every parameter of the models. FSDP1 gives several one tensor."""
        self._trainable: set[Name] = set()
        """At some step."""
        self._names_by_id: dict[int, list[Name]] = {}
        self._listed: list[Slot] | None = None
        self._pending: list[tuple[Comparison, list[_Measured]]] = []

    def before_step(self, optimizer: Any) -> None:
        progress = self._optimizers.setdefault(optimizer, _Progress({}, set()))
        size = sum(len(group["params"]) for group in optimizer.param_groups)
        # The inventory makes a new list whenever a flag or a model has changed.
        if progress.slots is not self._inventory.slots or progress.size != size:
            progress.slots, progress.size = self._inventory.slots, size
            if self._listed is not self._inventory.slots:
                self._list_parameters()
            self._take_checksums(optimizer, progress)

    def _take_checksums(self, optimizer: Any, progress: _Progress) -> None:
        for position, tensor in enumerate(held_by(optimizer)):
            if position in progress.known or not (tensor.requires_grad or tensor.grad is not None):
                continue
            if len(self._outcomes) >= _MOST_MEASURED:
                continue
            progress.known.add(position)
            progress.steps = 0
            slot = self._inventory.by_tensor.get(id(tensor))
            measured = self._by_slot.get(slot) if slot else None
            if measured is None:
                names, identity = self._names_by_id.get(id(tensor), []), self._identities.of(tensor)
                measured = _Measured(slot, identity, names, size_of(tensor)[0], _form(tensor), checksum(tensor))
                self._outcomes[measured] = "unmeasured"
            if slot:
                self._by_slot[slot], slot.is_measured = measured, measured.checksum is not None
            progress.waiting[position] = measured

    def _list_parameters(self) -> None:
        """Also those that are exempt from the guard, and so have no slot."""
        self._listed, self._names_by_id = self._inventory.slots, {}
        for part in self._inventory.parts.values():
            module = part.module()
            for name, kind, tensor in own_tensors(part.name, module) if module is not None else ():
                if kind == "parameter" and id(tensor) not in self._names_by_id:
                    names = self._names_by_id[id(tensor)] = [(part.model, each) for each in real_names(name, tensor)]
                    self._sizes[tuple(names)] = size_of(tensor)[0]
                    self._trainable.update(names if tensor.requires_grad else ())

    def after_step(self, optimizer: Any) -> None:
        """Nearly all move in their first two steps. The rest are read again at steps 4, 8, 16 and so on."""
        if self._pending:
            self._collect(wait=False)
        progress = self._optimizers.get(optimizer)
        if progress is None or not progress.waiting:
            return
        progress.steps += 1
        if progress.steps & (progress.steps - 1) == 0:
            tensors = held_by(optimizer)
            waiting = progress.waiting.items()
            progress.waiting = {at: each for at, each in waiting if each.checksum is not None and at < len(tensors)}
            self._compare({each: _reading(each, tensors[at]) for at, each in progress.waiting.items()})
            self._collect(wait=False)

    def finish(self) -> None:
        """Only now can a tensor be said to have stayed still."""
        self._collect(wait=True)
        now: dict[_Measured, Any] = {}
        for optimizer, progress in self._optimizers.items():
            tensors = held_by(optimizer)
            now |= {each: _reading(each, tensors[at]) for at, each in progress.waiting.items() if at < len(tensors)}
        for slot, measured in self._by_slot.items():
            if now.get(measured) is None:
                is_gone = slot.parting is not None and slot.parting[0] == measured.form[0]
                now[measured] = slot.parting[1] if slot.parting and is_gone else _reading(measured, slot.tensor())
            slot.is_measured = False  # Or it would be read once more as the interpreter exits.
        for measured in self._compare(now):
            self._outcomes[measured] = "still"
        self._collect(wait=True)

    def _compare(self, now: dict[_Measured, Any]) -> list[_Measured]:
        asked = [each for each, value in now.items() if value is not None and each.checksum is not None]
        if asked:
            self._pending.append((Comparison([(each.checksum, now[each]) for each in asked]), asked))
        return asked

    def _collect(self, wait: bool) -> None:
        while self._pending and (wait or self._pending[0][0].is_ready()):
            comparison, asked = self._pending.pop(0)
            for measured in map(asked.__getitem__, comparison.differing()):
                self._outcomes[measured], measured.checksum = "moved", None
                if measured.slot:
                    measured.slot.is_measured = False

    def account(self, saved: set[int]) -> dict[str, Any]:
        """For each outcome: how many tensors and parameters have it, and the parts that they make up.

        `saved` has the identity of each tensor that some save held.
        """
        entries: dict[str, list[tuple[list[Name], int]]] = {outcome: [] for outcome in _OUTCOMES}
        for measured, outcome in self._outcomes.items():
            # FSDP leaves a rank with empty shards of some parameters.
            if measured.size:
                entries[outcome].append((measured.names, measured.size))
            if measured.size and measured.names and outcome == "moved" and measured.identity not in saved:
                entries["unsaved"].append((measured.names, measured.size))
        trained = {name for measured in self._outcomes for name in measured.names}
        for names, size in self._sizes.items():
            if size and trained.isdisjoint(names):
                entries["frozen" if self._trainable.isdisjoint(names) else "unoptimized"].append(([*names], size))
        total = _counted_by_part({name for names in self._sizes for name in names})
        return {
            outcome: {
                "tensors": len(same),
                "parameters": sum(size for _, size in same),
                "parts": _parts([name for names, _ in same for name in names], total)
                + [_OUTSIDE] * any(not names for names, _ in same),
            }
            for outcome, same in entries.items()
        }


def _parts(names: list[Name], total: Counter[Name]) -> list[str]:
    """The fewest modules and parameters that cover exactly these."""
    inside, has_several_models = _counted_by_part(set(names)), sum(not part for _, part in total) > 1
    found = []
    for model, name in names:
        top = next(each for each in reversed(lineage(name)) if inside[model, each] >= total[model, each])
        found.append(f"all of {model}" if not top else f"{model}.{top}" if has_several_models else top)
    return fold(found)


def _counted_by_part(names: set[Name]) -> Counter[Name]:
    return Counter((model, part) for model, name in names for part in lineage(name))


def _form(tensor: Any) -> tuple[Any, ...]:
    return tensor.dtype, type(tensor), size_of(tensor)


def _reading(measured: _Measured, tensor: Any) -> Any:
    """None if it need not be read, or has been converted or gathered from its shards."""
    is_comparable = measured.checksum is not None and tensor is not None and _form(tensor) == measured.form
    return checksum(tensor) if is_comparable else None
