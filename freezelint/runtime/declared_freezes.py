"""Reports on a freeze made through freezelint: no bit of it may change (FZ401), nor may it lapse (FZ402)."""

from collections import defaultdict
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.runtime.inventory import GuardedModule, Slot, names_of
from freezelint.runtime.seals import Drift
from freezelint.runtime.violations import Violation, brief_list, new_by_place, when


def _declared_at(slot: Slot) -> Location:
    return slot.declared_at or flags.here()


def changed(drift: Drift) -> Iterator[Violation]:
    for place, slots in new_by_place(drift.slots, "FZ401", _declared_at):
        names = names_of(slots)
        notes = [
            f"likely cause: {drift.cause}",
            "if it is meant to change, call freezelint.unfreeze first, or freezelint.freeze again right after, "
            "or put it in `allow`",
        ]
        message = f"{brief_list(names)}, frozen here, changed {drift.moment}"
        yield Violation("FZ401", place, message, notes, names=names, step=drift.step)


def thawed(slots: list[Slot], step: int) -> Iterator[Violation]:
    for place, same in new_by_place(slots, "FZ402", _declared_at):
        names, flip = names_of(same), flags.last_flip(same[0].tensor())
        cause = (
            f"{flip.via or 'the line'} at {flip.place} set requires_grad to True"
            if flip
            else "likely cause: requires_grad was set to True, or the parameter was replaced by a new one"
        )
        yield Violation(
            "FZ402",
            place,
            f"{brief_list(names)}, frozen here, became trainable {when(step)}",
            [cause, "if it is meant to train, call freezelint.unfreeze"],
            related=[flip.place] if flip else [],
            names=names,
            step=step,
        )


def left_eval_mode(parts: list[GuardedModule], step: int) -> Iterator[Violation]:
    groups: dict[Location, list[str]] = defaultdict(list)
    for part in parts:
        if part.lock:
            groups[part.lock.freeze.place].append(part.name)
    for place, names in groups.items():
        notes = [
            "likely cause: its `training` attribute was assigned",
            "in training mode its dropout is active and its running statistics drift",
        ]
        message = f"{brief_list(names)}, frozen here, left eval mode {when(step)}"
        yield Violation("FZ402", place, message, notes, names=names, step=step)
