"""Chooses which scripts to rehearse, and with which arguments."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from freezelint.credentials import note_arguments, note_secret
from freezelint.engine.workers.rehearser import Rehearser
from freezelint.errors import UsageError
from freezelint.files.source import has_suffix
from freezelint.project.graph import Graph
from freezelint.project.installable import installable_packages
from freezelint.project.settings import Settings
from freezelint.records.certainty import Basis, Cause
from freezelint.records.job import Job
from freezelint.records.trace import Trace, site_id
from freezelint.records.variant import joined_by_and
from freezelint.scan.cached import Scans
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.observe import Verdicts

_FEW_SCRIPTS = 8
TRAINS = re.compile(r"((?<!cons)train|tun(e|ing)|(?<![a-z])(main|run))[^/\\]*$")
_SIDELINE = re.compile(
    r"(^|[/\\_])(demos?|tests|docs|misc|convert\w*|export|deploy\w*|analy[sz]\w+|visuali[sz]\w+|benchmark|flops"
    r"|app|data\w*|download\w*|preprocess\w*)[/\\_.]"
)
UNCONFINED = (
    "this system offers no confinement, so only the scripts named on the command line or in the settings are "
    "rehearsed; set `allow-unconfined = true` to rehearse the rest"
)


@dataclass
class Planned:
    job: Job
    label: str = ""
    basis: Basis = Basis.REQUESTED
    is_named: bool = False
    """The user asked for exactly this run, so it goes ahead without confinement."""
    name: str = ""
    """Of its set of arguments in the settings."""
    hints: tuple[str, ...] = ()
    narrowed: Callable[[Trace], Trace] | None = None
    """Gives the part of its trace that the run speaks for."""


@dataclass
class Planner:
    settings: Settings
    graph: Graph
    scans: Scans
    rehearser: Rehearser
    evidence: Evidence
    verdicts: Verdicts
    project_files: Callable[[], list[str]]
    named: list[str]
    """Files that the command line names."""
    arguments: list[str] | None
    jobs: dict[Run, Job] = field(default_factory=dict)
    reserve: list[str] = field(default_factory=list)
    """Scripts of a toolbox that only import its models. They run for the sake of sites that the others leave open."""

    def rehearse(self) -> None:
        self._warm_up()
        self.run([planned for script in self._scripts() for planned in self.own_runs(script)])

    def note_cut_off(self) -> None:
        """A script that fails early must not pass for having checked nothing."""
        for script in self.named:
            traces = [run.trace for run in self.evidence.runs if run.script == script and not self.jobs[run].alone]
            has_ended = all(
                trace.ended and (trace.ended.cause is not Cause.ARGUMENTS or trace.refused) for trace in traces
            )
            if traces and (has_ended or not any(trace.uses or trace.paths or trace.waiting for trace in traces)):
                for path in filter(self._has_sites, sorted(self.graph.closure(script))):
                    self.evidence.cut_off.append(path)
                    self.evidence.reaching[path].append(script)

    def _warm_up(self) -> None:
        unscanned = next(
            (
                path
                for path in self.evidence.targets
                if self.graph.outline(path).has_trigger and not self.scans.is_ready(path)
            ),
            None,
        )
        if unscanned:
            # Whether there is anything to verify is not known yet, so a missing interpreter is no error here.
            with suppress(UsageError):
                self.rehearser.warm_up(self.named[0] if self.named else unscanned)

    def _has_sites(self, path: str) -> bool:
        return self.graph.outline(path).has_trigger and bool(self.scans.of(path).sites)

    def _is_worth_running(self, path: str) -> bool:
        return self.graph.outline(path).changes_training or self._has_sites(path)

    def _scripts(self) -> list[str]:
        scripts: dict[str, None] = {}
        configured = {self.settings.absolute(script) for script in self.settings.scripts}
        for path in self.evidence.targets:
            is_run_itself = path in configured or (
                path in self.named and (self.arguments is not None or self.graph.runs_code(path))
            )
            if self._is_worth_running(path):
                is_only_script = (
                    is_run_itself and path in self.named and (self.arguments is not None or self.graph.is_script(path))
                )
                self.evidence.reaching[path] = [path] if is_only_script else self.graph.scripts_reaching(path)
                self.evidence.reaching[path] += [
                    script for script in configured if script in self.graph.files and path in self.graph.closure(script)
                ]
                scripts.update(dict.fromkeys(self.evidence.reaching[path]))
            elif path in self.named and self.arguments is None and self._may_hold_patterns(path):
                # It holds no site, and its lists may get to one in a script that imports it.
                scripts.update(dict.fromkeys(filter(self._may_reach_sites, self.graph.scripts_reaching(path))))
            if is_run_itself and self._may_reach_sites(path):
                scripts[path] = None
        own = (script for script in scripts if script in configured or not self.evidence.copy_holding(script))
        return self._without_reserve([script for script in own if script not in self.scans.unreadable], configured)

    def _without_reserve(self, scripts: list[str], configured: set[str]) -> list[str]:
        """A toolbox has dozens of demos and converters, which import its models and only repeat what training does."""
        others = [
            script
            for script in (scripts if len(scripts) > _FEW_SCRIPTS else ())
            if not (script in configured or script in self.named or self._is_worth_running(script))
            and not (TRAINS.search(script) or self.graph.outline(script).lists_names)
        ]
        side = [script for script in others if _SIDELINE.search(os.path.relpath(script, self.settings.root))]
        ranked = [*[script for script in others if script not in side][_FEW_SCRIPTS:], *side]
        reaching = (found for found in self.evidence.reaching.values() if found and {*ranked} >= {*found})
        needed = {min(found, key=ranked.index) for found in reaching}
        self.reserve = [script for script in ranked if script not in needed]
        return [script for script in scripts if script not in self.reserve]

    def _may_hold_patterns(self, path: str) -> bool:
        return self.graph.outline(path).lists_names or self.graph.outline(path).lists_strings

    def _may_reach_sites(self, script: str) -> bool:
        files = self.graph.files if self.graph.imports_dynamically(script) else sorted(self.graph.closure(script))
        return any(map(self._is_worth_running, files))

    def job(self, script: str) -> Job:
        cwd = os.path.dirname(script) if has_suffix(script, ".ipynb") else self.settings.root
        return Job(
            script,
            self.settings.root,
            cwd,
            memory_limit=self.settings.memory_limit,
            edited={path: data.decode("latin-1") for path, data in self.scans.reader.unsaved.items()},
            installable=self._installable,
        )

    @cached_property
    def _installable(self) -> dict[str, str]:
        return installable_packages(self.settings.root, self.graph.files)

    def own_runs(self, script: str) -> list[Planned]:
        if self.arguments is not None and script in self.named:
            job = self.job(script)
            job.arguments, job.cwd = self.arguments, os.path.realpath(os.getcwd())
            return [Planned(job, is_named=True)]
        sets = next(
            (found for name, found in self.settings.scripts.items() if self.settings.absolute(name) == script), {}
        )
        planned = []
        for name, arguments in sets.items():
            job = self.job(script)
            job.arguments = arguments
            planned.append(Planned(job, f'the arguments "{name}"' if len(sets) > 1 else "", is_named=True, name=name))
        return planned or [Planned(self.job(script), is_named=script in self.named)]

    def may_run_anything(self) -> bool:
        return self.settings.allow_unconfined or self.rehearser.is_confined()

    def run_aside(self, plan: list[Planned]) -> list[Run]:
        """For runs that are made for one fact alone, and whose own findings were not asked for."""
        runs = self.run(plan)
        for run in runs:
            self.evidence.runs.remove(run)
            del self.jobs[run]
        return runs

    def run(self, plan: list[Planned]) -> list[Run]:
        for planned in plan:
            note_arguments([*planned.job.arguments, *planned.job.variant.arguments])
        traces = [self.rehearser.cached(planned.job) for planned in plan]
        allowed = [planned.is_named or self.may_run_anything() for planned in plan]
        if not all(allowed):
            self.evidence.not_run = UNCONFINED
        missing = [
            planned.job for planned, trace, may in zip(plan, traces, allowed, strict=True) if may and trace is None
        ]
        fresh = iter(self.rehearser.rehearse(missing) if missing else ())
        runs = []
        for planned, trace, may in zip(plan, traces, allowed, strict=True):
            if may:
                runs.append(_as_run(planned, trace or next(fresh)))
                self.jobs[runs[-1]] = planned.job
        self.evidence.runs += runs
        return runs


def _as_run(planned: Planned, trace: Trace) -> Run:
    job = planned.job
    for index in trace.secret_arguments:
        note_secret([*job.arguments, *job.variant.arguments][index])
    # A hint repeats a run whose label names these choices already.
    label = joined_by_and(planned.label, "" if job.hint else " ".join(trace.assumed))
    # A required choice that the rehearsal made itself is an option that freezelint chose.
    basis = min(planned.basis, Basis.EXPLORED) if trace.assumed else planned.basis
    changes = job.variant.own_changes + bool(job.alone)
    is_improvised = job.variant.picks_model or changes + bool(changes and trace.assumed) > 2
    trace = planned.narrowed(trace.freeze()) if planned.narrowed else trace
    return Run(
        job.script,
        trace.freeze(),
        basis,
        label,
        is_alone=bool(job.alone),
        is_improvised=is_improvised,
        hints=planned.hints,
    )


def only_sites(trace: Trace, sites: list[str]) -> Trace:
    """A hint, or a branch that was forced, speaks for its own sites alone."""
    return Trace(
        trees=trace.trees,
        uses=[use for use in trace.uses if site_id(use.path, use.site) in sites],
        paths=[use for use in trace.paths if site_id(use.path, use.site) in sites],
        dismissed=[key for key in trace.dismissed if key in sites],
        decays=trace.decays,
        hint_failed=trace.hint_failed,
    )
