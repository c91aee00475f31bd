"""Runs jobs side by side in forks of one preloaded worker, answers their questions, and stops those that overrun."""

import json
import os
import queue
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from freezelint.credentials import without_credentials
from freezelint.engine.workers.janitor import Janitor, kill_group
from freezelint.engine.workers.process import Message, WorkerProcess, can_fork
from freezelint.errors import Superseded, UsageError
from freezelint.files.store import write_atomically
from freezelint.records import codec
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.job import RESULT_FILE, Job, Result
from freezelint.records.trace import Trace

_FAULT_STATUS = 70  # As in worker/server.py.
_GRACE_SECONDS = 2
_LOADING_SECONDS = 300
_MOST_AT_ONCE = 8


@dataclass(eq=False)
class Task:
    job: Job
    preload: list[list[str]]
    asked: list[list[Any]] = field(default_factory=list)
    """The questions that it put to the linter, other than for a file's sites."""
    worker: WorkerProcess | None = None
    pid: int | None = None
    began: float = 0
    deadline: float = 0
    overran: bool = False


class Pool:
    def __init__(self, python: str) -> None:
        self.python = python
        self._messages: queue.Queue[Message] = queue.Queue()
        self._shared: WorkerProcess | None = None
        self._workers: list[WorkerProcess] = []
        self._janitor: Janitor | None = None
        self._running: dict[str, Task] = {}
        self._imported: dict[str, list[str]] = {}
        """What each script's last run loaded. Its next run will want the same, so the worker loads it once for all."""
        self._times_imported: Counter[str] = Counter()
        self._wanted_by_several: list[str] = []
        self._confinement: list[str] | None = None if sys.platform == "linux" else []

    def _worker(self) -> WorkerProcess:
        if self._shared is None or not self._shared.is_alive:
            if self._shared:
                self._retire(self._shared)
            self._shared = self._hire(can_fork())
        return self._shared

    def _hire(self, forks: bool) -> WorkerProcess:
        self._janitor = self._janitor or Janitor()
        self._workers.append(WorkerProcess(self.python, self._messages, forks))
        self._brief_janitor()
        return self._workers[-1]

    def _retire(self, worker: WorkerProcess) -> None:
        worker.close()
        self._workers = [other for other in self._workers if other is not worker]
        self._brief_janitor()

    def _brief_janitor(self) -> None:
        if self._janitor:
            jobs = [task.pid for task in self._running.values() if task.pid]
            workers = [worker.pid for worker in self._workers]
            self._janitor.watch(jobs + workers, [worker.scratch for worker in self._workers])

    def warm_up(self, preload: list[list[str]]) -> None:
        self._worker().preload(preload)

    def confinement(self) -> list[str]:
        if self._confinement is None:
            self._worker()
            with suppress(queue.Empty):
                self._confinement = self._messages.get(timeout=_LOADING_SECONDS)[1].get("confinement")
        return self._confinement or []

    def run(
        self,
        tasks: list[Task],
        timeout: float,
        answer: Callable[[Task, str, list[Any]], object],
        tick: Callable[[list[Job]], None],
    ) -> Generator[tuple[Task, Result], None, None]:
        try:
            yield from self._run(tasks, timeout, answer, tick)
        except (Superseded, UsageError):
            self._end_running()
            raise
        finally:
            # After an error, the next check must not wait for jobs that nobody will answer.
            if self._running:
                self.close()

    def _run(
        self,
        tasks: list[Task],
        timeout: float,
        answer: Callable[[Task, str, list[Any]], object],
        tick: Callable[[list[Job]], None],
    ) -> Iterator[tuple[Task, Result]]:
        waiting = [(task, False) for task in reversed(tasks)]
        at_once = min(
            _MOST_AT_ONCE, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
        while waiting or self._running:
            while waiting and len(self._running) < at_once:
                self._start(*waiting.pop())
            tick([task.job for task in self._running.values()])
            self._stop_overdue()
            try:
                worker, message = self._messages.get(timeout=0.1)
            except queue.Empty:
                continue
            for task, result in self._handle(worker, message, timeout, answer):
                if result.needs_fresh_worker:
                    waiting.append((task, True))
                else:
                    yield task, result

    def _start(self, task: Task, fresh: bool) -> None:
        if fresh:
            task.worker = self._hire(forks=False)
            task.worker.preload([["torch", ""]])
        else:
            task.worker = self._worker()
            learnt = [*self._wanted_by_several, *self._imported.pop(task.job.script, ())]
            self._wanted_by_several = []
            task.worker.preload([*task.preload, *([name, ""] for name in learnt)])
            if not task.worker.forks:
                self._shared = None
        task.pid, task.deadline = None, time.monotonic() + _LOADING_SECONDS
        self._running[task.worker.start(codec.dumps(task.job))] = task

    def _handle(
        self,
        worker: WorkerProcess,
        message: dict[str, Any],
        timeout: float,
        answer: Callable[[Task, str, list[Any]], object],
    ) -> Iterator[tuple[Task, Result]]:
        task = self._running.get(message.get("folder", ""))
        if "confinement" in message:
            self._confinement = message["confinement"]
        elif "exited" in message:
            for folder in [folder for folder, running in self._running.items() if running.worker is worker]:
                yield self._collect(folder, message["exited"], timeout)
            self._retire(worker)
        elif task and "started" in message:
            task.pid, task.began = message["started"], time.monotonic()
            task.deadline = task.began + timeout
            self._brief_janitor()
        elif task and "ask" in message:
            began = time.monotonic()
            reply = codec.dumps(answer(task, message["ask"], message["arguments"]))
            try:
                write_atomically(os.path.join(message["folder"], os.path.basename(message["answer"])), reply.encode())
            except OSError:
                # It would wait for the answer until its time is up.
                if task.pid:
                    kill_group(task.pid)
            for running in self._running.values():
                running.deadline += time.monotonic() - began
        elif task and "status" in message:
            yield self._collect(message["folder"], message["status"], timeout)

    def _end_running(self) -> None:
        """A job that waits for the worker's imports can be ended only once it has started."""
        while self._running:
            for task in self._running.values():
                if task.pid:
                    kill_group(task.pid)
            self._stop_overdue()
            with suppress(queue.Empty):
                worker, message = self._messages.get(timeout=0.1)
                list(self._handle(worker, message, _LOADING_SECONDS, lambda *_: None))

    def _stop_overdue(self) -> None:
        """First the job is asked to write down what it has; native code may not listen."""
        for task in self._running.values():
            if task.worker and time.monotonic() > task.deadline:
                if task.pid is None:
                    task.worker.close()
                elif task.overran:
                    kill_group(task.pid)
                else:
                    with suppress(OSError):
                        os.kill(task.pid, signal.SIGTERM)
                task.overran, task.deadline = True, time.monotonic() + _GRACE_SECONDS

    def _collect(self, folder: str, status: int, timeout: float) -> tuple[Task, Result]:
        task = self._running.pop(folder)
        assert task.worker
        result = Result(Trace(), complete=False)
        with suppress(OSError, ValueError), open(os.path.join(folder, RESULT_FILE), "rb") as file:
            # What the script wrote lies in scratch, and messages name it by the path that the script used.
            overlay = json.dumps(os.path.join(folder, "overlay"))[1:-1]
            result = codec.loads(file.read().replace(overlay.encode(), b""))
        if task.worker.forks:
            self._imported[task.job.script] = result.imported
            self._times_imported.update(result.imported)
            self._wanted_by_several += [name for name in result.imported if self._times_imported[name] > 1]
        result.imported = []
        output = without_credentials(task.worker.last_words(folder))
        if os.environ.get("FREEZELINT_DEBUG"):
            took = f"{time.monotonic() - task.began:.1f} s"
            label = without_credentials(task.job.variant.label)
            print("---", task.job.script, label, *task.job.alone, f"{took}\n{output}", file=sys.stderr)
        if task.worker.is_out_of_space():
            # Whatever failed for that reason says nothing about the script, and must not be cached.
            result.complete, result.fault = False, None
            result.trace.ended = Doubt(
                "the disk of the temporary folder is full; name another folder in TMPDIR", Cause.CRASH
            )
        elif task.overran and task.pid is None:
            result.trace.ended = Doubt(f"the libraries did not load within {_LOADING_SECONDS} s", Cause.CRASH)
        elif task.overran:
            at = result.trace.ended.subject if result.trace.ended else ""
            result.trace.ended = Doubt(f"the rehearsal timed out after {timeout:g} s{at}", Cause.TIME)
        elif not result.complete and result.trace.ended is None:
            last = output.rpartition("\n")[2][:200]
            result.trace.ended = Doubt(
                f"the worker crashed with {_describe(status)}" + (f": {last}" if last else ""), Cause.CRASH
            )
            # The script's exceptions never get this far, so freezelint or torch itself failed.
            if status == _FAULT_STATUS or (task.pid is None and status > 0):
                result.fault = output or result.trace.ended.reason
        shutil.rmtree(folder, ignore_errors=True)
        self._brief_janitor()
        return task, result

    def close(self) -> None:
        for task in self._running.values():
            if task.pid:
                kill_group(task.pid)
        for worker in self._workers:
            worker.close()
        if self._janitor:
            self._janitor.dismiss()
        self._running.clear()
        self._shared, self._workers, self._janitor = None, [], None


def _describe(status: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    return f"signal {names.get(-status, -status)}" if status < 0 else f"status {status}"
