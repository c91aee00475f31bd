"""The diagnostics of a live job, and their words."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from freezelint.locations import Location
from freezelint.names.folding import fold
from freezelint.records.findings import Diagnostic, listed
from freezelint.runtime.inventory import Slot


@dataclass
class Violation(Diagnostic):
    names: list[str] = field(default_factory=list)
    """The tensors or modules concerned."""
    step: int | None = None
    may_be_withdrawn: bool = False
    """It rests on the first steps, and a later one may show that the job is right."""


def is_worth_stopping_for(diagnostic: Diagnostic) -> bool:
    """Once steps have been paid for, only these errors show for certain that going on trains the wrong thing."""
    is_sure = diagnostic.severity == "error" and not getattr(diagnostic, "may_be_withdrawn", False)
    return is_sure and diagnostic.code in ("FZ206", "FZ208", "FZ401", "FZ402", "FZ404")


def brief_list(names: Iterable[str]) -> str:
    return listed(fold(name or "the model" for name in names), 3)


def when(step: int) -> str:
    return f"at step {step}" if step else "before the first step"


def new_by_place(
    slots: Iterable[Slot], code: str, place_of: Callable[[Slot], Location]
) -> list[tuple[Location, list[Slot]]]:
    """Groups the slots that have not been reported under this code, and marks them as reported."""
    groups: dict[Location, list[Slot]] = defaultdict(list)
    for slot in slots:
        if code not in slot.reported:
            slot.reported += (code,)
            groups[place_of(slot)].append(slot)
    return list(groups.items())
