"""What the rules about state share: each start of training with its history, and words for groups of parameters."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from freezelint.locations import Location
from freezelint.names.folding import amount, fold
from freezelint.records.findings import Diagnostic, counted, listed
from freezelint.records.state import STEP, Change, Model, Start, State
from freezelint.records.tree import TensorRow, lineage

if TYPE_CHECKING:
    from freezelint.verdicts.lives import Life

_KEPT_ASIDE = re.compile(
    r"(^|[._])(teacher|ema|momentum|target|ref|reference|shadow|lpips|perceptual|metrics?|fid|encoder_k)($|[._])",
    re.IGNORECASE,
)


@dataclass
class Moment:
    state: State
    start: Start
    condition: str = ""
    """The options under which it came about, as a message names them."""
    lives: dict[int, list["Life"]] = field(default_factory=dict, init=False)
    """By the `id` of each model, once a rule has asked for them."""
    _toggling: dict[int, bool] = field(default_factory=dict)

    def history(self, model: Model, row: TensorRow) -> list[Change]:
        return [self.state.changes[index] for index in model.of(row).changes]

    def last_change(self, model: Model, row: TensorRow) -> Change | None:
        changes = model.of(row).changes
        return self.state.changes[changes[-1]] if changes else None

    def is_toggling(self, change: Change | None) -> bool:
        """A change in the training loop itself, as a GAN makes, is undone within the step."""
        if change is None or change.is_stage:
            return False
        if id(change) not in self._toggling:
            is_once = any(condition.is_one_off for condition in change.conditions)
            # The first half of a toggle may stand before the loop.
            is_reversed_in_step = any(self.is_in_step(other) and not other.is_stage for other in self.reversals(change))
            self._toggling[id(change)] = (self.is_in_step(change) and not is_once) or is_reversed_in_step
        return self._toggling[id(change)]

    def reversals(self, change: Change) -> list[Change]:
        """The changes after this start that undo some of it."""
        tensors = set(change.tensors)
        later = (other for other in self.state.changes if other.phase > self.start.phase)
        return [other for other in later if other.value != change.value and not tensors.isdisjoint(other.tensors)]

    def is_in_step(self, change: Change) -> bool:
        return not {STEP, *(start.loop for start in self.state.starts)}.isdisjoint(change.loops)

    def place_of(self, change: Change) -> Location:
        """The line that decided it: for a helper that both freezes and unfreezes, its caller."""
        is_generic = len(change.stack) > 1 and any(
            other.place == change.place and other.value != change.value and other.stack[1:2] != change.stack[1:2]
            for other in self.state.changes
        )
        return change.stack[is_generic]

    @cached_property
    def trains_nothing(self) -> bool:
        """No optimizer holds a trainable tensor."""
        return not any(found.trains_other_tensors for found in self.start.optimizers) and not any(
            row.identity in self.optimized for model in self.start.models for row in model.trainable
        )

    @cached_property
    def optimized(self) -> set[int]:
        return {identity for found in self.start.optimizers for group in found.groups for identity in group.tensors}


def is_kept_aside(name: str) -> bool:
    """Whether a part goes by the name of one that no optimizer trains."""
    return bool(_KEPT_ASIDE.search(name))


def unless_doubted(diagnostic: Diagnostic, *doubts: str | None) -> Diagnostic:
    """A guess is never an error: with a doubt, the finding becomes a note that says what is not known."""
    doubt = next(filter(None, doubts), None)
    if doubt is None:
        return diagnostic
    message = f"unverified: it may be that {diagnostic.message} ({diagnostic.code}), but {doubt}"
    notes = ["to settle it, start the job with `freezelint run`"]
    return Diagnostic("FZ002", diagnostic.location, message, notes, severity="note", related=diagnostic.related)


def apart(first: Change, second: Change) -> tuple[Location, Location]:
    """The innermost lines at which two changes differ, so that a helper which made both is looked through."""
    pairs = zip(first.stack, second.stack, strict=False)
    return next((pair for pair in pairs if pair[0] != pair[1]), (first.place, second.place))


def parts(model: Model, rows: Iterable[TensorRow]) -> list[str]:
    """The fewest module and parameter names that cover exactly these parameters, with layers folded."""
    chosen = list(rows)
    inside = Counter(name for row in chosen for name in lineage(row.name))
    total = Counter(name for row in model.rows for name in lineage(row.name))
    tops = (next(name for name in reversed(lineage(row.name)) if inside[name] >= total[name]) for row in chosen)
    return fold([top or f"all of {model.tree.model}" for top in dict.fromkeys(tops)])


def size_of(model: Model, rows: list[TensorRow]) -> str:
    """A size that rests on a made-up number is left to the count of tensors."""
    size = sum(row.size for row in rows)
    guessed = sum(row.size for row in rows if model.of(row).is_guessed_size)
    return counted(len(rows), "tensor") if guessed * 20 > size else amount(size)


def summed(model: Model, rows: list[TensorRow]) -> str:
    return f"{listed(parts(model, rows), 3)} ({size_of(model, rows)})"
