"""FZ206 for tensors that get a gradient, and that `model.parameters()` does not list."""

from collections.abc import Iterator
from typing import NamedTuple

from freezelint.locations import Location
from freezelint.names.folding import amount
from freezelint.records.births import NEW
from freezelint.records.steps import Outsider
from freezelint.verdicts.lives import Lives
from freezelint.verdicts.moments import Moment, is_kept_aside


class Unoptimized(NamedTuple):
    place: Location
    message: str
    notes: list[str]
    severity: str


def unoptimized(moment: Moment) -> Iterator[Unoptimized]:
    starts = moment.state.starts
    if any(start.optimizer_doubt or start.doubt for start in starts) or not moment.optimized:
        return
    optimizers = (optimizer for start in starts for optimizer in start.optimizers)
    held = {identity for optimizer in optimizers for group in optimizer.groups for identity in group.tensors}
    for outsider in moment.state.steps.outsiders:
        if held.isdisjoint(outsider.tensors) and (found := _judged(moment, outsider)):
            yield found._replace(message=found.message + moment.condition)


def _judged(moment: Moment, outsider: Outsider) -> Unoptimized | None:
    subject, place = f"no optimizer holds {outsider.name} ({amount(outsider.size)})", outsider.place
    made_at = moment.start.optimizers[-1].place
    if added_at := _adapters_added_at(moment, outsider):
        message = f"no optimizer holds the adapters of {outsider.name} ({amount(outsider.size)}), added here"
        notes = ["they get gradients and never change", f"give them to the optimizer made at {made_at}"]
        return Unoptimized(added_at, message, notes, "error")
    if outsider.kind == "cast" and place:
        cause = "a cast or a move made it a plain tensor" if outsider.are_parameters else "it is no nn.Parameter"
        notes = [
            "parameters() and state_dict() leave it out, so it never changes and is not saved",
            "make nn.Parameter(...) the last step, around the finished tensor",
        ]
        return Unoptimized(place, f"{subject}: {cause}", notes, "error" if outsider.are_parameters else "warning")
    lives = Lives(moment)
    is_new = outsider.kind == "loose" or all(lives.birth_of(each).kind == NEW for each in outsider.tensors)
    is_aside = outsider.is_in_eval or is_kept_aside(outsider.name) or outsider.only_gives_targets
    if is_aside or not is_new or not (place := place or made_at):
        return None
    if outsider.kind == "unregistered":
        notes = [
            "parameters() and state_dict() leave it out, so it never changes and is not saved",
            "use nn.ModuleList, nn.ModuleDict or nn.ParameterList",
        ]
        return Unoptimized(place, f"{subject}: a plain list or dict registers nothing", notes, "error")
    # An optimizer that holds tensors of no model may step master copies of this one's.
    if outsider.kind == "module" and any(each.trains_other_tensors for each in moment.start.optimizers):
        return None
    notes = [
        "it gets gradients and keeps its first values",
        f"give it to the optimizer made at {made_at}, or freeze it if it is meant to stay fixed",
    ]
    return Unoptimized(place, f"{subject}, which the loss depends on", notes, "warning")


def _adapters_added_at(moment: Moment, outsider: Outsider) -> Location | None:
    for model in moment.start.models:
        for identity in outsider.tensors:
            parameter = model.parameters.get(str(identity))
            if parameter and parameter.added_by == "PEFT":
                return parameter.added_at
    return None
