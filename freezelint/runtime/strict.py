"""Holds a freeze that was declared through freezelint: no bit of it may change (FZ401), nor may it lapse (FZ402)."""

import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from freezelint.locations import Location
from freezelint.runtime import flags
from freezelint.runtime.checksum import Comparison, checksum, cost_of, parts_of
from freezelint.runtime.inventory import Inventory, Part, Slot
from freezelint.runtime.violations import Violation, brief_list, new_by_place, when

_SHARE_OF_TIME = 0.002
"""What checksums may take of the host's time."""
_LEAST_A_STEP = 2
_LEAST_BYTES_A_STEP = 1 << 19
_BYTES_A_SECOND = {"cpu": 10e6}
_ACCELERATOR_BYTES_A_SECOND = 500e6
"""Under 0.2% of the rate at which each reads. An accelerator's time does not show on the host's clock."""
_UNSEEN = (
    "it was written in a way that autograd does not see: through .data, a NumPy view or a tensor that shares its memory"
)


def _plain_signal(tensor: Any) -> tuple[Any, ...]:
    return id(tensor), tensor._version, tensor.data_ptr()


def _any_signal(tensor: Any) -> tuple[Any, ...]:
    """A sharded tensor and its shard each count their own versions. An inference tensor counts none."""
    parts = parts_of(tensor)
    versions = [each._version for each in (tensor, *parts) if parts and not each.is_inference()]
    return id(tensor), versions, [part.data_ptr() for part in parts]


def _is_sharded(tensor: Any) -> bool:
    return any(hasattr(tensor, mark) for mark in ("_local_tensor", "_fsdp_flattened", "_param_infos", "ds_id"))


@dataclass(eq=False, slots=True)
class _Seal:
    """What a frozen tensor was like when it came under guard."""

    slot: Slot
    read: Callable[[Any], tuple[Any, ...]]
    signal: tuple[Any, ...]
    checksum: Any
    form: tuple[Any, ...]
    is_sharded: bool
    cost: int
    intact_at: int
    is_adapted: bool
    """Merging an adapter will rewrite it."""
    false_alarms: int = 0


def _form(tensor: Any) -> tuple[Any, ...]:
    return () if nn.parameter.is_lazy(tensor) else _shared(tensor.dtype, tensor.shape)


@lru_cache(maxsize=1024)
def _shared(*values: Any) -> tuple[Any, ...]:
    """Layers repeat, and one tuple can serve them all."""
    return values


def _reader(tensor: Any) -> Callable[[Any], tuple[Any, ...]]:
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and parts_of(tensor) and not tensor.is_inference()
    return _plain_signal if is_plain else _any_signal


class StrictFreezes:
    def __init__(self, inventory: Inventory, sees_exports: bool) -> None:
        """With `sees_exports`, the guard outlasts training, and sees a model being converted or merged for release."""
        self._inventory, self._sees_exports = inventory, sees_exports
        self._seals: dict[Slot, _Seal] = {}
        self._locked: list[Part] = []
        self._queue: deque[_Seal] = deque()
        self._pending: deque[tuple[Comparison, list[tuple[_Seal, str]], int]] = deque()
        self._changes: list[tuple[_Seal, str, int]] = []
        self._credit = 0.0
        self._seconds_each = 1e-3
        self._last_turn = time.perf_counter()
        self.step = 0

    def refresh(self) -> None:
        present = set(self._inventory.slots)
        self._ask([seal for slot, seal in self._seals.items() if slot.declared_at and slot not in present], True)
        declared = (slot for slot in self._inventory.slots if slot.declared_at and "FZ401" not in slot.reported)
        self._seals = {slot: self._seals.get(slot) or self._seal(slot) for slot in declared}
        waiting = dict.fromkeys([*self._queue, *self._seals.values()])
        self._queue = deque(seal for seal in waiting if self._seals.get(seal.slot) is seal)
        self._locked = [part for part in self._inventory.parts.values() if part.locked_at and not part.is_reported]

    def _seal(self, slot: Slot) -> _Seal:
        tensor = slot.tensor()
        read = _reader(tensor)
        return _Seal(
            slot,
            read,
            read(tensor),
            checksum(tensor),
            _form(tensor),
            _is_sharded(tensor),
            cost_of(tensor),
            intact_at=self.step,
            is_adapted=".base_layer." in slot.name,
        )

    def glance(self) -> list[Violation]:
        """The cheap signals of every tensor. Only one that gives a signal is read."""
        stirred, thawed = [], []
        for slot, seal in self._seals.items():
            tensor = slot.store.get(slot.key)
            if tensor is None:
                continue
            if tensor.requires_grad:
                thawed.append(slot)
            elif id(tensor) != seal.signal[0] or seal.read(tensor) != seal.signal:
                stirred.append(seal)
        awake = [part for part in self._locked if (module := part.module()) is not None and module.training]
        found = [*self._thawed(thawed), *self._awake(awake, bool(thawed))] if thawed or awake else []
        if stirred:
            # One that often signals for nothing, as under offloading, is not worth a wait for the device each time.
            is_urgent = any(seal.false_alarms < 2 for seal in stirred)
            found += self._verify(stirred, wait=is_urgent)
        return found

    def take_turn(self) -> list[Violation]:
        """Checksums the next few tensors: as many as the time since the last step pays for."""
        if not self._queue:
            return self._answers(wait=False)
        now = time.perf_counter()
        elapsed, self._last_turn = min(now - self._last_turn, 5), now
        head = self._queue[0].checksum
        rate = _BYTES_A_SECOND.get(head.device.type if head is not None else "cpu", _ACCELERATOR_BYTES_A_SECOND)
        self._credit += max(_LEAST_BYTES_A_STEP, elapsed * rate)
        due = []
        for _ in range(min(len(self._queue), max(_LEAST_A_STEP, int(elapsed * _SHARE_OF_TIME / self._seconds_each)))):
            if self._queue[0].cost > self._credit:
                break
            self._credit -= self._queue[0].cost
            due.append(self._queue[0])
            self._queue.rotate(-1)
        else:
            self._credit = 0
        found = self._verify(due, wait=False)
        if due:
            self._seconds_each += (max(time.perf_counter() - now, 1e-5) / len(due) - self._seconds_each) / 4
        return found

    def conclude(self) -> list[Violation]:
        found = [] if self._sees_exports else self.glance()
        self._ask(list(self._seals.values()), is_last=True)
        return found + self._answers(wait=True)

    def verify_all(self, tensors: set[int] | None = None) -> list[Violation]:
        """`tensors`, by `id`, narrows it down."""
        seals = [seal for seal in self._seals.values() if tensors is None or id(seal.slot.tensor()) in tensors]
        return self._verify(seals, wait=True)

    def _verify(self, seals: list[_Seal], wait: bool) -> list[Violation]:
        self._ask(seals, is_last=False)
        return self._answers(wait)

    def _ask(self, seals: list[_Seal], is_last: bool) -> None:
        asked, pairs = [], []
        for seal in seals:
            tensor, parting = seal.slot.tensor(), seal.slot.parting
            dtype = parting[0] if parting else getattr(tensor, "dtype", None)
            is_export = is_last and self._sees_exports and (seal.is_adapted or (dtype,) != seal.form[:1])
            if seal.slot.reported or is_export:
                continue
            if parting and is_last and not seal.is_sharded:
                asked.append((seal, _UNSEEN))
                pairs.append((seal.checksum, parting[1]))
            elif tensor is not None and self._is_comparable(seal, tensor):
                cause = self._cause(seal, tensor)
                if _form(tensor) != seal.form:
                    self._changes.append((seal, cause, self.step))
                    continue
                asked.append((seal, cause))
                pairs.append((seal.checksum, checksum(tensor)))
                seal.false_alarms += cause != _UNSEEN
                seal.read = _reader(tensor)
                seal.signal = seal.read(tensor)
        if asked:
            self._pending.append((Comparison(pairs), asked, self.step))

    def _answers(self, wait: bool) -> list[Violation]:
        changed, self._changes = self._changes, []
        while self._pending and (wait or self._pending[0][0].is_ready()):
            comparison, asked, step = self._pending.popleft()
            differing = set(comparison.differing())
            for index, (seal, cause) in enumerate(asked):
                if index in differing:
                    changed.append((seal, cause, step))
                else:
                    seal.intact_at = step
        return list(self._changed(changed)) if changed else []

    def _is_comparable(self, seal: _Seal, tensor: Any) -> bool:
        """Sharding, offloading and lazy modules put other tensors in a weight's place without changing it."""
        if not parts_of(tensor):
            return False
        is_sharded = _is_sharded(tensor)
        if seal.is_sharded and (not is_sharded or _form(tensor) != seal.form):
            return False
        is_cast_by_fsdp = not seal.slot.is_parameter and self.step <= 1 and _form(tensor) != seal.form and _uses_fsdp()
        if seal.checksum is None or (is_sharded and not seal.is_sharded) or is_cast_by_fsdp:
            fresh = self._seal(seal.slot)
            for name in _Seal.__slots__:
                setattr(seal, name, getattr(fresh, name))
            return False
        return True

    def _cause(self, seal: _Seal, tensor: Any) -> str:
        signal, form = seal.read(tensor) if id(tensor) == seal.signal[0] else (0,), _form(tensor)
        owner = seal.slot.owner()
        if form[0] != seal.form[0]:
            return f"it was converted from {seal.form[0]} to {form[0]}: convert the model before guarding it"
        if signal[0] != seal.signal[0]:
            return "it was replaced by another tensor, as an assignment or load_state_dict(assign=True) does"
        if form != seal.form or signal[2] != seal.signal[2]:
            return "its .data was assigned"
        if not seal.slot.is_parameter and getattr(owner, "track_running_stats", False):
            return "its norm layer ran in training mode, or a checkpoint was loaded over it"
        if signal[1] == seal.signal[1]:
            return _UNSEEN
        if getattr(owner, "max_norm", None) is not None:
            return "an embedding with max_norm rewrites the rows that it looks up, even in eval mode"
        return "it was changed in place, as by load_state_dict, a moving average or an initialiser"

    def _changed(self, changed: list[tuple[_Seal, str, int]]) -> Iterator[Violation]:
        groups: dict[str, list[Slot]] = defaultdict(list)
        since = min(seal.intact_at for seal, _, _ in changed)
        step = max(step for _, _, step in changed)
        for seal, cause, _ in changed:
            groups[cause].append(seal.slot)
        for cause, slots in groups.items():
            for place, same in new_by_place(slots, "FZ401", lambda slot: slot.declared_at or flags.here()):
                names = [slot.name for slot in same]
                moment = (
                    f"between steps {since} and {step}"
                    if cause == _UNSEEN and since < step
                    else when(step).replace("at step", "by step")
                )
                notes = [
                    f"likely cause: {cause}",
                    "if it is meant to change, call freezelint.unfreeze first, or put it in `allow`",
                ]
                yield Violation(
                    "FZ401", place, f"{brief_list(names)}, frozen here, changed {moment}", notes, names=names, step=step
                )

    def _thawed(self, slots: list[Slot]) -> Iterator[Violation]:
        for place, same in new_by_place(slots, "FZ402", lambda slot: slot.declared_at or flags.here()):
            names, flip = [slot.name for slot in same], flags.last_flip(same[0].tensor())
            cause = (
                f"{flip.via or 'the line'} at {flip.place} set requires_grad to True"
                if flip
                else "likely cause: requires_grad was set to True, or the parameter was replaced by a new one"
            )
            yield Violation(
                "FZ402",
                place,
                f"{brief_list(names)}, frozen here, became trainable {when(self.step)}",
                [cause, "if it is meant to train, call freezelint.unfreeze"],
                related=[flip.place] if flip else [],
                names=names,
                step=self.step,
            )

    def _awake(self, parts: list[Part], is_explained: bool) -> Iterator[Violation]:
        """A lock lapses once its parameters are trainable, and that has been reported."""
        groups: dict[Location, list[str]] = defaultdict(list)
        for part in parts:
            part.is_reported = True
            self._locked.remove(part)
            if part.locked_at and not is_explained:
                groups[part.locked_at].append(part.name)
        for place, names in groups.items():
            notes = [
                "likely cause: its `training` attribute was assigned, or nn.Module.train was called past its lock",
                "in training mode its dropout is active and its running statistics drift",
            ]
            message = f"{brief_list(names)}, frozen here, left eval mode {when(self.step)}"
            yield Violation("FZ402", place, message, notes, names=names, step=self.step)


def _uses_fsdp() -> bool:
    return "torch.distributed.fsdp" in sys.modules and torch.distributed.is_initialized()
