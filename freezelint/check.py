"""`freezelint check`: scan, rehearse, judge."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from freezelint.errors import UsageError
from freezelint.findings import Diagnostic, Findings
from freezelint.job import Job
from freezelint.project.files import list_files, matches_glob
from freezelint.project.graph import Graph
from freezelint.project.settings import Settings, load_settings, suggestion
from freezelint.rehearsal.explore import Explorer
from freezelint.rehearsal.fields import check_calls
from freezelint.rehearsal.hints import apply_hints
from freezelint.rehearsal.plan import Planner
from freezelint.rehearsal.rehearser import Rehearser, Workers
from freezelint.rules import unreadable_file
from freezelint.rules.evidence import Evidence
from freezelint.rules.judge import judge
from freezelint.scan.cached import Scans
from freezelint.source import CONFIG_SUFFIXES, PYTHON_SUFFIXES, edited_files
from freezelint.store import Store

BEST_EFFORT = "this system offers no confinement: side effects were prevented on a best-effort basis only"


@dataclass
class Request:
    """The command line. None leaves a setting as the project has it."""

    paths: list[str] = field(default_factory=lambda: ["."])
    arguments: list[str] | None = None
    python: str | None = None
    build: bool = True
    cache: bool = True
    offline: bool | None = None
    strict: bool | None = None
    timeout: float | None = None
    select: list[str] | None = None
    ignore: list[str] | None = None


class Check:
    def __init__(
        self, request: Request, workers: Workers, progress: Callable[[list[Job]], None] = lambda jobs: None
    ) -> None:
        self._request, self._workers, self._progress = request, workers, progress
        self._paths = [_existing(path) for path in request.paths]
        self.settings = _settings(request, self._paths)
        self._stale_hints: list[Diagnostic] = []
        self._store = Store(request.cache)
        if edited_files():
            self._store.kinds = ("hub",)
        self.scans = Scans(self._store)
        files = [path for path in self._paths if not os.path.isdir(path)]
        self._named = [path for path in files if not path.endswith(CONFIG_SUFFIXES)]
        if request.arguments is not None and (len(self._paths) != 1 or not self._named):
            raise UsageError("arguments after `--` need exactly one script before them")
        found = [
            path
            for folder in self._paths
            if os.path.isdir(folder)
            for path in list_files(folder, (*PYTHON_SUFFIXES, *CONFIG_SUFFIXES), self.settings)
        ]
        self._named_configs = [path for path in files if path.endswith(CONFIG_SUFFIXES)]
        self._configs = [*self._named_configs, *(path for path in found if path.endswith(CONFIG_SUFFIXES))]
        self._on_configs: list[Diagnostic] = []
        found = [path for path in found if path.endswith(PYTHON_SUFFIXES)]
        self.evidence = Evidence(
            self.settings.root, list(dict.fromkeys([*self._named, *found])), self.scans.of, self.scans.source
        )

    def run(self) -> Findings:
        remarks, faults = [], []
        if self._request.build:
            rehearser = self._rehearse()
            faults = rehearser.faults
            if self.evidence.runs and not rehearser.is_confined():
                remarks.append(BEST_EFFORT)
        else:
            self.evidence.not_run = "--no-build runs no code"
            self._check_configs(None)
        for path in self._named:
            self.scans.require_readable(path)
        for path in self.evidence.targets:
            self.scans.of(path)
        unreadable = [
            unreadable_file.diagnose(path, error)
            for path, error in self.scans.unreadable.items()
            if path in self.evidence.targets
        ]
        for path in self.evidence.targets:
            if path.endswith(".ipynb"):
                unreadable += unreadable_file.diagnose_cells(self.scans.source(path))
        findings = judge(
            self.evidence, unreadable + self._stale_hints + self._on_configs, self._is_enabled, self._is_ignored
        )
        findings.remarks, findings.faults = remarks, faults
        return findings

    def _rehearse(self) -> Rehearser:
        settings = self.settings
        files = (
            self.evidence.targets
            if settings.root in self._paths
            else list_files(settings.root, PYTHON_SUFFIXES, settings)
        )
        graph = Graph(settings.root, {*files, *self.evidence.targets}, self._store)
        rehearser = Rehearser(
            settings, self._request.python, self._store, self.scans, graph, self._workers, self._progress
        )
        planner = Planner(settings, graph, self.scans, rehearser, self.evidence, self._named, self._request.arguments)
        planner.rehearse()
        Explorer(planner).explore()
        planner.note_cut_off()
        self._check_configs(planner)
        self._stale_hints = list(apply_hints(planner))
        graph.save()
        return rehearser

    def _check_configs(self, planner: Planner | None) -> None:
        if planner:
            self._on_configs = check_calls(planner, self._store)
        if self._configs:
            from freezelint.rehearsal.configs import check_configs

            is_all = self.settings.root in self._paths
            files = self._configs if is_all else list_files(self.settings.root, CONFIG_SUFFIXES, self.settings)
            self._on_configs += check_configs(
                self._configs, self._named_configs, files, self._store, self.evidence, planner
            )

    def _is_ignored(self, code: str, path: str) -> bool:
        settings = self.settings
        by_file = [
            entry
            for glob, codes in settings.per_file_ignores.items()
            if matches_glob(path, [glob], settings.root)
            for entry in codes
        ]
        # As in ruff, the more specific of `select` and `ignore` wins.
        return (
            _specificity(code, settings.ignore) >= max(1, _specificity(code, settings.select))
            or _specificity(code, by_file) > 0
        )

    def _is_enabled(self, code: str, path: str) -> bool:
        return _specificity(code, self.settings.select or ["FZ"]) > 0 and not self._is_ignored(code, path)


def _specificity(code: str, prefixes: list[str]) -> int:
    return max((len(prefix) for prefix in prefixes if code.startswith(prefix)), default=0)


def _existing(path: str) -> str:
    if not os.path.exists(path):
        folder = os.path.dirname(path)
        beside = (
            [os.path.join(folder, name) for name in os.listdir(folder or ".")] if os.path.isdir(folder or ".") else []
        )
        raise UsageError(f"no such file or folder: {path}{suggestion(path, beside)}")
    return os.path.realpath(path)


def _settings(request: Request, paths: list[str]) -> Settings:
    settings = load_settings(
        os.path.commonpath([path if os.path.isdir(path) else os.path.dirname(path) for path in paths])
    )
    for name in ("offline", "strict", "timeout"):
        if getattr(request, name) is not None:
            setattr(settings, name, getattr(request, name))
    if request.select is not None:
        settings.select, settings.ignore = request.select, []
    settings.ignore += request.ignore or []
    return settings
