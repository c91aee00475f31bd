"""The thread that checks: after a pause in typing, and when a file changes on the disk."""

import os
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from freezelint.engine.workers.rehearser import Workers
from freezelint.engine.workspace import Request, Workspace
from freezelint.errors import Superseded, UsageError
from freezelint.lock.entries import is_inside
from freezelint.project.settings import load_settings
from freezelint.records.job import Job
from freezelint.server.outcome import Outcome
from freezelint.server.project import Project
from freezelint.server.text import Text

_TYPING_PAUSE = 0.3
_SHORTEST_POLL = 0.25
_RETRY_PAUSE = 1
"""For settings that cannot be read, and so do not say which files to watch."""
_STOPPING_SECONDS = 2


@dataclass
class News:
    outcomes: dict[str, Outcome | None] = field(default_factory=dict)
    """By the root of the project. None withdraws the last one."""
    problems: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    trials: list[Outcome] | None = None
    """The answer to `try_out`."""


class Checker(threading.Thread):
    """One thread serves every project: they share the workers, and a worker dies with the thread that started it."""

    def __init__(
        self, request: Request, baseline: str | None, tell: Callable[[News], None], tell_busy: Callable[[bool], None]
    ) -> None:
        """Both functions are called on this thread."""
        super().__init__(daemon=True)
        self._request, self._baseline, self._tell, self._tell_busy = request, baseline, tell, tell_busy
        self._workers = Workers()
        self._projects: dict[str, Project] = {}
        self._problems: list[str] = []
        self._is_busy = False
        self._condition = threading.Condition()
        """It guards the rest, which the editor's thread uses too."""
        self._texts: list[Text] = []
        self._folders: list[str] = []
        self._due: float | None = None
        self._trial: Text | None = None
        self._known: set[str] = set()
        """The open files that a check has been through."""
        self._is_superseded = self._is_stopping = False

    def update(self, texts: list[Text], folders: list[str], is_edit: bool) -> None:
        """The open files, with the last edited one last, and the real paths of the editor's folders."""
        with self._condition:
            self._texts, self._folders, self._due = texts, folders, time.monotonic() + _TYPING_PAUSE
            # A file's first check goes on, or there would be no names for as long as the user types.
            self._is_superseded |= is_edit and texts[-1].path in self._known
            self._trial = None if is_edit else self._trial
            self._condition.notify()

    def try_out(self, text: Text) -> None:
        """It goes before the next check. An edit cancels it."""
        with self._condition:
            self._trial, self._due = text, time.monotonic()
            self._condition.notify()

    def stop(self) -> None:
        """If the thread does not end in time, the janitor ends the workers when the process does."""
        with self._condition:
            self._is_stopping = True
            self._condition.notify()
        if self.is_alive():
            self.join(_STOPPING_SECONDS)

    def run(self) -> None:
        has_failed = False
        with closing(self._workers):
            while self._wait(has_failed):
                with self._condition:
                    texts, folders, self._due, self._is_superseded = self._texts, self._folders, None, False
                    trial, self._trial = self._trial, None
                with suppress(Superseded):
                    if trial:
                        self._tell(self._try_out(trial))
                    has_failed = self._check_all(texts, folders)
                self._set_busy(False)

    def _wait(self, retries: bool) -> bool:
        """Until there may be something to check. False once the server stops."""
        watches = [project.watch for project in self._projects.values()]
        while True:
            with self._condition:
                poll = _RETRY_PAUSE if retries else max(_SHORTEST_POLL, sum(watch.pause for watch in watches))
                if not self._is_stopping:
                    self._condition.wait(poll if self._due is None else max(0, self._due - time.monotonic()))
                if self._is_stopping:
                    return False
                if self._due is not None:
                    if self._due <= time.monotonic():
                        return True
                    continue
            if retries or any(watch.has_changed() for watch in watches):
                return True

    def _try_out(self, text: Text) -> News:
        try:
            outcomes = [project.try_out(text) for project in self._projects.values()]
        except Exception:
            outcomes = []  # The check that follows meets the same problem, and reports it.
        return News(trials=list(filter(None, outcomes)))

    def _check_all(self, texts: list[Text], folders: list[str]) -> bool:
        """Returns whether some settings could not be read."""
        by_project, problems = _by_project(texts, folders)
        has_failed = bool(problems)
        if gone := self._projects.keys() - {root for root, _ in by_project}:
            self._tell(News(dict.fromkeys(gone)))
            self._projects = {root: project for root, project in self._projects.items() if root not in gone}
        if not texts:
            self._workers.close()
        for (root, folder), own in by_project.items():
            news = self._check(root, folder, own)
            with self._condition:
                self._known = {text.path for text in self._texts if text.path in self._known} | {t.path for t in own}
            self._tell(news)
        problems += [problem for project in self._projects.values() for problem in project.problems]
        self._tell(News(problems=[each for each in dict.fromkeys(problems) if each not in self._problems]))
        self._problems = problems
        return has_failed

    def _check(self, root: str, folder: str, texts: list[Text]) -> News:
        try:
            if root not in self._projects:
                request = replace(self._request, paths=[root], folder=folder)
                self._projects[root] = Project(Workspace(request, self._workers, self._progress), self._baseline)
            outcome = self._projects[root].check(texts)
        except (UsageError, OSError) as error:
            if root not in self._projects:
                return News(problems=[str(error)])
            self._projects[root].problems = [str(error)]
            return News({root: None})
        except Exception:
            return News({root: None}, faults=[traceback.format_exc()])
        return News({root: outcome}, faults=outcome.findings.faults) if outcome else News()

    def _progress(self, jobs: list[Job]) -> None:
        """A check calls it ten times a second while jobs are rehearsed."""
        if jobs and (self._is_superseded or self._is_stopping):
            raise Superseded
        if jobs:
            self._set_busy(True)

    def _set_busy(self, is_busy: bool) -> None:
        if is_busy != self._is_busy:
            self._is_busy = is_busy
            self._tell_busy(is_busy)


def _by_project(texts: list[Text], folders: list[str]) -> tuple[dict[tuple[str, str], list[Text]], list[str]]:
    """By root and folder, the last edited first; and the errors in settings.

    Opening a file from elsewhere, such as a download, must not run it.
    """
    found: dict[str, list[Text]] = defaultdict(list)
    folder_of: dict[str, str] = {}
    problems = []
    for text in reversed(texts):
        holding = [folder for folder in folders if is_inside(text.path, folder)]
        if holding and os.path.isdir(os.path.dirname(text.path)):
            folder = max(holding, key=len)
            try:
                root = load_settings(os.path.dirname(text.path), folder).root
            except UsageError as error:
                problems.append(str(error))
                continue
            found[root].append(text)
            folder_of[root] = folder
    return {(root, folder_of[root]): own for root, own in found.items()}, problems
