"""Cuts loops short: training loops after one turn, loops that only make data after a few."""

import ast
import time
from typing import Any

from freezelint.locations import Location
from freezelint.probes.program import File, attributes_and_callees, called_name
from freezelint.records.certainty import Doubt
from freezelint.worker.lists import is_listed
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import under_construction
from freezelint.worker.unknowns.standin import guesses

MOST_ARMS = 64
"""Past this many, a sweep goes on only while its arms bring new patterns."""
_IDLE_ARMS = 3
_MOST_STEPS = 200
_DATA_TURNS = 2000
_DATA_SECONDS = 1.0


class LoopLimit:
    """Watches one run of a loop and says when the rest of it can teach nothing."""

    def __init__(self, rehearsal: Rehearsal, file: File, place: tuple[int, int]) -> None:
        self._rehearsal, self._file, self._place = rehearsal, file, place
        self._started = time.monotonic()
        self._turns = self._arms = self._idle_arms = self._guessed_turns = 0
        self._guesses = guesses.count
        self._may_cut: bool | None = None
        self._before = self._counters()
        self.cut: Doubt | None = None

    def _counters(self) -> tuple[int, int, int]:
        return self._rehearsal.steps, self._rehearsal.recorder.recording.progress, self._rehearsal.models_built

    def goes_on(self) -> bool:
        """Call after each turn."""
        self._turns += 1
        now = self._counters()
        stepped, learned, built = (new > old for new, old in zip(now, self._before, strict=True))
        self._before = now
        if stepped:
            # A turn that met new patterns or built a model is an arm of a sweep; any other is a training step.
            self._arms += 1
            self._rehearsal.training_loops.setdefault((self._file.source.path, self._place))
            self._idle_arms = 0 if learned else self._idle_arms + 1
            wants_more = self._rehearsal.job.variant.takes_later_steps and self._rehearsal.steps < _MOST_STEPS
            may_learn = (wants_more and self._is_over_epochs()) or (built and self._idle_arms < _IDLE_ARMS)
            return learned or (may_learn and self._arms < MOST_ARMS)
        if self._spins(learned):
            self.cut = guesses.last
            return False
        if learned or built or (self._turns < _DATA_TURNS and time.monotonic() - self._started < _DATA_SECONDS):
            return True
        if self._may_cut is None:
            self._may_cut = self._only_makes_data()
        if self._may_cut:
            place = Location.of_line(self._file.source.path, self._place[0])
            self.cut = Doubt(f"it depends on the long loop at {place}, which a rehearsal cuts short")
        return not self._may_cut

    def _spins(self, learned: bool) -> bool:
        """`while True: chunk = source.read()` never ends on a stand-in."""
        has_guessed, self._guesses = guesses.count != self._guesses, guesses.count
        is_open_ended = isinstance(self._file.statements[self._place], ast.While)
        self._guessed_turns = self._guessed_turns + 1 if is_open_ended and has_guessed and not learned else 0
        return self._guessed_turns >= MOST_ARMS

    def _is_over_epochs(self) -> bool:
        """Epochs are worth going through, and the batches of an epoch are not."""
        innermost = next(iter(self._rehearsal.training_loops))
        return len(self._rehearsal.training.history.loops) <= 1 or innermost != (self._file.source.path, self._place)

    def _only_makes_data(self) -> bool:
        loop: Any = self._file.statements[self._place]
        if self._rehearsal.has_trained:
            return True
        never_ends = isinstance(getattr(loop, "test", None), ast.Constant) and not any(
            isinstance(node, ast.Break | ast.Return | ast.Yield) for node in ast.walk(loop)
        )
        used = attributes_and_callees(loop) - {"args", "config", "cfg"}
        touches_models = any(is_listed(name, "touches_models") for name in used)
        # A demo sleeps for ever while its server runs in another thread.
        may_hang = never_ends and not all(map(_is_sleep, loop.body))
        return not may_hang and not touches_models and under_construction() is None


def _is_sleep(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.Expr)
        and isinstance(statement.value, ast.Call)
        and called_name(statement.value) == "sleep"
    )
