"""What the parts of a rehearsal share, and the table through which adapters replace library calls."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

from freezelint.probes.program import Program
from freezelint.probes.recorder import Recorder
from freezelint.records.certainty import Doubt
from freezelint.records.job import Job, Recipe
from freezelint.worker.channel import Channel
from freezelint.worker.options import Options
from freezelint.worker.sandbox.disk import Disk
from freezelint.worker.training.checkpoints import Checkpoints
from freezelint.worker.training.saving import RehearsedSaves
from freezelint.worker.training.schedules import Schedules
from freezelint.worker.training.starts import Training
from freezelint.worker.training.values import Values
from freezelint.worker.unknowns.doubts import Doubts
from freezelint.worker.unknowns.standin import StandIn

if TYPE_CHECKING:
    from freezelint.worker.flow.fork import FlowForks

Replacement = Callable[..., Any]
"""Called with the original callee, then its arguments."""
Watcher = Callable[[Any, str, tuple[Any, ...], dict[str, Any]], Callable[[Any], None] | None]
"""Sees a callee, its name and its arguments before the call. What it returns sees the result."""
FORWARD = "torch.nn.Module.__call__"
"""The name under which any call of a model is looked up."""
_WILDCARD = re.compile(r"[*?]|\[.*\]")


def as_given(function: Any, *args: Any, **kwargs: Any) -> Any:
    """The replacement for a callee that copes with stand-ins itself."""
    return function(*args, **kwargs)


class MissedKey(NamedTuple):
    """A lookup in a table that failed."""

    variable: str
    key: Any
    keys: list[str]
    doubt: Doubt
    is_in_model: bool


@dataclass
class Rehearsal:
    job: Job
    channel: Channel
    disk: Disk
    program: Program
    doubts: Doubts
    recorder: Recorder
    options: Options
    finish: Callable[..., Any]
    invoke: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any] = field(init=False)
    """Makes a call as the project's code would: through the adapters, with a stand-in for a failure."""
    flow: "FlowForks" = field(init=False)
    build_from_hub: Callable[[Recipe], Any] = field(init=False)
    build_from_registry: Callable[[str], Any] = field(init=False)
    run_fit_hooks: Callable[[Any], None] = field(init=False)
    """These three are set by the adapters of transformers, mmengine and Lightning."""
    steps: int = 0
    """Counts forward passes and training steps, by which a training loop is recognised."""
    models_built: int = 0
    has_trained: bool = False
    has_wrapped: bool = False
    training_loops: dict[tuple[str, tuple[int, int]], None] = field(default_factory=dict)
    """The loops in which a step was taken, innermost first."""
    on_training: list[Callable[[], None]] = field(default_factory=list)
    on_built: list[Callable[[Any], None]] = field(default_factory=list)
    unloaded: dict[str, Any] = field(default_factory=dict)
    """The stand-ins for libraries that stay unloaded."""
    replaced_models: set[str] = field(default_factory=set)
    """The names of the models whose place a hint has taken."""
    operands: dict[Any, dict[str, str]] = field(default_factory=dict)
    """For the node of each condition, the text that its variables first held."""
    missed_keys: list[MissedKey] = field(default_factory=list)
    refusing_functions: set[tuple[str, str]] = field(default_factory=set)
    """The files and functions that raised on purpose, or read a variable which no arm had set."""
    watchers: list[Watcher] = field(default_factory=list)
    is_strict: bool = False
    """While set, a statement that fails raises as it really would, and nothing is watched."""
    _replacements: list[tuple[str, str, Replacement]] = field(default_factory=list)
    """Each glob, with a piece that a name must hold. Few globs then need compiling."""

    def replace_calls(self, names: str, replacement: Replacement) -> None:
        """Replaces the project's own calls of whatever these globs name. Calls between libraries stay as they are."""
        self._replacements += [(glob, max(_WILDCARD.split(glob), key=len), replacement) for glob in names.split()]

    def replacement_for(self, name: str) -> Replacement | None:
        fitting = (found for glob, piece, found in self._replacements if piece in name and fnmatchcase(name, glob))
        return next(fitting, None)

    def __post_init__(self) -> None:
        self.training = Training(self.recorder.recording, self.doubts)
        self.values = Values(self.recorder)
        self.watchers.append(self.values.watch)
        self.schedules = Schedules(self.recorder.recording, self.training)
        self.saves = RehearsedSaves(self.recorder, self.training)
        self.on_training.append(self.saves.note_step)
        self.checkpoints = Checkpoints(self.saves.note, self.recorder.loads)
        self.checkpoints.on_read = self.recorder.births.read

    def is_own_code(self, function: Any) -> bool:
        return getattr(getattr(function, "__code__", None), "co_filename", "") in self.program.files

    def training_begins(self, *models: Any) -> None:
        """A framework names the models that it trains."""
        self.steps += 1
        if not self.job.alone:
            self.recorder.observe(self.training.begins, list(models))
        for listener in self.on_training:
            listener()
        self.has_trained = True

    def backward(self, *given: Any, **options: Any) -> None:
        """For a library's own way to start a backward pass."""
        if self.flow.tracer:
            self.flow.tracer.backward([*given[:1], options.get("loss")])
        self.training_begins()

    def skipped(self, what: str) -> Doubt:
        return Doubt(f"it depends on {what} at {self.program.here()}, which a rehearsal leaves out")

    def left_out(self, what: str) -> StandIn:
        return StandIn(self.skipped(what), False)
