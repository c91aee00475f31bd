"""Gives the trace of each job: from the cache while it is fresh, else from a worker."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from freezelint.engine.interruption import Interruption
from freezelint.engine.workers.freshness import Freshness, changed_since
from freezelint.engine.workers.hub import Hub
from freezelint.engine.workers.interpreter import find_interpreter
from freezelint.engine.workers.other_configs import OtherConfigs
from freezelint.engine.workers.shared_reads import SharedReads
from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.files.store import digest
from freezelint.project.graph import Graph
from freezelint.project.pins import Pins
from freezelint.project.settings import Settings
from freezelint.records import codec
from freezelint.records.job import Job, Reads, Result, is_full_confinement
from freezelint.records.trace import ConfigRequest, Trace
from freezelint.scan.cached import Scans

if TYPE_CHECKING:
    from freezelint.engine.workers.pool import Pool, Task

_FOR_HUB_MODELS = [["transformers", "AutoModel"], ["transformers.modeling_utils", ""]]
_CLOCK_SLACK_NS = 10**7  # File times come from a coarser clock than `time_ns`.


class _Interrupted(BaseException):
    pass


class Workers:
    """Keeps preloaded workers between checks, one for each interpreter."""

    def __init__(self) -> None:
        self._pools: dict[str, Pool] = {}

    def pool(self, python: str) -> "Pool":
        from freezelint.engine.workers.pool import Pool

        if python not in self._pools:
            self._pools[python] = Pool(python)
        return self._pools[python]

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()


class Rehearser:
    def __init__(
        self,
        settings: Settings,
        python: str | None,
        scans: Scans,
        graph: Graph,
        workers: Workers,
        progress: Callable[[list[Job]], None],
        interruption: Interruption | None = None,
    ) -> None:
        self.interruption = interruption or Interruption()
        self._settings, self._chosen, self._store, self._scans = settings, python, scans.store, scans
        self._graph, self._workers, self._progress = graph, workers, progress
        self._pins = Pins(settings.root)
        self.hub = Hub(scans.store, settings.offline, self._pins)
        self._freshness, self._shared_reads = Freshness(), SharedReads(scans.store)
        self._other_configs = OtherConfigs(scans)
        self._python: str | None = None
        self._began = time.time_ns() - _CLOCK_SLACK_NS
        self._confinement: list[str] | None = None
        self.faults: list[str] = []
        self.reads = [Reads(contents=self._pins.paths, listings=[self._pins.folder]), self._other_configs.reads]
        """What each trace depends on."""
        self.config_requests: list[tuple[Job, ConfigRequest]] = []

    @property
    def python(self) -> str:
        self._python = self._python or find_interpreter(self._chosen, self._settings)
        return self._python

    def warm_up(self, script: str) -> None:
        """Starts loading the script's libraries while the linter is still busy scanning."""
        pool = self._workers.pool(self.python)
        pool.warm_up([["torch", ""]])  # Finding the others takes seconds in a large package.
        pool.warm_up(self._graph.library_imports(script))

    def is_confined(self) -> bool:
        if self._confinement is None:
            self._confinement = self._workers.pool(self.python).confinement()
        return is_full_confinement(self._confinement)

    def cached(self, job: Job) -> Trace | None:
        """Unsaved text does not outdate the trace of a job that never read its file."""
        key = self._key(replace(job, edited={}))
        packed = self._store.load("inputs", key, secret=key)
        inputs = packed and self._shared_reads.unpack(packed)
        if not inputs:
            return None
        entry = self._store.load("traces", key, secret=key + self._freshness.fingerprint(inputs))
        reads = entry and self._shared_reads.unpack(entry["reads"])
        if not reads or entry["fingerprint"] != self._fingerprint(reads, entry["asked"]):
            return None
        trace = entry["trace"]
        if job.edited and not job.edited.keys().isdisjoint([job.script, *trace.files, *reads.contents, *reads.sizes]):
            return None
        return self._accept(job, Result(trace, reads))

    def rehearse(self, jobs: list[Job], meanwhile: Callable[[], None] = lambda: None) -> Iterator[tuple[int, Trace]]:
        """Gives the position and trace of each job as it finishes. An interruption leaves out the rest."""
        from freezelint.engine.workers.pool import Task

        def tick(running: list[Job]) -> None:
            if self.interruption.is_requested:
                raise _Interrupted
            meanwhile()
            self._progress(running)

        if self.interruption.is_requested:
            return
        positions = {Task(job, self._preloads(job)): position for position, job in enumerate(jobs)}
        results = self._workers.pool(self.python).run(list(positions), self._settings.timeout, self._answer, tick)
        with suppress(_Interrupted), closing(results):
            for task, result in results:
                if result.fault:
                    self.faults.append(result.fault)
                elif result.complete and not changed_since(result.reads, self._began):
                    self._save(task, result)
                yield positions[task], self._accept(task.job, result)
        self._progress([])

    def _save(self, task: "Task", result: Result) -> None:
        """Encrypts the trace under the job's arguments and the values of the variables and files that it read."""
        key, reads = self._key(task.job), result.reads
        # A path that leads to no file may be any text that the script took for one, such as a database's URL.
        inputs = Reads(contents=list(filter(os.path.isfile, reads.contents)), environment=reads.environment)
        entry = {
            "trace": result.trace,
            "reads": self._shared_reads.pack(reads),
            "asked": task.asked,
            "fingerprint": self._fingerprint(reads, task.asked),
        }
        self._store.save("inputs", key, self._shared_reads.pack(inputs), secret=key)
        self._store.save("traces", key, entry, secret=key + self._freshness.fingerprint(inputs))

    def _preloads(self, job: Job) -> list[list[str]]:
        if job.recipe or job.parsers or has_suffix(job.script, CONFIG_SUFFIXES):
            is_of_hub = bool(job.recipe.hub) if job.recipe else bool(job.hint) and ":" not in job.hint
            return [["torch", ""], *_FOR_HUB_MODELS] if is_of_hub else [["torch", ""]]
        return self._graph.library_imports(job.script)

    def _accept(self, job: Job, result: Result) -> Trace:
        if result.complete:
            self._confinement = result.trace.confinement
        self.reads.append(result.reads)
        self.config_requests += [(job, request) for request in result.trace.config_requests]
        return result.trace

    def _key(self, job: Job) -> str:
        return self.python + codec.dumps(job)

    def _fingerprint(self, reads: Reads, asked: list[list[Any]]) -> str:
        """Each question is asked again, so a fault of the hub that has passed, a login or a pin makes it stale."""
        answers = codec.dumps([self._answer_now(*question) for question in asked])
        return self._freshness.fingerprint(reads) + digest(answers)

    def _answer(self, task: "Task", question: str, arguments: list[Any]) -> object:
        if question == "scan":
            return self._scans.of(arguments[0])
        task.asked.append([question, arguments])
        return self._answer_now(question, arguments)

    def _answer_now(self, question: str, arguments: list[Any]) -> object:
        if question == "sibling":
            return self._other_configs.sibling_with(*arguments)
        if question == "targets":
            folder, names = arguments
            return [self._other_configs.targets_in(os.path.join(folder, name)) for name in names]
        return self._pins.config(*arguments) if question == "pin" else self.hub.config(*arguments)
