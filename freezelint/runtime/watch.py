"""Follows a job from step to step, and asks each check for its findings."""

import sys
import weakref
from collections.abc import Iterable
from typing import Any

from freezelint.probes import flags
from freezelint.probes.optimizer_groups import groups_of
from freezelint.records.findings import Diagnostic
from freezelint.runtime import declared_freezes, plain_freezes, rewrites
from freezelint.runtime.audit import STEPS_TO_SEE_TOGGLING, Audit
from freezelint.runtime.coverage import Coverage
from freezelint.runtime.declarations import Event
from freezelint.runtime.idle import IdleParts
from freezelint.runtime.inventory import GuardedModule, Inventory, Slot
from freezelint.runtime.moves import FrozenMemory, Holding, Moves, held_by, survey
from freezelint.runtime.ranks import Agreement
from freezelint.runtime.seals import Drift, Seals
from freezelint.runtime.thaws import BlanketThaws
from freezelint.runtime.turns import Turns
from freezelint.runtime.violations import Violation

_MOST_SCANS_A_STEP = 4
"""A job may have one optimizer for each parameter."""
_STEPS_BETWEEN_WALKS = 256


class TrainingWatch:
    def __init__(self, allow: list[str], name: str, step: int = 0, sees_exports: bool = False) -> None:
        self.inventory = Inventory(allow)
        self.audit = Audit(self.inventory)
        self._seals = Seals(self.inventory, sees_exports)
        self._locked: list[GuardedModule] = []
        self._thaws = BlanketThaws(self.inventory, self.audit.last_freeze, STEPS_TO_SEE_TOGGLING)
        self._moves = Moves(self.inventory, self.audit.frozen_at)
        self._name, self._sees_exports = name, sees_exports
        self._agreement = Agreement(self.inventory, self.audit.frozen_at, name)
        self.coverage = Coverage()
        self._holdings: weakref.WeakKeyDictionary[Any, Holding] = weakref.WeakKeyDictionary()
        self._surveyed: set[int] = set()
        self._turns = Turns()
        self._frozen_memory: FrozenMemory | None = None
        """Shared by the optimizers that are surveyed in one step."""
        self.idle = IdleParts(self.inventory, self.audit.unfreezing)
        self._has_changed = self._needs_audit = True
        self._wrap_checked: weakref.WeakSet[Any] = weakref.WeakSet()
        self.thaws = 0
        """How often other parts have begun to train."""
        self._early: list[Diagnostic] = []
        self._first_step = self.step = self._seals.step = step
        """Counts from 1. Optimizers that take turns share a step."""

    @property
    def steps_seen(self) -> int:
        return self.step - self._first_step

    def begin(self, models: Iterable[Any]) -> list[Diagnostic]:
        self.inventory.set_models(models)
        self.audit.expect_new_wrappers()
        # Whether a rank searches again depends on when its collector ran, so only the next step is alike on all.
        return [*self._scan(), *([] if self.steps_seen else self._agree())]

    def compare_ranks(self, models: Iterable[Any]) -> list[Diagnostic]:
        self.inventory.set_models(models)
        self.inventory.refresh()
        return list(self._agree())

    def forget_ranks(self) -> None:
        self._agreement = Agreement(self.inventory, self.audit.frozen_at, self._name)

    def on_declaration(self, event: Event, tensors: set[int]) -> None:
        """What was frozen is checked once more before it is released, and a new freeze holds from its own line."""
        slots = [slot for slot in self.inventory.slots if id(slot.tensor()) in tensors]
        if event == "releasing":
            self._early += self._on_drifts(self._seals.verify_before_release(slots))
        else:
            self._thaws.note_unfreeze(flags.here())
            self._seals.forget(slots)
            self._refresh()

    def on_rewrite(self, module: Any, key: str, rewrite: rewrites.Rewrite) -> None:
        part = self.inventory.parts.get(id(module))
        if part and (slot := part.slots.get(key)):
            # A tied tensor is sealed under its first name.
            self._seals.note_rewrite(self.inventory.by_tensor.get(id(slot.tensor()), slot), rewrite)

    def before_step(self, optimizer: Any, has_closure: bool) -> list[Diagnostic]:
        is_first = not self.steps_seen
        self._count(optimizer)
        self.inventory.is_stale |= is_first or (self.step % _STEPS_BETWEEN_WALKS == 0 and len(self._turns) == 1)
        found = self._scan() if len(self._turns) <= _MOST_SCANS_A_STEP else []
        holding = self._holding(optimizer)
        if len(self._turns) == 1:
            found += self._agree()
            found += self._on_drifts(self._seals.take_turn())
            found += self._thaws.due(self.step)
        if not has_closure:
            found += self._with_gradients(optimizer, holding)
        self._moves.before(optimizer, holding, has_closure)
        return found

    def after_step(self, optimizer: Any, has_closure: bool) -> list[Diagnostic]:
        for slot in self._moves.suspects:
            self._seals.note_rewrite(slot, "optimizer")  # `Moves` accounts for these.
        found = self._moves.after(optimizer, self._holdings[optimizer], self.step)
        self._holdings[optimizer].steps += 1
        if not has_closure:
            return list(found)
        # Lightning runs the forward and backward passes inside the step.
        return [*found, *self._scan(), *self._with_gradients(optimizer, self._holding(optimizer))]

    def check_now(self) -> list[Diagnostic]:
        self.inventory.is_stale = True
        return [*self._scan(), *self._on_drifts(self._seals.verify_all())]

    def finish(self) -> list[Diagnostic]:
        found: list[Diagnostic] = [*self._moves.conclude(list(self._holdings.values())), *self._early]
        self._refresh()
        if not self._sees_exports:
            found += self._broken_declarations(self.inventory.slots)
        found += self._on_drifts(self._seals.conclude())
        if self.steps_seen:
            # Flags that were set after the last step have had no effect on training, and are not looked at.
            found += self.audit.conclude(self.step)
            found += self.idle.violations(self.steps_seen, self.step)
            found += self._thaws.due(self.step, is_last=True)
            found += self._agreement.at_step(self.step, has_changed=False, is_last=True)
        return found

    def after_failure(self) -> list[Diagnostic]:
        """With nothing trainable, the job fails in its first backward pass."""
        self.inventory.is_stale = True
        self._scan()
        self.audit.find_optimizers()
        return self.audit.nothing_trainable()

    def _count(self, optimizer: Any) -> None:
        if holding := self._holdings.get(optimizer):
            slots = holding.slots
        else:
            self._meet_tensors_of(optimizer)
            slots = [slot for tensor in held_by(optimizer) if (slot := self.inventory.by_tensor.get(id(tensor)))]
        if self._turns.begins_a_step(optimizer, slots, is_new=holding is None):
            self.step = self._seals.step = self.step + 1
            self._frozen_memory = None

    def _meet_tensors_of(self, optimizer: Any) -> None:
        self.audit.optimizers.setdefault(optimizer, None)
        if any(id(tensor) not in self.inventory.by_tensor for tensor in held_by(optimizer)):
            if len(self._turns) <= _MOST_SCANS_A_STEP:
                self._refresh()
            else:
                self.inventory.is_stale = True

    def _holding(self, optimizer: Any) -> Holding:
        holding = self._holdings.get(optimizer)
        size = sum(len(group["params"]) for group in groups_of(optimizer))
        if holding and holding.size != size:
            self._refresh()
        if holding is None or id(optimizer) not in self._surveyed:
            is_new = holding is None or holding.size != size
            self._needs_audit |= is_new
            self._surveyed.add(id(optimizer))
            self._frozen_memory = self._frozen_memory or FrozenMemory(self.inventory.slots)
            holding = self._holdings[optimizer] = survey(optimizer, self.inventory, self._frozen_memory, holding)
            if is_new:
                self._meet_optimizer(optimizer, holding)
            self.idle.expect(optimizer, self.audit.optimizers.get(optimizer) or flags.here())
        return holding

    def _meet_optimizer(self, optimizer: Any, holding: Holding) -> None:
        self._thaws.note_new_optimizer(holding.slots)
        # One that holds only frozen tensors is there to change them, as a moving average or an evolution strategy is.
        if not type(optimizer).__module__.startswith("torch.") and not any(slot.trainable for slot in holding.slots):
            for slot in holding.slots:
                slot.is_exempt = True

    def _refresh(self) -> None:
        self.inventory.refresh()
        self._seals.refresh()
        self._locked = [part for part in self.inventory.parts.values() if part.lock and not part.is_reported]
        for slot in self.inventory.slots:
            slot.has_been_frozen |= not slot.trainable
        self.audit.refresh()
        self._surveyed.clear()
        self._frozen_memory = None
        self.coverage.note(self.inventory)
        self._has_changed = True

    def _scan(self) -> list[Diagnostic]:
        if self.inventory.is_stale:
            self._refresh()
        slots = self._seals.slots_to_look_at()
        flipped = [
            slot
            for slot in slots
            if (tensor := slot.store.get(slot.key)) is not None and tensor.requires_grad is not slot.trainable
        ]
        if flipped:
            self._on_flips(flipped)
            slots = self._seals.slots_to_look_at()
        self._needs_audit |= self.audit.has_drifting_norm()
        found, self._early = self._early, []
        return [*found, *self._broken_declarations(slots), *self._on_drifts(self._seals.check_versions(slots))]

    def _broken_declarations(self, slots: list[Slot]) -> list[Violation]:
        declared = (slot for slot in slots if slot.declared_at and slot.is_parameter)
        thawed = [slot for slot in declared if getattr(slot.tensor(), "requires_grad", False)]
        in_training = [part for part in self._locked if (module := part.module()) is not None and module.training]
        awake = [part for part in in_training if part.has_left_eval_mode()]
        for part in awake:
            part.is_reported = True
            self._locked.remove(part)
        # A lock lapses once its parameters are trainable, so that is all there is to say.
        if thawed:
            return list(declared_freezes.thawed(thawed, self.step))
        return list(declared_freezes.left_eval_mode(awake, self.step)) if awake else []

    def _on_drifts(self, drifts: list[Drift]) -> list[Violation]:
        found: list[Violation] = []
        for drift in drifts:
            if drift.slots[0].declared_at:
                found += declared_freezes.changed(drift)
            else:
                found += plain_freezes.changed(drift, self.inventory, self.audit.frozen_at)
                self._seals.forget(drift.slots)
        return found

    def _on_flips(self, flipped: list[Slot]) -> None:
        is_news = not all(slot.toggles for slot in flipped)
        for slot in flipped:
            slot.trainable, slot.has_flipped, slot.is_thawed_in_passing = not slot.trainable, True, False
            # Unfreezing and later freezing again is a schedule. Toggling comes round within a few steps.
            slot.toggles |= slot.flipped_at is not None and self.step - slot.flipped_at <= STEPS_TO_SEE_TOGGLING
            slot.flipped_at = self.step if self.steps_seen > 1 or len(self._turns) > 1 else None
        if is_news:
            self.thaws += any(slot.trainable for slot in flipped)
            self._thaws.note([slot for slot in flipped if slot.trainable], self.step)
            self._refresh()
            self._needs_audit = True
            self._wrap_checked.clear()
            self.audit.expect_new_wrappers()

    def _agree(self) -> list[Violation]:
        has_changed, self._has_changed = self._has_changed, False
        return self._agreement.at_step(self.steps_seen, has_changed)

    def _with_gradients(self, optimizer: Any, holding: Holding) -> list[Diagnostic]:
        """The checks that need this step's backward pass behind them."""
        found: list[Diagnostic] = []
        self.idle.note_gradients(holding.slots)
        if len(self._turns) <= _MOST_SCANS_A_STEP:
            self.idle.examine()
        if optimizer not in self._wrap_checked:
            self._wrap_checked.add(optimizer)
            found += self.audit.after_wrap(holding.slots)
            # A project's own optimizer may need no gradients, as with evolution strategies.
            if flags.is_library(getattr(sys.modules.get(type(optimizer).__module__), "__file__", None) or ""):
                found += self.audit.nothing_trainable()
        self._needs_audit |= len(self._turns) <= _MOST_SCANS_A_STEP and self.audit.has_new_gradient()
        if self.audit.due is not None and self.step >= self.audit.due:
            found += self.audit.close()
        if self._needs_audit and self.audit.due is None and len(self._turns) <= _MOST_SCANS_A_STEP:
            self._needs_audit = False
            self.audit.open(self.step)
        return found
