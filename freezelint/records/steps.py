"""What the steps of training showed: where gradients go, and in which mode each part runs. Plain data."""

from dataclasses import dataclass, field

from freezelint.locations import Location
from freezelint.records.codec import stored


@stored
@dataclass
class Cut:
    """Trainable parameters that take part in a step, and whose way to the loss ends at one line."""

    kind: str
    """no_grad, detach, rewrap (a new tensor from a value), checkpoint (a reentrant one whose inputs need no gradient)
    or bypass (an adapter that its parent does not call)."""
    place: Location
    tensors: list[int]
    written: str = ""
    """What does it, such as `inference_mode`, `.item()` or the parent's class."""


@stored
@dataclass
class Outsider:
    """Tensors that get a gradient, outside every model that an optimizer holds a part of."""

    kind: str
    """unregistered (in a plain list or dict of a module), cast (an attribute that is no longer a parameter),
    module (a loss or a second model) or loose (a tensor by itself)."""
    name: str
    place: Location | None
    """Where it is made or assigned."""
    tensors: list[int]
    size: int
    is_in_eval: bool = False
    are_parameters: bool = True
    """They were made with `nn.Parameter`."""
    only_gives_targets: bool = False
    """Like a teacher, the module takes nothing from a part that trains, and gives nothing to one."""


@stored
@dataclass
class ModeUse:
    """Dropout or batch norm layers that served the loss in a mode which may be the wrong one."""

    role: str
    """trains: in eval mode, in a part that gets gradients. Otherwise dropout is on in a part that gets none: teacher if
    its output goes straight into the loss, else frozen."""
    name: str
    """The outermost part in that mode, as in `Distiller.teacher`."""
    layers: int
    tensors: list[int]
    set_at: Location | None = None
    via: str = ""
    """The library function that set the mode on the project's behalf, such as from_pretrained."""
    undoes: Location | None = None
    """The project's own call that had asked for the other mode."""
    has_changed: bool = False
    """An earlier step had them in the other mode."""
    is_for_evaluation: bool = False
    """`set_at` lies in a function that only evaluates."""


@stored
@dataclass
class Steps:
    """Of all the backward passes that were followed."""

    reached: list[int] = field(default_factory=list)
    """The tensors that get a gradient, or may get one through code that was not followed."""
    cuts: list[Cut] = field(default_factory=list)
    outsiders: list[Outsider] = field(default_factory=list)
    modes: list[ModeUse] = field(default_factory=list)
