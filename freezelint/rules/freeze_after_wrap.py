"""FZ208: `requires_grad` changes for good after DDP or FSDP has taken note of it."""

from collections import defaultdict
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.records.findings import Diagnostic
from freezelint.records.state import Change, Model, Wrapper
from freezelint.records.tree import TensorRow, lineage
from freezelint.rules.base import Mode, Rule, at_each_start
from freezelint.verdicts.moments import Moment, summed, unless_doubted

_UNDER_DDP = {
    "frozen": "DDP waits for their gradients and raises in the second step: "
    "freeze before wrapping, or pass find_unused_parameters=True",
    "unfrozen": "DDP does not average their gradients, so the ranks silently diverge: "
    "unfreeze before wrapping, or wrap again",
    "added": "DDP does not average their gradients, so the ranks silently diverge: add them before wrapping",
}
_FLATTENED = "FSDP has merged them into flat parameters: make the change before wrapping, or pass use_orig_params=True"


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    if not start.has_begun and not start.optimizers:
        return
    for model in start.models:
        for wrapper in model.wrappers:
            for (how, place), rows in _changed(moment, model, wrapper).items():
                at = f" at {wrapper.place}" if wrapper.place else ""
                message = f"{summed(model, rows)} {how} after {wrapper.kind} wrapped the model{at}{moment.condition}"
                notes = [_UNDER_DDP[how] if wrapper.kind == "DDP" else _FLATTENED]
                diagnostic = RULE.report(place, message, notes, related=list(filter(None, [wrapper.place])))
                # An unknown option of DDP shows as a doubt about the model; FSDP's names are always in doubt.
                yield unless_doubted(diagnostic, start.doubt, model.doubt if wrapper.kind == "DDP" else None)


def _is_for_good(moment: Moment, change: Change) -> bool:
    is_one_pass = moment.start.loop is None and not moment.start.by_framework
    return not moment.is_toggling(change) and not (is_one_pass and moment.reversals(change))


def _changed(moment: Moment, model: Model, wrapper: Wrapper) -> dict[tuple[str, Location], list[TensorRow]]:
    was_trainable, was_frozen = set(wrapper.trainable), set(wrapper.frozen)
    rows = [row for row in model.rows if wrapper.name in lineage(row.name)]
    changed: dict[tuple[str, Location], list[TensorRow]] = defaultdict(list)
    # A wrapped teacher that is frozen as a whole takes no part in the backward pass.
    if not any(model.of(row).trainable and not model.of(row).is_idle for row in rows):
        return changed
    for row in rows:
        parameter, change = model.of(row), moment.last_change(model, row)
        if row.identity in (was_frozen if parameter.trainable else was_trainable):
            is_tolerated = wrapper.tolerates_unfreezing if parameter.trainable else wrapper.tolerates_freezing
            # What no optimizer holds cannot diverge, and FZ206 speaks of it.
            is_tolerated |= parameter.trainable and bool(moment.optimized) and row.identity not in moment.optimized
            if change and not is_tolerated and _is_for_good(moment, change):
                changed["unfrozen" if parameter.trainable else "frozen", moment.place_of(change)].append(row)
        elif parameter.trainable and row.identity not in was_trainable and parameter.added_at and wrapper.kind == "DDP":
            changed["added", parameter.added_at].append(row)
    return changed


RULE = Rule("FZ208", "freeze-after-wrap", "error", at_each_start(check), Mode.CHECK | Mode.GUARD)
