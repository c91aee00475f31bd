"""What a job saves once it trains. Plain data."""

from dataclasses import dataclass, field

from freezelint.locations import Location
from freezelint.records.codec import stored


@stored
@dataclass
class Save:
    """All that one line has written, to any number of files."""

    stack: list[Location]
    """The project's lines that led to it, innermost first."""
    tensors: list[int] = field(default_factory=list)
    """The parameters that it holds. A copy counts for each parameter that it may be a copy of."""
    doubt: str | None = None
    """Why it may hold more."""
    starts: int = 0
    """How many starts of training came before it last ran."""
    by_peft: bool = False
    """PEFT chose the keys."""
    sites: list[str] = field(default_factory=list)
    """The sites (`path site`) that the job first reached between its first step and this save."""

    @property
    def place(self) -> Location:
        return self.stack[0]


@stored
@dataclass
class KeptState:
    """Weights that are set aside for later without a copy, while training goes on."""

    place: Location
    variable: str
    value: str
    """The expression, as it is written."""
    used_at: Location


@stored
@dataclass
class LooseTensor:
    """One that an optimizer holds and no model does, such as a soft prompt."""

    variable: str
    identity: int
    size: int


@stored
@dataclass
class Saving:
    saves: list[Save] = field(default_factory=list)
    is_complete: bool = False
    """The job has no save but these."""
    removed: list[int] = field(default_factory=list)
    """The parameters that had been taken out of their model when it was saved, as a merge does with adapters."""
    loose: list[LooseTensor] = field(default_factory=list)
    kept: list[KeptState] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    """What the saving code calls each model, by the identity of its module as a decimal string."""

    @property
    def is_certain(self) -> bool:
        """Whether a parameter that none of these saves holds is lost."""
        return self.is_complete and not any(save.doubt for save in self.saves)
