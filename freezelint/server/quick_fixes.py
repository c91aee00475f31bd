"""Turns a diagnostic's fix and its suggestions into changes of the open text."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from freezelint.files.source import UnreadableError, read_source
from freezelint.fixes.rewrite import CannotFixError, rewritten
from freezelint.records.findings import Diagnostic, Edit, quoted
from freezelint.server.text import Text, common_ends
from freezelint.server.view import View


@dataclass
class QuickFix:
    title: str
    start: int
    end: int
    text: str
    is_preferred: bool
    """It is the one that `check --fix` would try."""


def quick_fixes(view: View, diagnostic: Diagnostic, text: Text) -> Iterator[QuickFix]:
    seen = {text.content}
    for edits in [diagnostic.edits, *([edit] for edit in _suggested(view, diagnostic))]:
        if not edits or any(edit.location.path != text.path for edit in edits):
            continue
        with suppress(CannotFixError, UnreadableError):
            after = read_source(text.path, rewritten(text.path, text.data, edits)).text
            if after not in seen:
                seen.add(after)
                head, tail = common_ends(text.content, after)
                new = after[head : len(after) - tail]
                yield QuickFix(_title(edits[0]), head, len(text.content) - tail, new, edits is diagnostic.edits)


def _suggested(view: View, diagnostic: Diagnostic) -> list[Edit]:
    place = diagnostic.location
    if diagnostic.code == "FZ103":
        paths = (each for each in view.outcome.paths if each.use.missing and view.place_now(each.location) == place)
        miss = next(paths, None)
        if miss is None:
            return []
        # A suggestion is the name of an attribute, or the whole path to where the model has it.
        model = miss.text.partition(".")[0]
        whole = [Edit(place, each) for each in diagnostic.suggestions if each.startswith(model + ".")]
        return whole or [Edit(place, each, miss.use.missing) for each in diagnostic.suggestions if each.isidentifier()]
    # FZ002 speaks of all the patterns of a site. Each has a warning of its own.
    if diagnostic.code == "FZ002" or not diagnostic.subject:
        return []
    return [Edit(place, each, diagnostic.subject) for each in diagnostic.suggestions]


def _title(edit: Edit) -> str:
    if not edit.text:
        return "Remove it"
    if edit.word is None:
        return f"Write {' '.join(edit.text.split())}"
    return f"Replace {quoted(edit.word)} with {quoted(edit.text)}"
