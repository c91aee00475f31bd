"""How a further run differs from the job that it came from. Its label and its standing follow from its changes."""

from dataclasses import dataclass
from itertools import groupby

from freezelint.locations import Location
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.codec import stored

Value = str | int | float | None


@stored
@dataclass(frozen=True)
class SetOption:
    name: str
    value: Value
    label: str
    is_argument: bool = True
    """A command line can set it. Otherwise it is a key of a settings file."""
    picks_model: bool = False
    unsettles_config: bool = False
    """It names another model inside a config whose other keys are tuned to the one that it had."""


@stored
@dataclass(frozen=True)
class SetConstant:
    """Edits the literal that the code gives to a name in capitals."""

    name: str
    value: Value
    label: str


@stored
@dataclass(frozen=True)
class DocumentedCommand:
    """A command line from the project's own notes or shell scripts."""

    arguments: tuple[str, ...]
    written_at: Location

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", tuple(self.arguments))

    @property
    def label(self) -> str:
        return f"the arguments at {self.written_at}"


@stored
@dataclass(frozen=True)
class ForceBranch:
    path: str
    line: int
    column: int
    outcome: bool
    label: str


@stored
@dataclass(frozen=True)
class LaterSteps:
    """Lets a training loop go on past its first step."""

    label = "later steps of training"


Change = SetOption | SetConstant | DocumentedCommand | ForceBranch | LaterSteps


@stored
@dataclass(frozen=True)
class Variant:
    changes: tuple[Change, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "changes", tuple(self.changes))

    def plus(self, *changes: Change) -> "Variant":
        """A new value of an option or a constant takes the place of the old one."""
        names = {each.name for each in changes if isinstance(each, SetOption | SetConstant)}
        others = (each for each in self.changes if each not in changes and getattr(each, "name", None) not in names)
        return Variant((*others, *changes))

    @property
    def options(self) -> dict[str, Value]:
        return {each.name: each.value for each in self.changes if isinstance(each, SetOption)}

    @property
    def constants(self) -> dict[str, Value]:
        return {each.name: each.value for each in self.changes if isinstance(each, SetConstant)}

    @property
    def arguments(self) -> list[str]:
        return [word for each in self.changes if isinstance(each, DocumentedCommand) for word in each.arguments]

    @property
    def forced_branches(self) -> dict[tuple[str, tuple[int, int]], bool]:
        forced = (each for each in self.changes if isinstance(each, ForceBranch))
        return {(each.path, (each.line, each.column)): each.outcome for each in forced}

    @property
    def takes_later_steps(self) -> bool:
        return LaterSteps() in self.changes

    @property
    def is_forced(self) -> bool:
        return self.takes_later_steps or bool(self.forced_branches)

    @property
    def picks_model(self) -> bool:
        """freezelint itself chose a model, and with it perhaps that model's patterns."""
        return any(isinstance(each, SetOption) and each.picks_model for each in self.changes)

    @property
    def own_changes(self) -> int:
        """How many freezelint made up, which a real run may never combine."""
        return sum(not isinstance(each, DocumentedCommand) for each in self.changes)

    @property
    def doubt(self) -> Doubt | None:
        """About every model of the run."""
        if not any(isinstance(each, SetOption) and each.unsettles_config for each in self.changes):
            return None
        reason = f"it matches nothing with {self.label}, but the rest of that config is meant for another model"
        return Doubt(reason, Cause.ARGUMENTS)

    @property
    def label(self) -> str:
        """The words of one command line stand side by side, and anything else gets an "and"."""
        groups = groupby(self.changes, lambda each: isinstance(each, SetOption) and each.is_argument)
        return joined_by_and(
            *((" " if is_line else " and ").join(each.label for each in group) for is_line, group in groups)
        )


def joined_by_and(*labels: str) -> str:
    return " and ".join(filter(None, labels))
