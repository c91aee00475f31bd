"""`freezelint check`: scan, rehearse, judge."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial

from freezelint.engine.hints import apply_hints
from freezelint.engine.interim import Interim
from freezelint.engine.interruption import Interruption
from freezelint.engine.owners import runs_for_owners
from freezelint.engine.plan import Planner
from freezelint.engine.search import Search
from freezelint.engine.workers.rehearser import Rehearser
from freezelint.engine.workspace import Workspace
from freezelint.errors import UsageError
from freezelint.fields.placing import check_calls
from freezelint.files.source import (
    CONFIG_SUFFIXES,
    MAX_SOURCE_BYTES,
    PYTHON_SUFFIXES,
    FaultError,
    UnreadableError,
    has_suffix,
    is_too_large,
)
from freezelint.jobs.experiments import may_list_names
from freezelint.jobs.focus import files_of
from freezelint.jobs.launch_lines import LaunchLines, files_given_by
from freezelint.jobs.planned import Planned
from freezelint.jobs.standing import row_of, row_of_recipe, rows_beyond_limits, rows_of_scripts, searches_cut_short
from freezelint.launches import is_launch_file
from freezelint.lock import locks_over
from freezelint.project.choice import is_enabled, is_ignored
from freezelint.project.files import list_files
from freezelint.project.graph import Graph
from freezelint.project.part_index import PartIndex
from freezelint.project.vendored import vendored_folders
from freezelint.records.certainty import Doubt
from freezelint.records.findings import Diagnostic, Findings, JobRow, listed
from freezelint.records.job import Job, Reads
from freezelint.records.launch import Launch
from freezelint.records.recipe_job import RecipeJob
from freezelint.records.trace import ConfigRequest, Trace
from freezelint.rules import unreadable_file
from freezelint.rules.base import Context, Mode
from freezelint.rules.judge import judge
from freezelint.verdicts.evidence import Evidence
from freezelint.verdicts.observe import Verdicts

BEST_EFFORT = "this system offers no confinement: side effects were prevented on a best-effort basis only"
_INCOMPLETE = "the check was interrupted, so this report is incomplete"
_TOO_LARGE = "did not read {files}: larger than the limit of {limit} MB; add data files to `exclude`"
_NOT_READ = (
    "no rehearsal took a pattern from {path}; if a script does under other options, "
    "check that script with them, as in `freezelint check train.py -- --config {path}`"
)


class Check:
    """One question to a workspace: about these real paths, or else about those of its request."""

    def __init__(self, workspace: Workspace, paths: list[str] | None = None) -> None:
        self._workspace, self.settings, self.paths = workspace, workspace.settings, paths or workspace.paths
        self._request = request = workspace.request
        self._is_enabled, self._is_ignored = partial(is_enabled, self.settings), partial(is_ignored, self.settings)
        self._found: list[Diagnostic] = []
        """About hints, configs and the lock."""
        self._remarks: list[str] = []
        self._faults: list[str] = []
        self.scans = workspace.scans()
        files = [path for path in self.paths if not os.path.isdir(path)]
        self._named_launch_files = list(filter(is_launch_file, files))
        code = (path for path in files if path not in self._named_launch_files)
        self._named = [path for path in code if not has_suffix(path, CONFIG_SUFFIXES)]
        if request.arguments is not None and (len(self.paths) != 1 or not self._named):
            raise UsageError("arguments after `--` need exactly one script before them")
        found = [
            path
            for folder in self.paths
            if os.path.isdir(folder)
            for path in list_files(folder, (*PYTHON_SUFFIXES, *CONFIG_SUFFIXES), self.settings)
        ]
        self._named_configs = [path for path in files if has_suffix(path, CONFIG_SUFFIXES)]
        self._configs = [*self._named_configs, *(path for path in found if has_suffix(path, CONFIG_SUFFIXES))]
        found = [path for path in found if has_suffix(path, PYTHON_SUFFIXES)]
        self._project_files = cache(
            partial(list_files, self.settings.root, (*PYTHON_SUFFIXES, *CONFIG_SUFFIXES), self.settings)
        )
        targets, parts = list(dict.fromkeys([*self._named, *found])), PartIndex(self._project_files, self.scans.source)
        self.evidence = Evidence(self.settings.root, targets, self.scans.of, parts, argument_sets=self.settings.scripts)
        self._verdicts = Verdicts(self.evidence)
        self.locks = [
            lock for lock in locks_over(self.settings.root, self.evidence.targets) if self._is_enabled("FZ209", lock)
        ]
        self.inputs = {*self.paths, *self.evidence.targets, *self._configs}
        """The project's files and folders that the outcome depends on, beside what the rehearsals read."""
        self.reads: list[Reads] = []
        self.config_requests: list[tuple[Job, ConfigRequest]] = []
        self.interruption = Interruption()

    def run(self, report_early: Callable[[Findings], None] | None = None) -> Findings:
        """`report_early` gets what single jobs show while others are still being rehearsed."""
        if self._request.build:
            with self.planning() as planner:
                planner.interim = report_early and Interim(self.evidence, self._judge_early, report_early)
                self._rehearse(planner)
            self._faults += planner.rehearser.faults
            if self.evidence.runs and not planner.rehearser.is_confined():
                self._remarks.append(BEST_EFFORT)
        else:
            self.evidence.not_run = "--no-build runs no code"
            self.scans.load_all(self.evidence.targets)
            with self._surviving():
                self._check_configs(None)
            if self.locks:
                with self.planning() as planner:
                    self._compare_with_locks(planner)
        unreadable = self._unreadable_files()
        self._faults += [error.details for error in self.scans.unreadable.values() if isinstance(error, FaultError)]
        findings = None
        with self._surviving():
            findings = self._judge(self.evidence, unreadable)
        findings = findings or self._judge(self.evidence, unreadable)
        findings.remarks, findings.faults = self._remarks, self._faults
        if self.evidence.unfinished is not None:
            # Whether a comment is needed depends on every job.
            findings.diagnostics = [each for each in findings.diagnostics if each.code != "FZ003"]
            findings.remarks.append(_INCOMPLETE)
        elif self._request.build:
            self._note_unread_configs(findings)
        return findings

    def _unreadable_files(self) -> list[Diagnostic]:
        for path in self._named:
            self.scans.require_readable(path)
        for path in self.evidence.targets:
            self.scans.of(path)
        refused = {each.location.path for each in self._found if each.code == "FZ001"}
        unreadable = [
            unreadable_file.diagnose(path, error)
            for path, error in self.scans.unreadable.items()
            # A config's refusal is among those found already.
            if path in self.evidence.targets and path not in refused
        ]
        for path in (path for path in self.evidence.targets if has_suffix(path, ".ipynb")):
            for cell in self.scans.source(path).broken_cells:
                if self.scans.triggers.are_in(cell.text.encode(errors="replace")):
                    unreadable.append(unreadable_file.diagnose(path, UnreadableError(cell.problem, cell.line), "cell"))
        return unreadable

    def list_jobs(self) -> tuple[list[JobRow], list[str]]:
        """Without their outcomes, and with freezelint's own faults."""
        with self.planning() as planner:
            rows = [row_of(planned) for planned in self._first_runs(planner) if planned.is_job]
            rows += [row_of_recipe(job, []) for job in self._recipe_jobs(self._configs, self._framework_launches())]
        return sorted(rows, key=lambda row: row.found_at), planner.rehearser.faults

    def _note_unread_configs(self, findings: Findings) -> None:
        """In a project's own settings file, a list of names means only what the scripts that read it make of it."""
        judged = {each.location.path for each in findings.rows}
        judged |= {each.location.path for each in findings.diagnostics if each.code == "FZ001"}
        for path in self._named_configs:
            if path not in judged and may_list_names(self.scans, path):
                findings.remarks.append(_NOT_READ.format(path=os.path.relpath(path)))
        of_jobs = {job.found_at.path for job in findings.jobs if not job.doubt and not job.framework}
        of_jobs.discard(self.settings.path or "")
        configs = sorted(
            path for path in of_jobs - judged - {*self._named_configs} if has_suffix(path, CONFIG_SUFFIXES)
        )
        if unused := [os.path.relpath(path) for path in configs if may_list_names(self.scans, path)]:
            findings.remarks.append(f"the jobs of {listed(unused)} brought none of the names in them to a model")

    def _judge(self, evidence: Evidence, others: list[Diagnostic]) -> Findings:
        verdicts = self._verdicts if evidence is self.evidence else Verdicts(evidence)
        return judge(
            Context(evidence, verdicts, self.scans.source),
            Mode.CHECK,
            others + self._found,
            self._is_enabled,
            self._is_ignored,
        )

    def _judge_early(self, evidence: Evidence) -> Findings:
        try:
            context = Context(evidence, Verdicts(evidence), self.scans.source)
            return judge(context, Mode.CHECK, [], self._is_enabled, self._is_ignored)
        except Exception:
            return Findings()  # The fault comes again at the end, where it is reported.

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """A fault of freezelint's own is reported, and costs only this step and the runs that trip it."""
        try:
            yield
        except (UsageError, OSError):
            raise
        except Exception:
            import traceback

            self._faults.append(traceback.format_exc())
            for index, run in enumerate(self.evidence.runs):
                try:
                    self._judge(replace(self.evidence, targets=[], runs=[run]), [])
                except Exception:
                    lost = Trace(ended=Doubt("an internal error in freezelint kept it from being judged"))
                    self.evidence.runs[index] = replace(run, trace=lost)

    def covers(self, code: str, path: str) -> bool:
        """Whether this check would have reported the code in this file."""
        is_whole = self._request.build and self._request.arguments is None and self.evidence.unfinished is None
        return is_whole and self._is_in_paths(path) and self._is_enabled(code, path)

    @contextmanager
    def planning(self) -> Iterator[Planner]:
        """Starts no worker until a rehearsal needs one."""
        settings = self.settings
        graph = self._graph
        workers, progress = self._workspace.workers, self._workspace.progress
        rehearser = Rehearser(settings, self._request.python, self.scans, graph, workers, progress, self.interruption)
        self.evidence.vendored = {
            folder: library
            for folder, library in vendored_folders(settings.root, graph.files).items()
            if not any(os.path.join(path, "").startswith(folder + os.sep) for path in self.paths)
        }
        self.inputs.update(graph.files)
        self.reads, self.config_requests = rehearser.reads, rehearser.config_requests
        yield Planner(
            settings,
            graph,
            self.scans,
            rehearser,
            self.evidence,
            self._verdicts,
            self._project_files,
            self._named,
            self._request.arguments,
            self._launch_lines,
            [*self._named_configs, *self._named_launch_files],
        )
        graph.save()

    @cached_property
    def _graph(self) -> Graph:
        root, targets = self.settings.root, self.evidence.targets
        files = [] if root in self.paths else list_files(root, PYTHON_SUFFIXES, self.settings)
        code = (path for path in targets if path in self._named or has_suffix(path, PYTHON_SUFFIXES))
        return Graph(root, {*files, *code}, self.scans)

    @cached_property
    def _launch_lines(self) -> LaunchLines:
        return LaunchLines(self.settings, lambda: self._graph, self.scans, self._named_launch_files)

    def _is_in_paths(self, path: str) -> bool:
        return any(path == given or path.startswith(os.path.join(given, "")) for given in self.paths)

    def _framework_launches(self) -> list[Launch]:
        """Those that are written in the files of this check, or that name one."""
        launches = [each for each in self._launch_lines.all if each.framework and self._request.arguments is None]
        self.inputs |= self._launch_lines.inputs
        return [each for each in launches if any(map(self._is_in_paths, files_of(each) | files_given_by(each)))]

    def _recipe_jobs(self, configs: list[str], launches: list[Launch]) -> list[RecipeJob]:
        if not configs and not launches:
            return []
        from freezelint.configs.recipe_jobs import list_recipe_jobs

        return list_recipe_jobs(self.settings.root, configs, self._project_files(), self.scans, launches)

    def _first_runs(self, planner: Planner) -> list[Planned]:
        planner.merges_sweeps = True
        if self.settings.root not in self.paths and self._request.arguments is None:
            recipes = {job.recipe for job in self._recipe_jobs(self._configs, [])}
            launch_files = {path for launch in self._launch_lines.all for path in files_of(launch)}
            planner.focus = [path for path in self._configs if path not in recipes]
            planner.focus += filter(self._is_in_paths, sorted(launch_files))
        return planner.first_runs()

    def _rehearse(self, planner: Planner) -> None:
        # One run of the class that a named file's patterns are for gives a first answer, ahead of a toolbox's jobs.
        owners = runs_for_owners(planner, set()) if self._named and planner.interim else []
        planner.look_ahead(owners)
        planner.run(self._first_runs(planner))
        if self.evidence.unfinished is not None:
            planner.run(owners)
        if self.evidence.unfinished is None:
            if self.locks:
                self._compare_with_locks(planner)
            with self._surviving():
                Search(planner).run()
        planner.note_cut_off()
        self.evidence.targets += self._commented_launch_files()
        if self.evidence.unfinished is None:
            with self._surviving():
                self._check_configs(planner)
            with self._surviving():
                self._found += apply_hints(planner)
        with self._surviving():
            recipes = (row_of_recipe(job, planner.named_files) for job in self.evidence.recipe_jobs)
            rows = [*rows_of_scripts(planner), *recipes]
            self.evidence.jobs = sorted([*rows, *rows_beyond_limits(planner, rows)], key=lambda row: row.found_at)
            self.evidence.searches_cut_short = list(searches_cut_short(planner))

    def _commented_launch_files(self) -> list[str]:
        """A comment that no longer applies is reported in the files that are checked."""
        files = {*self._named_launch_files, *(path for each in self._launch_lines.all for path in files_of(each))}
        scans = ((path, self.scans.of(path)) for path in sorted(files) if self._is_in_paths(path))
        return [path for path, scan in scans if scan.ignores or scan.hints]

    def _compare_with_locks(self, planner: Planner) -> None:
        from freezelint.lock.verify import Verification

        verification = Verification(self.locks, planner, self.paths)
        self._found += verification.check(self._request.build)
        self._remarks += verification.remarks

    def _check_configs(self, planner: Planner | None) -> None:
        if planner:
            self._found += check_calls(planner)
        too_large = [
            os.path.relpath(path) for path in self._configs if path not in self._named_configs and is_too_large(path)
        ]
        if too_large:
            self._remarks.append(_TOO_LARGE.format(files=listed(too_large), limit=MAX_SOURCE_BYTES // 2**20))
        launches = self._framework_launches()
        if self._configs or launches:
            from freezelint.engine.configs import check_configs

            is_all = self.settings.root in self.paths
            files = self._configs if is_all else list_files(self.settings.root, CONFIG_SUFFIXES, self.settings)
            self._found += check_configs(
                self._configs, self._named_configs, files, self.scans, self.evidence, planner, launches
            )
