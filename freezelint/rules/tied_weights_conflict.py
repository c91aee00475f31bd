"""FZ204: one tensor is told to train under one name and to stay frozen under another."""

from collections import defaultdict
from collections.abc import Iterator

from freezelint.records.findings import Diagnostic
from freezelint.records.state import Change, Model
from freezelint.records.tree import lineage
from freezelint.rules.base import Rule, at_each_start
from freezelint.verdicts.moments import Moment, apart, size_of, unless_doubted


def check(moment: Moment) -> Iterator[Diagnostic]:
    for model in moment.start.models:
        names = defaultdict(list)
        for row in model.tree.parameters:
            names[row.identity].append(row.name)
        for row in (row for row in model.rows if len(names[row.identity]) > 1):
            steps = [
                (change, _names_through(model, names[row.identity], route, change))
                for change, route in zip(moment.history(model, row), model.of(row).routes, strict=True)
            ]
            if not steps or steps[-1][0].via or moment.is_toggling(steps[-1][0]):
                continue
            last, last_names = steps[-1]
            # The instruction that stands for each other name is the latest one given through it.
            others = (
                next(((change, found) for change, found in reversed(steps) if name in found), None)
                for name in names[row.identity]
                if name not in last_names
            )
            for other, other_names in filter(None, others):
                if (
                    last_names
                    and other.value != last.value
                    and not other.via
                    and other.phase == last.phase
                    and not set(other_names) & set(last_names)
                ):
                    verbs = {True: "unfrozen", False: "frozen"}
                    there, here = apart(other, last)
                    message = (
                        f"{last_names[0]} is {verbs[last.value]} here, and {other_names[0]} is {verbs[other.value]} "
                        f"at {there}, but they are one tensor of {size_of(model, [row])}{moment.condition}"
                    )
                    notes = [
                        f"the later line wins: both are {'trainable' if last.value else 'frozen'}",
                        "untie them (tie_word_embeddings=False), or give both the same instruction",
                    ]
                    yield unless_doubted(
                        RULE.report(here, message, notes, related=[*other.stack, *last.stack]),
                        moment.start.doubt,
                    )
                    break


def _names_through(model: Model, names: list[str], route: int, change: Change) -> list[str]:
    modules = {row.name for row in model.tree.modules if row.identity == route}
    reached = [name for name in names if not modules.isdisjoint(lineage(name))]
    # A loop that picks a few of a model's parameters by name sees a tied tensor under its first name only.
    is_picked = len(reached) > 1 and 2 * len(set(change.tensors)) < len(model.tree.parameters_under(list(modules)))
    return reached[:1] if is_picked else reached


RULE = Rule("FZ204", "tied-weights-conflict", "warning", at_each_start(check))
