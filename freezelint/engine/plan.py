"""Chooses which scripts to rehearse, and with which arguments."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from freezelint.credentials import note_arguments, note_secret
from freezelint.engine.interim import Interim
from freezelint.engine.workers.rehearser import Rehearser
from freezelint.errors import UsageError
from freezelint.files.source import has_suffix, is_test_file
from freezelint.jobs.finder import JobFinder
from freezelint.jobs.focus import runs_in_focus
from freezelint.jobs.launch_lines import LaunchLines
from freezelint.jobs.planned import Planned
from freezelint.jobs.sweeps import without_incidentals
from freezelint.locations import Location, Span
from freezelint.project.documented import Documents
from freezelint.project.graph import Graph
from freezelint.project.installable import installable_packages
from freezelint.project.settings import Settings
from freezelint.records import codec
from freezelint.records.certainty import INTERRUPTED, Basis, Cause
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
class Planner:
    settings: Settings
    graph: Graph
    scans: Scans
    rehearser: Rehearser
    evidence: Evidence
    verdicts: Verdicts
    project_files: Callable[[], list[str]]
    named: list[str]
    """The Python files that the command line names."""
    arguments: list[str] | None
    launches: LaunchLines
    named_files: list[str] = field(default_factory=list)
    """The configs and launch scripts that it names."""
    focus: list[str] = field(default_factory=list)
    """Those, and the ones in the folders that it names. Their jobs are checked, wherever the scripts lie."""
    plans: dict[Run, Planned] = field(default_factory=dict)
    locked: list[Job] = field(default_factory=list)
    only_in_focus: set[str] = field(default_factory=set)
    """The scripts that are rehearsed for some of their jobs, and not for their own sake."""
    merges_sweeps: bool = False
    """Jobs that differ only in seeds, rates and output folders share one rehearsal."""
    _traces: dict[str, Trace] = field(default_factory=dict)
    _keys: dict[int, tuple[Job, str]] = field(default_factory=dict)
    """By the `id` of each job, which is kept alive."""
    _checked: set[str] = field(default_factory=set)
    interim: Interim | None = None
    reserve: list[str] = field(default_factory=list)
    """Scripts of a toolbox that only import its models. They run for the sake of sites that the others leave open."""

    @property
    def jobs(self) -> dict[Run, Job]:
        return {run: planned.job for run, planned in self.plans.items()}

    @cached_property
    def finder(self) -> JobFinder:
        return JobFinder(self)

    @cached_property
    def documents(self) -> Documents:
        return Documents(self.settings)

    def first_runs(self) -> list[Planned]:
        """The jobs that the check concerns, and any run that stands in for them."""
        self._warm_up()
        scripts = self._scripts()
        self._checked.update(scripts)
        plan, in_focus = self.finder.runs_of(scripts), runs_in_focus(self, scripts)
        self.only_in_focus = {planned.job.script for planned in in_focus}
        return plan + in_focus

    def training_scripts(self) -> list[str]:
        """Of the whole project."""
        scripts = (path for path in self.graph.files if path in self.launches.by_script or self.graph.is_script(path))
        own = (path for path in scripts if not is_test_file(path) and not self.evidence.copy_holding(path))
        return [path for path in own if self.finder.trains(path) or self._is_worth_running(path)]

    def is_worth_launching(self, script: str) -> bool:
        return self.finder.trains(script) or self._may_reach_sites(script)

    def note_cut_off(self) -> None:
        """A script that fails early must not pass for having checked nothing."""
        for script in self.named:
            traces = [run.trace for run in self.evidence.runs if run.script == script and not run.is_alone]
            has_ended = all(
                trace.ended and (trace.ended.cause is not Cause.ARGUMENTS or trace.refused) for trace in traces
            )
            if traces and (has_ended or not any(trace.uses or trace.paths or trace.waiting for trace in traces)):
                for path in filter(self.has_sites, sorted(self.graph.closure(script))):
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

    def has_sites(self, path: str) -> bool:
        return self.graph.outline(path).has_trigger and bool(self.scans.of(path).sites)

    def sites_within_reach(self, run: Run) -> set[str]:
        """Those (`path site`) of the files that the run loaded, or that its script imports."""
        files = filter(self.has_sites, {*run.trace.files, *self.graph.closure(run.script)})
        return {site_id(path, site.key) for path in files for site in self.evidence.scan(path).sites}

    def _is_worth_running(self, path: str) -> bool:
        return self.graph.outline(path).changes_training or self.has_sites(path)

    def _scripts(self) -> list[str]:
        scripts: dict[str, None] = {}
        configured = {self.settings.absolute(script) for script in self.settings.scripts}
        launched = [script for script in self.launches.by_script if script in self.graph.files]
        for path in self.evidence.targets:
            if path in launched and self.arguments is None and self.is_worth_launching(path):
                scripts[path] = None
            is_run_itself = path in configured or (
                path in self.named and (self.arguments is not None or self.graph.runs_code(path))
            )
            if self._is_worth_running(path):
                is_only_script = (
                    is_run_itself and path in self.named and (self.arguments is not None or self.graph.is_script(path))
                )
                self.evidence.reaching[path] = [path] if is_only_script else self.graph.scripts_reaching(path)
                self.evidence.reaching[path] += [
                    script
                    for script in (*configured, *([] if is_only_script else launched))
                    if script in self.graph.files and path in self.graph.closure(script)
                ]
                scripts.update(dict.fromkeys(self.evidence.reaching[path]))
            elif path in self.named and self.arguments is None and self._may_hold_patterns(path):
                # It holds no site, and its lists may get to one in a script that imports it.
                scripts.update(dict.fromkeys(filter(self._may_reach_sites, self.graph.scripts_reaching(path))))
            if is_run_itself and self._may_reach_sites(path):
                scripts[path] = None
            scripts.update(dict.fromkeys(self._training_through(path, is_run_itself)))
        own = (script for script in scripts if script in configured or not self.evidence.copy_holding(script))
        return self._without_reserve([script for script in own if script not in self.scans.unreadable], configured)

    def _training_through(self, path: str, is_run_itself: bool) -> list[str]:
        """A script that trains is rehearsed though it names no pattern: for itself, and for its loop or its model."""
        outline = self.graph.outline(path)
        if is_run_itself or self.graph.is_script(path):
            return [path] if self.finder.trains(path) else []
        if path in self.named and self.arguments is None and (outline.trains or outline.defines_forward):
            return list(filter(self.finder.trains, self.graph.scripts_reaching(path)))
        return []

    def _without_reserve(self, scripts: list[str], configured: set[str]) -> list[str]:
        """A toolbox has dozens of demos and converters, which import its models and only repeat what training does."""
        candidates = [script for script in scripts if script not in configured] if len(scripts) > _FEW_SCRIPTS else []
        targets = set(self.evidence.targets)
        bystanders = [script for script in candidates if script not in targets and not self._may_be_job(script)]
        others = [
            script
            for script in candidates
            if not (script in bystanders or script in self.named or self._is_worth_running(script))
            and not (script in self.launches.by_script and self.finder.trains(script))
            and not (TRAINS.search(script) or self.graph.outline(script).lists_names)
        ]
        side = [script for script in others if _SIDELINE.search(os.path.relpath(script, self.settings.root))]
        side += sorted(bystanders, key=is_test_file)
        ranked = [*[script for script in others if script not in side][_FEW_SCRIPTS:], *side]
        reaching = (found for found in self.evidence.reaching.values() if found and {*ranked} >= {*found})
        needed = {min(found, key=ranked.index) for found in reaching}
        self.reserve = [script for script in ranked if script not in needed]
        return [script for script in scripts if script not in self.reserve]

    def _may_be_job(self, script: str) -> bool:
        """Otherwise, in a check of other files, it matters only for what it brings to their sites."""
        is_started = script in self.launches.by_script or self.finder.trains(script) or TRAINS.search(script)
        return bool(is_started) and not is_test_file(script)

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
        """Its jobs, and any run that stands in for them."""
        return self.finder.runs_of([script])

    def place_in_settings(self, script: str) -> Location:
        return self.place_of_key(next(name for name in self.settings.scripts if self.settings.absolute(name) == script))

    def place_of_key(self, key: str) -> Location:
        """In the settings."""
        assert self.settings.path
        lines = self.scans.source(self.settings.path).lines
        line = next((number for number, text in enumerate(lines, 1) if key in text), 1)
        column = lines[line - 1].find(key) + 1 or 1
        return Location(self.settings.path, Span(line, column, line, column + len(key)))

    def may_run_anything(self) -> bool:
        return self.settings.allow_unconfined or self.rehearser.is_confined()

    def run_aside(self, plan: list[Planned]) -> list[Run]:
        """For runs that are made for one fact alone, and whose own findings were not asked for."""
        runs = self.run(plan)
        for run in runs:
            self.evidence.runs.remove(run)
            del self.plans[run]
        return runs

    def run(self, plan: list[Planned]) -> list[Run]:
        """Adds them to the evidence."""
        runs = []
        for planned, trace in zip(plan, self.traces(plan), strict=True):
            if trace is not None:
                runs.append(_as_run(planned, trace))
                self.plans[runs[-1]] = planned
        self.evidence.runs += runs
        return runs

    def look_ahead(self, plan: list[Planned]) -> None:
        """Makes these runs for the interim report, without adding them to the evidence."""
        for planned, trace in zip(plan, self.traces(plan), strict=True):
            if trace and self.interim:
                self.interim.add(partial(_as_run, planned, trace))

    def trace(self, planned: Planned) -> Trace | None:
        return self.traces([planned])[0]

    def traces(self, plan: list[Planned]) -> list[Trace | None]:
        """Each job is rehearsed once. None for one that may not run on this system."""
        keys = [self._key(planned.job) for planned in plan]
        new: dict[str, Planned] = {}
        for key, planned in zip(keys, plan, strict=True):
            if key not in self._traces:
                new.setdefault(key, planned)
        if new:
            self._obtain(new)
        return list(map(self._traces.get, keys))

    def _key(self, job: Job) -> str:
        if id(job) not in self._keys:
            self._keys[id(job)] = job, codec.dumps(without_incidentals(job) if self.merges_sweeps else job)
        return self._keys[id(job)][1]

    def _obtain(self, new: dict[str, Planned]) -> None:
        self.rehearser.interruption.has_something_to_report = True
        for planned in new.values():
            note_arguments([*planned.job.arguments, *planned.job.variant.arguments])
        cached = {key: self.rehearser.cached(planned.job) for key, planned in new.items()}
        allowed = [key for key, planned in new.items() if planned.is_named or self.may_run_anything()]
        if len(allowed) < len(new):
            self.evidence.not_run = UNCONFINED
        if self.interim:
            self.interim.expect(new.values())
        for key in allowed:
            if trace := cached[key]:
                self._keep(key, new[key], trace)
        missing = [key for key in allowed if key not in self._traces]
        meanwhile = self.interim.report_due if self.interim else lambda: None
        for position, trace in self.rehearser.rehearse([new[key].job for key in missing], meanwhile) if missing else ():
            self._keep(missing[position], new[missing[position]], trace)
        for key in missing:
            if key not in self._traces:
                self._traces[key] = Trace(ended=INTERRUPTED)
                self.evidence.unfinished = {*(self.evidence.unfinished or ()), new[key].found_at}

    def _keep(self, key: str, planned: Planned, trace: Trace) -> None:
        self._traces[key] = trace
        for index in trace.secret_arguments:
            note_secret([*planned.job.arguments, *planned.job.variant.arguments][index])
        # Others are rehearsed only to learn which script takes which config.
        is_checked = planned.job.script in self._checked or (planned.found_at and planned.found_at.path in self.focus)
        if self.interim and is_checked:
            self.interim.add(partial(self._run_if_sure, planned, trace))

    def _run_if_sure(self, planned: Planned, trace: Trace) -> Run | None:
        is_sure = self.finder.is_sure_to_stay(planned, trace)
        return _as_run(self.finder.completed(planned, trace), trace) if is_sure else None


def _as_run(planned: Planned, trace: Trace) -> Run:
    job = planned.job
    # A hint repeats a run whose label names these choices already.
    label = joined_by_and(planned.label, "" if job.hint else " ".join(trace.assumed))
    # A required choice that the rehearsal made itself is an option that freezelint chose.
    basis = min(planned.basis, Basis.EXPLORED) if trace.assumed else planned.basis
    changes = job.variant.own_changes + bool(job.alone)
    # The other arguments of a launch line are tuned to the options that it has.
    most_changes = 0 if job.is_launched else 2
    is_improvised = job.variant.picks_model or changes + bool(changes and trace.assumed) > most_changes
    trace = planned.narrowed(trace.freeze()) if planned.narrowed else trace
    return Run(
        job.script,
        trace.freeze(),
        basis,
        label,
        is_alone=bool(job.alone),
        is_improvised=is_improvised,
        hints=planned.hints,
        found_at=planned.found_at,
        own_configs=planned.own_configs,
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
