"""FZ203: a freeze or unfreeze of a named part that is undone before training."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from freezelint.records.findings import Diagnostic, counted, listed
from freezelint.records.state import Change, Model
from freezelint.records.tree import TensorRow, leaf_of, lineage
from freezelint.rules.base import Mode, Rule, at_each_start
from freezelint.verdicts.moments import Moment, apart, parts, size_of, summed, unless_doubted

_HEAD = re.compile(r"\w*head|(pre_)?classifier|score|fc")
_SMALL_SHARE = 0.03


def check(moment: Moment) -> Iterator[Diagnostic]:
    for model in moment.start.models:
        for diagnostic in (*_overridden(moment, model), *_adapters_in_frozen_part(moment, model)):
            yield unless_doubted(diagnostic, moment.start.doubt)


def _overridden(moment: Moment, model: Model) -> Iterator[Diagnostic]:
    changes = moment.state.changes
    undone: dict[tuple[int, int], list[TensorRow]] = defaultdict(list)
    for row in model.rows:
        history, is_trainable = model.of(row).changes, model.of(row).trainable
        earlier = [position for position, index in enumerate(history) if changes[index].value != is_trainable]
        # With `modules_to_save`, a trainable copy takes the place of the frozen original.
        if earlier and history[earlier[-1] + 1 :] and ".original_module." not in row.name:
            position = earlier[-1]
            # PEFT may have restated the project's freeze in between.
            while position - 1 in earlier and not changes[history[position]].is_asked_for:
                position -= 1
            undone[history[position], history[earlier[-1] + 1]].append(row)
    for (first, second), rows in undone.items():
        named, blanket = changes[first], changes[second]
        if _covers(model, named, blanket, rows) and not _is_deliberate(moment, model, named, blanket, rows):
            yield _diagnose(moment, model, named, blanket, rows)


def _covers(model: Model, named: Change, blanket: Change, rows: list[TensorRow]) -> bool:
    present = {row.identity for row in model.rows}
    aimed_at, swept = set(named.tensors) & present, set(blanket.tensors)
    names = Counter(row.identity for row in model.tree.parameters)
    # Tied weights that get two instructions have a rule of their own.
    is_tie = all(names[row.identity] > 1 for row in rows) and not blanket.via and not present <= swept
    # A script that starts afresh and picks again means it; PEFT and a loop over several patterns do not.
    may_be_partial = bool(blanket.via) or _is_one_loop(named, blanket)
    return aimed_at < swept and not is_tie and (may_be_partial or len(aimed_at) == len(rows))


def _is_one_loop(named: Change, blanket: Change) -> bool:
    return len(named.loops) > 1 and named.loops[:-1] == blanket.loops[:-1] and named.stack[1:] == blanket.stack[1:]


def _is_deliberate(moment: Moment, model: Model, named: Change, blanket: Change, rows: list[TensorRow]) -> bool:
    if not named.is_asked_for or named.phase != blanket.phase or moment.is_in_step(named):
        return True
    if moment.is_in_step(blanket) and not (blanket.value and any(row.identity in moment.optimized for row in rows)):
        return True
    if not blanket.is_asked_for:
        return False
    if any(each.may_choose_a_stage for each in blanket.conditions if each not in named.conditions):
        return True
    # A builder that picks what trains by default may still make a frozen teacher or backbone.
    serves_frozen = named.in_constructor or (
        not model.trainable and not (moment.start.has_begun and moment.trains_nothing)
    )
    return serves_frozen and not blanket.value


def _diagnose(moment: Moment, model: Model, named: Change, blanket: Change, rows: list[TensorRow]) -> Diagnostic:
    there, here = apart(named, blanket)
    was, now = ("unfrozen", "freezes") if named.value else ("frozen", "unfreezes")
    message = f"{blanket.via or 'this line'} {now} {summed(model, rows)}, {was} at {there}{moment.condition}"
    if _is_one_loop(named, blanket):
        note = "each turn of the loop overrides the one before: test all the patterns at once, with any()"
    elif blanket.via == "from_pretrained" and named.in_constructor:
        note = "loading replaces the parameters that the constructor froze: freeze after from_pretrained"
    elif named.value and "Peft" in model.tree.model:
        note = "the earlier line has no effect: list the part in modules_to_save, so that PEFT trains and saves it"
    else:
        note = "the earlier line has no effect: make the change to the part after the one to the whole"
    return RULE.report(here, message, [note], related=[*named.stack, *blanket.stack])


def _adapters_in_frozen_part(moment: Moment, model: Model) -> Iterator[Diagnostic]:
    frozen_by: dict[str, Change | None] = {}
    for row in model.rows:
        owner, marker, _ = row.name.partition(".base_layer.")
        if marker:
            own = [change for change in moment.history(model, row) if change.is_asked_for]
            frozen_by[owner] = own[-1] if own and not own[-1].value else None
    inside: dict[int, list[TensorRow]] = defaultdict(list)
    freezes = {}
    # If at most the head or a projector is adapted outside the frozen part, it was a freeze of the base weights.
    outside = [owner for owner, change in frozen_by.items() if change is None and not _HEAD.fullmatch(leaf_of(owner))]
    if len(outside) <= len(frozen_by) * _SMALL_SHARE:
        return
    for row in (row for row in model.trainable if model.of(row).added_by):
        owner = next((name for name in lineage(row.name) if name in frozen_by), "")
        change = frozen_by.get(owner)
        if change and all(later.via for later in moment.history(model, row)):
            inside[id(change)].append(row)
            freezes[id(change)] = change
    base = {row.identity for row in model.rows if not model.of(row).added_by}
    for key, rows in inside.items():
        change, frozen = freezes[key], set(freezes[key].tensors)
        if base <= frozen:
            continue
        part = listed(parts(model, [row for row in model.rows if row.identity in frozen] + rows), 3)
        message = (
            f"{counted(len(rows), 'adapter tensor')} ({size_of(model, rows)}) land in {part}, "
            f"frozen at {moment.place_of(change)}, and will train{moment.condition}"
        )
        notes = ["narrow target_modules with a regex, or use exclude_modules"]
        yield RULE.report(model.of(rows[0]).added_at or change.place, message, notes, related=change.stack)


RULE = Rule("FZ203", "freeze-undone", "warning", at_each_start(check), Mode.CHECK | Mode.RUN | Mode.GUARD)
