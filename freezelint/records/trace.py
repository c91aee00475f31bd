"""What the probes saw during one run of a script: plain data that the rules judge."""

import re
from dataclasses import dataclass, field
from typing import Any

from freezelint.locations import Location
from freezelint.records.codec import stored
from freezelint.records.state import State
from freezelint.records.tree import Tree

_COMMAND_WORDS = re.compile(r"-|[\w./@+-]+(=|$| -)")


@stored
@dataclass(frozen=True)
class Doubt:
    """Why something is not certain, and which kind of hint would settle it."""

    reason: str
    needs: str = "model"
    """model, models (more than the hints give), caller, arguments, setting, package, hub, pattern, vendored, build,
    time or memory."""
    detail: str = ""
    """The option, package or hub id concerned, or the hinted models, one to a line."""
    assumes_depth: bool = False
    """The model was built from its class's defaults, so even a match proves nothing about a numbered layer."""
    is_activation: bool = False
    """The value came out of a forward pass."""


@stored
@dataclass
class Pattern:
    text: str
    origin: Location | None
    """Where it is written. None for one that is computed, or given on the command line."""
    given: bool = False
    is_late: bool = False
    """A real run met it after its first step."""


@stored
@dataclass
class Use:
    """A list of patterns meeting the names of one model at a site."""

    path: str
    site: str
    dialect: str
    patterns: list[Pattern]
    tree: int
    offered: str | list[str]
    """The names on offer: a view of the tree (`Tree.names`) or the names themselves."""
    argument: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    """What the dialect needs beside the pattern, such as regex flags."""
    subjects: list[str | list[str]] | None = None
    """The derived names that were tested, when the source does not show how they are derived."""
    doubt: Doubt | None = None
    met_at: Location | None = None
    """Where a config met the model."""
    is_assumed: bool = False
    """The model is that of a hint, and no run brought it to the site."""


@stored
@dataclass
class PathUse:
    path: str
    site: str
    model: str
    tensors: int
    failed_step: int | None = None
    missing: str = ""
    """The attribute, index or slice that selected nothing."""
    owner: str = ""
    available: list[str] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)
    """Deeper paths that end in the missing attribute."""
    handled: bool = False
    doubt: Doubt | None = None
    is_assumed: bool = False
    is_late: bool = False


@stored
@dataclass
class Stall:
    """A site that was reached with no model to check it against."""

    path: str
    site: str
    doubt: Doubt
    patterns: list[Pattern] = field(default_factory=list)
    argument: str = ""


@stored
@dataclass
class Variant:
    """Options that a rehearsal changes from their defaults."""

    overrides: dict[str, Any] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)
    label: str = ""


@stored
@dataclass
class Lead:
    """A variant worth trying, and the sites (`path site`) that it may reach."""

    variant: Variant
    towards: list[str] = field(default_factory=list)
    changes_model: bool = False
    distance: int = 0
    """The number of calls between the code that it turns on and the nearest of those sites."""
    imports: list[list[str]] = field(default_factory=list)
    """Each importing file and module that it may load, whose sites this run has not seen.

    Without a module, whatever the file imports.
    """


@stored
@dataclass
class Built:
    """The model that a config file names."""

    tree: Tree | None
    doubt: Doubt | None


@stored
@dataclass
class BadField:
    """A field that a config class or function does not take as it is given."""

    problem: str
    """unknown, missing, type or version."""
    owner: str
    path: list[str]
    """The field, after the keys of the tables that hold it."""
    outcome: str
    """What the owner does with it."""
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


@stored
@dataclass
class Trace:
    trees: list[Tree] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    paths: list[PathUse] = field(default_factory=list)
    stalls: list[Stall] = field(default_factory=list)
    passed_by: list[Use | PathUse] = field(default_factory=list)
    """Sites that the run did not get to, with the model of their loop or branch. They count only if no run does."""
    dismissed: list[str] = field(default_factory=list)
    """Sites (`path site`) that turned out not to select parts of a model."""
    state: State = field(default_factory=State)
    files: list[str] = field(default_factory=list)
    """The project's files that ran."""
    decays: list[float] = field(default_factory=list)
    """The weight decay of every optimizer group."""
    unwrapped: bool = False
    """The code can wrap a model for several GPUs, and this run did not."""
    unheard_of: list[str] = field(default_factory=list)
    """Words of patterns and paths that are near a real name, and that no source of a model library holds."""
    leads: list[Lead] = field(default_factory=list)
    detours: dict[str, Doubt] = field(default_factory=dict)
    """Why the run did not get to a site (`path site`), where that is known."""
    dormant: dict[str, Doubt] = field(default_factory=dict)
    """Parts that a constructor builds only in a branch which this run did not take."""
    ended: Doubt | None = None
    """Why the run stopped before the end of the script."""
    lacks_import: bool = False
    """One of the project's imports failed, and the run went on with a stand-in."""
    refused: str | None = None
    """What the script said when it did not accept its arguments."""
    assumed: list[str] = field(default_factory=list)
    """Required choices that the rehearsal made itself."""
    secret_arguments: list[int] = field(default_factory=list)
    """The positions of the arguments that the script takes for credentials, as it may the word after `-t`."""
    as_hint: Doubt | None = None
    """For a variant, the arguments or the setting by which a user would get the same run. It has no reason."""
    hint_failed: Doubt | None = None
    confinement: list[str] = field(default_factory=list)
    built: Built | None = None
    bad_fields: list[BadField] = field(default_factory=list)

    def reached(self) -> set[str]:
        """The sites (`path site`) that the run got to, with a model or without."""
        met: list[Any] = [*self.uses, *self.paths, *self.stalls]
        return {site_id(each.path, each.site) for each in met}.union(self.dismissed)


def joined_labels(*labels: str) -> str:
    """Words of one command line stand side by side, and anything else gets an "and"."""
    text = ""
    for label in filter(None, labels):
        is_one_line = all(map(_COMMAND_WORDS.match, (text.rpartition(" and ")[2], label)))
        text += (" " if is_one_line else " and ") + label if text else label
    return text


def site_id(path: str, key: str) -> str:
    return f"{path} {key}"
