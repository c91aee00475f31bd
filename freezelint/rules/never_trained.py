"""FZ403: a part that is meant to train is cut off from the loss."""

from collections import defaultdict
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.records.births import NEW
from freezelint.records.findings import Diagnostic
from freezelint.records.state import Model
from freezelint.records.steps import Cut
from freezelint.rules.base import Mode, Rule, at_each_start
from freezelint.verdicts.lives import Life, Lives
from freezelint.verdicts.moments import Moment, is_kept_aside, summed

_CAUSES = {
    "no_grad": "it runs under {written} here",
    "detach": "{written} here cuts its output off from the loss",
    "rewrap": "{written} here makes a new tensor, which does not lead back to it",
    "checkpoint": "it runs in a reentrant checkpoint here, and no input of that needs a gradient",
    "bypass": "{written} reads the layer's weight without calling the layer, so the adapters are never applied",
}
_REMEDIES = {
    "no_grad": "run it with gradients on",
    "detach": "pass the tensor itself on",
    "rewrap": "pass the tensor itself on, or join several with torch.stack",
    "checkpoint": "pass use_reentrant=False",
    "bypass": "call the layer, or put the adapters on the attention module that holds it",
}


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    if not moment.state.steps.cuts or not start.has_begun or start.doubt:
        return
    all_lives = Lives(moment)
    for model in start.models:
        if model.doubt and not model.is_borrowed:
            continue
        lives = all_lives.of(model)
        stopped: dict[tuple[Location, str, Location | None], list[Life]] = defaultdict(list)
        for life in lives:
            if life.cut and life.parameter.trainable and (life.groups or not start.optimizers):
                stopped[life.cut.place, life.cut.kind, _made_trainable_at(moment, life)].append(life)
        for (_, _, asked_at), same in stopped.items():
            if asked_at or _is_meant_to_train(moment, same, lives):
                yield _report(moment, model, same, asked_at)


def _made_trainable_at(moment: Moment, life: Life) -> Location | None:
    """The line that added it as an adapter, or singled it out to train."""
    change = life.last_change
    if life.parameter.added_by == "PEFT":
        return life.parameter.added_at
    if change is None or not change.is_asked_for or moment.is_toggling(change):
        return None
    # Restating the flag of every parameter singles out none.
    is_whole_model = len(change.tensors) >= sum(len(model.rows) for model in moment.start.models)
    return None if is_whole_model else moment.place_of(change)


def _is_meant_to_train(moment: Moment, stopped: list[Life], lives: list[Life]) -> bool:
    """`no_grad` is also a way to freeze a backbone, and to run a teacher."""
    cut, identities = stopped[0].cut, {life.row.identity for life in stopped}
    assert cut
    if cut.kind in ("checkpoint", "bypass") or (
        not any(life.trains for life in lives) and not moment.state.steps.reached
    ):
        return True
    if all(is_kept_aside(life.row.name) for life in stopped):
        return False
    groups = (group for life in stopped for group in life.groups)
    if any(identities.issuperset(group.tensors) and group.learning_rate != 0 for group in groups):
        return True
    if not all(life.birth.kind == NEW for life in stopped):
        return False
    return cut.kind != "no_grad" or any(life.last_change and not life.parameter.trainable for life in lives)


def _report(moment: Moment, model: Model, stopped: list[Life], asked_at: Location | None) -> Diagnostic:
    cut: Cut | None = stopped[0].cut
    assert cut
    cause = _CAUSES[cut.kind].format(written=cut.written or "this line")
    part = summed(model, [life.row for life in stopped])
    why = f"{asked_at} makes it trainable" if asked_at and cut.kind != "bypass" else "it is trainable"
    notes = [f"{why}, yet it will never change", f"{_REMEDIES[cut.kind]}; if it is not meant to train, freeze it"]
    is_certain = asked_at is not None and not model.is_borrowed and not _may_be_spare(stopped, cut)
    # Where a library's layer is to blame, the line to mend is the one that chose the adapters.
    is_of_library = cut.kind == "bypass" and bool(cut.written)
    place, other = (asked_at, cut.place) if asked_at and is_of_library else (cut.place, asked_at)
    return RULE.report(
        place,
        f"no gradient reaches {part}: {cause}{moment.condition}",
        notes,
        severity="error" if is_certain else "warning",
        related=list(filter(None, [other])),
    )


def _may_be_spare(stopped: list[Life], cut: Cut) -> bool:
    """A wide choice, such as LoRA on every `q_proj`, may take in a frozen tower beside the part that it is for."""
    change, place = stopped[0].last_change, stopped[0].parameter.added_at
    model, identities = stopped[0].model, {life.row.identity for life in stopped}
    if cut.kind in ("checkpoint", "bypass"):
        return False
    if all(is_kept_aside(life.row.name) for life in stopped):
        return True
    if stopped[0].parameter.added_by == "PEFT":
        adapters = [row for row in model.trainable if model.of(row).added_at == place]
        return 2 * len(identities) <= len(adapters)
    return change is not None and 2 * len(identities) < len(set(change.tensors))


RULE = Rule("FZ403", "never-trained", "error", at_each_start(check), Mode.CHECK | Mode.GUARD)
