"""Takes a loop that holds an unfreeze schedule through its stages, and passes over the long stretches between them.

The loop goes turn by turn until nothing has changed for a while. Then its counters are wound forward to just before the
next number that the schedule's code mentions. Every bound is a count, so the result does not depend on the machine.
"""

import ast
import sys
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from freezelint.probes.program import called_name
from freezelint.probes.recording import Recording
from freezelint.records.state import STEP
from freezelint.worker.training import stage_code
from freezelint.worker.training.starts import Training
from freezelint.worker.unknowns.standin import guesses

_QUIET_TURNS = 16
"""Without a new stage, before the first skip."""
_MOST_TURNS = 400
_MOST_STAGES = 48
_MOST_MODULES_BUILT = 5000
"""These three hold for all the later turns of one rehearsal."""
_NEVER = 99_999
"""A schedule that waits this long has been switched off."""
_LEAST_INCREMENTS = 3


@dataclass
class _Counter:
    """A variable that the loop raises by one, in each turn or every few."""

    value: int
    increments: int = 0
    """In quiet turns only: one that goes up with each stage counts stages, not time."""
    in_this_turn: int = 0
    was_reset: bool = False
    owed: int = 0


class Schedules:
    """What the schedules of one rehearsal share."""

    def __init__(self, recording: Recording, training: Training) -> None:
        self.recording, self.training = recording, training
        self.open: list[Schedule] = []
        self.turns = self.modules_built = 0

    @property
    def is_spent(self) -> bool:
        stages = len(self.training.stages.setups)
        return self.turns >= _MOST_TURNS or stages >= _MOST_STAGES or self.modules_built >= _MOST_MODULES_BUILT

    @property
    def depth(self) -> int:
        """The number of the project's loops that are running."""
        return sum(run != STEP for run in self.training.history.loops)

    def increment(self, frame: FrameType, value: Any) -> int:
        """What `value += 1` adds: more than one right after a skip."""
        if self.open and type(value) is int and self.open[-1].depth == self.depth:
            return self.open[-1].increment((frame.f_code, frame.f_lineno), value)
        return 1


class Schedule:
    """The turns of one loop after its first. Call `close` when the loop ends."""

    def __init__(self, schedules: Schedules) -> None:
        self._schedules, self._training = schedules, schedules.training
        self._program, self._trace = schedules.recording.program, schedules.recording.trace
        self.depth = schedules.depth
        self.landmarks: set[int] = set()
        """The values of a counter at which something may happen."""
        self.has_skipped = False
        self._counters: dict[tuple[CodeType, int], _Counter] = {}
        self._item: int | None = None
        self._quiet_turns = self._quiet_in_a_row = 0
        self._stages, self._models = len(self._training.stages.setups), set(self._training.stages.models)
        self._built = len(self._training.built)
        self._first_change, self._first_path = len(self._trace.state.changes), len(self._trace.paths)
        self._patterns = [len(use.patterns) for use in self._trace.uses]
        self._frames: dict[CodeType, FrameType] | None = {}
        self._profile = sys.getprofile()
        schedules.open.append(self)
        self._training.later_turns += 1
        self._training.note_later_drift()

    def later_items(self, items: Iterator[Any]) -> Iterator[Any]:
        """Those of the loop's remaining items that are worth a turn."""
        skip: int | None = 0
        sys.setprofile(self._note_frame)
        while skip is not None and not self._schedules.is_spent:
            taken = _next_items(items, skip + 1)
            if not taken:
                return
            self._wind_counters(len(taken) - 1)
            self._item = _count_in(taken[-1])
            self._schedules.turns += 1
            yield taken[-1]
            self._read_frames()
            skip = self._turns_to_skip()

    def close(self) -> None:
        self._read_frames()
        self._schedules.open.remove(self)
        stages = self._training.stages
        stages.late_changes += self._trace.state.changes[self._first_change :]
        for index, use in enumerate(self._trace.uses):
            if index >= len(self._patterns) or len(use.patterns) > self._patterns[index]:
                stages.late_sites.add((use.path, use.site))
        stages.late_sites.update((use.path, use.site) for use in self._trace.paths[self._first_path :])
        self._training.later_turns -= 1

    def increment(self, statement: tuple[CodeType, int], value: int) -> int:
        counter = self._counters.setdefault(statement, _Counter(value))
        counter.was_reset |= value != counter.value
        step, counter.owed = 1 + counter.owed, 0
        counter.value = value + step
        counter.in_this_turn += 1
        return step

    def _note_frame(self, frame: FrameType, event: str, argument: Any) -> None:
        """A profile function for one turn: the variables of the functions that ran hold the schedule's numbers."""
        if event == "return" and self._frames is not None and frame.f_code.co_filename in self._program.files:
            self._frames[frame.f_code] = frame

    def _read_frames(self) -> None:
        frames, self._frames = self._frames, None
        if frames is None:
            return
        sys.setprofile(self._profile)
        bodies = {}
        for code, frame in frames.items():
            file = self._program.files[code.co_filename]
            if function := stage_code.function_of(file, code.co_name, code.co_firstlineno):
                bodies[frame] = function.body
        asked: set[str] = set()
        for frame, body in (*bodies.items(), *self._running_loop()):
            deciding = stage_code.deciding_expressions(body, self._program)
            self.landmarks |= stage_code.numbers_in(deciding, frame)
            tests = (node.test for statement in body for node in ast.walk(statement) if isinstance(node, ast.If))
            nodes = (node for test in tests if test in deciding for node in ast.walk(test))
            asked.update(called_name(node) for node in nodes if isinstance(node, ast.Call))
        # As in `if is_time_to_unfreeze(step):`.
        for frame, body in bodies.items():
            if frame.f_code.co_name in asked:
                self.landmarks |= stage_code.numbers_in(stage_code.all_expressions(body), frame)

    def _running_loop(self) -> Iterator[tuple[FrameType, list[ast.stmt]]]:
        if frame := next(self._program.frames(), None):
            around = self._program.files[frame.f_code.co_filename].statements_around(frame.f_lineno)
            loops = [statement for statement in around if isinstance(statement, ast.For | ast.While)]
            yield from ((frame, loop.body) for loop in loops[-1:])

    def _turns_to_skip(self) -> int | None:
        """After a turn. None if no further one can teach anything."""
        stages = self._training.stages
        built = {id(reference()) for reference in self._training.built[self._built :]}
        self._schedules.modules_built += len(self._training.built) - self._built
        self._built = len(self._training.built)
        is_quiet, self._stages = len(stages.setups) == self._stages, len(stages.setups)
        if not built.isdisjoint(stages.models - self._models):
            return None  # A new model in each turn makes it a sweep over folds or settings.
        self._quiet_turns += is_quiet
        self._quiet_in_a_row = self._quiet_in_a_row + 1 if is_quiet else 0
        for counter in self._counters.values():
            counter.increments += counter.in_this_turn * is_quiet
            counter.in_this_turn = 0
        if self._quiet_in_a_row < (2 if self.has_skipped else _QUIET_TURNS):
            return 0
        clocks = [(counter.value + counter.owed, rate) for counter, rate in self._rates()]
        clocks += [] if self._item is None else [(self._item, 1.0)]
        # A test may be on `step + 1` or `step - 1`, so the turns on both sides of a landmark are taken too.
        ahead = [(mark - 2 - now) / rate for now, rate in clocks for mark in self.landmarks if now <= mark < _NEVER]
        return max(0, int(min(ahead))) if ahead else None

    def _rates(self) -> list[tuple[_Counter, float]]:
        """The counters of time, each with what a turn adds to it."""
        steady = (each for each in self._counters.values() if each.increments >= _LEAST_INCREMENTS)
        return [(counter, counter.increments / self._quiet_turns) for counter in steady if not counter.was_reset]

    def _wind_counters(self, turns: int) -> None:
        if turns:
            self.has_skipped = self._training.stages.has_skipped_turns = True
            for counter, rate in self._rates():
                counter.owed += int(turns * rate)


def _next_items(items: Iterator[Any], count: int) -> list[Any]:
    """Data that a rehearsal does not have is as long as the schedule needs."""
    guesses.wants_more = True
    try:
        return list(islice(items, count))
    finally:
        guesses.wants_more = False


def _count_in(item: Any) -> int | None:
    """The number that `range` or `enumerate` gave."""
    first = item[0] if type(item) is tuple and item else item
    return first if type(first) is int else None


def follow(schedules: Schedules, items: Iterable[Any], landmarks: Iterable[int] = ()) -> Generator[Any, None, None]:
    """The items of a loop that has had its first turn, as far as its schedule has stages."""
    schedule = Schedule(schedules)
    schedule.landmarks.update(landmarks)
    try:
        yield from schedule.later_items(iter(items))
    finally:
        schedule.close()
