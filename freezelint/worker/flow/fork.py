"""Forks the rehearsal where training begins, so that the forward passes change nothing that other rules rest on."""

import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from freezelint.records import codec
from freezelint.records.codec import stored
from freezelint.records.job import Reads
from freezelint.records.steps import Steps
from freezelint.worker.flow.tracer import Tracer, is_forward_pass
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.sandbox import confine
from freezelint.worker.tolerance.calls import Call
from freezelint.worker.unknowns.doubts import under_construction

_MOST_FORKS = 12
_exit = os._exit


@stored
@dataclass
class Followed:
    steps: Steps
    reads: Reads
    fault: str | None


class FlowForks:
    """One fork follows one run of a training loop, or one call of a trainer."""

    def __init__(self, rehearsal: Rehearsal, on_fault: Callable[[str], None]) -> None:
        self._rehearsal, self._on_fault = rehearsal, on_fault
        self._followed: set[tuple[int | None, int]] = set()
        self._in_trainer = False
        self._pipe = -1
        self._loop: int | None = None
        self.tracer: Tracer | None = None
        """Only a fork has one."""

    def before_call(self, call: Call) -> None:
        if self._in_trainer or (self.tracer and self.tracer.is_in_a_module) or not is_forward_pass(call):
            return
        training = self._rehearsal.training
        loop = next(iter(training.history.loops), None)
        stage = loop, len(training.optimizers)
        may_train = bool(training.optimizers) or (loop is not None and torch.is_grad_enabled())
        if stage in self._followed or not may_train or under_construction() is not None:
            return
        # The rehearsal itself forks again here.
        self.leave()
        self._followed.add(stage)
        if len(self._followed) > _MOST_FORKS:
            # A later stage may be the one that gives them their gradient.
            self._rehearsal.recorder.recording.trace.state.steps.cuts.clear()
        else:
            self._loop = loop
            self._fork()

    @contextmanager
    def following_a_trainer(self) -> Iterator[None]:
        """A fork goes through the block first, and ends with it."""
        self.leave()
        self._in_trainer = True
        try:
            self._fork()
            yield
        finally:
            self.leave()
            self._in_trainer = False

    def after_loop(self, run: int) -> None:
        if run == self._loop:
            self.leave()

    def leave(self) -> None:
        """Ends this process, if it is a fork."""
        if self.tracer:
            self._report(self.tracer)

    def _fork(self) -> None:
        rehearsal = self._rehearsal
        if not hasattr(os, "fork") or rehearsal.job.hint or rehearsal.job.alone:
            return
        known = rehearsal.training.identify_tensors()
        reading, self._pipe = os.pipe()
        try:
            child = rehearsal.disk.fork()
        except OSError:
            child = None
        if child == 0:
            self._become_fork()
            return
        os.close(self._pipe)
        with open(reading, "rb") as pipe:
            answer = pipe.read()
        if child and os.waitpid(child, 0)[1] == 0 and answer:
            self._take(codec.loads(answer), known)

    def _become_fork(self) -> None:
        rehearsal = self._rehearsal
        confine.die_with_parent()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        rehearsal.channel.continue_in_fork()
        rehearsal.disk.is_read_only = True
        rehearsal.training.records_starts = False
        rehearsal.on_training.clear()
        rehearsal.watchers.clear()
        try:
            self.tracer = Tracer(rehearsal, self._in_trainer)
        except Exception:
            self._send(Followed(Steps(), Reads(), traceback.format_exc()))

    def _report(self, tracer: Tracer) -> NoReturn:
        confine.release_reserve()
        try:
            followed = Followed(tracer.steps(), self._rehearsal.disk.noted(), None)
        except BaseException:
            followed = Followed(Steps(), Reads(), traceback.format_exc())
        self._send(followed)

    def _send(self, followed: Followed) -> NoReturn:
        with open(self._pipe, "wb") as pipe:
            pipe.write(codec.dumps(followed).encode())
        _exit(0)

    def _take(self, followed: Followed, known: int) -> None:
        """The identities from `known` on are of tensors that only the fork has seen."""
        self._rehearsal.disk.note_reads(followed.reads)
        if followed.fault:
            self._on_fault(followed.fault)
        steps, new = self._rehearsal.recorder.recording.trace.state.steps, followed.steps

        def shared(record: Any) -> Any:
            return replace(record, tensors=[identity for identity in record.tensors if identity < known])

        steps.reached = sorted({*steps.reached, *(identity for identity in new.reached if identity < known)})
        steps.cuts += map(shared, new.cuts)
        steps.modes += map(shared, new.modes)
        steps.outsiders += map(shared, new.outsiders)
