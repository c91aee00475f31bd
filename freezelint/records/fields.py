"""What a rehearsal found wrong in the fields of a config class: plain data."""

from dataclasses import dataclass, field
from enum import Enum, auto

from freezelint.locations import Location
from freezelint.records.codec import stored


class Problem(int, Enum):
    UNKNOWN = auto()
    MISSING = auto()
    TYPE = auto()
    VERSION = auto()
    TARGET = auto()
    """The class or function that a table names does not exist."""
    UNJUDGED = auto()
    OPTION = auto()
    """A flag on a launch line, or a key of a config, that the script's parser refuses."""


@stored
@dataclass
class BadField:
    """A field that a config class or function does not take as it is given."""

    problem: Problem
    owner: str
    path: list[str]
    """The field, after the keys of the tables that hold it."""
    outcome: str
    """What the owner does with it, for the user."""
    suggestions: list[str] = field(default_factory=list)
    is_slip: bool = False
    is_legal: bool = False
    """The owner accepts any keyword, so it is a mistake only if nothing reads it."""
    library: str = ""
    """The installed library and version that judged it, if another version may differ."""
    written_at: Location | None = None
    call_at: Location | None = None
    files: list[str] = field(default_factory=list)
    """The config files that it may have been read from."""
    construction: int | None = None
    argument: int | None = None
    """For a flag, its position among the job's arguments."""
    value: str = ""
    """For a wrong type: a digest of the value's `repr`, since it may be a credential."""
    is_harmless: bool = False
    """The value works as one of the declared type would."""

    def __post_init__(self) -> None:
        self.problem = Problem(self.problem)


@stored
@dataclass
class ParserOptions:
    names: list[str]
    """Without dashes in front, and with underscores inside."""
    library: str
    """The installed package, with its version."""
