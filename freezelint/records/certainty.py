"""Who vouches for the pairing of a pattern and a model, and why a model's names may not be certain."""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from freezelint.records.codec import stored


class Basis(IntEnum):
    """Where a pairing comes from, weakest first. Of several links, the weakest decides."""

    BORROWED = auto()
    """A forced branch, a function that nothing calls, or a likeness or default config in place of the real model."""
    EXPLORED = auto()
    """Options that freezelint chose, a command in the project's notes, or a class built from its defaults."""
    HINTED = auto()
    REQUESTED = auto()
    """A job, or a real run."""


class Cause(str, Enum):
    """What is lacking. `verdicts/remedy.py` has the line that settles each."""

    MODEL = "model"
    MORE_MODELS = "models"
    """The hinted models lack the part. They are the subject, one to a line."""
    CALLER = "caller"
    ARGUMENTS = "arguments"
    SETTING = "setting"
    PACKAGE = "package"
    GATED = "gated"
    """The hub refuses the model: it is gated or private. For this cause and the next four, the subject is its name."""
    NOT_ON_HUB = "not-on-hub"
    OFFLINE = "offline"
    """Its config is not cached, and the check is offline or the machine has no network."""
    NO_FOLDER = "no-folder"
    """It is a path that does not exist here, or that holds no config."""
    HUB_FAULT = "hub-fault"
    """A timeout, a reset connection, HTTP 429 or 5xx: another try may succeed."""
    PATTERN = "pattern"
    """No model would help."""
    PROCESSES = "processes"
    """No launcher says how many the job has, and with several a wrapper changes the names."""
    VENDORED = "vendored"
    NO_BUILD = "build"
    TIME = "time"
    MEMORY = "memory"
    CRASH = "crash"
    UNFINISHED = "unfinished"
    """The check was interrupted, or is still going on."""
    EMPTY_LIST = "empty-list"
    """The site got no pattern."""
    FORWARD_PASS = "forward-pass"
    """The value came out of one, so it is no part of a model."""
    BORROWED = "borrowed"
    """No run brings this model here: the branch was forced, nothing calls the function, or it is a likeness."""


@stored
@dataclass(frozen=True)
class Doubt:
    reason: str
    """For the user. No decision reads it."""
    cause: Cause = Cause.MODEL
    subject: str = ""
    """The option, package or model concerned."""
    assumes_depth: bool = False
    """The model was built from its class's defaults, so even a match proves nothing about a numbered layer."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", Cause(self.cause))

    @property
    def lacks_config(self) -> bool:
        """Whether `freezelint pin` can settle it, for the model that `subject` names."""
        return self.cause in (Cause.GATED, Cause.NOT_ON_HUB, Cause.OFFLINE, Cause.NO_FOLDER, Cause.HUB_FAULT)

    @property
    def cuts_short(self) -> bool:
        """Whether another machine, or another try, may get further."""
        return self.cause in (Cause.TIME, Cause.MEMORY, Cause.CRASH, Cause.HUB_FAULT, Cause.UNFINISHED)

    @property
    def is_borrowed(self) -> bool:
        return self.assumes_depth or self.cause is Cause.BORROWED


INTERRUPTED = Doubt("the check was interrupted", Cause.UNFINISHED)
NEEDS_PROCESSES = Doubt(
    "it matches only in a job of several processes, and no launch line says how many this one has", Cause.PROCESSES
)
