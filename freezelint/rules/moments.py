"""What the rules about state share: each start of training with its history, and words for groups of parameters."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from freezelint.findings import Diagnostic, listed
from freezelint.names.folding import amount, fold
from freezelint.names.tree import TensorRow, lineage
from freezelint.state import STEP, Change, Model, Start, State


@dataclass
class Moment:
    state: State
    start: Start
    condition: str = ""
    """The options under which it came about, as a message names them."""

    @cached_property
    def phase(self) -> int:
        return next(index for index, start in enumerate(self.state.starts) if start is self.start)

    def history(self, model: Model, row: TensorRow) -> list[Change]:
        return [self.state.changes[index] for index in model.of(row).changes]

    def last_change(self, model: Model, row: TensorRow) -> Change | None:
        changes = model.of(row).changes
        return self.state.changes[changes[-1]] if changes else None

    def is_toggling(self, change: Change | None) -> bool:
        """A change in the training loop itself, as a GAN makes, is undone within the step."""
        loops = {STEP, *(start.loop for start in self.state.starts)}
        return change is not None and not loops.isdisjoint(change.loops)

    @cached_property
    def optimized(self) -> set[int]:
        return {identity for found in self.start.optimizers for group in found.groups for identity in group.tensors}


def unless_doubted(diagnostic: Diagnostic, *doubts: str | None) -> Diagnostic:
    """A guess is never an error: with a doubt, the finding becomes a note that says what is not known."""
    doubt = next(filter(None, doubts), None)
    if doubt is None:
        return diagnostic
    message = f"unverified: it may be that {diagnostic.message} ({diagnostic.code}), but {doubt}"
    notes = ["to settle it, start the job with `freezelint run`"]
    return Diagnostic("FZ002", diagnostic.location, message, notes, related=diagnostic.related)


def parts(model: Model, rows: Iterable[TensorRow]) -> list[str]:
    """The fewest module and parameter names that cover exactly these parameters, with layers folded."""
    chosen = list(rows)
    inside = Counter(name for row in chosen for name in lineage(row.name))
    total = Counter(name for row in model.rows for name in lineage(row.name))
    tops = (next(name for name in reversed(lineage(row.name)) if inside[name] >= total[name]) for row in chosen)
    return fold([top or f"all of {model.tree.model}" for top in dict.fromkeys(tops)])


def summed(model: Model, rows: list[TensorRow]) -> str:
    return f"{listed(parts(model, rows), 3)} ({amount(sum(row.size for row in rows))})"
