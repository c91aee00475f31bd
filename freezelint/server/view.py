"""An outcome, carried over to the text as it is now."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from freezelint.locations import Location
from freezelint.records.findings import Diagnostic
from freezelint.report.places import Place, Places
from freezelint.server.literals import Literal, followed, has_same_lead
from freezelint.server.outcome import Entry, Outcome
from freezelint.server.rematch import can_rematch, rematch
from freezelint.server.selection import Selection, selections
from freezelint.server.text import Moves, Text
from freezelint.verdicts.match import Match


@dataclass
class Shown:
    """A pattern in the present text."""

    start: int
    end: int
    selections: list[Selection]


class View(Places):
    def __init__(self, outcome: Outcome, texts: dict[str, Text]) -> None:
        """`texts` are those of the open files."""
        super().__init__(outcome.source)
        self.outcome, self._texts = outcome, texts
        self._moves: dict[str, Moves] = {}
        self._literals: dict[str, dict[Entry, Literal]] = {}

    def moves(self, path: str) -> Moves:
        if path not in self._moves:
            old = self.outcome.texts.get(path) or Text(path, self.source(path).text)
            self._moves[path] = Moves(old, self._texts.get(path, old))
        return self._moves[path]

    def of(self, location: Location) -> Place:
        """For the places in a message: from the project's root, and at the line that they have now."""
        place, moves = super().of(location), self.moves(location.path)
        now = moves.forward(moves.old.offset(location.span.line, 1))
        line = place.line if now is None or place.cell else moves.new.line_and_column(now)[0]
        root = os.path.join(self.outcome.settings.root, "")
        return place._replace(path=location.path.removeprefix(root).replace(os.sep, "/"), line=line)

    def literals(self, path: str) -> dict[Entry, Literal]:
        """Where the file's entries are now."""
        if path not in self._literals:
            entries = self.outcome.entries.get(path, ())
            found = ((entry, followed(entry.literal, self.moves(path))) for entry in entries if entry.literal)
            self._literals[path] = {entry: literal for entry, literal in found if literal}
        return self._literals[path]

    @cached_property
    def _edited(self) -> dict[Entry, str | None]:
        """The pattern that each edited entry holds now. None where it takes a rehearsal to tell what that does."""
        edited: dict[Entry, str | None] = {}
        for path in self._texts:
            for entry, literal in self.literals(path).items():
                moves, old = self.moves(path), entry.literal or literal
                written = moves.new.content[literal.start : literal.end]
                if written != moves.old.content[old.start : old.end]:
                    value = literal.value(written) if literal.is_closed and has_same_lead(old, moves) else None
                    pattern = value and entry.before + value + entry.after
                    edited[entry] = pattern if pattern and can_rematch(entry, pattern) else None
        return edited

    @cached_property
    def _rematched(self) -> tuple[list[Diagnostic], dict[Entry, list[Match]]]:
        known = {entry: pattern for entry, pattern in self._edited.items() if pattern}
        return rematch(self.outcome, known) if known else ([], {})

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """With their places in the present text. Those about text that has changed wait for the next check."""
        origins = {entry.origin for entry in self._edited}
        unknown = {entry.origin for entry, pattern in self._edited.items() if pattern is None}
        kept = (each for each in self.outcome.findings.diagnostics if each.location not in origins)
        new = (each for each in self._rematched[0] if each.location not in unknown)
        found = []
        for diagnostic in (*kept, *new):
            if place := self.place_now(diagnostic.location):
                edits = [
                    replace(edit, location=now) for edit in diagnostic.edits if (now := self.place_now(edit.location))
                ]
                are_all_there = len(edits) == len(diagnostic.edits)
                found.append(replace(diagnostic, location=place, edits=edits if are_all_there else []))
        return found

    def place_now(self, place: Location) -> Location | None:
        """None if the text there has changed, other than inside a pattern."""
        if place.path not in self.outcome.texts:
            return None
        moves = self.moves(place.path)
        start, end = moves.old.offsets(place.span)
        if start == end:
            # It is about a whole line.
            end = moves.old.line_around(start)[1]
        edited = [entry for entry in self._edited if entry.origin == place]
        now = self._around(edited, start, end) if edited else moves.unchanged(start, end)
        return Location(place.path, moves.new.span(*now)) if now else None

    def _around(self, edited: list[Entry], start: int, end: int) -> tuple[int, int] | None:
        """An origin ends with its literal, or with a quote."""
        path = edited[0].origin.path
        first, last = self.moves(path).forward(start), self.moves(path).forward(end - 1)
        for entry in edited:
            assert entry.literal
            first = self.literals(path)[entry].start if entry.literal.start == start else first
            last = self.literals(path)[entry].end - 1 if entry.literal.end == end else last
        return None if first is None or last is None else (first, last + 1)

    def patterns(self, path: str) -> Iterator[Shown]:
        for entry in self.outcome.entries.get(path, ()):
            found = selections(self._rematched[1].get(entry, [])) if entry in self._edited else entry.selections
            if found and (literal := self.literals(path).get(entry)):
                yield Shown(literal.start - (not literal.is_piece), literal.outer_end, found)
            elif found and not entry.literal and (place := self.place_now(entry.origin)):
                yield Shown(*self.moves(path).new.offsets(place.span), found)
