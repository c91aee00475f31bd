"""The open documents and the last outcomes, and what the editor has been told of them. It lives on one thread."""

import asyncio
import io
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import from_fs_path, to_fs_path

from freezelint.credentials import without_credentials
from freezelint.engine.workspace import Request
from freezelint.lock.entries import is_inside
from freezelint.report import terminal
from freezelint.report.places import printable
from freezelint.server import answers
from freezelint.server.checker import Checker, News
from freezelint.server.documents import Document, is_checked, real_path
from freezelint.server.outcome import Outcome
from freezelint.server.text import Text
from freezelint.server.view import View

_OUTCOMES_KEPT = 4
"""Of each project, for completion at a site that half-typed text has kept the newer checks from."""
_BURST_SECONDS = 0.002
_MOST_TRIAL_SECONDS = 3
"""An editor may hold back other servers' completions meanwhile."""


class Session:
    def __init__(self, server: LanguageServer, request: Request, baseline: str | None) -> None:
        self._server, self._loop = server, asyncio.get_running_loop()
        self._documents: dict[str, Document] = {}
        """By real path, the last edited one last."""
        self._folders: dict[str, str] = {}
        """The editor's name for each real path."""
        self._outcomes: dict[str, deque[Outcome]] = {}
        self._trials: list[Outcome] = []
        self._has_tried = asyncio.Event()
        self._views: dict[Outcome, View] = {}
        self._published: dict[str, tuple[int | None, list[types.Diagnostic]]] = {}
        self._publishing: asyncio.TimerHandle | None = None
        self._tokens, self._token = count(), ""
        self._has_named_a_stray = False
        self.checker = Checker(request, baseline, partial(self._post, self._hear), partial(self._post, self._show_busy))
        self.checker.start()

    def _post(self, function: Callable[[Any], None], argument: Any) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(function, argument)

    def change_folders(self, added: list[str], removed: list[str]) -> None:
        for uri in removed:
            self._folders.pop(real_path(uri) or "", None)
        for uri in added:
            if path := real_path(uri):
                self._folders[path] = to_fs_path(uri) or path
        self._changed(is_edit=False)

    def put(self, uri: str, content: str, version: int, is_edit: bool) -> None:
        path = real_path(uri)
        if path is None or not is_checked(path, content):
            return
        self._documents.pop(path, None)
        self._documents[path] = Document(uri, path, content, version, self._server.workspace.position_codec)
        self._changed(is_edit)
        if not is_edit and not any(is_inside(path, folder) for folder in self._folders):
            problem = f"{path} is not checked: it lies outside the folders that the editor has opened"
            # Beside an open project, it is most likely a library that the user is only reading.
            if self._folders or self._has_named_a_stray:
                self._log(problem)
            else:
                self.show(problem, types.MessageType.Info)
            self._has_named_a_stray = True

    def close(self, uri: str) -> None:
        if document := self.document(uri):
            del self._documents[document.text.path]
            self._changed(is_edit=False)

    def document(self, uri: str) -> Document | None:
        return self._documents.get(real_path(uri) or "")

    def views(self, with_older: bool = False) -> list[View]:
        """The newest of each project first."""
        kept = self._outcomes.values()
        outcomes = [each[age] for age in range(_OUTCOMES_KEPT if with_older else 1) for each in kept if age < len(each)]
        outcomes += self._trials if with_older else []
        texts = {path: document.text for path, document in self._documents.items()}
        return [self._views.setdefault(outcome, View(outcome, texts)) for outcome in outcomes]

    async def try_out(self, text: Text) -> None:
        """Its outcome becomes one of the older views. If that takes long, it serves the next request."""
        self._has_tried.clear()
        self.checker.try_out(text)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._has_tried.wait(), _MOST_TRIAL_SECONDS)

    def _changed(self, is_edit: bool) -> None:
        self._has_tried.set()
        self.checker.update([each.text for each in self._documents.values()], list(self._folders), is_edit)
        self._views.clear()
        self._publishing = self._publishing or self._loop.call_later(_BURST_SECONDS, self._publish)

    def _hear(self, news: News) -> None:
        if news.trials is not None:
            self._trials = news.trials
            self._has_tried.set()
        for root, outcome in news.outcomes.items():
            if outcome:
                self._outcomes.setdefault(root, deque(maxlen=_OUTCOMES_KEPT)).appendleft(outcome)
            else:
                self._outcomes.pop(root, None)
        if news.outcomes:
            self._views.clear()
            self._publish()
            workspace = self._server.client_capabilities.workspace
            if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
                self._server.workspace_inlay_hint_refresh(None)
        for root, outcome in news.outcomes.items():
            if outcome:
                self._log(f"{root}: {terminal.summary(outcome.findings, terminal.Paint(io.StringIO()))}")
        for problem in news.problems:
            self.show(problem, types.MessageType.Warning)
        for fault in dict.fromkeys(news.faults):
            self.report_fault(fault)

    def _publish(self) -> None:
        self._publishing = None
        now: dict[str, tuple[int | None, list[types.Diagnostic]]] = {
            each.uri: (each.version, []) for each in self._documents.values()
        }
        documents = dict(self._documents)
        for view in self.views():
            for found in view.diagnostics:
                path = found.location.path
                if path in self._documents or found.severity != "note":
                    if path not in documents:
                        content, codec = view.outcome.texts[path].content, self._server.workspace.position_codec
                        documents[path] = Document(self._uri_of(path), path, content, None, codec)
                    own = now.setdefault(documents[path].uri, (None, []))[1]
                    if (made := answers.diagnostic(view, documents[path], found)) not in own:
                        own.append(made)
        for uri in {**self._published, **now}:
            version, diagnostics = now.get(uri, (None, []))
            if self._published.get(uri) != (version, diagnostics):
                self._server.text_document_publish_diagnostics(
                    types.PublishDiagnosticsParams(uri, diagnostics, version)
                )
        self._published = now

    def _uri_of(self, path: str) -> str:
        """The editor may know its folder by way of a link."""
        folder = max((each for each in self._folders if is_inside(path, each)), key=len, default=None)
        return from_fs_path(os.path.join(self._folders[folder], os.path.relpath(path, folder)) if folder else path)

    def _show_busy(self, is_busy: bool) -> None:
        window = self._server.client_capabilities.window
        if not window or not window.work_done_progress:
            return
        if is_busy:
            self._token = f"freezelint-{next(self._tokens)}"
            self._server.window_work_done_progress_create(types.WorkDoneProgressCreateParams(self._token))
            self._server.work_done_progress.begin(self._token, types.WorkDoneProgressBegin(title="Rehearsing"))
        else:
            self._server.work_done_progress.end(self._token, types.WorkDoneProgressEnd())

    def show(self, message: str, kind: types.MessageType) -> None:
        text = printable(without_credentials(message))
        self._server.window_show_message(types.ShowMessageParams(kind, f"freezelint: {text}"))

    def _log(self, message: str) -> None:
        self._server.window_log_message(types.LogMessageParams(types.MessageType.Info, without_credentials(message)))

    def report_fault(self, details: str) -> None:
        self._log(details)
        last_line = without_credentials(details).strip().rpartition("\n")[2]
        self.show(f"internal error: {last_line} (the server's log has the details)", types.MessageType.Error)
