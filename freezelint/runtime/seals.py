"""Notices when a frozen tensor changes, from cheap signals at every step and from checksums in turn."""

import sys
import time
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from freezelint.probes import flags
from freezelint.runtime import rewrites
from freezelint.runtime.checksum import Comparison, checksum, cost_of, parts_of
from freezelint.runtime.glance import Glance
from freezelint.runtime.inventory import Inventory, Slot

_SHARE_OF_TIME = 0.002
"""What checksums may take of the host's time."""
_LEAST_A_STEP = 2
_LEAST_BYTES_A_STEP = 1 << 19
_LONG_QUEUE, _SHORTEST_TURN = 256, 0.05
"""A round of so many tensors takes many steps anyway. Steps quicker than these seconds then pool their turns, since
the first checksum of a turn costs several times as much as the next."""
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
    flips: int
    """How often its flag had changed."""
    false_alarms: int = 0
    rewritten_by: rewrites.Rewrite | None = None


@dataclass
class Drift:
    """Frozen tensors that have changed for one cause. They are all declared, or all plain."""

    slots: list[Slot]
    cause: str
    intact_at: int
    step: int

    @property
    def moment(self) -> str:
        if self.cause == _UNSEEN and self.intact_at < self.step:
            return f"between steps {self.intact_at} and {self.step}"
        return f"by step {self.step}" if self.step else "before the first step"


def _form(tensor: Any) -> tuple[Any, ...]:
    return () if nn.parameter.is_lazy(tensor) else _shared(tensor.dtype, getattr(tensor, "ds_shape", tensor.shape))


@lru_cache(maxsize=1024)
def _shared(*values: Any) -> tuple[Any, ...]:
    """Layers repeat, and one tuple can serve them all."""
    return values


def _reader(tensor: Any) -> Callable[[Any], tuple[Any, ...]]:
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and parts_of(tensor) and not tensor.is_inference()
    return _plain_signal if is_plain and not hasattr(tensor, "ds_id") else _any_signal


def _needs_seal(slot: Slot) -> bool:
    if slot.is_broken or slot.tensor() is None:
        return False
    return bool(slot.declared_at) or not (slot.trainable or slot.toggles or slot.is_exempt)


def _is_cast_by_its_layer(seal: _Seal, tensor: Any) -> bool:
    """bitsandbytes' layers cast their bias to the dtype of each input, and repack their weight, through `.data`."""
    is_theirs = any(base.__module__.startswith("bitsandbytes.") for base in type(seal.slot.owner()).__mro__)
    if not is_theirs or id(tensor) != seal.signal[0]:
        return False
    return _form(tensor) != seal.form or seal.read(tensor)[2] != seal.signal[2]


class Seals:
    def __init__(self, inventory: Inventory, sees_exports: bool) -> None:
        """With `sees_exports`, the guard outlasts training, and sees a model being converted or merged for release."""
        self._inventory, self._sees_exports = inventory, sees_exports
        self._seals: dict[Slot, _Seal] = {}
        self._queue: deque[_Seal] = deque()
        self._pending: deque[tuple[Comparison, list[tuple[_Seal, str]], int]] = deque()
        self._changes: list[tuple[_Seal, str, int]] = []
        self._glance: Glance | None = None
        self._beyond_glance: list[Slot] = []
        self._restless: set[Slot] = set()
        """Those that have given a signal since the last refresh. One of them would spoil every glance."""
        self._credit, self._steps_since_turn = 0.0, 0
        self._seconds_each = 1e-3
        self._last_turn = time.perf_counter()
        self.step = 0
        inventory.on_freed = weakref.WeakMethod(self._drop_glance)

    def refresh(self) -> None:
        present = set(self._inventory.slots)
        self._ask([seal for slot, seal in self._seals.items() if slot.declared_at and slot not in present], True)
        slots = filter(_needs_seal, self._inventory.slots)
        self._seals = {slot: self._seals.get(slot) or self._seal(slot) for slot in slots}
        waiting = dict.fromkeys([*self._queue, *self._seals.values()])
        self._queue = deque(seal for seal in waiting if self._seals.get(seal.slot) is seal)
        self._glance, self._restless = None, set()
        rewrites.follow_adapter_layers()

    def forget(self, slots: list[Slot]) -> None:
        """The next refresh seals them as they are then."""
        for slot in slots:
            self._seals.pop(slot, None)

    def note_rewrite(self, slot: Slot, rewrite: rewrites.Rewrite) -> None:
        seal = self._seals.get(slot)
        if seal and seal.rewritten_by != "merge":
            seal.rewritten_by = rewrite
            if slot not in self._restless:
                self._glance = None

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
            flips=flags.count_flips(tensor),
        )

    def slots_to_look_at(self) -> list[Slot]:
        """All of them, less the frozen ones that a glance shows to be as they were."""
        if self._glance and self._glance.is_unchanged():
            return self._beyond_glance
        self._glance = None
        return self._inventory.slots

    def _drop_glance(self) -> None:
        """A module has been freed, and a glance would keep its tensors alive."""
        self._glance = None

    def _prepare_glance(self) -> None:
        signals = {
            slot: seal.signal
            for slot, seal in self._seals.items()
            if seal.read is _plain_signal
            and type(slot.store) in (dict, OrderedDict)
            and slot.key in slot.store
            and not (slot.trainable or slot.toggles or slot in self._restless)
        }
        self._glance = Glance(signals)
        self._beyond_glance = [slot for slot in self._inventory.slots if slot not in signals]

    def check_versions(self, slots: list[Slot]) -> list[Drift]:
        """The cheap signals of each tensor. Only one that gives a signal is read."""
        stirred = []
        for slot in slots:
            seal = self._seals.get(slot)
            if seal is None or (tensor := slot.store.get(slot.key)) is None or tensor.requires_grad:
                continue
            if seal.rewritten_by or id(tensor) != seal.signal[0] or seal.read(tensor) != seal.signal:
                stirred.append(seal)
        self._restless.update(seal.slot for seal in stirred)
        if self._glance is None:
            self._prepare_glance()
        if not stirred:
            return []
        # One that often signals for nothing, as under offloading, is not worth a wait for the device each time.
        return self._verify(stirred, wait=any(seal.slot.declared_at and seal.false_alarms < 2 for seal in stirred))

    def take_turn(self) -> list[Drift]:
        """Checksums the next few tensors: as many as the time since the last step pays for."""
        if not self._queue:
            return self._answers(wait=False)
        now = time.perf_counter()
        self._steps_since_turn += 1
        if len(self._queue) > _LONG_QUEUE and now - self._last_turn < _SHORTEST_TURN:
            return self._answers(wait=False)
        elapsed, self._last_turn = min(now - self._last_turn, 5), now
        steps, self._steps_since_turn = self._steps_since_turn, 0
        head = self._queue[0].checksum
        rate = _BYTES_A_SECOND.get(head.device.type if head is not None else "cpu", _ACCELERATOR_BYTES_A_SECOND)
        self._credit += max(steps * _LEAST_BYTES_A_STEP, elapsed * rate)
        due = []
        most = max(steps * _LEAST_A_STEP, int(elapsed * _SHARE_OF_TIME / self._seconds_each))
        for _ in range(min(len(self._queue), most)):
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

    def conclude(self) -> list[Drift]:
        found = [] if self._sees_exports else self.check_versions(self._inventory.slots)
        self._ask(list(self._seals.values()), is_last=True)
        return found + self._answers(wait=True)

    def verify_all(self) -> list[Drift]:
        return self._verify(list(self._seals.values()), wait=True)

    def verify_before_release(self, slots: list[Slot]) -> list[Drift]:
        """No step has trained with a change that shows as new, such as a load just before an unfreeze."""
        seals = [self._seals[slot] for slot in slots if slot in self._seals and slot.declared_at]
        unchanged = [seal for seal in seals if seal.read(seal.slot.tensor()) == seal.signal]
        return self._verify(unchanged, wait=True)

    def _verify(self, seals: list[_Seal], wait: bool) -> list[Drift]:
        self._ask(seals, is_last=False)
        return self._answers(wait)

    def _ask(self, seals: list[_Seal], is_last: bool) -> None:
        asked, pairs = [], []
        for seal in seals:
            tensor, parting = seal.slot.tensor(), seal.slot.parting
            if not (parting or _needs_seal(seal.slot)) or seal.slot.is_broken or (is_last and self._is_exported(seal)):
                continue
            if parting and is_last and not seal.is_sharded:
                asked.append((seal, _UNSEEN))
                pairs.append((seal.checksum, parting[1]))
            elif tensor is not None and self._is_rewritten_on_purpose(seal, tensor):
                self._renew(seal)
            elif tensor is not None and self._is_comparable(seal, tensor):
                cause = self._cause(seal, tensor)
                if _form(tensor) != seal.form:
                    self._changes.append((seal, cause, self.step))
                    continue
                asked.append((seal, cause))
                pairs.append((seal.checksum, checksum(tensor)))
                seal.false_alarms += cause != _UNSEEN
                seal.read, seal.rewritten_by = _reader(tensor), None
                seal.signal = seal.read(tensor)
        if asked:
            self._pending.append((Comparison(pairs), asked, self.step))

    def _is_exported(self, seal: _Seal) -> bool:
        """After its last step, a model may be converted, have adapters merged, or get another checkpoint."""
        slot = seal.slot
        dtype = slot.parting[0] if slot.parting else getattr(slot.tensor(), "dtype", None)
        is_adapted = ".base_layer." in slot.name
        is_changed = bool(seal.rewritten_by) or is_adapted or (dtype,) != seal.form[:1]
        return seal.rewritten_by == "merge" or (self._sees_exports and is_changed)

    def _is_rewritten_on_purpose(self, seal: _Seal, tensor: Any) -> bool:
        if seal.rewritten_by == "merge" or _is_cast_by_its_layer(seal, tensor):
            return True
        if seal.slot.declared_at:
            return False
        # A plain freeze holds only while it lasts.
        has_thawed = tensor.requires_grad or flags.count_flips(tensor) != seal.flips
        return bool(seal.rewritten_by) or has_thawed or (_form(tensor) != seal.form and not seal.is_sharded)

    def _renew(self, seal: _Seal) -> None:
        fresh = self._seal(seal.slot)
        for name in _Seal.__slots__:
            setattr(seal, name, getattr(fresh, name))

    def _answers(self, wait: bool) -> list[Drift]:
        changed, self._changes = self._changes, []
        while self._pending and (wait or self._pending[0][0].is_ready()):
            comparison, asked, step = self._pending.popleft()
            differing = set(comparison.differing())
            for index, (seal, cause) in enumerate(asked):
                if index in differing:
                    changed.append((seal, cause, step))
                else:
                    seal.intact_at = step
        return _grouped(changed)

    def _is_comparable(self, seal: _Seal, tensor: Any) -> bool:
        """Sharding, offloading and lazy modules put other tensors in a weight's place without changing it."""
        if not parts_of(tensor):
            return False
        is_sharded = _is_sharded(tensor)
        if seal.is_sharded and (not is_sharded or _form(tensor) != seal.form):
            return False
        is_cast_by_fsdp = not seal.slot.is_parameter and self.step <= 1 and _form(tensor) != seal.form and _uses_fsdp()
        if seal.checksum is None or (is_sharded and not seal.is_sharded) or is_cast_by_fsdp:
            self._renew(seal)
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


def _grouped(changed: list[tuple[_Seal, str, int]]) -> list[Drift]:
    groups: dict[tuple[str, bool], list[tuple[_Seal, int]]] = defaultdict(list)
    for seal, cause, step in changed:
        groups[cause, bool(seal.slot.declared_at)].append((seal, step))
    return [
        Drift([seal.slot for seal, _ in group], cause, min(s.intact_at for s, _ in group), max(at for _, at in group))
        for (cause, _), group in groups.items()
    ]


def _uses_fsdp() -> bool:
    return "torch.distributed.fsdp" in sys.modules and torch.distributed.is_initialized()
