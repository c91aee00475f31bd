"""Connects the editor's messages to a session, and ends the process when the editor is done or gone."""

import asyncio
import logging
import os
import signal
import traceback
from functools import partial
from typing import Any, NoReturn

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from freezelint import __version__
from freezelint.engine.workspace import Request
from freezelint.server import answers
from freezelint.server.completion import trial_text
from freezelint.server.session import Session

_EDITOR_POLL_SECONDS = 1


class Server(LanguageServer):
    def __init__(self, request: Request, baseline: str | None) -> None:
        # Whole texts, since pygls misplaces a partial change in a file that holds a form feed.
        super().__init__("freezelint", __version__, types.TextDocumentSyncKind.Full)
        self._request, self._baseline = request, baseline
        self._session: Session | None = None
        self._status = 1
        """As the protocol asks, unless the editor has said `shutdown`."""
        triggers = types.CompletionOptions(trigger_characters=['"', "'", ".", "|"])
        kinds = types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix])
        features: list[tuple[str, Any, Any]] = [
            (types.INITIALIZE, self._initialize, None),
            (types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS, self._change_folders, None),
            (types.TEXT_DOCUMENT_DID_OPEN, self._open, None),
            (types.TEXT_DOCUMENT_DID_CHANGE, self._change, None),
            (types.TEXT_DOCUMENT_DID_CLOSE, self._close, None),
            (types.TEXT_DOCUMENT_HOVER, self._hover, None),
            (types.TEXT_DOCUMENT_INLAY_HINT, self._inlay_hints, None),
            (types.TEXT_DOCUMENT_COMPLETION, self._complete, triggers),
            (types.TEXT_DOCUMENT_CODE_ACTION, self._code_actions, kinds),
            (types.SHUTDOWN, self._stop_checking, None),
            (types.EXIT, lambda _: self.shutdown(), None),
        ]
        for name, handler, options in features:
            # pygls sets attributes on a handler, which a bound method does not take.
            self.feature(name, options)(partial(handler))

    @property
    def session(self) -> Session:
        assert self._session, "the editor has not sent `initialize`"
        return self._session

    def _initialize(self, params: types.InitializeParams) -> None:
        self._session = Session(self, self._request, self._baseline)
        folders = [each.uri for each in params.workspace_folders or ()] or [self.workspace.root_uri]
        self.session.change_folders(list(filter(None, folders)), [])
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: self.report_server_error(context.get("exception"), None))
        # In a container, the editor's process id means nothing.
        if params.process_id and _is_running(params.process_id):
            self._watch_editor(params.process_id)

    def _watch_editor(self, pid: int) -> None:
        """Another child of a killed editor may hold the pipe open."""
        if not _is_running(pid):
            self.shutdown()
        asyncio.get_running_loop().call_later(_EDITOR_POLL_SECONDS, self._watch_editor, pid)

    def _change_folders(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        added, removed = params.event.added or (), params.event.removed or ()
        self.session.change_folders([each.uri for each in added], [each.uri for each in removed])

    def _open(self, params: types.DidOpenTextDocumentParams) -> None:
        opened = params.text_document
        self.session.put(opened.uri, opened.text, opened.version, is_edit=False)

    def _change(self, params: types.DidChangeTextDocumentParams) -> None:
        if params.content_changes:
            changed = params.text_document
            self.session.put(changed.uri, params.content_changes[-1].text, changed.version, is_edit=True)

    def _close(self, params: types.DidCloseTextDocumentParams) -> None:
        self.session.close(params.text_document.uri)

    def _hover(self, params: types.HoverParams) -> types.Hover | None:
        abilities = self.client_capabilities.text_document
        formats = (abilities and abilities.hover and abilities.hover.content_format) or ()
        document = self.session.document(params.text_document.uri)
        is_markdown = types.MarkupKind.Markdown in formats
        return answers.hover(self.session.views(), document, params.position, is_markdown) if document else None

    def _inlay_hints(self, params: types.InlayHintParams) -> list[types.InlayHint] | None:
        document = self.session.document(params.text_document.uri)
        return answers.inlay_hints(self.session.views(), document, params.range) if document else None

    async def _complete(self, params: types.CompletionParams) -> types.CompletionList | None:
        document = self.session.document(params.text_document.uri)
        if document is None:
            return None
        is_asked_for = not params.context or params.context.trigger_kind == types.CompletionTriggerKind.Invoked
        views, offset = self.session.views(with_older=True), document.offset(params.position)
        if trial := trial_text(views, document.text, offset, is_asked_for):
            await self.session.try_out(trial)
        if self.session.document(params.text_document.uri) is not document:
            return types.CompletionList(is_incomplete=True, items=[])
        return answers.completions(self.session.views(with_older=True), document, params.position)

    def _code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction] | None:
        document = self.session.document(params.text_document.uri)
        is_wanted = not params.context.only or types.CodeActionKind.QuickFix in params.context.only
        return answers.code_actions(self.session.views(), document, params.range) if document and is_wanted else None

    def _stop_checking(self, _: None) -> None:
        self._status = 0
        self.session.checker.stop()

    def report_server_error(self, error: BaseException | None, source: Any) -> None:
        if isinstance(error, BrokenPipeError):
            self.shutdown()
        # An editor may ask for what this server does not offer, and has got its answer.
        if self._session and error and getattr(error, "code", None) != types.ErrorCodes.MethodNotFound:
            self._session.report_fault("".join(traceback.format_exception(error)))

    def shutdown(self) -> NoReturn:
        """pygls would wait for its thread that reads the input, which may never end."""
        if self._session:
            self._session.checker.stop()
        os._exit(self._status)


def _is_running(pid: int) -> bool:
    """False where that cannot be told: on Windows, the probe would end the process."""
    try:
        if os.name == "posix":
            os.kill(pid, 0)
            return True
    except (OSError, OverflowError):
        pass
    return False


def serve(request: Request, baseline: str | None) -> NoReturn:
    # The protocol gets the streams for itself, so that no stray print and no child process can break it.
    reading, writing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Its log quotes whole messages, and so whole files with their secrets.
    logging.getLogger("pygls").setLevel(logging.CRITICAL)
    server = Server(request, baseline)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.shutdown())
    server.start_io(reading, writing)
    server.shutdown()
