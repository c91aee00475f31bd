"""FZ215: an optimizer's group does something other than it says. `runtime/group_steps.py` adds what steps show."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations

from freezelint.locations import Location
from freezelint.records.findings import Diagnostic, counted, listed, quoted
from freezelint.records.groups import setting_scaled_by
from freezelint.records.state import Group, Optimizer
from freezelint.rules.base import Mode, Rule, at_each_start
from freezelint.verdicts.lives import Lives
from freezelint.verdicts.moments import Moment, summed, unless_doubted

_WORDS = {"lr": "rate", "weight_decay": "weight decay"}


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    for optimizer in start.optimizers if start.has_begun else ():
        if place := optimizer.place or start.place:
            for find in (_unread_scales, _listed_twice, _rate_of_zero, _decay_under_a_mask):
                for diagnostic in find(moment, optimizer, place):
                    yield unless_doubted(diagnostic, start.optimizer_doubt)


def training_parts(moment: Moment, tensors: Iterable[int]) -> str:
    """Words for those of the tensors that train. Empty if none does."""
    wanted, lives, parts = set(tensors), Lives(moment), []
    for model in moment.start.models if wanted else ():
        rows = [life.row for life in lives.of(model) if life.row.identity in wanted and life.trains]
        wanted -= {row.identity for row in rows}
        parts += [summed(model, rows)] if rows else []
    return listed(parts, 2)


def _value_of(group: Group, setting: str) -> float | None:
    return group.learning_rate if setting == "lr" else group.weight_decay


def _unread_scales(moment: Moment, optimizer: Optimizer, place: Location) -> Iterator[Diagnostic]:
    for key in dict.fromkeys(key for group in optimizer.groups for key in group.unread):
        setting = setting_scaled_by(key)
        groups = [group for group in optimizer.groups if group.tensors and _value_of(group, setting) is not None]
        unscaled = _unscaled(groups, key, setting)
        if parts := training_parts(moment, (tensor for group in unscaled for tensor in group.tensors)):
            message = f"nothing reads {quoted(key)} in the groups of this {optimizer.name}{moment.condition}"
            lowest = min(unscaled, key=lambda group: group.unread[key])
            notes = [
                f"{parts} will get the full {_WORDS[setting]} of {_value_of(lowest, setting):g}, "
                f"where the lowest scale is {lowest.unread[key]:.3g}",
                f"multiply each group's {quoted(setting)} by it, or use a scheduler that does",
            ]
            yield RULE.report(place, message, notes, subject=key)


def _unscaled(groups: list[Group], key: str, setting: str) -> list[Group]:
    """Those with the same value as a group of another scale. Where the values differ, the scale has been applied."""
    found = (
        group
        for first, second in combinations(groups, 2)
        if first.unread.get(key, 1) != second.unread.get(key, 1)
        and _value_of(first, setting) == _value_of(second, setting) != 0
        for group in (first, second)
        if group.unread.get(key, 1) != 1
    )
    misled = list({id(group): group for group in found}.values())
    # A scale that has been applied may still meet the value of a group that has none.
    ratios = {
        f"{(_value_of(group, setting) or 0) / group.unread[key]:.4g}" for group in groups if group.unread.get(key)
    }
    scales = {group.unread[key] for group in groups if group.unread.get(key)}
    return [] if len(scales) > 1 and len(ratios) == 1 else misled


def _listed_twice(moment: Moment, optimizer: Optimizer, place: Location) -> Iterator[Diagnostic]:
    counts = Counter(tensor for group in optimizer.groups for tensor in group.tensors)
    repeated = [tensor for tensor, count in counts.items() if count > 1]
    if parts := training_parts(moment, repeated):
        times = "twice" if max(counts.values()) == 2 else f"up to {counted(max(counts.values()), 'time')}"
        message = f"this {optimizer.name} lists {parts} {times}{moment.condition}"
        notes = [
            f"each step updates them {times}, so they train at a higher rate than the rest",
            "list a shared part once, as list(dict.fromkeys(parameters)) does",
        ]
        yield RULE.report(place, message, notes)


def _rate_of_zero(moment: Moment, optimizer: Optimizer, place: Location) -> Iterator[Diagnostic]:
    groups = [group for group in optimizer.groups if group.stays_at_zero]
    # Another optimizer may train them, or one of a later stage.
    others = (group for start in moment.state.starts for each in start.optimizers for group in each.groups)
    moving = {tensor for group in others if not group.stays_at_zero for tensor in group.tensors} if groups else set()
    if parts := training_parts(moment, {tensor for group in groups for tensor in group.tensors} - moving):
        message = f"this {optimizer.name} keeps {parts} at a rate of zero{moment.condition}"
        if any(group.learning_rate for group in groups):
            notes = ["the warm-up starts at zero and nothing steps its scheduler, so they never change"]
            notes.append("call the scheduler's step() after each step of the optimizer")
        else:
            notes = ["nothing raises the rate, so they never change, yet their gradients cost time and memory"]
            notes.append("give the group a rate, or freeze them")
        yield RULE.report(place, message, notes)


def _decay_under_a_mask(moment: Moment, optimizer: Optimizer, place: Location) -> Iterator[Diagnostic]:
    groups = [group for group in optimizer.groups if group.weight_decay and group.learning_rate != 0]
    for mask in (mask for mask in moment.state.masks if not mask.keeps_weights):
        decayed = [group for group in groups if not set(mask.tensors).isdisjoint(group.tensors)]
        tensors = set(mask.tensors).intersection(tensor for group in decayed for tensor in group.tensors)
        if parts := training_parts(moment, tensors):
            message = f"weight decay still moves the values of {parts} whose gradient is masked here{moment.condition}"
            notes = [
                f"the {optimizer.name} made at {place} decays them by {decayed[0].weight_decay:g}, "
                "with a gradient or without",
                "set weight_decay=0 for their group, or copy the old values back after each step",
            ]
            yield RULE.report(mask.place, message, notes, related=[place])


RULE = Rule("FZ215", "group-not-as-written", "warning", at_each_start(check), Mode.CHECK | Mode.GUARD)
