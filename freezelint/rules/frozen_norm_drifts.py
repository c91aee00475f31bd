"""FZ205: a frozen part whose running statistics will still update."""

import re
from collections import defaultdict
from collections.abc import Iterator

from freezelint.findings import Diagnostic, counted, listed
from freezelint.locations import Location
from freezelint.names.folding import fold
from freezelint.names.tree import TensorRow, lineage, parent_of
from freezelint.rules.moments import Moment, unless_doubted
from freezelint.state import Model, Statistics

_AVERAGED = re.compile(r"(^|[._])(ema|momentum|target|teacher|key|k|m|avg|averaged|shadow)($|[._])", re.IGNORECASE)


def check(moment: Moment) -> Iterator[Diagnostic]:
    for model in moment.start.models if moment.start.has_begun else ():
        under: dict[str, list[TensorRow]] = defaultdict(list)
        for row in model.tree.parameters if model.updating else ():
            for name in lineage(parent_of(row.name)):
                under[name].append(row)
        drifting: dict[Location | None, list[Statistics]] = defaultdict(list)
        for norm in model.updating:
            # A norm layer without weights of its own is as frozen as the module around it.
            rows = under.get(norm.name) or under.get(parent_of(norm.name))
            if rows and not any(model.of(row).trainable for row in rows):
                change = moment.last_change(model, rows[0])
                if not moment.is_toggling(change) and not _is_averaged_copy(moment, model, norm.name):
                    drifting[change.place if change else None].append(norm)
        for place, norms in drifting.items():
            if at := place or norms[0].set_at or moment.start.place:
                yield unless_doubted(_diagnose(moment, at, norms), moment.start.doubt)


def _is_averaged_copy(moment: Moment, model: Model, name: str) -> bool:
    """A momentum encoder or mean teacher mirrors a trainable twin, and is meant to run in training mode."""
    shape = [row.size for row in model.rows]
    has_twin = any(
        other is not model and other.trainable and [row.size for row in other.rows] == shape
        for other in moment.start.models
    )
    tail = name.partition(".")[2] if not name.startswith("module.") else name.split(".", 2)[-1]
    has_sibling = any(other.name != name and other.name.endswith("." + tail) for other in model.updating)
    return has_twin or (has_sibling and bool(_AVERAGED.search(name.removesuffix(tail))))


def _diagnose(moment: Moment, place: Location, norms: list[Statistics]) -> Diagnostic:
    first = norms[0]
    message = f"{counted(len(norms), 'frozen norm layer')} will still update running statistics{moment.condition}: {listed(fold(norm.name for norm in norms), 2)}"
    if first.set_at and first.was_in_eval_at:
        why = f"train() at {first.set_at} undoes eval() at {first.was_in_eval_at}"
    else:
        why = f"train() at {first.set_at} leaves them in training mode" if first.set_at else "they are in training mode"
    notes = [
        f"{why}, so the frozen part's outputs drift",
        "call eval() on the frozen part after each train(), or use freezelint.freeze, which keeps it there",
    ]
    return Diagnostic("FZ205", place, message, notes, related=list(filter(None, [first.set_at])))
