"""Where the values of each parameter come from: plain data."""

from dataclasses import dataclass, field

from freezelint.locations import Location
from freezelint.records.codec import stored

LOADED, NEW, COPIED, UNKNOWN = "loaded", "new", "copied", "unknown"


@stored
@dataclass
class Birth:
    """One line giving values to any number of parameters. A later birth of a parameter replaces the earlier ones."""

    kind: str
    """`loaded` from a checkpoint, `new` from an initialiser, `copied` from another parameter, or `unknown`."""
    stack: list[Location] = field(default_factory=list)
    """The project's lines that led to it, innermost first."""
    via: str = ""
    """The library function that did it on the project's behalf."""
    tensors: list[int] = field(default_factory=list)
    starts: int = 0
    """How many starts of training came before it."""
    is_random: bool = False
    """For `new`: drawn at random, and not filled with a constant."""
    is_partial: bool = False
    """For `loaded`: the load is lenient and its keys are not known, so it may leave out any of the tensors."""
    copy_of: str = ""
    """For `copied`: whether the original's values are `loaded`, `new` or `unknown`."""
    lacking: str = ""
    """For `new`: the checkpoint that the rest of the model was loaded from, and that does not have these."""
    applied_at: Location | None = None
    """For what overwrites a load: the line that calls `Module.apply`, if one does."""
    applied_to: int | None = None
    """The module on which that line calls it."""
    conditions: list[Location] = field(default_factory=list)
    """For a load, and for what overwrites one: the `if` tests around it."""

    @property
    def place(self) -> Location | None:
        return self.stack[0] if self.stack else None

    @property
    def origin(self) -> str:
        """`loaded`, `new` or `unknown`, looking through copies."""
        return self.copy_of or self.kind


@stored
@dataclass
class NewRows:
    """`resize_token_embeddings` makes room for new tokens."""

    place: Location
    tensor: int
    """The input embedding."""
    tokens: int | None
    """How many of the rows stand for tokens that the model will read. None if there are some, in unknown number."""


@stored
@dataclass
class PartialLoad:
    """A `load_state_dict` that leaves some parameters as they are, while the checkpoint has tensors left over."""

    place: Location
    model: str
    shapes: dict[str, list[int]]
    """Of all the model's parameters, in order."""
    skipped: dict[str, int]
    """The identities of those that it leaves."""
    keys: dict[str, list[int]]
    """The shapes of the checkpoint's tensors, in order."""
    dropped: list[str]
    """The keys that the script filtered out."""
    births: int
    """How many births had been recorded."""
    doubt: str | None = None
