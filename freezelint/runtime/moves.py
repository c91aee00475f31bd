"""Catches an optimizer moving a frozen parameter (FZ401), however it was frozen."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from operator import itemgetter
from typing import Any

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.optimizer_groups import groups_of, steps_copies
from freezelint.runtime.checksum import Comparison, checksum, parts_of
from freezelint.runtime.inventory import Inventory, Slot, names_of
from freezelint.runtime.violations import Violation, brief_list, new_by_place

_START = itemgetter(0)
_STEPS_TO_TEST_AT = (0, 3, 63, 1023)
"""When an optimizer that is not torch's own is tested for moving parameters that have no gradient."""
_ADVICE = {
    "zeroed": (
        "zero_grad(set_to_none=False) kept its old gradient as zeros, "
        "so {optimizer} still applies momentum and weight decay",
        "set its .grad to None when freezing it, or use freezelint.freeze, which does",
    ),
    "stale": (
        "it still has a gradient from before the freeze, and {optimizer} applies it",
        "set its .grad to None when freezing it, or use freezelint.freeze, which does",
    ),
    "alias": (
        "{optimizer} trains a tensor that shares its memory, such as one made from its .data",
        "give the trained tensor a copy, with .clone()",
    ),
    "flat": (
        "it was trainable when DeepSpeed took over {optimizer}, so momentum and weight decay still reach it",
        "freeze it before deepspeed.initialize or Trainer.train, or start a new engine for each stage",
    ),
    "blind": (
        "{optimizer} also changes the parameters that have no gradient",
        "leave frozen parameters out of the optimizer",
    ),
}


@dataclass
class Holding:
    """What one optimizer has to do with the tensors under guard."""

    size: int
    slots: list[Slot]
    aliased: list[Slot] = field(default_factory=list)
    steps: int = 0
    harmless: int = 0
    """Steps in which it could have moved a frozen tensor and did not."""
    doubtful: "_Move | None" = None


@dataclass
class _Move:
    slots: list[Slot]
    cause: str
    step: int
    optimizer: str
    place: Location
    gradients: list[Any] = field(default_factory=list)
    """Their checksums."""
    trains_others: bool = True


def held_by(optimizer: Any) -> list[Any]:
    return [tensor for group in groups_of(optimizer) for tensor in group["params"]]


def _extents(tensor: Any) -> list[tuple[int, int]]:
    return [(start := part.data_ptr(), start + part.nbytes) for part in parts_of(tensor)]


class FrozenMemory:
    """Where the frozen tensors lie, in the order of their addresses."""

    def __init__(self, slots: list[Slot]) -> None:
        frozen = (
            (slot, tensor) for slot in slots if (tensor := slot.tensor()) is not None and not tensor.requires_grad
        )
        self._extents = sorted(((*each, slot) for slot, tensor in frozen for each in _extents(tensor)), key=_START)
        self._furthest_ends = list(accumulate((end for _, end, _ in self._extents), max))

    def overlapping(self, tensor: Any) -> Iterator[Slot]:
        for start, end in _extents(tensor):
            index = bisect.bisect_left(self._extents, end, key=_START) - 1
            while index >= 0 and self._furthest_ends[index] > start:
                if self._extents[index][1] > start:
                    yield self._extents[index][2]
                index -= 1


def survey(optimizer: Any, inventory: Inventory, memory: FrozenMemory, earlier: Holding | None) -> Holding:
    tensors = held_by(optimizer)
    slots = [slot for tensor in tensors if (slot := inventory.by_tensor.get(id(tensor)))]
    holding = earlier or Holding(0, [])
    holding.size, holding.slots = len(tensors), slots
    overlapped = (slot for tensor in tensors if tensor.requires_grad for slot in memory.overlapping(tensor))
    holding.aliased = [slot for slot in overlapped if not getattr(slot.tensor(), "requires_grad", True)]
    return holding


class Moves:
    def __init__(self, inventory: Inventory, frozen_at: Callable[[Slot], Location | None]) -> None:
        self._inventory, self._frozen_at = inventory, frozen_at
        self._suspects: list[tuple[Slot, str, Any]] = []
        self._pending: list[tuple[Comparison, list[tuple[Slot, str]], Holding, _Move]] = []

    def before(self, optimizer: Any, holding: Holding, has_closure: bool) -> None:
        """In an ordinary step there is no suspect, and nothing is read."""
        with_gradients = [each for group in groups_of(optimizer) for each in group["params"] if each.grad is not None]
        suspects = {
            slot: "stale"
            for tensor in with_gradients
            if (slot := self._inventory.by_tensor.get(id(tensor))) and not slot.trainable and slot.tensor() is tensor
        }
        for slot in holding.aliased:
            suspects.setdefault(slot, "alias")
        # What a closure does, such as updating a moving average, would be blamed on the optimizer.
        is_custom = not type(optimizer).__module__.startswith("torch.") and not has_closure
        # One that holds only frozen tensors is there to change them, as a moving average is.
        if is_custom and holding.steps in _STEPS_TO_TEST_AT and any(slot.trainable for slot in holding.slots):
            suspects = dict.fromkeys((slot for slot in holding.slots if not slot.trainable), "blind") | suspects
        # Where all of them are frozen, that came between the backward pass and the step, as in StyleGAN's loop.
        if steps_copies(optimizer) and any(slot.trainable for slot in holding.slots):
            suspects = dict.fromkeys((slot for slot in holding.slots if not slot.trainable), "flat")
        self._suspects = [
            (slot, cause, checksum(slot.tensor()))
            for slot, cause in suspects.items()
            if not slot.trainable and not slot.is_broken and (slot.declared_at or not slot.steps_frozen)
        ]

    @property
    def suspects(self) -> list[Slot]:
        """The frozen slots that the step under way may move."""
        return [slot for slot, _, _ in self._suspects]

    def after(self, optimizer: Any, holding: Holding, step: int) -> list[Violation]:
        found = self._settle(holding) if holding.doubtful else []
        suspects = [each for each in self._suspects if self._is_still_suspect(*each[:2])]
        self._suspects = []
        if suspects:
            comparison = Comparison([(before, checksum(slot.tensor())) for slot, _, before in suspects])
            move = _Move([], "", step, type(optimizer).__name__, flags.here())
            self._pending.append((comparison, [each[:2] for each in suspects], holding, move))
        return found + self._collect(wait=bool(suspects) and holding.harmless < 4) if self._pending else found

    def conclude(self, holdings: list[Holding]) -> list[Violation]:
        found = self._collect(wait=True)
        for holding in holdings:
            move, holding.doubtful = holding.doubtful, None
            if move and move.trains_others:
                found += self._report(
                    move, [slot for slot in move.slots if not slot.trainable and not slot.steps_frozen]
                )
        return found

    def _is_still_suspect(self, slot: Slot, cause: str) -> bool:
        """A closure may have unfrozen it, or cleared its gradient."""
        tensor = slot.tensor()
        if tensor is None or tensor.requires_grad or (slot.steps_frozen and not slot.declared_at):
            return False
        return cause != "stale" or tensor.grad is not None

    def _collect(self, wait: bool) -> list[Violation]:
        found: list[Violation] = []
        while self._pending and (wait or self._pending[0][0].is_ready()):
            comparison, suspects, holding, move = self._pending.pop(0)
            moved: dict[str, list[Slot]] = defaultdict(list)
            for index in comparison.differing():
                moved[suspects[index][1]].append(suspects[index][0])
            holding.harmless += not moved
            for cause, slots in moved.items():
                found += self._judge(holding, _Move(slots, cause, move.step, move.optimizer, move.place))
        return found

    def _judge(self, holding: Holding, move: _Move) -> list[Violation]:
        gradients = [getattr(slot.tensor(), "grad", None) for slot in move.slots]
        parts = [part for gradient in gradients if gradient is not None for part in parts_of(gradient)]
        if move.cause == "stale" and parts and not any(part.any() for part in parts):
            move.cause = "zeroed"
        if move.cause != "stale" or any(slot.declared_at for slot in move.slots):
            return self._report(move, move.slots)
        # StyleGAN's loop freezes a network between its backward pass and its step. The next step tells the two apart.
        move.gradients = [None if gradient is None else checksum(gradient) for gradient in gradients]
        move.trains_others = any(slot.trainable for slot in holding.slots)
        holding.doubtful = move
        return []

    def _settle(self, holding: Holding) -> list[Violation]:
        move, holding.doubtful = holding.doubtful, None
        assert move
        gradients = [getattr(slot.tensor(), "grad", None) for slot in move.slots]
        now = [None if gradient is None else checksum(gradient) for gradient in gradients]
        renewed = [gradients[index] for index in Comparison(list(zip(move.gradients, now, strict=True))).differing()]
        # Clipping rescales a stale gradient too, so a new one counts only if the flag was seen to flip for it.
        is_fresh = any(part.any() for gradient in renewed for part in parts_of(gradient))
        if is_fresh and (not move.trains_others or any(flags.has_toggled(slot.tensor()) for slot in move.slots)):
            for slot in holding.slots:
                if not slot.trainable and getattr(slot.tensor(), "grad", None) is not None:
                    slot.toggles = slot.steps_frozen = True
        return self._report(move, [slot for slot in move.slots if not slot.trainable and not slot.steps_frozen])

    def _report(self, move: _Move, slots: list[Slot]) -> list[Violation]:
        found = []
        for place, same in new_by_place(slots, "FZ401", lambda slot: self._frozen_at(slot) or move.place):
            names = names_of(same)
            is_known = place != move.place
            cause, remedy = (text.format(optimizer=move.optimizer) for text in _ADVICE[move.cause])
            stepping = f"the optimizer at {move.place}" if is_known else "the optimizer"
            message = (
                f"{brief_list(names)}, frozen{' here' * is_known}, changed at step {move.step}: {stepping} moved it"
            )
            notes, related = [cause, remedy], [move.place]
            found.append(Violation("FZ401", place, message, notes, related=related, names=names, step=move.step))
        return found
