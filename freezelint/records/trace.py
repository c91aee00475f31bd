"""What the probes saw during one run of a script: plain data that the rules judge."""

from dataclasses import FrozenInstanceError, dataclass, field
from typing import Any, TypedDict

from freezelint.locations import Location
from freezelint.records.certainty import Doubt
from freezelint.records.codec import stored
from freezelint.records.fields import BadField, ParserOptions
from freezelint.records.inputs import Inputs
from freezelint.records.sites import CallSite, NameTest, PathSite
from freezelint.records.state import State
from freezelint.records.tree import Tree
from freezelint.records.variant import Variant


class Recorded:
    """Probes fill these in as the script runs. `Trace.freeze` ends that."""

    def __setattr__(self, name: str, value: object) -> None:
        if "_is_frozen" in self.__dict__:
            raise FrozenInstanceError(f"cannot assign to {name} of a trace that has been recorded")
        self.__dict__[name] = value


class DialectOptions(TypedDict, total=False):
    """What a dialect needs beside the pattern."""

    flags: int
    prefix: str
    indexes: list[str]
    layers_pattern: list[str]
    tags: dict[str, list[str]]


@stored
@dataclass
class Pattern(Recorded):
    text: str
    origin: Location | None
    """Where it is written. None for one that is computed, or given on the command line."""
    given: bool = False
    """It comes from the job's arguments or environment."""
    given_in: int | str | None = None
    """The position of that argument, the name of that variable, or `-c`."""
    is_template: bool = False
    """It is what the run made of an f-string or the like."""
    is_late: bool = False
    """A real run met it after its first step."""
    entries: dict[str, Location] = field(default_factory=dict)
    """For a regex with a group that was joined from a list, where each alternative is written."""


@stored
@dataclass
class FeatureTest(Recorded):
    """The code around a question such as `hasattr(model, "visual")`, to which no may be a fair answer."""

    chain: Location
    """From its first alternative to the last line that sets the part's flags."""
    block: Location
    """The function, or the arm for an option, that holds the chain."""
    is_listed: bool
    """It is asked for each entry of a list, and every part that is found counts."""
    is_requested: bool
    """An option, or a function for freezing, leads to it."""


@stored
@dataclass
class Skipped(Recorded):
    """Modules that got adapters, although the loop that collected the targets passed over them."""

    collected_at: Location
    modules: list[str]
    listed_part: str
    """The module whose names the loop went through. Empty for the whole model."""
    adapted_at: Location | None
    doubt: Doubt | None


@stored
@dataclass
class Use(Recorded):
    """A list of patterns meeting the names of one model at a site."""

    path: str
    site: str
    dialect: str
    patterns: list[Pattern]
    tree: int
    offered: str | list[str]
    """The names on offer: a view of the tree (`Tree.names`) or the names themselves."""
    argument: str = ""
    options: DialectOptions = field(default_factory=DialectOptions)
    subjects: list[str | list[str]] | None = None
    """The derived names that were tested, when the source does not show how they are derived."""
    doubt: Doubt | None = None
    met_at: Location | None = None
    """Where a config met the model."""
    is_assumed: bool = False
    """The model is that of a hint, and no run brought it to the site."""
    is_special: bool = False
    """The pattern is a word such as `all-linear`."""
    bare_string: str = ""
    """A string that was given where a list is expected."""
    iterates_string: bool = False
    is_handled: bool = False
    """The script catches the error that a miss raises."""
    recursive: bool = True
    is_dialect_assumed: bool = False
    """The function could not be imported, and is known only by its name."""
    is_of_class: bool = False
    """The list belongs to a class, and serves all of its builds."""
    idle: str = ""
    """Why the patterns have no effect under the config's other keys."""
    idle_patterns: dict[str, str] = field(default_factory=dict)
    """The same, for single patterns."""
    dropped: dict[str, str] = field(default_factory=dict)
    """The consumer leaves out each name that holds one of these texts, for this reason. "" is in every name."""
    own_key: str = ""
    """A library's key that the project reads with code of its own."""
    is_whole_model: bool = False
    """With `own_key`: the config builds the very model that is trained."""
    adapter: str = ""
    """For a field of a PEFT config, the kind of adapter."""
    targets: list[str] = field(default_factory=list)
    """For `exclude_modules`, the modules that are targeted."""
    remapped: dict[str, list[str]] = field(default_factory=dict)
    """For `target_modules`, old names that PEFT points at fused parameters."""
    saved_heads: list[str] = field(default_factory=list)
    """For `modules_to_save`, the names of heads that PEFT adds by itself for the task."""
    is_for_inference: bool = False
    """For a field of a PEFT config: its adapters are frozen, and have to be those that were once trained."""
    ties: str = ""
    """For `modules_to_save`, what `ensure_weight_tying` does for a copy: kept; offered, if it is off; or absent.

    Empty where the config is not known that well.
    """
    refused: str = ""
    """A module that the patterns select, and for which the library raised an error."""
    adapts_nothing: bool = False
    """For `target_modules`: PEFT raised an error because no target was left."""
    found: NameTest | None = None
    """The site itself, where only the values of this run showed it to be one."""
    found_call: CallSite | None = None
    """Likewise, for a config that a library made."""
    has_seen_all: bool = False
    """`subjects` were derived from every name on offer."""
    feature_test: FeatureTest | None = None
    raises: bool = False
    """The project's own lookup fails where the part is missing."""


@stored
@dataclass
class Loop(Recorded):
    """A loop that tests a model's names in order to set flags or fill a group."""

    test: Location
    sets_flags: bool
    selects: str = ""
    """nothing, everything or some, over all the times that it ran."""
    sites: list[str] = field(default_factory=list)
    """Those (`path site`) that it passed."""
    tree: int = -1
    offered: int = 0
    unit: str = ""
    doubt: Doubt | None = None


@stored
@dataclass
class IndexTest(Recorded):
    """A test such as `i >= 6` in a loop over a model's parts, over all the times that it ran."""

    test: Location
    loop: Location
    operator: str
    """As `ast` names it. Empty for a chain."""
    is_spelt_out: bool
    """The bound is a number or a `len()` in the test itself, so no option sets it."""
    is_only_way: bool
    """Its `if` has no other arm."""
    outcomes: list[bool] = field(default_factory=list)
    indexes: list[int] = field(default_factory=list)
    """The lowest and the highest."""
    bounds: list[int | str] = field(default_factory=list)
    is_complete: bool = False
    """The loop has run to its end, and each operand was a plain value."""
    doubt: Doubt | None = None


@stored
@dataclass
class PathUse(Recorded):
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
    """Paths that end in the missing attribute, from the first model on the way."""
    found: PathSite | None = None
    """The site itself, where only its failure showed it to be one."""
    first_model_step: int = 0
    """The step that is taken from that model."""
    handled: bool = False
    doubt: Doubt | None = None
    is_assumed: bool = False
    is_late: bool = False


@stored
@dataclass
class WaitingSite(Recorded):
    """A site that was reached with no model to check it against."""

    path: str
    site: str
    doubt: Doubt
    patterns: list[Pattern] = field(default_factory=list)
    argument: str = ""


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
class ConfigRequest:
    """A config of a pretrained model that a run looked for."""

    name: str
    filename: str
    revision: str = "main"
    cache: str = ""
    path: str = ""
    """Where it lies, for a model on this machine."""
    doubt: Doubt | None = None
    """Why there is none."""


@stored
@dataclass
class Trace(Recorded):
    trees: list[Tree] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    paths: list[PathUse] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    index_tests: list[IndexTest] = field(default_factory=list)
    waiting: list[WaitingSite] = field(default_factory=list)
    borrowed: list[Use | PathUse] = field(default_factory=list)
    """Sites that the run did not get to, with the model at hand. They count only if no run does."""
    dismissed: list[str] = field(default_factory=list)
    """Sites (`path site`) that turned out not to select parts of a model."""
    state: State = field(default_factory=State)
    files: list[str] = field(default_factory=list)
    """The project's files that ran."""
    decays: list[float] = field(default_factory=list)
    """The weight decay of every optimizer group."""
    unwrapped: bool = False
    """The code can wrap a model for several GPUs, and this run did not."""
    leads: list[Lead] = field(default_factory=list)
    why_unreached: dict[str, Doubt] = field(default_factory=dict)
    """Why the run did not get to a site (`path site`), where that is known."""
    optional_parts: dict[str, Doubt] = field(default_factory=dict)
    """Parts that a constructor builds only in a branch which this run did not take."""
    ended: Doubt | None = None
    """Why the run stopped before the end of the script."""
    failed_imports: list[Doubt] = field(default_factory=list)
    """The run went on with a stand-in for each."""
    refused: str | None = None
    """What the script said when it did not accept its arguments."""
    assumed: list[str] = field(default_factory=list)
    """Required choices that the rehearsal made itself."""
    secret_arguments: list[int] = field(default_factory=list)
    """The positions of the arguments that the script takes for credentials, as it may the word after `-t`."""
    as_hint: Doubt | None = None
    """For a variant, the arguments or the setting by which a user would get the same run. It has no reason."""
    hint_failed: Doubt | None = None
    stand_in: Doubt | None = None
    """A hint took the place of a model that the job names, and that may be of another size."""
    config_requests: list[ConfigRequest] = field(default_factory=list)
    confinement: list[str] = field(default_factory=list)
    built: Built | None = None
    bad_fields: list[BadField] = field(default_factory=list)
    parser_options: dict[str, ParserOptions] = field(default_factory=dict)
    inputs: Inputs = field(default_factory=Inputs)
    unknowns: list[Doubt] = field(default_factory=list)
    """What the run asked for and could not get, such as the config of a gated model."""

    def freeze(self) -> "Trace":
        of_loops = (*self.loops, *self.index_tests, *self.skipped)
        for record in (self, *self.uses, *self.paths, *of_loops, *self.waiting, *self.borrowed):
            for each in (record, *getattr(record, "patterns", ())):
                vars(each)["_is_frozen"] = True
        return self

    def reached(self) -> set[str]:
        """The sites (`path site`) that the run got to, with a model or without."""
        met: list[Any] = [*self.uses, *self.paths, *self.waiting]
        return {site_id(each.path, each.site) for each in met}.union(self.dismissed)


def site_id(path: str, key: str) -> str:
    return f"{path} {key}"
