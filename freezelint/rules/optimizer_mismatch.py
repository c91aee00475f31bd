"""FZ206: the optimizers do not hold what is trainable, or hold what is gone."""

import re
from collections import defaultdict
from collections.abc import Iterator

from freezelint.findings import Diagnostic
from freezelint.locations import Location
from freezelint.names.folding import amount
from freezelint.names.tree import TensorRow
from freezelint.rules.moments import Moment, summed, unless_doubted
from freezelint.state import Model

_NEVER_OPTIMIZED = re.compile(
    r"(^|[._])(teacher|ema|momentum|target|ref|reference|shadow|loss|criterion|lpips|perceptual|metrics?|fid|encoder_k)($|[._])",
    re.IGNORECASE,
)


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    if not start.has_begun or not start.optimizers:
        return
    for model in start.models:
        for diagnostic in _left_out(moment, model):
            yield unless_doubted(diagnostic, start.doubt, start.optimizer_doubt, model.doubt)
    for diagnostic in _gone(moment):
        yield unless_doubted(diagnostic, start.optimizer_doubt)


def _left_out(moment: Moment, model: Model) -> Iterator[Diagnostic]:
    optimizers = moment.start.optimizers
    held_by = [
        found
        for found in optimizers
        if any(str(identity) in model.parameters for group in found.groups for identity in group.tensors)
    ]
    made_at = (held_by or optimizers)[-1].place
    meant: dict[tuple[str, Location], list[TensorRow]] = defaultdict(list)
    forgotten = []
    for row in model.trainable:
        change, parameter = moment.last_change(model, row), model.of(row)
        if row.identity in moment.optimized or moment.is_toggling(change):
            continue
        if change and not change.via and row.identity in change.flipped:
            meant["unfrozen", change.place].append(row)
        elif parameter.added_at:
            meant["added", parameter.added_at].append(row)
        elif not _NEVER_OPTIMIZED.search(row.name):
            forgotten.append(row)
    # A model that no optimizer touches is a teacher, a reference or a loss, unless nothing else trains.
    others_train = any(row.identity in moment.optimized for other in moment.start.models for row in other.trainable)
    is_trained = bool(held_by) or not (
        others_train or any(found.trains_other_tensors and not _holds_removed(moment) for found in optimizers)
    )
    where = f" made at {made_at}" if made_at else ""
    for (how, place), rows in meant.items() if is_trained else ():
        message = (
            f"{summed(model, rows)} {how} here {'is' if len(rows) == 1 else 'are'} in no optimizer{moment.condition}"
        )
        notes = [
            f"the optimizer{where} does not hold them, so they never change",
            "create the optimizer after this line, or call add_param_group",
        ]
        yield Diagnostic("FZ206", place, message, notes, related=list(filter(None, [made_at])))
    if forgotten and held_by and (at := made_at or moment.start.place):
        message = f"the optimizer leaves out {summed(model, forgotten)}, which {'is' if len(forgotten) == 1 else 'are'} not frozen{moment.condition}"
        notes = [
            "they never change, yet their gradients cost time and memory",
            "add them to the optimizer, or freeze them",
        ]
        yield Diagnostic("FZ206", at, message, notes, severity="warning")
    elif forgotten and not others_train and _holds_another_model(moment) and (at := made_at or moment.start.place):
        message = (
            f"the optimizer holds none of the parameters of the {model.tree.model} that is trained{moment.condition}"
        )
        yield Diagnostic(
            "FZ206", at, message, ["it was made for another model or an earlier copy, so no step changes this one"]
        )


def _holds_removed(moment: Moment) -> bool:
    return any(not moment.optimized.isdisjoint(removal.tensors) for removal in moment.state.removals)


def _holds_another_model(moment: Moment) -> bool:
    """As many tensors as a model in use, and none of them its own."""
    sizes = {len(rows) for model in moment.start.models for rows in (model.rows, model.trainable)}
    return (
        len(moment.start.models) == 1
        and sum(len(group.tensors) for group in moment.start.optimizers[-1].groups) in sizes
    )


def _gone(moment: Moment) -> Iterator[Diagnostic]:
    present = {int(identity) for model in moment.start.models for identity in model.parameters}
    for removal in moment.state.removals:
        gone = set(removal.tensors) - present
        holders = [
            found
            for found in moment.start.optimizers
            if any(not gone.isdisjoint(group.tensors) for group in found.groups)
        ]
        # An optimizer from an earlier phase, since replaced, is out of use.
        if holders and holders[-1] is moment.start.optimizers[-1]:
            message = f"the optimizer made at {holders[-1].place} holds the old {removal.name} ({amount(removal.size)}), which this line takes out of the model{moment.condition}"
            yield Diagnostic(
                "FZ206",
                removal.place,
                message,
                ["create the optimizer after this line"],
                related=list(filter(None, [holders[-1].place])),
            )
