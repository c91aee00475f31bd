"""Follows what a rehearsal saves, and how far a real run would save the same."""

import ast
import inspect
from collections.abc import Container
from typing import Any

from torch import nn

from freezelint.probes.kept_states import keeping_lines
from freezelint.probes.patches import Patches
from freezelint.probes.recorder import Recorder
from freezelint.probes.save_calls import words_of
from freezelint.probes.saves import Saves
from freezelint.probes.snapshot import is_model
from freezelint.probes.starts import outermost
from freezelint.probes.static_effects import with_callees
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.saves import KeptState
from freezelint.records.state import STEP
from freezelint.worker.lists import is_listed
from freezelint.worker.training.stage_code import function_of
from freezelint.worker.training.starts import Training, tensors_of
from freezelint.worker.unknowns.standin import guesses

_ONLY_LOOKS = {"watch", "summary", "flops", "profile", "graph", "eval", "evaluate", "clip", "initialize"}


class RehearsedSaves:
    def __init__(self, recorder: Recorder, training: Training) -> None:
        self._recorder, self._training = recorder, training
        self._program, self._state = recorder.recording.program, recorder.recording.trace.state
        self.probe = Saves(recorder.recording, self._models, self._optimized)
        self.knows_the_trainer = False
        """Its checkpoints have been rehearsed."""
        self._has_unknown_saver = False
        self._guesses_at_listing: int | None = None
        self._skipped_since_listing: Doubt | None = None
        self._loops_of_steps = {STEP}
        self._loops_of_optimizers: set[int] = set()
        training.on_skipped.append(self._note_skipped)
        training.on_unknown_call.append(self._note_unknown_call)

    def _models(self) -> list[Any]:
        built = (reference() for reference in self._training.built)
        return outermost(filter(is_model, [*built, *self._training.assignments.called.values(), self._training.model]))

    def _optimized(self) -> set[int]:
        return {id(tensor) for optimizer, _ in self._training.optimizers for tensor in tensors_of(optimizer)}

    def note_step(self) -> None:
        if not self.probe.has_begun:
            self.probe.training_begins()
            Patches().wrap(nn.Module, "state_dict", self._state_dict)
        self._loops_of_steps.update(self._training.history.loops)
        self._guesses_at_listing = self._skipped_since_listing = None

    def note_optimizer(self) -> None:
        self._loops_of_optimizers.update(self._training.history.loops)

    def note(self, saved: Any, by_peft: bool = False) -> None:
        """Call with what is about to be written."""
        if self.probe.has_begun:
            doubt = self._doubt_about_keys()
            self._recorder.observe(self.probe.note, saved, by_peft, doubt and doubt.reason)
            self._recorder.observe(self.probe.note_variables)
        elif not self._training.history.loops:
            # In a loop, a later turn would save what has been trained.
            self.probe.note_call()

    def begin_listing(self) -> None:
        """The entries of a save are about to be chosen from a model's tensors."""
        self._guesses_at_listing, self._skipped_since_listing = guesses.count, None

    def watch(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if name.endswith((".state_dict", ".named_parameters")) and is_model(getattr(function, "__self__", None)):
            self.begin_listing()

    def _doubt_about_keys(self) -> Doubt | None:
        if self._guesses_at_listing is None:
            return None
        return guesses.last if guesses.count != self._guesses_at_listing else self._skipped_since_listing

    def _note_skipped(self, statement: ast.stmt, doubt: Doubt) -> None:
        self._skipped_since_listing = doubt

    def _note_unknown_call(self, name: str, given: list[Any], doubt: Doubt) -> None:
        """A function of a missing package may save the model that it is given."""
        if doubt.cause is Cause.PACKAGE and any(map(is_model, given)) and not is_listed(name, "makes_optimizer"):
            self._has_unknown_saver |= _ONLY_LOOKS.isdisjoint(words_of(name))

    def _state_dict(self, state_dict: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        state = state_dict(model, *args, **kwargs)
        if not args and kwargs.get("destination") is None and (kept := self.probe.kept_here()):
            self._recorder.observe(self.note_kept, kept, model, state)
        return state

    def note_kept(self, kept: KeptState, model: Any, state: Any) -> None:
        """More steps follow in a loop that takes some, unless each of its turns makes an optimizer of its own."""
        repeating = self._loops_of_steps.intersection(self._training.history.loops) - self._loops_of_optimizers
        is_live = not self._optimized().isdisjoint(self.probe.live_parameters(model, state))
        if repeating and is_live and kept not in self._state.saving.kept:
            self._state.saving.kept.append(kept)

    def saves_in(self, code: list[ast.stmt]) -> bool:
        """Whether it, or a function of the project that it calls, saves weights or sets them aside."""
        nodes = with_callees([node for statement in code for node in ast.walk(statement)], self._program)
        keeping = {line for file in self._program.files_with("state_dict") for line in keeping_lines(file)}
        return any(node in keeping or self.probe.calls.is_save(node) for node in nodes)

    def is_saving_hook(self, method: Any) -> bool:
        code = getattr(inspect.unwrap(method), "__code__", None) if inspect.ismethod(method) else None
        file = self._program.files.get(code.co_filename) if code else None
        function = function_of(file, code.co_name, code.co_firstlineno) if file and code else None
        return function is not None and self.saves_in(function.body)

    def note_hook_owners(self, owners: list[Any]) -> None:
        self.knows_the_trainer = True
        self.probe.calls.hook_classes.update(cls.__name__ for owner in owners for cls in type(owner).__mro__)

    def conclude(self, passed_over: Container[ast.AST]) -> None:
        """`passed_over` holds the statements that a real run would not get to either."""
        has_unknown_trainer = any(start.by_framework for start in self._state.starts) and not self.knows_the_trainer
        if self._state.saving.saves and not self._has_unknown_saver and not has_unknown_trainer:
            self._state.saving.is_complete = next(self.probe.calls.outstanding(passed_over), None) is None
