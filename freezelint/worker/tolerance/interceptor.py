"""The object that tolerant code calls: it decides branches, loops and failures, and notes what rests on a guess."""

import ast
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any

from freezelint.locations import Location
from freezelint.probes.program import File, attributes_and_callees, called_name, peek
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.sandbox.secrets_read import without_secrets_read
from freezelint.worker.syntax import identifiers, own_statements, targets_of
from freezelint.worker.tolerance.branches import (
    doubt_about_forcing,
    ends_search_for_file,
    later_arms,
    may_tell_models_apart,
    missed_code,
    operands,
    refuses_the_rest,
    skips_the_step,
)
from freezelint.worker.tolerance.calls import Calls
from freezelint.worker.tolerance.effects import containers_at_stake, models_at_stake
from freezelint.worker.tolerance.failures import Failures
from freezelint.worker.tolerance.imports import Imports
from freezelint.worker.tolerance.loops import LoopLimit
from freezelint.worker.tolerance.saving_branches import SavingBranches
from freezelint.worker.tolerance.scheduled_loops import ScheduledLoops
from freezelint.worker.training.stage_code import goes_through_batches
from freezelint.worker.unknowns.doubts import doubt_model, under_construction
from freezelint.worker.unknowns.standin import UNKNOWN_KEYWORDS, StandIn, UnknownError, doubt_of, guesses

Place = tuple[int, int]
_DEEPEST_UNKNOWN = 3
_LAUNCHER_VARIABLES = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}


class Interceptor:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._guessed = rehearsal.doubts.guessed
        self._failures = Failures(rehearsal)
        self.calls = Calls(rehearsal, self._failures)
        self.callee = self.calls.callee
        imports = Imports(rehearsal)
        self.import_module, self.import_from = imports.module, imports.name_from
        self.import_used, self.import_lost = imports.names_used, imports.names_lost
        self._loop_runs = itertools.count()
        self._depths: Counter[tuple[str, Place]] = Counter()
        self._forced = rehearsal.job.variant.forced_branches
        self._held: Any = None
        self._held_doubt: Doubt | None = None
        self._failed: StandIn | None = None
        self._branch_doubt = Doubt("")
        self._choices: dict[Place, Doubt | None] = {}
        self.decisions = rehearsal.program.decisions
        self.entered: dict[tuple[str, Place], bool] = {}
        """Whether each loop had a turn."""
        self.saving_branches = SavingBranches(rehearsal)
        self._scheduled = ScheduledLoops(rehearsal, self.entered)

    def must_raise(self, place: Place) -> bool:
        error, frame = sys.exc_info()[1], sys._getframe(1)
        assert error is not None
        file = self._file(frame)
        if isinstance(error, SystemExit) and ends_search_for_file(file, file.statements[place]):
            at = Location.of_line(file.source.path, place[0])
            raise UnknownError(Doubt(f"it depends on a file that {at} does not find"))
        if isinstance(error, SystemExit) and _is_guard(file, file.statements[place]):
            self._failures.passed_guard(file, file.statements[place], frame)
            return False
        if self._failures.must_raise(error, place[0]):
            return True
        self._failed = self._failures.skip(error, file, file.statements[place], frame)
        if tracer := self._rehearsal.flow.tracer:
            tracer.failed(file, file.statements[place], frame, self._failed)
        return False

    def stand_in(self) -> StandIn | None:
        return self._failed

    def variable(self, environment: Any, name: str) -> Any:
        """`os.environ[name]`, where a launcher or a cluster would have set it."""
        try:
            return environment[name]
        except KeyError as error:
            if self._rehearsal.program.handles(error):
                raise
            return _LAUNCHER_VARIABLES.get(name) or StandIn(Doubt(f"it depends on the variable {name}"), False)

    def keywords(self, value: Any) -> Any:
        if type(value) is dict and (unknown := next((key for key in value if type(key) is StandIn), None)) is not None:
            value = unknown
        return {UNKNOWN_KEYWORDS: value} if type(value) is StandIn else value

    def collected(self, mark: int, table: dict[Any, Any]) -> dict[Any, Any]:
        """A dict that a guess left empty may have any entries."""
        if not table and guesses.count != mark:
            self._rehearsal.doubts.doubt_contents(table, guesses.last)
        return table

    def mark(self) -> int:
        return guesses.count

    def increment(self, counter: Any) -> int:
        schedules = self._rehearsal.schedules
        return schedules.increment(sys._getframe(1), counter) if schedules.open else 1

    def hold(self, mark: int, value: Any) -> None:
        self._held, self._held_doubt = value, guesses.last if guesses.count != mark else None

    def branch(self, place: Place) -> bool:
        frame = sys._getframe(1)
        taken, doubt = _truth(self._held, self._held_doubt)
        if self._forced and (key := (frame.f_code.co_filename, place)) in self._forced:
            taken, doubt = self._forced.pop(key), None
            self._doubt_forcing(self._file(frame), place)
        elif doubt and doubt.cause is Cause.CALLER and refuses_the_rest(self._file(frame).branches[place]):
            taken = True
        elif doubt and (
            self._scheduled.would_be_left(frame, place, taken) or skips_the_step(self._file(frame), place, taken)
        ):
            taken = not taken
        if tracer := self._rehearsal.flow.tracer:
            taken = tracer.branch(self._file(frame), place, frame, taken, doubt is not None)
        taken = self.saving_branches.decide(frame, place, taken, doubt)
        self._note(frame, place, doubt)
        # Noted first: a project may have replaced `__import__`, and then the code below comes back here.
        ways = self.decisions.setdefault((frame.f_code.co_filename, place), set())
        is_first = not ways
        ways.add(taken)
        if is_first:
            branch = self._file(frame).branches[place]
            missed = missed_code(self._file(frame), branch, not taken)
            self._rehearsal.recorder.observe(self._rehearsal.values.passed_over, branch.test, missed, frame)
            held = operands(branch.test, frame)
            self._rehearsal.operands.update({arm.test: held for arm in (branch, *later_arms(branch))})
        return taken

    def _doubt_forcing(self, file: File, place: Place) -> None:
        branch, doubts = file.statements[place], self._rehearsal.doubts
        assert isinstance(branch, ast.If)
        if self._rehearsal.job.hint and not may_tell_models_apart(branch):
            return
        files = self._rehearsal.program.files.values()
        doubts.everything = doubts.everything or doubt_about_forcing(file, branch, files)

    def subject(self, place: Place) -> Any:
        self._note(sys._getframe(1), place, doubt_of(self._held) or self._held_doubt)
        return self._held

    def choice(self, place: Place, mark: int, test: Any) -> bool:
        taken, self._choices[place] = _truth(test, guesses.last if guesses.count != mark else None)
        frame = sys._getframe(1)
        self.decisions.setdefault((frame.f_code.co_filename, place), set()).add(taken)
        if tracer := self._rehearsal.flow.tracer:
            tracer.branch(self._file(frame), place, frame, taken, self._choices[place] is not None)
        return taken

    def chosen(self, place: Place, value: Any) -> Any:
        doubt = self._choices.get(place)
        return self._rehearsal.doubts.in_doubt(value, doubt) if doubt else value

    def was_guessed(self, place: Place) -> bool:
        frame = sys._getframe(1)
        doubt = self._guessed.get(frame, {}).get(place) if self._guessed else None
        if doubt is None:
            return False
        statement = self._file(frame).statements[place]
        self._branch_doubt = doubt
        self._rehearsal.training.skipped(statement, doubt)
        self._rehearsal.recorder.observe(self._rehearsal.values.skipped, statement)
        for model, whole in models_at_stake(statement, frame):
            doubt_model(model, doubt, whole)
        for container in containers_at_stake(statement, frame):
            self._rehearsal.doubts.doubt_contents(container, doubt)
        for inner in own_statements([statement]):
            for target in targets_of(inner):
                if isinstance(target, ast.Attribute) and target.attr not in ("requires_grad", "data"):
                    self._doubt_attribute(peek(target.value, frame), target.attr)
        return True

    def _doubt_attribute(self, owner: Any, name: str) -> None:
        with suppress(Exception):
            value = getattr(owner, name)
            if (doubted := self.in_doubt(value)) is not value and (value is not None or not is_model(owner)):
                setattr(owner, name, doubted)

    def in_doubt(self, value: Any) -> Any:
        return self._rehearsal.doubts.in_doubt(value, self._branch_doubt)

    def returned(self, value: Any) -> Any:
        frame = sys._getframe(1)
        for place, doubt in self._guessed.get(frame, {}).items():
            if any(isinstance(inner, ast.Return) for inner in own_statements([self._file(frame).statements[place]])):
                return self._rehearsal.doubts.in_doubt(value, doubt)
        return value

    def loop(self, place: Place) -> Iterator[Any]:
        frame = sys._getframe(1)
        self._note(frame, place, None)
        return self._items(self._held, frame, place)

    def _items(self, iterable: Any, frame: FrameType, place: Place) -> Iterator[Any]:
        watch = LoopLimit(self._rehearsal, self._file(frame), place)
        open_before = len(guesses.open_loops)
        loops, run = self._rehearsal.training.history.loops, next(self._loop_runs)
        loops.append(run)
        statement = frame.f_code.co_filename, place
        self.entered.setdefault(statement, False)
        items = self._scheduled.items(iterable, frame, place, watch)
        self._depths[statement] += 1
        try:
            for item in items:
                self.entered[statement] = True
                if len(guesses.open_loops) > open_before:
                    self._guess_at_loop(frame, place, guesses.open_loops[-1][1])
                    # A function that calls itself for each child of an unknown model would never get to a leaf.
                    if self._depths[statement] > _DEEPEST_UNKNOWN:
                        break
                yield item
            if (tracer := self._rehearsal.flow.tracer) and not self.entered[frame.f_code.co_filename, place]:
                tracer.loop_had_no_turn(self._file(frame), place, frame)
            if watch.cut:
                self._note(frame, place, watch.cut)
        except Exception as error:
            if self._failures.must_raise(error, place[0]):
                raise
            yield from self._failures.skip(error, self._file(frame), self._file(frame).statements[place], frame)
        finally:
            self._depths[statement] -= 1
            items.close()
            loops.remove(run)
            self._rehearsal.flow.after_loop(run)

    def _guess_at_loop(self, frame: FrameType, place: Place, doubt: Doubt) -> None:
        loop = self._file(frame).statements[place]
        if under_construction() is not None:
            self._note(frame, place, doubt)
            return
        used = attributes_and_callees(loop)
        sets_flags = used & {"requires_grad", "requires_grad_"} and "backward" not in used
        if sets_flags and not goes_through_batches(loop, self._rehearsal.program):
            self._rehearsal.training.skipped(loop, doubt)

    def turns(self, place: Place) -> Iterator[None]:
        frame = sys._getframe(1)
        self._note(frame, place, None)
        return self._items(itertools.repeat(None), frame, place)

    def loop_ends(self, place: Place) -> bool:
        """A `while` that a stand-in decides gets one turn, unless it holds a schedule."""
        frame = sys._getframe(1)
        taken, doubt = _truth(self._held, self._held_doubt)
        if doubt is None:
            return not taken
        had_turn = place in self._guessed.get(frame, {})
        self._note(frame, place, doubt)
        if (model := under_construction()) is not None:
            doubt_model(model, doubt, whole=False)
        return had_turn and not self._scheduled.is_followed(frame, place)

    def context(self, place: Place) -> Any:
        return self._entered(self._held, sys._getframe(1), place)

    @contextmanager
    def _entered(self, manager: Any, frame: FrameType, place: Place) -> Iterator[Any]:
        with ExitStack() as stack:
            try:
                value = stack.enter_context(manager)
            except Exception as error:
                if self._failures.must_raise(error, place[0]):
                    raise
                value = StandIn(self._failures.doubt_for(error), False)
            yield value
            with suppress(Exception):
                stack.close()

    def _file(self, frame: FrameType) -> File:
        return self._rehearsal.program.files[frame.f_code.co_filename]

    def _note(self, frame: FrameType, place: Place, doubt: Doubt | None) -> None:
        self._scheduled.note_passed(frame.f_code.co_filename, place)
        if doubt:
            self._guessed.setdefault(frame, {})[place] = doubt
        elif frame in self._guessed:
            self._guessed[frame].pop(place, None)


def _truth(value: Any, doubt: Doubt | None) -> tuple[bool, Doubt | None]:
    try:
        return bool(value), doubt or (doubt_of(value) if type(value) is StandIn else None)
    except Exception as error:
        return False, Doubt(f"a condition could not be decided: {without_secrets_read(str(error))}")


def _is_guard(file: File, statement: ast.stmt) -> bool:
    """An exit behind a condition, such as a check for data or a GPU, rather than the end of the script."""
    call = getattr(statement, "value", None) or getattr(statement, "exc", None)
    if not isinstance(call, ast.Call) or called_name(call) not in ("exit", "quit", "SystemExit", "error"):
        return False
    guard = file.parent[statement]
    return isinstance(guard, ast.ExceptHandler) or (
        isinstance(guard, ast.If) and "__name__" not in identifiers(guard.test)
    )
