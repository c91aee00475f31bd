"""FZ205: a frozen part whose running statistics will still update."""

import re
from collections import defaultdict
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.names.folding import fold
from freezelint.records.findings import Diagnostic, counted, listed
from freezelint.records.state import Change, Model, Statistics
from freezelint.records.tree import TensorRow, lineage, parent_of
from freezelint.rules.base import Mode, Rule, at_each_start
from freezelint.rules.nothing_trainable import frozen_model
from freezelint.verdicts.moments import Moment, unless_doubted

_AVERAGED = re.compile(r"(^|[._])(ema|momentum|target|key|k|m|avg|averaged|shadow|slow)($|[._])", re.IGNORECASE)


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    if not start.has_begun or frozen_model(moment):
        return
    for model in (model for model in start.models if model.updating):
        # A model that is frozen throughout and has an optimizer takes turns with another, as a discriminator does.
        if not model.trainable and len(start.optimizers) > 1 and model.rows[0].identity in moment.optimized:
            continue
        for place, found in _drifting_by_place(moment, model).items():
            if place:
                yield unless_doubted(_diagnose(moment, model, place, found), start.doubt, start.mode_doubt)


def _drifting_by_place(moment: Moment, model: Model) -> dict[Location | None, list[tuple[Statistics, Change | None]]]:
    under: dict[str, list[TensorRow]] = defaultdict(list)
    for row in model.tree.parameters:
        for name in lineage(parent_of(row.name)):
            under[name].append(row)
    drifting: dict[Location | None, list[tuple[Statistics, Change | None]]] = defaultdict(list)
    # A shared layer has several names.
    distinct = {model.tree.module[norm.name].identity: norm for norm in model.updating}
    for norm in distinct.values():
        # A norm layer without weights of its own is as frozen as the module around it.
        rows = under.get(norm.name) or under.get(parent_of(norm.name))
        if rows and not any(model.of(row).trainable for row in rows):
            change = moment.last_change(model, rows[0])
            if not moment.is_toggling(change) and not _is_averaged_copy(moment, model, norm.name, under):
                frozen_at = moment.place_of(change) if change else None
                place = norm.set_at if norm.was_in_eval_at else frozen_at or norm.set_at
                drifting[place or moment.start.place].append((norm, change))
    return drifting


def _is_averaged_copy(moment: Moment, model: Model, name: str, under: dict[str, list[TensorRow]]) -> bool:
    """A momentum encoder or mean teacher mirrors a trainable twin, and is meant to run in training mode."""
    if not model.trainable:
        sizes = [row.size for row in model.rows]
        twins = (other for other in moment.start.models if [row.size for row in other.rows] == sizes)
        return moment.start.averages_weights and any(other.trainable for other in twins)
    part = next(part for part in reversed(lineage(name)) if not any(model.of(row).trainable for row in under[part]))
    if not moment.start.averages_weights and not _AVERAGED.search(part):
        return False
    sizes = [row.size for row in under[part]]
    # A student may end in a predictor that its teacher lacks.
    return len(sizes) > 2 and any(
        other != part
        and other not in lineage(part)
        and [row.size for row in rows[: len(sizes)]] == sizes
        and any(model.of(row).trainable for row in rows)
        and not (parent_of(other) == parent_of(part) and other[-1].isdigit() and part[-1].isdigit())
        for other, rows in under.items()
    )


def _diagnose(
    moment: Moment, model: Model, place: Location, found: list[tuple[Statistics, Change | None]]
) -> Diagnostic:
    first, change = found[0]
    message = (
        f"{counted(len(found), 'frozen norm layer')} of {model.tree.model} will still update running statistics"
        f"{moment.condition}: {listed(fold(norm.name for norm, _ in found), 2)}"
    )
    if first.was_in_eval_at:
        why = f"train() at {first.set_at} undoes eval() at {first.was_in_eval_at}"
    else:
        why = f"train() at {first.set_at} leaves them in training mode" if first.set_at else "they are in training mode"
    frozen = f"the part frozen at {moment.place_of(change)}" if change else "the frozen part"
    notes = [
        f"{why}, so the outputs of {frozen} drift",
        "call eval() on the frozen part after each train(), or use freezelint.freeze, which keeps it there",
    ]
    related = [*filter(None, [first.set_at, first.was_in_eval_at]), *(change.stack if change else ())]
    return RULE.report(place, message, notes, related=related)


RULE = Rule("FZ205", "frozen-norm-drifts", "warning", at_each_start(check), Mode.CHECK | Mode.GUARD)
