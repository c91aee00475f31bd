"""Tells which of the project's training loops hold a schedule, and gives those the turns that their stages need."""

import ast
from collections.abc import Generator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.tolerance.branches import missed_code
from freezelint.worker.tolerance.loops import LoopLimit
from freezelint.worker.training.schedules import follow
from freezelint.worker.training.stage_code import makes_an_optimizer, starts_a_stage
from freezelint.worker.unknowns.standin import guesses

Place = tuple[int, int]
_Statement = tuple[str, Place]


@dataclass
class _Run:
    """One run of a loop, and how far the rehearsal had come when it began."""

    frame: FrameType
    place: Place
    steps: int
    changes: int
    passed: int
    is_followed: bool = False


class ScheduledLoops:
    def __init__(self, rehearsal: Rehearsal, entered: dict[_Statement, bool]) -> None:
        self._rehearsal, self._program, self._entered = rehearsal, rehearsal.program, entered
        self._changes = rehearsal.recorder.recording.trace.state.changes
        self._running: list[_Run] = []
        self._passed: dict[_Statement, int] = {}
        """For each branch and loop, when it last ran."""
        self._clock = 0
        self._done: set[tuple[_Statement, int]] = set()
        """Inner loops that had all their turns, or need none, in this run of the outermost loop."""

    def note_passed(self, path: str, place: Place) -> None:
        if self._running:
            self._clock += 1
            self._passed[path, place] = self._clock

    def items(self, iterable: Any, frame: FrameType, place: Place, limit: LoopLimit) -> Generator[Any, None, None]:
        """Those that get a turn."""
        rehearsal, items = self._rehearsal, iter(iterable)
        run = _Run(frame, place, rehearsal.steps, len(self._changes), self._clock)
        key = (frame.f_code.co_filename, place), rehearsal.training.history.loops[0]
        self._running.append(run)
        flow, number = rehearsal.flow, rehearsal.training.history.loops[-1]
        if flow.tracer:
            flow.tracer.loop_begins(number)
        try:
            for item in items:
                guesses.wants_more &= flow.tracer is None
                yield item
                goes_on = limit.goes_on()
                if flow.tracer and flow.tracer.wants_another_turn(number):
                    guesses.wants_more = flow.tracer.wants_more_data
                    continue
                if rehearsal.steps > run.steps and not run.is_followed and key not in self._done:
                    self._done.add(key)
                    if rehearsal.has_trained and self._holds_a_schedule(run):
                        goes_on = yield from self._later_items(run, items, iterable, limit, key)
                if not goes_on:
                    return
        finally:
            guesses.wants_more &= flow.tracer is None
            self._running.remove(run)

    def _later_items(
        self, run: _Run, items: Any, iterable: Any, limit: LoopLimit, key: tuple[_Statement, int]
    ) -> Generator[Any, None, bool]:
        """Returns whether the loop has reasons of its own to go on, as a sweep has."""
        run.is_followed, goes_on = True, False
        self._note_optimizer_branches(run)
        bar = getattr(iterable, "iterable", None) if type(iterable).__name__.startswith("tqdm") else iterable
        left = _Remaining(items)
        later = follow(self._rehearsal.schedules, left, bar[-1:] if type(bar) is range else ())
        try:
            for item in later:
                yield item
                goes_on = limit.goes_on()
        finally:
            later.close()
        if left.has_run_out:
            # A step counter goes on in the next epoch.
            self._done.discard(key)
        return goes_on

    def is_followed(self, frame: FrameType, place: Place) -> bool:
        return any(run.is_followed and run.frame is frame and run.place == place for run in self._running)

    def would_be_left(self, frame: FrameType, place: Place, taken: bool) -> bool:
        """Whether this arm of a branch ends a schedule, as early stopping does. A guess must not take it."""
        runs = [run for run in self._running if run.frame is frame and self._rehearsal.steps > run.steps]
        if not runs:
            return False
        file = self._program.files[frame.f_code.co_filename]
        branch: Any = file.statements[place]
        arm = branch.body if taken else branch.orelse
        if not arm or not isinstance(arm[-1], ast.Break | ast.Return) or starts_a_stage(arm, self._program):
            return False
        if isinstance(arm[-1], ast.Break):
            runs = [run for run in runs if run is self._running[-1]]
        return any(run.is_followed or self._holds_a_schedule(run) for run in runs)

    def _holds_a_schedule(self, run: _Run) -> bool:
        passed = [statement for statement, time in self._passed.items() if time > run.passed]
        if self._has_toggled(run):
            # A GAN's loop changes flags in each step. Only code that has not run yet can add to that.
            return starts_a_stage([node for each in passed for node in self._missed_at(each)], self._program)
        if len(self._changes) > run.changes:
            return True
        # The branches that ran also lead into callbacks and hooks, which the loop's own text does not name.
        code = [node for statement in passed for node in self._code_behind(statement)]
        loop = self._program.files[run.frame.f_code.co_filename].statements[run.place]
        return starts_a_stage([loop, *code], self._program)

    def _has_toggled(self, run: _Run) -> bool:
        """Whether a flag was set one way and, after the model was put to work, the other."""
        changes = self._changes[run.changes :]
        freezes, thaws = ([change for change in changes if change.value == value] for value in (False, True))
        return any(
            freeze.phase != thaw.phase and not set(freeze.tensors).isdisjoint(thaw.tensors)
            for freeze in freezes
            for thaw in thaws
        )

    def _code_behind(self, statement: _Statement) -> list[ast.AST]:
        file = self._program.files[statement[0]]
        node = file.statements[statement[1]]
        return [*missed_code(file, node, True), *missed_code(file, node, False)] if isinstance(node, ast.If) else [node]

    def _missed_at(self, statement: _Statement) -> list[ast.AST]:
        file = self._program.files[statement[0]]
        node, taken = file.statements[statement[1]], self._program.decisions.get(statement, set())
        if isinstance(node, ast.If):
            return missed_code(file, node, True not in taken) if len(taken) == 1 else []
        return [] if self._entered.get(statement) else [node]

    def _note_optimizer_branches(self, run: _Run) -> None:
        for statement, time in self._passed.items():
            is_branch = time > run.passed and statement in self._program.decisions
            if is_branch and makes_an_optimizer(self._missed_at(statement), self._program):
                self._rehearsal.training.stages.optimizer_branches.add(statement)


class _Remaining:
    def __init__(self, items: Any) -> None:
        self._items = items
        self.has_run_out = False

    def __iter__(self) -> Generator[Any, None, None]:
        for item in self._items:  # noqa: UP028  `yield from` would close the project's iterator with this one.
            yield item
        self.has_run_out = True
