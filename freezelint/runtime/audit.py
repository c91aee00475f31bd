"""Puts the live job before the rules of `check` (FZ202, FZ205, FZ206, FZ208), after dropping what it disproves."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.optimizer_groups import steps_copies
from freezelint.probes.snapshot import Identities
from freezelint.probes.starts import Observer, updates_statistics
from freezelint.records.findings import Diagnostic
from freezelint.records.state import STEP, Change, Model, Start, State
from freezelint.rules import freeze_after_wrap, frozen_norm_drifts, nothing_trainable, optimizer_mismatch
from freezelint.runtime.checksum import Comparison, checksum, parts_of
from freezelint.runtime.ddp import wrapped_state
from freezelint.runtime.flat_parameters import unflattened
from freezelint.runtime.instances import live_instances
from freezelint.runtime.inventory import GuardedModule, Inventory, Slot
from freezelint.runtime.moves import held_by
from freezelint.verdicts.moments import Moment

STEPS_TO_SEE_TOGGLING = 12
"""A GAN may take this long to give each of its optimizers a turn."""


@dataclass
class _Suspects:
    """As plain data, since the model may be gone by the time that it is judged."""

    moment: Moment
    left_out: dict[Slot, tuple[int, Any]]
    """With the identity and checksum of each."""
    norms: dict[GuardedModule, int]


class Audit:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self.observer = Observer(Identities())
        self.state = State()
        """What happened before the guard began, if anything recorded it."""
        self.optimizers: weakref.WeakKeyDictionary[Any, Location | None] = weakref.WeakKeyDictionary()
        """With the line that made each."""
        self.knows_all_optimizers = False
        self._wrappers: weakref.WeakSet[Any] | None = None
        self._norms: dict[GuardedModule, int] = {}
        """Norm layers that look frozen, with the version of their batch counter."""
        self._drifting: set[GuardedModule] = set()
        self._suspects: _Suspects | None = None
        self._unused: list[Slot] = []
        self._settled: set[Slot] = set()
        self.due: int | None = None

    def frozen_at(self, slot: Slot) -> Location | None:
        change = self._last_change(slot)
        return slot.declared_at or (change.place if change and not change.value else None)

    def last_freeze(self, slot: Slot) -> Location | None:
        """Even if it has been undone since."""
        tensor, history = slot.tensor(), self.observer.history
        if freeze := flags.last_freeze(tensor):
            return freeze.place
        earlier = history.changes.get(self.observer.identities.of(tensor), []) if history else []
        changes = (self.state.changes[index] for index, _ in reversed(earlier))
        return next((change.place for change in changes if not change.value), None)

    def unfreezing(self, slot: Slot) -> Change | None:
        """The project's own line that made it trainable, after it had been frozen."""
        change = self._last_change(slot)
        if change and change.value and change.is_asked_for and self.last_freeze(slot):
            return change
        return None

    def _last_change(self, slot: Slot) -> Change | None:
        tensor, history = slot.tensor(), self.observer.history
        if tensor is None:
            return None
        identity = self.observer.identities.of(tensor)
        if flip := flags.last_flip(tensor):
            return Change([flip.place], flip.value, flip.via, flipped=[identity])
        if history and (earlier := history.changes.get(identity)):
            change = self.state.changes[earlier[-1][0]]
            if change.value == tensor.requires_grad:
                return change
        if slot.declared_at and not tensor.requires_grad:
            return Change([slot.declared_at], False, flipped=[identity])
        return Change([flags.here()], tensor.requires_grad, flipped=[identity]) if slot.has_flipped else None

    def refresh(self) -> None:
        known, self._norms = self._norms, {}
        for identity, part in self._inventory.parts.items():
            module = part.module()
            is_norm = module is not None and vars(module).get("track_running_stats")
            is_held = part.lock is not None and part.lock.holds_eval_mode
            is_open = not is_held and not part.is_reported and identity not in self._inventory.allowed
            if is_norm and is_open and not _is_in_use(part.slots.values()):
                self._norms[part] = known.get(part, _batches_version(module))

    def has_drifting_norm(self) -> bool:
        """Whether a norm layer that looks frozen has just run in training mode."""
        ran = []
        for part, version in self._norms.items():
            module = part.module()
            if module is not None and ((now := _batches_version(module)) != version or now < 0):
                self._norms[part] = now
                if updates_statistics(module):
                    ran.append(part)
        for part in ran:
            del self._norms[part]
        self._drifting.update(ran)
        return bool(self._drifting)

    def has_new_gradient(self) -> bool:
        return any(getattr(slot.store.get(slot.key), "grad", None) is not None for slot in self._unused)

    def open(self, step: int) -> None:
        """Records suspect parameters; `close()` reports those that are still unchanged some steps later."""
        if self._drifting or any(slot.tensor().grad is not None for slot in self._unheld()):
            self.find_optimizers()
        # Without a gradient it is no part of this training: a teacher, or a layer that the job does not use.
        unheld = self._unheld()
        self._unused = [slot for slot in unheld if slot.tensor().grad is None]
        left_out = [slot for slot in unheld if slot.tensor().grad is not None]
        self._settled.update(self._with_master_copies(left_out))
        left_out = [slot for slot in left_out if slot not in self._settled]
        if not left_out and not self._drifting:
            return
        identities = self.observer.identities
        for slot in left_out:
            slot.is_audited = True
        self._suspects = _Suspects(
            self._moment_of(left_out),
            {slot: (identities.of(slot.tensor()), checksum(slot.tensor())) for slot in left_out},
            {part: identities.of(part.module()) for part in self._drifting},
        )
        self._drifting = set()
        self.due = step + (STEPS_TO_SEE_TOGGLING if len(self.optimizers) > 1 else 1)

    def _moment_of(self, left_out: list[Slot]) -> Moment:
        """If nothing in the optimizers gets a gradient, they were made for another copy of the model."""
        held = [held_by(optimizer) for optimizer in self.optimizers]
        has_gradients = any(tensor.grad is not None for tensors in held for tensor in tensors)
        if not left_out or has_gradients or any(map(steps_copies, self.optimizers)):
            return self._moment()
        in_use = {id(slot.tensor()) for slot in left_out}
        moment = self._moment(
            [each for each in self._inventory.models if not in_use.isdisjoint(map(id, each.parameters()))]
        )
        own = {row.identity for model in moment.start.models for row in model.rows}
        for optimizer, tensors in zip(moment.start.optimizers, held, strict=True):
            others = (each for each in tensors if self.observer.identities.of(each) not in own)
            optimizer.other_sizes = [each.numel() for each in others if each.requires_grad]
        return moment

    def find_optimizers(self) -> None:
        """Those that have not stepped yet."""
        for optimizer in () if self.knows_all_optimizers else live_instances(torch.optim.Optimizer):
            if any(id(tensor) in self._inventory.by_tensor for tensor in held_by(optimizer)):
                self.optimizers.setdefault(optimizer, None)

    def optimized(self) -> set[int]:
        """The `id` of each tensor in an optimizer."""
        return {id(tensor) for optimizer in self.optimizers for tensor in held_by(optimizer)}

    def _unheld(self) -> list[Slot]:
        held = self.optimized()
        return [
            slot
            for slot in self._inventory.slots
            if slot.trainable
            and not (slot.toggles or slot.is_thawed_in_passing or slot.declared_at or slot in self._settled)
            and (tensor := slot.tensor()) is not None
            and id(tensor) not in held
            and parts_of(tensor)
        ]

    def close(self) -> list[Diagnostic]:
        suspects, self._suspects, self.due = self._suspects, None, None
        if suspects is None:
            return []
        norms = {identity for part, identity in suspects.norms.items() if not _is_in_use(part.slots.values())}
        for part in suspects.norms:
            part.is_reported = suspects.norms[part] in norms
        for model in suspects.moment.start.models:
            model.updating = [norm for norm in model.updating if model.tree.module[norm.name].identity in norms]
        found = list(frozen_norm_drifts.check(suspects.moment))
        idle = self._idle(suspects.left_out)
        if idle:
            wanted = idle | suspects.moment.optimized
            models = [
                replace(
                    model,
                    parameters={
                        identity: replace(parameter, trainable=parameter.trainable and int(identity) in wanted)
                        for identity, parameter in model.parameters.items()
                    },
                )
                for model in suspects.moment.start.models
            ]
            start = replace(suspects.moment.start, models=models)
            found += optimizer_mismatch.check(self._with_real_names(replace(suspects.moment.state, starts=[start])))
        return found

    def conclude(self, step: int) -> list[Diagnostic]:
        found = self.close()
        if self._drifting and self._inventory.models:
            self._settled.update(self._inventory.slots)  # No step is left in which they could change.
            self.open(step)
        return found + self.close()

    def _idle(self, left_out: dict[Slot, tuple[int, Any]]) -> set[int]:
        """What changes outside an optimizer is an average, or is updated by hand or from master weights."""
        still = set(self._unheld())
        present = set(self._inventory.slots)
        gone = {slot for slot in left_out if slot not in present and (slot.parting or slot.tensor() is not None)}
        asked = [slot for slot in left_out if slot in still or (slot in gone and not slot.toggles)]
        now = [slot.parting[1] if slot.parting else checksum(slot.tensor()) for slot in asked]
        moved = set(Comparison([(left_out[slot][1], each) for slot, each in zip(asked, now, strict=True)]).differing())
        self._settled.update(asked)
        for slot in left_out:
            slot.is_audited = False
        return {left_out[slot][0] for index, slot in enumerate(asked) if index not in moved and now[index] is not None}

    def _with_master_copies(self, slots: list[Slot]) -> list[Slot]:
        """Mixed-precision optimizers step copies, whose changes may be too small to reach the model yet."""
        tensors = [tensor for optimizer in self.optimizers for tensor in held_by(optimizer)] if slots else []
        copies = [each for each in tensors if id(each) not in self._inventory.by_tensor and each.grad is not None]
        forms = {(each.shape, each.dtype) for each in copies}
        return [
            slot
            for slot in slots
            if any(shape == slot.tensor().shape and dtype != slot.tensor().dtype for shape, dtype in forms)
        ]

    def nothing_trainable(self) -> list[Diagnostic]:
        tensors = (tensor for optimizer in self.optimizers for tensor in held_by(optimizer))
        # Frozen between the backward pass and the step, a parameter still trains.
        if any(tensor.requires_grad or tensor.grad is not None for tensor in tensors):
            return []
        held = self.optimized()
        models = [model for model in self._inventory.models if not held.isdisjoint(map(id, model.parameters()))]
        if not self._inventory.models:
            return []
        return list(nothing_trainable.check(self._with_real_names(self._moment(models).state)))

    def _with_real_names(self, state: State) -> Moment:
        return Moment(*unflattened(state, state.starts[0], self._inventory.models, self.observer.identities))

    def after_wrap(self, stepping: list[Slot]) -> list[Diagnostic]:
        """`stepping` are the slots of the optimizer whose turn it is: in a GAN, the others are frozen on purpose."""
        if not torch.distributed.is_available() or not torch.distributed.is_initialized():
            return []
        if self._wrappers is None:
            self._wrappers = weakref.WeakSet(live_instances(nn.parallel.DistributedDataParallel))
        parts, identities = self._inventory.parts, self.observer.identities
        states = [
            (ddp, wrapped_state(ddp, identities))
            for ddp in self._wrappers
            if hasattr(ddp, "module") and any(id(module) in parts for module in ddp.modules())
        ]
        # Wrapping again is the remedy, and the old wrapper may still be about.
        wrapped_again = {id(ddp.module) for ddp, wrapper in states if wrapper is None}
        wrappers = [(ddp, wrapper) for ddp, wrapper in states if wrapper and id(ddp.module) not in wrapped_again]
        if not wrappers:
            self._wrappers.clear()  # The other optimizers need not ask them again until a flag changes.
            return []
        held = self.optimized()
        unheld = (slot for slot in self._inventory.slots if not slot.trainable and id(slot.tensor()) not in held)
        concerned = {
            identities.of(tensor)
            for slot in (*stepping, *unheld)
            if (tensor := slot.tensor()) is not None and (slot.trainable or not _has_gradient(tensor))
        }
        moment = self._moment([ddp for ddp, _ in wrappers], sees_toggling=False)
        for state, (_, wrapper) in zip(moment.start.models, wrappers, strict=True):
            # The rule passes over a wrapped model in which nothing trains, so what does train stays listed.
            training = {row.identity for row in state.trainable}
            trainable = [each for each in wrapper.trainable if each in concerned or each in training]
            state.wrappers = [replace(wrapper, trainable=trainable, frozen=[*concerned.intersection(wrapper.frozen)])]
        return list(freeze_after_wrap.check(moment))

    def expect_new_wrappers(self) -> None:
        self._wrappers = None

    def _moment(self, models: list[Any] | None = None, sees_toggling: bool = True) -> Moment:
        state = State(removals=self.state.removals)
        described = [self._described(model, state, sees_toggling) for model in models or self._inventory.models]
        optimizers = [self.observer.optimizer(each, place, described) for each, place in self.optimizers.items()]
        # A frozen twin of a model that trains is given the benefit of the doubt.
        state.starts.append(Start(flags.here(), described, optimizers, averages_weights=True))
        return Moment(state, state.starts[0])

    def _described(self, model: Any, state: State, sees_toggling: bool) -> Model:
        described = self.observer.model(model)
        for tensor in model.parameters():
            parameter = described.parameters[str(self.observer.identities.of(tensor))]
            slot = self._inventory.by_tensor.get(id(tensor))
            change = self._last_change(slot) if slot else None
            if sees_toggling and (slot is None or slot.toggles):
                change = Change([flags.here()], tensor.requires_grad, loops=[STEP])
            parameter.changes, parameter.routes = [len(state.changes)] if change else [], []
            state.changes += filter(None, [change])
        return described


def _is_in_use(slots: Iterable[Slot]) -> bool:
    return any(slot.trainable or slot.toggles for slot in slots)


def _has_gradient(tensor: Any) -> bool:
    return tensor.grad is not None and bool(tensor.grad.any())


def _batches_version(module: Any) -> int:
    """Negative for a layer that counts no batches, whose mode is then all there is to go by."""
    counter = module._buffers["num_batches_tracked"] if isinstance(module, nn.modules.batchnorm._BatchNorm) else None
    return -1 if counter is None or counter.is_inference() else counter._version
