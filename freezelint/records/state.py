"""The state of models and optimizers when training begins, and the lines that led to it: plain data."""

from dataclasses import dataclass, field
from functools import cached_property

from freezelint.locations import Location
from freezelint.records.births import Birth, NewRows, PartialLoad
from freezelint.records.codec import stored
from freezelint.records.freezes import Freezes
from freezelint.records.groups import GradientMask
from freezelint.records.saves import Saving
from freezelint.records.steps import Steps
from freezelint.records.tree import TensorRow, Tree

STEP = -1
"""Among a change's loops: a framework's training step."""


@stored
@dataclass(frozen=True)
class Condition:
    """An `if` around a change, on an option or on how far training has come."""

    place: Location
    is_one_off: bool
    """It waits for a counter, such as the epoch, to reach a number."""
    may_choose_a_stage: bool
    """As `--full-finetune` does, and `--resume` does not."""


@stored
@dataclass
class Change:
    """One line setting `requires_grad` to one value, on any number of tensors."""

    stack: list[Location]
    """The project's lines that led to it, innermost first."""
    value: bool
    via: str = ""
    """The library function that did it on the project's behalf."""
    in_constructor: bool = False
    tensors: list[int] = field(default_factory=list)
    flipped: list[int] = field(default_factory=list)
    """The tensors whose flag was not already so."""
    loops: list[int] = field(default_factory=list)
    """The runs of loops around it."""
    phase: int = 0
    """Goes up whenever a model is put to work, so changes of one phase have no training between them."""
    conditions: list[Condition] = field(default_factory=list)
    is_stage: bool = False
    """A schedule made it in a later epoch or step, and the steps that followed did not undo it."""

    @property
    def place(self) -> Location:
        return self.stack[0]

    @property
    def is_asked_for(self) -> bool:
        """By the project's own line or by a method such as `freeze_encoder`, and not as a library's side effect."""
        verbs = {"unfreeze"} if self.value else {"freeze", "unfreeze"}
        return not self.via or not verbs.isdisjoint(self.via.split("_"))


@stored
@dataclass
class Parameter:
    trainable: bool
    changes: list[int] = field(default_factory=list)
    """Oldest first."""
    routes: list[int] = field(default_factory=list)
    """For a tied tensor, the module through which each change got to it."""
    added_at: Location | None = None
    """For one that was put into a finished model."""
    added_by: str = ""
    is_guessed_size: bool = False
    """Its shape rests on a value that a rehearsal made up, such as the number of classes in a dataset."""
    is_idle: bool = False
    """The step uses it only under `no_grad`, or not at all."""
    frozen_through: int | None = None
    """The module whose parameters were being listed when it was frozen."""


@stored
@dataclass
class Statistics:
    """A module that keeps running statistics and is in training mode."""

    name: str
    set_at: Location | None
    was_in_eval_at: Location | None = None
    """The project's own `eval()` that `set_at` undoes."""


@stored
@dataclass
class Wrapper:
    """DDP or FSDP around part of a model."""

    kind: str
    place: Location | None
    trainable: list[int]
    frozen: list[int]
    tolerates_freezing: bool = False
    tolerates_unfreezing: bool = False
    name: str = ""


@stored
@dataclass
class Model:
    tree: Tree
    parameters: dict[str, Parameter]
    """By identity, written as a decimal string."""
    updating: list[Statistics] = field(default_factory=list)
    wrappers: list[Wrapper] = field(default_factory=list)
    doubt: str | None = None
    """Why its parts are not certain."""
    is_borrowed: bool = False
    modes: dict[str, bool] = field(default_factory=dict)
    """`training` of the model, and of each module whose mode is not that of its parent."""

    def of(self, row: TensorRow) -> Parameter:
        return self.parameters[str(row.identity)]

    @cached_property
    def rows(self) -> list[TensorRow]:
        """Each parameter once, under its first name."""
        return [self.tree.tensor[name] for name in self.tree.names("parameters")]

    @cached_property
    def trainable(self) -> list[TensorRow]:
        return [row for row in self.rows if self.of(row).trainable]


@stored
@dataclass
class Group:
    tensors: list[int]
    learning_rate: float | None = None
    weight_decay: float | None = None
    unread: dict[str, float] = field(default_factory=dict)
    """Its scales, such as `lr_scale`, that neither the optimizer nor other code can read."""
    stays_at_zero: bool = False
    """Its rate is zero, and no code can raise it."""


@stored
@dataclass
class Optimizer:
    name: str
    place: Location | None
    groups: list[Group]
    trains_other_tensors: bool = False
    """It holds a trainable tensor that belongs to none of the models, such as a prompt or an image."""
    other_sizes: list[int] = field(default_factory=list)
    """The sizes of the trainable tensors that it holds of modules which take no part in the step."""


@stored
@dataclass
class Removal:
    """Parameters that an assignment took out of a model."""

    place: Location
    name: str
    tensors: list[int]
    size: int
    successors: list[int] = field(default_factory=list)


@stored
@dataclass
class Start:
    """Training begins. If it never does, the end of the script takes its place."""

    place: Location | None
    models: list[Model]
    optimizers: list[Optimizer]
    has_begun: bool = True
    loop: int | None = None
    """The run of the innermost loop around it: what changes inside that loop is toggling, not for good."""
    doubt: str | None = None
    """Why flags are not certain."""
    optimizer_doubt: str | None = None
    mode_doubt: str | None = None
    by_framework: bool = False
    """A trainer runs the loop, and makes an optimizer itself if need be."""
    averages_weights: bool = False
    """The project's code keeps a moving average of some weights."""
    phase: int = 0


@stored
@dataclass
class Assignment:
    """An attribute set on a module that may not do what it seems to."""

    kind: str
    """flag for `module.requires_grad = ...`, part for a new submodule, size for `fc.out_features = ...`,
    foreign for `requires_grad` on a module or tensor that is not torch's."""
    place: Location
    owner: str
    attribute: str
    size: int
    """The parameters concerned; for `size`, the real number of outputs."""
    value: str = ""
    head: str = ""
    """For `part`, the layer that the model really ends in."""
    doubt: str | None = None


@stored
@dataclass
class Load:
    """A `load_state_dict(strict=False)` that loaded nothing, or so little that a prefix may be to blame."""

    place: Location
    model: str
    keys: list[str]
    """Those that the model does not have."""
    expected: list[str]
    """Those that stayed as they were."""
    doubt: str | None = None
    loaded: int = 0
    is_partial: bool = False
    """Some keys fit, if only the model's own."""
    raises: bool = False
    """The library raises KeyError for a missing key, as Hidet does."""


@stored
@dataclass
class Exhaustion:
    """A use of an iterator over parameters that has run out."""

    place: Location
    made_at: Location
    used_up_at: Location
    tensors: int
    doubt: str | None = None


@stored
@dataclass
class State:
    changes: list[Change] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    steps: Steps = field(default_factory=Steps)
    freezes: Freezes = field(default_factory=Freezes)
    masks: list[GradientMask] = field(default_factory=list)
    removals: list[Removal] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    births: list[Birth] = field(default_factory=list)
    new_rows: list[NewRows] = field(default_factory=list)
    partial_loads: list[PartialLoad] = field(default_factory=list)
    may_thaw_later: bool = False
    """In a real job: code that had not run by the first step may unfreeze something."""
    exhaustions: list[Exhaustion] = field(default_factory=list)
    saving: Saving = field(default_factory=Saving)
