"""FZ212: a part trains in eval mode, or a frozen teacher runs with its dropout on."""

from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.records.findings import Diagnostic, counted
from freezelint.records.steps import ModeUse
from freezelint.rules.base import Mode, Rule, at_each_start
from freezelint.verdicts.moments import Moment


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    if not start.has_begun or start.mode_doubt or start.doubt:
        return
    for use in moment.state.steps.modes:
        models = [model for model in start.models if any(str(each) in model.parameters for each in use.tensors)]
        # A trainer's teacher is no part of the model that it is given.
        if any(model.doubt and not model.is_borrowed for model in models):
            continue
        if use.role == "trains":
            yield from _trains_in_eval(moment, use)
        else:
            yield from _frozen_with_dropout(moment, use, start.place)


def _trains_in_eval(moment: Moment, use: ModeUse) -> Iterator[Diagnostic]:
    """A plain `eval()` before training is a choice."""
    if use.set_at is None:
        return
    if use.via == "from_pretrained":
        cause, remedy = "from_pretrained leaves it so", "call train() on it after this line"
    elif not use.via and (use.has_changed or use.is_for_evaluation):
        cause, remedy = "nothing undoes this eval()", "call train() on it when the evaluation is over"
    else:
        return
    message = f"{use.name} trains in eval mode{' from here on' * use.has_changed}: {cause}{moment.condition}"
    effect = f"dropout is off and batch norm keeps its old statistics, in {counted(use.layers, 'layer')}"
    yield RULE.report(use.set_at, message, [effect, remedy])


def _frozen_with_dropout(moment: Moment, use: ModeUse, step: Location | None) -> Iterator[Diagnostic]:
    """Dropout in a frozen backbone is common, and an average of the weights is often meant to be noisy."""
    place = use.set_at or step
    is_teacher = use.role == "teacher" and not moment.start.averages_weights
    if place is None or not (use.undoes or is_teacher):
        return
    message = f"{use.name} does not train, yet runs with dropout on in {counted(use.layers, 'layer')}"
    notes = [f"its {'targets' if is_teacher else 'outputs'} change from one step to the next for the same input"]
    if use.undoes:
        message += f": this line undoes the eval() at {use.undoes}"
    if use.set_at:
        notes.append("call eval() on it after each train(), or freeze it with freezelint.freeze_modules")
    else:
        notes.append("call eval() on it before training")
    yield RULE.report(place, message + moment.condition, notes, related=list(filter(None, [use.undoes])))


RULE = Rule("FZ212", "wrong-mode", "warning", at_each_start(check), Mode.CHECK | Mode.GUARD)
