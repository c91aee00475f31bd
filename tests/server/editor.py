"""An editor's side of the protocol, on top of pytest-lsp's client. In a text, `¦` marks the cursor."""

import asyncio
import re
import sys
from textwrap import dedent

import psutil
from lsprotocol import types
from pytest_lsp import client_capabilities

SERVER = [sys.executable, "-m", "freezelint", "server", "--offline", "--python", sys.executable]


async def until(condition):
    for _ in range(30_000):
        if found := condition():
            return found
        await asyncio.sleep(0.01)
    raise AssertionError("it did not happen")


def position_in(text, offset):
    lines = re.split(r"\r\n|\n", text[:offset])
    return types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)


def offset_in(text, position):
    start = [0, *(found.end() for found in re.finditer("\n", text))][position.line]
    return start + len(text[start:].encode("utf-16-le")[: 2 * position.character].decode("utf-16-le"))


class Editor:
    def __init__(self, client):
        self.client, self.files = client, []

    async def start(self, *folders, pid=None):
        """Its client counts in UTF-16."""
        capabilities = client_capabilities("visual-studio-code")
        own = [types.WorkspaceFolder(folder.as_uri(), folder.name) for folder in folders]
        await self.client.initialize_session(types.InitializeParams(capabilities, pid, workspace_folders=own))

    def change_folders(self, added=(), removed=()):
        both = ([types.WorkspaceFolder(each.as_uri(), each.name) for each in own] for own in (added, removed))
        event = types.WorkspaceFoldersChangeEvent(*both)
        self.client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))

    @property
    def process(self):
        return psutil.Process(self.client._server.pid)

    @property
    def messages(self):
        return [each.message for each in self.client.messages]

    def summaries(self, root):
        return [each.message for each in self.client.log_messages if each.message.startswith(f"{root}: ")]

    async def checked(self, root):
        """The summary of the next check of this project."""
        before = len(self.summaries(root))
        return (await until(lambda: self.summaries(root)[before:]))[0]

    def open(self, path, *parts):
        """Writes the parts first, if there are any."""
        if parts:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes("".join(dedent(part).lstrip("\n") for part in parts).encode())
        self.files.append(File(self.client, path))
        return self.files[-1]


class File:
    def __init__(self, client, path):
        self.client, self.path, self.uri = client, path, path.as_uri()
        self.text, self.version, self.cursor = path.read_bytes().decode() if path.exists() else "", 1, 0
        self.id = types.TextDocumentIdentifier(self.uri)
        client.text_document_did_open(
            types.DidOpenTextDocumentParams(types.TextDocumentItem(self.uri, "", self.version, self.text))
        )

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))

    async def type(self, old, new):
        """Returns the first diagnostics that follow the edit."""
        assert self.text.count(old) == 1, self.text
        self.cursor = self.text.index(old) + max(0, new.find("¦"))
        self.text, self.version = self.text.replace(old, new.replace("¦", "")), self.version + 1
        self.client.diagnostics.pop(self.uri, None)
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(self.version, self.uri),
                [types.TextDocumentContentChangeWholeDocument(self.text)],
            )
        )
        await until(lambda: self.uri in self.client.diagnostics)
        return self.problems

    def marked(self, span):
        return self.text[offset_in(self.text, span.start) : offset_in(self.text, span.end)]

    def after(self, edit):
        start, end = (offset_in(self.text, each) for each in (edit.range.start, edit.range.end))
        return self.text[:start] + edit.new_text + self.text[end:]

    @property
    def diagnostics(self):
        return list(self.client.diagnostics.get(self.uri, ()))

    @property
    def problems(self):
        """The code and the marked text of each."""
        return [(each.code, self.marked(each.range)) for each in self.diagnostics]

    @property
    def whole(self):
        return types.Range(types.Position(0, 0), position_in(self.text, len(self.text)))

    async def hover(self, word):
        position = position_in(self.text, self.text.index(word))
        found = await self.client.text_document_hover_async(types.HoverParams(self.id, position))
        return found and found.contents.value

    async def hints(self):
        """By the word or string before each."""
        hints = await self.client.text_document_inlay_hint_async(types.InlayHintParams(self.id, self.whole))
        return {re.split(r"[\s\[(,=]", self.text[: offset_in(self.text, h.position)])[-1]: h.label for h in hints}

    async def complete(self):
        """The items at the cursor, by their labels."""
        params = types.CompletionParams(self.id, position_in(self.text, self.cursor))
        return {item.label: item for item in (await self.client.text_document_completion_async(params)).items}

    async def fixes(self):
        """The text that each quick fix gives, by its title."""
        params = types.CodeActionParams(self.id, self.whole, types.CodeActionContext(self.diagnostics))
        actions = await self.client.text_document_code_action_async(params)
        return {action.title: self.after(*action.edit.changes[self.uri]) for action in actions}
