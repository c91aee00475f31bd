"""FZ203: a freeze or unfreeze of a named part that is undone before training."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from freezelint.findings import Diagnostic
from freezelint.names.tree import TensorRow, parent_of
from freezelint.rules.moments import Moment, summed, unless_doubted
from freezelint.state import Change, Model


def check(moment: Moment) -> Iterator[Diagnostic]:
    for model in moment.start.models:
        for diagnostic in (*_overridden(moment, model), *_adapters_in_frozen_part(moment, model)):
            yield unless_doubted(diagnostic, moment.start.doubt)


def _overridden(moment: Moment, model: Model) -> Iterator[Diagnostic]:
    changes = moment.state.changes
    undone: dict[tuple[int, int], list[TensorRow]] = defaultdict(list)
    names = Counter(row.identity for row in model.tree.parameters)
    for row in (row for row in model.rows if names[row.identity] == 1):
        history, is_trainable = model.of(row).changes, model.of(row).trainable
        earlier = [position for position, index in enumerate(history) if changes[index].value != is_trainable]
        # With `modules_to_save`, a trainable copy takes the place of the frozen original.
        if earlier and history[earlier[-1] + 1 :] and ".original_module." not in row.name:
            undone[history[earlier[-1]], history[earlier[-1] + 1]].append(row)
    for (first, second), rows in undone.items():
        named, blanket = changes[first], changes[second]
        if _is_overruled(moment, model, named, blanket, rows):
            was, now = ("unfrozen", "freezes") if named.value else ("frozen", "unfreezes")
            message = (
                f"{blanket.via or 'this line'} {now} {summed(model, rows)}, {was} at {named.place}{moment.condition}"
            )
            remedy = (
                "list the part in modules_to_save, or unfreeze it afterwards"
                if named.value and "Peft" in model.tree.model
                else "make the change to the part after the one to the whole"
            )
            yield Diagnostic(
                "FZ203",
                blanket.place,
                message,
                [f"the earlier line has no effect: {remedy}"],
                related=[*named.stack, *blanket.stack],
            )


def _is_overruled(moment: Moment, model: Model, named: Change, blanket: Change, rows: list[TensorRow]) -> bool:
    present = {row.identity for row in model.rows}
    aimed_at = set(named.tensors) & present
    is_within = aimed_at == {row.identity for row in rows} and aimed_at < set(blanket.tensors)
    is_deliberate = (
        named.via or named.phase != blanket.phase or moment.is_toggling(blanket) or named.place == blanket.place
    )
    # A class that picks what trains by default may still serve as a frozen teacher or backbone.
    serves_frozen = named.in_constructor and not blanket.value and not blanket.via
    return is_within and not is_deliberate and not serves_frozen


def _adapters_in_frozen_part(moment: Moment, model: Model) -> Iterator[Diagnostic]:
    frozen_by: dict[str, Change | None] = {}
    for row in model.rows:
        owner, marker, _ = row.name.partition(".base_layer.")
        if marker:
            own = [change for change in moment.history(model, row) if not change.via]
            frozen_by[owner] = own[-1] if own and not own[-1].value else None
    adapters = [row for row in model.trainable if model.of(row).added_by]
    inside: dict[int, list[TensorRow]] = defaultdict(list)
    freezes = {}
    for row in adapters:
        owner = parent_of(row.name)
        while owner and owner not in frozen_by:
            owner = parent_of(owner)
        change = frozen_by.get(owner)
        if change and not any(not later.via for later in moment.history(model, row)):
            inside[id(change)].append(row)
            freezes[id(change)] = change
    # If every adapter is in a frozen part, the freeze was of the base weights, as usual.
    for key, rows in (
        inside.items() if sum(map(len, inside.values())) < len(adapters) and None in frozen_by.values() else ()
    ):
        change, place = freezes[key], model.of(rows[0]).added_at
        part = summed(model, [row for row in model.rows if row.identity in set(change.tensors)] + rows).rpartition(
            " ("
        )[0]
        size = summed(model, rows).rpartition(" (")[2][:-1]
        message = f"{len(rows)} adapter tensors ({size}) land in {part}, frozen at {change.place}, and will train{moment.condition}"
        yield Diagnostic(
            "FZ203",
            place or change.place,
            message,
            ["narrow target_modules with a regex, or use exclude_modules"],
            related=change.stack,
        )
