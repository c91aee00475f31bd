"""FZ206: the optimizers do not hold what is trainable, or hold what is gone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.names.folding import amount
from freezelint.records.births import NEW
from freezelint.records.findings import Diagnostic
from freezelint.records.state import Change, Model, Optimizer
from freezelint.records.tree import TensorRow
from freezelint.rules.base import Mode, Rule, at_each_start
from freezelint.rules.outside_the_model import unoptimized
from freezelint.verdicts.lives import Lives
from freezelint.verdicts.moments import Moment, is_kept_aside, size_of, summed, unless_doubted

_OF_A_LOSS = re.compile(r"(^|[._])(loss|criterion)($|[._])", re.IGNORECASE)


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    if not start.has_begun or not start.optimizers:
        return
    reported = set()
    for model in start.models:
        for diagnostic in _holds_a_twin(moment, model) or _left_out(moment, model):
            reported.add(diagnostic.location)
            yield unless_doubted(diagnostic, start.doubt, start.optimizer_doubt, model.doubt)
    for diagnostic in _gone(moment):
        if diagnostic.location not in reported:
            yield unless_doubted(diagnostic, start.optimizer_doubt)
    yield from (diagnostic for diagnostic in outside_the_models(moment) if diagnostic.location not in reported)


def outside_the_models(moment: Moment) -> Iterator[Diagnostic]:
    for found in unoptimized(moment):
        yield RULE.report(found.place, found.message, found.notes, severity=found.severity)


def _held(optimizers: list[Optimizer]) -> set[int]:
    return {identity for found in optimizers for group in found.groups for identity in group.tensors}


def _holders(moment: Moment, model: Model) -> list[Optimizer]:
    own = {row.identity for row in model.rows}
    return [found for found in moment.start.optimizers if not own.isdisjoint(_held([found]))]


def _holds_a_twin(moment: Moment, model: Model) -> list[Diagnostic]:
    """The only optimizer with anything to train was made for another copy of the model."""
    last = moment.start.optimizers[-1]
    is_twin = len(last.other_sizes) > 1 and not Counter(last.other_sizes) - Counter(row.size for row in model.trainable)
    # A copy may be run backward only to count FLOPs or to find a batch size, while the real one trains later.
    trained = {row.identity for start in moment.state.starts for other in start.models for row in other.rows}
    is_explained = _any_trains(moment) or _holds_removed(moment) or not trained.isdisjoint(_held([last]))
    place = last.place or moment.start.place
    if not is_twin or is_explained or not place or all(model.of(row).is_idle for row in model.trainable):
        return []
    built = f" built at {model.tree.built_at}" if model.tree.built_at else ""
    message = (
        f"the optimizer holds none of the {size_of(model, model.trainable)} "
        f"of the {model.tree.model}{built} that is trained{moment.condition}"
    )
    notes = ["it was made for another model or an earlier copy, so no step changes this one"]
    return [RULE.report(place, message, notes, related=list(filter(None, [model.tree.built_at])))]


def _is_explicit(model: Model, row: TensorRow, change: Change | None) -> bool:
    """Restating the flag of every parameter singles out none."""
    if change is None or not change.is_asked_for:
        return False
    return row.identity in change.flipped or len(change.tensors) < len(model.rows)


def _left_out(moment: Moment, model: Model) -> Iterator[Diagnostic]:
    start, holders = moment.start, _holders(moment, model)
    made_at = (holders or start.optimizers)[-1].place
    # An optimizer that is made later, for a stage of its own, takes care of what it holds.
    held_later = _held(
        [found for other in moment.state.starts if other.phase > start.phase for found in other.optimizers]
    )
    # A model that no optimizer touches is a teacher, a reference or a loss, unless nothing else trains.
    is_trained = bool(holders) or moment.trains_nothing or (_holds_removed(moment) and not _any_trains(moment))
    is_partly_frozen = len(model.trainable) < len(model.rows)
    meant: dict[tuple[str, Location], list[TensorRow]] = defaultdict(list)
    forgotten, lives, reached = [], Lives(moment), set(moment.state.steps.reached)
    for row in (row for row in model.trainable if row.identity not in moment.optimized):
        change, parameter = moment.last_change(model, row), model.of(row)
        if parameter.is_idle or is_kept_aside(row.name) or _is_toggled(moment, model, row):
            continue
        # A loss may hold a pretrained network, or weights of its own that are meant to learn.
        if _OF_A_LOSS.search(row.name) and not (row.identity in reached and lives.birth_of(row.identity).kind == NEW):
            continue
        if row.identity in held_later:
            forgotten.append(row)
        elif change and _is_explicit(model, row, change):
            if is_trained or (row.identity in change.flipped and is_partly_frozen and _any_trains(moment)):
                meant["unfrozen", moment.place_of(change)].append(row)
        elif parameter.added_at and is_trained:
            meant["added", parameter.added_at].append(row)
        else:
            forgotten.append(row)
    for (how, place), rows in meant.items():
        message = f"no optimizer holds {summed(model, rows)}, {how} here{moment.condition}"
        notes = [
            f"the optimizer{f' made at {made_at}' if made_at else ''} does not hold them, so they never change",
            "create the optimizer after this line and give it these parameters, or call add_param_group",
        ]
        yield RULE.report(place, message, notes, related=list(filter(None, [made_at])))
    if forgotten and holders and (at := made_at or start.place):
        message = f"the optimizer leaves out {summed(model, forgotten)}, which nothing freezes{moment.condition}"
        notes = [
            "they do not change, yet their gradients cost time and memory",
            "add them to the optimizer, or freeze them",
        ]
        yield RULE.report(at, message, notes, severity="warning")


def _is_toggled(moment: Moment, model: Model, row: TensorRow) -> bool:
    """Unfrozen within the step, and frozen there too."""
    change = moment.last_change(model, row)
    return moment.is_toggling(change) and any(
        not other.value and moment.is_in_step(other) and row.identity in other.tensors for other in moment.state.changes
    )


def _any_trains(moment: Moment) -> bool:
    return any(row.identity in moment.optimized for model in moment.start.models for row in model.trainable)


def _holds_removed(moment: Moment) -> bool:
    return any(not moment.optimized.isdisjoint(found.tensors) for found in moment.state.removals)


def _gone(moment: Moment) -> Iterator[Diagnostic]:
    present = {int(identity) for model in moment.start.models for identity in model.parameters}
    optimizers = moment.start.optimizers
    for position, found in enumerate(optimizers):
        held = _held([found])
        # An optimizer is out of use if a later one has taken over its parameters, or it has none left.
        if found is not optimizers[-1] and (held.isdisjoint(present) or held & _held(optimizers[position + 1 :])):
            continue
        for removal in moment.state.removals:
            # Heads that take turns are all in an optimizer.
            takes_turns = bool(removal.successors) and moment.optimized.issuperset(removal.successors)
            if not held.isdisjoint(set(removal.tensors) - present) and not takes_turns:
                message = (
                    f"the optimizer made at {found.place} holds the old {removal.name} ({amount(removal.size)}), "
                    f"which this line takes out of the model{moment.condition}"
                )
                notes = ["create the optimizer after this line"]
                yield RULE.report(removal.place, message, notes, related=list(filter(None, [found.place])))


RULE = Rule("FZ206", "optimizer-mismatch", "error", at_each_start(check), Mode.CHECK | Mode.GUARD)
