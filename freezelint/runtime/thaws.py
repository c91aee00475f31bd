"""Warns when a call on a whole model thaws, for good and in passing, a part that was frozen by name (FZ203).

The usual cause is a validation step that freezes everything and then "restores" it. A new stage of training makes the
same call on purpose, under a condition or with a new optimizer.
"""

import ast
import linecache
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from freezelint.files.source import Source
from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.conditions import is_a_choice, is_over_parts
from freezelint.probes.program import File
from freezelint.runtime.inventory import Inventory, Slot, names_of
from freezelint.runtime.violations import Violation, brief_list, new_by_place


@dataclass
class _Thaw:
    slots: list[Slot]
    setting: flags.Setting
    frozen_at: Location | None
    step: int


class BlanketThaws:
    def __init__(self, inventory: Inventory, last_freeze: Callable[[Slot], Location | None], patience: int) -> None:
        """A thaw is for good once it has lasted `patience` steps, or to the last step."""
        self._inventory, self._last_freeze, self._patience = inventory, last_freeze, patience
        self._pending: list[_Thaw] = []
        self._schedules: set[Location] = set()
        """The lines that have thawed one part at a time, or have called `unfreeze`."""

    def note_unfreeze(self, place: Location) -> None:
        self._schedules.add(place)

    def note(self, thawed: list[Slot], step: int) -> None:
        by_call: dict[flags.Setting, list[Slot]] = defaultdict(list)
        for slot in thawed:
            if not slot.declared_at and not slot.toggles and (flip := flags.last_flip(slot.tensor())):
                by_call[flip].append(slot)
        for setting, slots in by_call.items():
            trained = self._trained_beside(slots, setting)
            frozen_at = self._last_freeze(slots[0])
            if not trained:
                self._schedules.add(setting.place)
            elif setting.place not in self._schedules and _is_in_passing(setting, trained, frozen_at):
                self._pending.append(_Thaw(slots, setting, frozen_at, step))
                for slot in slots:
                    slot.is_thawed_in_passing = True

    def note_new_optimizer(self, held: list[Slot]) -> None:
        """An optimizer or a group that was made for what thawed shows that it is meant to train."""
        taken = set(held)
        self._pending = [thaw for thaw in self._pending if taken.isdisjoint(thaw.slots)]

    def due(self, step: int, is_last: bool = False) -> list[Violation]:
        ripe = [thaw for thaw in self._pending if is_last or step >= thaw.step + self._patience]
        self._pending = [thaw for thaw in self._pending if thaw not in ripe]
        return [violation for thaw in ripe for violation in _violations(thaw)]

    def _trained_beside(self, slots: list[Slot], setting: flags.Setting) -> list[Slot]:
        """What has trained all along in a module around these slots, if the call covered all of that module."""
        thawed = set(slots)
        for part in self._inventory.parts.values():
            module = part.module()
            if module is None or not all(flags.last_setting(tensor) == setting for tensor in _floating(module)):
                continue
            inside = [slot for tensor in module.parameters() if (slot := self._inventory.by_tensor.get(id(tensor)))]
            trained = [slot for slot in inside if not slot.has_been_frozen]
            if trained and not thawed.isdisjoint(inside):
                return trained
        return []


def _floating(module: Any) -> Any:
    return (tensor for tensor in module.parameters() if tensor.is_floating_point())


def _violations(thaw: _Thaw) -> list[Violation]:
    still_thawed = [slot for slot in thaw.slots if slot.trainable and not slot.toggles]
    found = []
    for place, slots in new_by_place(still_thawed, "FZ203", lambda _: thaw.setting.place):
        names = names_of(slots)
        earlier = f"frozen at {thaw.frozen_at}" if thaw.frozen_at else "frozen until then"
        message = (
            f"{thaw.setting.via or 'this line'} unfreezes {brief_list(names)}, {earlier}, from step {thaw.step} on"
        )
        notes = [
            "it sets requires_grad on the whole model, and so undoes the freeze of the part",
            "restore only the flags that were set before, or evaluate under torch.no_grad(), which needs no freeze",
        ]
        related = [*filter(None, [thaw.frozen_at]), *(Location.of_line(*line) for line in thaw.setting.lines)]
        found.append(Violation("FZ203", place, message, notes, [], "warning", related, names=names, step=thaw.step))
    return found


def _is_in_passing(thaw: flags.Setting, trained: list[Slot], frozen_at: Location | None) -> bool:
    tensor = trained[0].tensor()
    freeze = flags.last_freeze(tensor)
    if freeze and flags.last_flip(tensor) == thaw:
        # A function that sets up each stage also starts by freezing everything, and made the first freeze too.
        return freeze.place != frozen_at or freeze.place == thaw.place
    around = [node for line in thaw.lines for node in _blocks_around(*line)]
    is_repeated = any(isinstance(node, ast.For | ast.While) and not is_over_parts(node) for node in around)
    return is_repeated and not any(map(_decides, around))


def _decides(node: ast.stmt) -> bool:
    """A condition may also stand in the value, as in `requires_grad = epoch > 0`."""
    if isinstance(node, ast.Assign | ast.Expr):
        return any(isinstance(part, ast.Compare) for part in ast.walk(node.value))
    return isinstance(node, ast.If | ast.Match) and is_a_choice(node)


def _blocks_around(path: str, line: int) -> list[ast.stmt]:
    """The loops and conditions that lead to a line, with the early exits before it."""
    try:
        holding = File(Source(path, "".join(linecache.getlines(path)))).statements_around(line)
    except SyntaxError:
        return []
    earlier = [node for outer in holding for node in getattr(outer, "body", []) if node.lineno < line]
    branches = (node for node in earlier if isinstance(node, ast.If))
    return holding + [branch for branch in branches if isinstance(branch.body[-1], ast.Return | ast.Continue)]
