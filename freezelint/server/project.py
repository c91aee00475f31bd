"""Checks the open files of one project, as `freezelint check FILE...` would if they were saved."""

import os
from contextlib import suppress
from dataclasses import replace

from freezelint.configs.reading import read_config
from freezelint.engine.check import Check
from freezelint.engine.watch import Watch
from freezelint.engine.workers.interpreter import find_interpreter
from freezelint.engine.workspace import Workspace
from freezelint.errors import UsageError
from freezelint.files.source import CONFIG_SUFFIXES, Source, UnreadableError, has_suffix, read_source
from freezelint.files.syntax_tree import syntax_error
from freezelint.launches import list_launch_files
from freezelint.project.files import list_files, matches_glob
from freezelint.records.findings import Findings
from freezelint.records.job import is_full_confinement
from freezelint.report.baseline import Baseline
from freezelint.report.places import Places
from freezelint.scan import libcst_parses
from freezelint.scan.triggers import TRAINING_KEY, Triggers
from freezelint.server.outcome import Outcome
from freezelint.server.text import Text

_UNCONFINED = (
    "this system offers no confinement, so the server runs no code; "
    "set `allow-unconfined = true` in [tool.freezelint] to have the open scripts rehearsed"
)


class Project:
    def __init__(self, workspace: Workspace, baseline: str | None) -> None:
        self._workspace, self._request = workspace, workspace.request
        self._baseline = baseline and os.path.join(workspace.settings.root, baseline)
        self.watch = Watch()
        self._readable: dict[str, Text] = {}
        """The last version of each open file that parsed."""
        self._checked: dict[str, Text] | None = None
        self._rehearsed: list[str] = []
        """The open files whose code may run."""
        self.problems: list[str] = []
        """What the user should know about the last check."""

    def check(self, texts: list[Text]) -> Outcome | None:
        """None if the last outcome still holds. Raises UsageError and Superseded."""
        saved = {text.path: _saved(text.path) for text in texts}
        to_check = {text.path: self._checkable(text, saved[text.path]) for text in texts}
        self._readable = {path: text for path, text in self._readable.items() if path in to_check}
        if to_check == self._checked and not self.watch.has_changed():
            return None
        workspace, self._checked = self._workspace, None
        if self.watch.begin_check():
            workspace.close()
        workspace.reload()
        workspace.unsaved = {path: text.data for path, text in to_check.items() if text != saved[path]}
        paths = self._own_files(to_check)
        obstacle = self._obstacle() if paths and self._request.build else None
        workspace.request = replace(self._request, build=self._request.build and not obstacle)
        self._rehearsed = paths if workspace.request.build else []
        checking = Check(workspace, paths or list(to_check))
        try:
            findings = checking.run() if paths else Findings()
        finally:
            self.watch.end_check(checking, self._baseline)
        self._checked = to_check
        # Most projects that an editor opens have nothing to verify, and no use for an interpreter with torch.
        self.problems = [obstacle] if obstacle and findings.rows else []
        self._apply_baseline(checking, findings)
        # Opening a script does not ask for its job, as naming it on a command line does.
        for found in findings.diagnostics:
            found.severity = "warning" if found.code == "FZ004" else found.severity
        outcome = Outcome(checking, findings)
        outcome.prepare(paths)
        return outcome

    def try_out(self, text: Text) -> Outcome | None:
        """For a text that the user has not written, whose findings nobody sees. Raises as `check` does."""
        if text.path not in self._rehearsed or not _parses(text):
            return None
        checking = Check(self._workspace.with_unsaved({text.path: text.data}), [text.path])
        return Outcome(checking, checking.run())

    def _checkable(self, text: Text, saved: Text | None) -> Text:
        """While a line is half typed, the last version that parsed stands in."""
        if self._readable.get(text.path) == text or _parses(text):
            self._readable[text.path] = text
            return text
        return text if text == saved else self._readable.get(text.path) or saved or text

    def _own_files(self, texts: dict[str, Text]) -> list[str]:
        """Not an installed library, nor what git or the settings leave out."""
        settings = self._workspace.settings
        listed = {*list_files(settings.root, (".py", *CONFIG_SUFFIXES), settings)}
        if not listed.issuperset(texts):
            listed.update(list_launch_files(settings.root, settings))
        new = (path for path in texts if not os.path.exists(path))
        listed.update(path for path in new if not matches_glob(path, settings.exclude, settings.root))
        own = (text for path, text in sorted(texts.items()) if path in listed)
        return [text.path for text in own if self._readable.get(text.path) == text or self._is_about_training(text)]

    def _is_about_training(self, text: Text) -> bool:
        """Any other file that does not parse, such as a template, is for other tools to report."""
        if has_suffix(text.path, ".py"):
            return Triggers(self._workspace.catalogue).are_in(text.data)
        return bool(TRAINING_KEY.search(text.content))

    def _obstacle(self) -> str | None:
        """Why no code may run."""
        settings = self._workspace.settings
        try:
            pool = self._workspace.workers.pool(find_interpreter(self._request.python, settings))
        except UsageError as error:
            return str(error)
        # Without confinement, a half-typed script could do anything at each pause.
        return None if settings.allow_unconfined or is_full_confinement(pool.confinement()) else _UNCONFINED

    def _apply_baseline(self, checking: Check, findings: Findings) -> None:
        if self._baseline and not os.path.exists(self._baseline):
            self.problems.append(f"no such baseline: {self._baseline}; `freezelint check --baseline` writes it")
        elif self._baseline and not findings.faults:
            try:
                baseline = Baseline(self._baseline, update=False)
                baseline.apply(findings, Places(checking.scans.source), checking.covers, checking.evidence)
            except UsageError as error:
                self.problems.append(str(error))


def _saved(path: str) -> Text | None:
    with suppress(UnreadableError):
        return Text(path, read_source(path).text)
    return None


def _parses(text: Text) -> bool:
    try:
        if has_suffix(text.path, ".py"):
            return not syntax_error(text.content) or libcst_parses(text.content)
        if has_suffix(text.path, CONFIG_SUFFIXES):
            read_config(Source(text.path, text.content))
    except (UnreadableError, ValueError, RecursionError):
        return False
    return True
