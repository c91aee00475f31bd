"""Follows a job from step to step, and asks each check for its findings."""

import sys
import weakref
from collections.abc import Iterable
from typing import Any

from freezelint.findings import Diagnostic, counted
from freezelint.locations import Location
from freezelint.runtime import flags
from freezelint.runtime.audit import STEPS_TO_SEE_TOGGLING, Audit
from freezelint.runtime.checksum import parts_of
from freezelint.runtime.inventory import Inventory, Slot
from freezelint.runtime.moves import Holding, Moves, survey
from freezelint.runtime.ranks import Agreement
from freezelint.runtime.strict import StrictFreezes
from freezelint.runtime.violations import Violation, brief_list, new_by_place

_MOST_SCANS_A_STEP = 4
"""A job may have one optimizer for each parameter."""
_STEPS_BETWEEN_WALKS = 256


class Watch:
    def __init__(self, allow: list[str], name: str, step: int = 0, sees_exports: bool = False) -> None:
        self.inventory = Inventory(allow)
        self.audit = Audit(self.inventory)
        self._strict = StrictFreezes(self.inventory, sees_exports)
        self._moves = Moves(self.audit.frozen_at)
        self._name = name
        self._agreement = Agreement(self.inventory, self.audit.frozen_at, name)
        self.most_frozen = 0
        self._holdings: weakref.WeakKeyDictionary[Any, Holding] = weakref.WeakKeyDictionary()
        self._surveyed: set[int] = set()
        self._this_step: set[int] = set()
        self._without_gradient: dict[Slot, Location] = {}
        self._had_gradient: set[Slot] = set()
        self._has_changed = self._needs_audit = True
        self._wrap_checked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._early: list[Diagnostic] = []
        self._first_step = self.step = self._strict.step = step
        """Counts from 1. Optimizers that take turns share a step."""

    @property
    def steps_seen(self) -> int:
        return self.step - self._first_step

    def begin(self, models: Iterable[Any]) -> list[Diagnostic]:
        self.inventory.set_models(models)
        self.audit.expect_new_wrappers()
        return [*self._scan(), *self._agree()]

    def compare_ranks(self, models: Iterable[Any]) -> list[Diagnostic]:
        self.inventory.set_models(models)
        self.inventory.refresh()
        return list(self._agree())

    def forget_ranks(self) -> None:
        self._agreement = Agreement(self.inventory, self.audit.frozen_at, self._name)

    def on_declaration(self, released: set[int]) -> None:
        """What was frozen is checked once more before it is released, and a new freeze holds from its own line."""
        if released:
            self._early += self._strict.verify_all(released)
        else:
            self._refresh()

    def before_step(self, optimizer: Any, has_closure: bool) -> list[Diagnostic]:
        is_first = not self.steps_seen
        self._count(optimizer)
        self.inventory.is_stale |= is_first or (self.step % _STEPS_BETWEEN_WALKS == 0 and len(self._this_step) == 1)
        found = self._scan() if len(self._this_step) <= _MOST_SCANS_A_STEP else []
        holding = self._holding(optimizer)
        if len(self._this_step) == 1:
            found += self._agree()
            found += self._strict.take_turn()
        if not has_closure:
            found += self._with_gradients(optimizer, holding)
        self._moves.before(optimizer, holding, has_closure)
        return found

    def after_step(self, optimizer: Any, has_closure: bool) -> list[Diagnostic]:
        found = self._moves.after(optimizer, self._holdings[optimizer], self.step)
        self._holdings[optimizer].steps += 1
        if not has_closure:
            return list(found)
        # Lightning runs the forward and backward passes inside the step.
        return [*found, *self._scan(), *self._with_gradients(optimizer, self._holding(optimizer))]

    def check_now(self) -> list[Diagnostic]:
        self.inventory.is_stale = True
        return [*self._scan(), *self._strict.verify_all()]

    def finish(self) -> list[Diagnostic]:
        found: list[Diagnostic] = [*self._moves.conclude(list(self._holdings.values())), *self._early]
        self._refresh()
        found += self._strict.conclude()
        if self.steps_seen:
            # Flags that were set after the last step have had no effect on training, and are not looked at.
            found += self.audit.conclude(self.step)
            found += self._never_trained()
            found += self._agreement.at_step(self.step, has_changed=False, is_last=True)
        return found

    def after_failure(self) -> list[Diagnostic]:
        """With nothing trainable, the job fails in its first backward pass."""
        self.inventory.is_stale = True
        self._scan()
        self.audit.find_optimizers()
        return self.audit.nothing_trainable()

    def _count(self, optimizer: Any) -> None:
        if optimizer not in self._holdings:
            self._refresh_if_new(optimizer)
            taken = {
                slot for each, held in self._holdings.items() if id(each) in self._this_step for slot in held.slots
            }
            if not taken or not taken.isdisjoint(self._holding(optimizer).slots):
                self._this_step.clear()
        if id(optimizer) in self._this_step or not self._this_step:
            self._this_step.clear()
            self.step = self._strict.step = self.step + 1
        self._this_step.add(id(optimizer))

    def _refresh_if_new(self, optimizer: Any) -> None:
        self.audit.optimizers.setdefault(optimizer, None)
        tensors = (tensor for group in optimizer.param_groups for tensor in group["params"])
        if any(id(tensor) not in self.inventory.by_tensor for tensor in tensors):
            self._refresh()

    def _holding(self, optimizer: Any) -> Holding:
        holding = self._holdings.get(optimizer)
        size = sum(len(group["params"]) for group in optimizer.param_groups)
        if holding and holding.size != size:
            self._refresh()
        if holding is None or id(optimizer) not in self._surveyed:
            self._needs_audit |= holding is None or holding.size != size
            self._surveyed.add(id(optimizer))
            holding = self._holdings[optimizer] = survey(optimizer, self.inventory, holding)
            place = self.audit.optimizers.get(optimizer) or flags.here()
            for slot in holding.slots:
                # FSDP leaves a rank with empty shards of some parameters, and those get no gradient.
                if slot not in self._had_gradient and slot.trainable and parts_of(slot.tensor()):
                    self._without_gradient.setdefault(slot, place)
        return holding

    def _refresh(self) -> None:
        self.inventory.refresh()
        self._strict.refresh()
        self.audit.refresh()
        self._surveyed.clear()
        self.most_frozen = max(self.most_frozen, sum(s.is_parameter and not s.trainable for s in self.inventory.slots))
        self._has_changed = True

    def _scan(self) -> list[Diagnostic]:
        if self.inventory.is_stale:
            self._refresh()
        flipped = [
            slot
            for slot in self.inventory.slots
            if (tensor := slot.store.get(slot.key)) is not None and tensor.requires_grad is not slot.trainable
        ]
        if flipped:
            self._on_flips(flipped)
        self._needs_audit |= self.audit.glance()
        found, self._early = self._early, []
        return [*found, *self._strict.glance()]

    def _on_flips(self, flipped: list[Slot]) -> None:
        is_news = not all(slot.toggles for slot in flipped)
        for slot in flipped:
            slot.trainable, slot.has_flipped = not slot.trainable, True
            # Unfreezing and later freezing again is a schedule. Toggling comes round within a few steps.
            slot.toggles |= slot.flipped_at is not None and self.step - slot.flipped_at <= STEPS_TO_SEE_TOGGLING
            slot.flipped_at = self.step if self.steps_seen > 1 or len(self._this_step) > 1 else None
        if is_news:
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
        if self._without_gradient:
            self._note_gradients(holding)
        if optimizer not in self._wrap_checked:
            self._wrap_checked.add(optimizer)
            found += self.audit.after_wrap(holding.slots)
            # A project's own optimizer may need no gradients, as with evolution strategies.
            if flags.is_library(getattr(sys.modules.get(type(optimizer).__module__), "__file__", None) or ""):
                found += self.audit.nothing_trainable()
        self._needs_audit |= len(self._this_step) <= _MOST_SCANS_A_STEP and self.audit.has_new_gradient()
        if self.audit.due is not None and self.step >= self.audit.due:
            found += self.audit.close()
        if self._needs_audit and self.audit.due is None:
            self._needs_audit = False
            self.audit.open(self.step)
        return found

    def _note_gradients(self, holding: Holding) -> None:
        waiting = self._without_gradient
        slots = holding.slots if len(holding.slots) < len(waiting) else waiting
        for slot in [slot for slot in slots if slot in waiting and getattr(slot.tensor(), "grad", None) is not None]:
            del waiting[slot]
            self._had_gradient.add(slot)

    def _never_trained(self) -> list[Violation]:
        idle = [slot for slot in self._without_gradient if slot.trainable and not slot.reported]
        found = []
        for place, slots in new_by_place(idle, "FZ403", self._without_gradient.__getitem__):
            names = [slot.name for slot in slots]
            subject = f"{brief_list(names)} {'is' if len(names) == 1 else 'are'}"
            message = f"{subject} trainable and got no gradient in {counted(self.steps_seen, 'step')}"
            notes = [
                "likely cause: the loss does not use it, or it runs under no_grad, behind a detach() "
                "or in a reentrant checkpoint whose inputs need no gradient",
                "if it is not meant to train, freeze it",
            ]
            found.append(Violation("FZ403", place, message, notes, names=names, step=self.step))
        return found
