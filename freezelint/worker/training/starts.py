"""Follows a rehearsal up to each start of training, and records the state there."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from freezelint.locations import Location
from freezelint.probes.averaging import averages_weights
from freezelint.probes.freezes.requests import FreezeRequests
from freezelint.probes.groups.masks import GradientMasks
from freezelint.probes.groups.settings import describe_groups
from freezelint.probes.history import History
from freezelint.probes.passes import Passes
from freezelint.probes.program import attributes_and_callees, called_name
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import children_of, innermost, is_model, walk
from freezelint.probes.starts import Observer, outermost
from freezelint.probes.static_effects import leads_to_a_step, steady_modules, step_sets_modes
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.state import STEP, Model, Optimizer, Start, Statistics
from freezelint.records.trace import WaitingSite
from freezelint.worker.lists import is_listed
from freezelint.worker.syntax import identifiers
from freezelint.worker.training import updates
from freezelint.worker.training.assignments import Assignments
from freezelint.worker.training.exhaustion import WatchedParameters
from freezelint.worker.training.skipped_code import SkippedCode
from freezelint.worker.training.stages import Stages
from freezelint.worker.unknowns.doubts import Doubts
from freezelint.worker.unknowns.sizes import GUESSED, REGISTERED, guessed_parameters
from freezelint.worker.unknowns.standin import first_doubt

_MOST_STARTS = 16
"""Past this many, a start is recorded only if no earlier one had the same tensors, flags and optimizers."""


class _NormInEval(NamedTuple):
    """A norm layer that was in eval mode when training began."""

    model: Model
    name: str
    module: Any
    changes: int
    loops: set[int]
    """The loops around the step that do not repeat its `eval()`."""


class Training:
    def __init__(self, recording: Recording, doubts: Doubts) -> None:
        self._program, self._state, self._doubts = recording.program, recording.trace.state, doubts
        self._waiting, self._unknowns = recording.trace.waiting, recording.trace.unknowns
        self.history = History(recording.program, self._state, recording.identities)
        self.observer = Observer(recording.identities, self.history)
        self.assignments = Assignments(recording.program, self._state, self.observer, doubts)
        # Tensors are known by their `id`, which must not pass to another.
        self._alive: list[Any] = []
        self.history.on_tensor = self._alive.append
        self.history.watch_iterator = lambda found: WatchedParameters(found, self._program, self._state, doubts)
        self._skipped_code = SkippedCode(self._program)
        self.on_skipped: list[Callable[[ast.stmt, Doubt], None]] = [self._skipped_code.skipped]
        self.on_unknown_call: list[Callable[[str, list[Any], Doubt], None]] = [self._skipped_code.unknown_call]
        self._passes = self._latest_passes = Passes(self._program, self.observer)
        self._latest: list[Any] = []
        self._norms_in_eval: list[_NormInEval] = []
        self.built: list[Any] = []
        self.optimizers: list[tuple[Any, Location | None]] = []
        self.optimizer_users: set[str] = set()
        """The full names of the library functions and classes that were given an optimizer."""
        self.freezes = FreezeRequests(recording, self.history)
        self.masks = GradientMasks(recording)
        self._seen: tuple[Any, ...] = ()
        self._setups: set[tuple[Any, ...]] = set()
        self.stages = Stages(recording)
        self.records_starts = True
        self.later_turns = 0
        """The number of loops that are being followed past their first turn."""

    @property
    def model(self) -> Any:
        """The largest of those that were last trained, or None."""
        return max(map(innermost, self._latest), key=lambda model: sum(1 for _ in model.parameters()), default=None)

    @property
    def has_unknown_modes(self) -> bool:
        return self._skipped_code.modes is not None

    def modules(self) -> list[Any]:
        """All that have been built or copied, and are still there."""
        pending = [module for reference in self.built if (module := reference()) is not None]
        pending[:0] = self.assignments.called.values()
        found: dict[int, Any] = {}
        while pending:
            module = pending.pop()
            # A model that may be in DDP has a twin with the same attributes.
            if isinstance(module, nn.Module) and "_modules" in vars(module) and id(vars(module)) not in found:
                found[id(vars(module))] = module
                pending += children_of(module).values()
        return list(found.values())

    def identify_tensors(self) -> int:
        """Gives each parameter its identity, and returns the first that is still free."""
        tensors = [tensor for module in self.modules() for tensor in vars(module)["_parameters"].values()]
        tensors += [tensor for optimizer, _ in self.optimizers for tensor in tensors_of(optimizer)]
        self._alive.append(tensors)
        for tensor in filter(lambda tensor: tensor is not None, tensors):
            self.observer.identities.of(tensor)
        return self.observer.identities.count

    def called(self, model: Any) -> None:
        if STEP in self.history.loops and not self._passes.is_of_a_framework:
            self._passes = Passes(self._program, self.observer, is_of_a_framework=True)
        self._passes.note(model)
        self.freezes.abandoned.note_use(model)
        self.assignments.called[id(model)] = model
        self.history.phase += bool(self.history.loops)

    def skipped(self, statement: ast.stmt, doubt: Doubt) -> None:
        for listener in self.on_skipped:
            listener(statement, doubt)

    def unknown_call(self, name: str, given: list[Any], doubt: Doubt) -> None:
        for listener in self.on_unknown_call:
            listener(name, given, doubt)
        for value in given:
            self.freezes.abandoned.note_use(value)
        self.history.phase += is_listed(name, "may_train")

    def begins(self, models: list[Any], has_begun: bool = True) -> None:
        """`models` are those that a framework trains; otherwise the ones that were just called count."""
        phase, self.history.phase = self.history.phase, self.history.phase + 1
        passes, self._passes = self._passes, Passes(self._program, self.observer)
        if has_begun and not models and self._is_analysis():
            return
        if models and not passes.is_of_a_framework:
            passes = Passes(self._program, self.observer)
        if latest := outermost(filter(is_model, models)) if models else passes.models():
            self._latest, self._latest_passes = latest, passes
        elif models:
            return
        held = [tensor for optimizer, _ in self.optimizers for tensor in tensors_of(optimizer)]
        is_new_stage = self.stages.note_step(self._latest, held)
        if not self.records_starts or (self.later_turns and not is_new_stage):
            return
        seen = (
            len(held),
            sum(len(change.flipped) for change in self._state.changes),
            len(self.optimizers),
            len(self.observer.added),
            *map(id, self._latest),
        )
        if seen != self._seen and self._latest:
            self._seen = seen
            flags = ((id(tensor), tensor.requires_grad) for model in self._latest for tensor in model.parameters())
            setup = (len(self.optimizers), len(held), len(self.observer.added), *flags)
            if len(self._state.starts) < _MOST_STARTS or setup not in self._setups:
                self._setups.add(setup)
                self._record(has_begun, bool(models) and has_begun, phase)

    def _is_analysis(self) -> bool:
        trains_elsewhere = self._state.starts or updates.takes_steps(self._program)
        return bool(trains_elsewhere) and not leads_to_a_step(self._program)

    def _record(self, has_begun: bool, by_framework: bool, phase: int) -> None:
        states = [self._model(model, by_framework) for model in self._latest]
        optimizers = [self._optimizer(optimizer, place, states) for optimizer, place in self._current_optimizers()]
        loop = self.history.loops[-1] if self.history.loops and not by_framework else None
        start = Start(self._program.here(), states, optimizers, has_begun, loop, by_framework=by_framework, phase=phase)
        flags = self._skipped_code.flags or self._doubts.everything or self._skipped_code.in_forward(self._latest)
        start.doubt, start.mode_doubt, start.optimizer_doubt = (
            found.reason if found else None for found in (flags, self._skipped_code.modes, self._optimizer_doubt())
        )
        if any(state.updating for state in states) or self._norms_in_eval or self._state.steps.modes:
            start.averages_weights = averages_weights(self._program)
        self.freezes.note_start(start)
        self._state.starts.append(start)

    def _optimizer_doubt(self) -> Doubt | None:
        if place := updates.applies_gradients_at(self._program):
            return Doubt(f"{place} applies gradients by hand")
        unknown_groups = (unpaired.doubt for unpaired in self._waiting if self._may_group(unpaired))
        return self._skipped_code.optimizers or next(unknown_groups, None) or self.stages.doubt_about_optimizers()

    def _may_group(self, unpaired: WaitingSite) -> bool:
        """Whether a test against patterns that are not known may have chosen an optimizer's parameters."""
        if unpaired.doubt.cause is Cause.EMPTY_LIST:
            return False
        file = self._program.files.get(unpaired.path)
        statement = file.statement_at(int(unpaired.site.partition(":")[0])) if file and not unpaired.argument else None
        if file is None or statement is None:
            return False
        loop = next((node for node in file.ancestors(statement) if isinstance(node, ast.For)), statement)
        return "named_parameters" in attributes_and_callees(loop)

    def _current_optimizers(self) -> list[tuple[Any, Location | None]]:
        """Without those whose variable has since been given another for the same model."""
        described = [(self._variable(place), set(map(id, tensors_of(found)))) for found, place in self.optimizers]
        return [
            self.optimizers[index]
            for index, (variable, held) in enumerate(described)
            if not any(
                variable and variable == other and not held.isdisjoint(also) for other, also in described[index + 1 :]
            )
        ]

    def _variable(self, place: Location | None) -> str:
        if place is None or len(self.optimizers) < 2:
            return ""
        file = self._program.files[place.path]
        statement = file.statement_at(place.span.line)
        if not isinstance(statement, ast.Assign) or not isinstance(statement.targets[0], ast.Name):
            return ""
        function = next((node for node in file.ancestors(statement) if isinstance(node, ast.FunctionDef)), None)
        name = statement.targets[0].id
        # A factory's variable is no sign: each call hands out an optimizer of its own.
        is_handed_out = function and any(_hands_out(node, name) for node in ast.walk(function))
        return "" if is_handed_out else f"{place.path} {function.lineno if function else 0} {name}"

    def _optimizer(self, optimizer: Any, place: Location | None, models: list[Model]) -> Optimizer:
        state = self.observer.optimizer(optimizer, place, models)
        describe_groups(optimizer, state, self._program, self.optimizer_users)
        self.masks.note_hooks(tensors_of(optimizer))
        for key in vars(optimizer).get(GUESSED, ()):
            field = {"lr": "learning_rate", "weight_decay": "weight_decay"}.get(key)
            for group in state.groups:
                if field and getattr(group, field) == optimizer.defaults.get(key):
                    setattr(group, field, None)
        if not state.trains_other_tensors:
            return state
        for tensor in tensors_of(optimizer):
            is_known = any(str(self.observer.identities.of(tensor)) in model.parameters for model in models)
            if tensor.requires_grad and not is_known and REGISTERED in vars(tensor):
                state.other_sizes.append(tensor.numel())
        return state

    def _model(self, model: Any, by_framework: bool) -> Model:
        self._alive.append(parameters := list(model.parameters()))
        state = self.observer.model(model)
        core = innermost(model)
        state.tree.built_at, state.tree.built_from = self._doubts.provenance(core)
        if doubt := self._doubts.of_model(model) or first_doubt(parameters):
            state.doubt, state.is_borrowed = doubt.reason, doubt.is_borrowed
            if doubt.is_borrowed and doubt not in self._unknowns:
                self._unknowns.append(doubt)
        self._latest_passes.describe(model, state, by_framework)
        norms = {name: module for name, module in walk(model) if vars(module).get("track_running_stats")}
        if norms and step_sets_modes(model, self._program, by_framework):
            state.updating = []
        elif norms:
            exempt = {id(module) for module in steady_modules(model, self._program, self.assignments.called)}
            norms = {name: module for name, module in norms.items() if id(module) not in exempt}
            state.updating = [found for found in state.updating if found.name in norms]
            for name in norms.keys() - {found.name for found in state.updating}:
                changes = self.history.modes.get(id(norms[name]))
                if changes and not changes[-1].training and not self.later_turns:
                    loops = set(self.history.loops) - set(changes[-1].loops)
                    self._norms_in_eval.append(_NormInEval(state, name, norms[name], len(changes), loops))
        state.updating = self.stages.without_known_drift(state.updating, norms, bool(self.later_turns))
        for tensor in guessed_parameters(model):
            state.parameters[str(self.observer.identities.of(tensor))].is_guessed_size = True
        return state

    def note_later_drift(self) -> None:
        """Most loops get one turn, so a `train()` at the end of an epoch shows only in the history of the modes.

        Call before any later stage, which may unfreeze the layer and mean it to train.
        """
        norms, self._norms_in_eval = self._norms_in_eval, []
        for model, name, module, count, loops in sorted(norms, key=lambda norm: norm.name):
            changes = self.history.modes[id(module)]
            later = [change for change in changes[count:] if not loops.isdisjoint(change.loops)]
            if later and later[-1].training and vars(module).get("momentum") != 0:
                model.updating.append(Statistics(name, later[-1].place, changes[count - 1].place))

    def conclude(self) -> None:
        self.assignments.conclude()
        self.freezes.options.note_misread()
        self.note_later_drift()
        self.stages.conclude()
        if not self._state.starts:
            touched = {identity for change in self._state.changes for identity in change.tensors}
            for optimizer, _ in self.optimizers:
                touched.update(map(self.observer.identities.of, tensors_of(optimizer)))
            candidates = outermost(model for reference in reversed(self.built) if (model := reference()) is not None)
            models = [
                model
                for model in candidates
                if not touched.isdisjoint(map(self.observer.identities.of, model.parameters()))
            ]
            self.begins(models or candidates[:1], has_begun=False)


def _hands_out(node: ast.AST, variable: str) -> bool:
    is_append = isinstance(node, ast.Call) and called_name(node) == "append"
    return (is_append or isinstance(node, ast.Return)) and variable in identifiers(node)


def tensors_of(optimizer: Any) -> list[Any]:
    return [tensor for group in getattr(optimizer, "param_groups", ()) for tensor in group["params"]]
