"""What one check found, arranged by where it is written."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from freezelint.engine.check import Check
from freezelint.files.source import has_suffix
from freezelint.locations import Location
from freezelint.records.findings import Findings
from freezelint.records.sites import CallSite, NameTest
from freezelint.server.literals import Literal, literal_at
from freezelint.server.selection import Selection, selections
from freezelint.server.text import Text
from freezelint.verdicts.match import Match, Pairing, PathMatch
from freezelint.verdicts.observe import Verdicts


@dataclass(eq=False)
class Entry:
    """One written pattern, with each model that it met."""

    origin: Location
    pattern: str
    matches: list[Match]
    literal: Literal | None = None
    """None if the pattern cannot be read off the text."""
    before: str = ""
    after: str = ""
    """What the script puts around the literal, as in `f"{part}."`."""

    @cached_property
    def selections(self) -> list[Selection]:
        return selections(self.matches)

    @property
    def pairing(self) -> Pairing:
        """The one whose model is the surest."""
        return max(self.matches, key=lambda match: (match.basis, match.doubt is None, match.size_of_model)).pairing


class Outcome:
    """It is made on the checker's thread, which does not touch it afterwards."""

    def __init__(self, checking: Check, findings: Findings) -> None:
        self.settings, self.evidence, self.source = checking.settings, checking.evidence, checking.scans.source
        self.findings = findings
        matches = Verdicts(self.evidence).matches()
        self.paths = [match for match in matches if isinstance(match, PathMatch)]
        self.lists = list(self._lists())
        """Each expression that gives patterns to a site with a model. It may hold none yet."""
        groups: dict[tuple[Location, str], list[Match]] = defaultdict(list)
        for match in matches:
            if isinstance(match, Match) and match.pattern.origin and not match.is_inner:
                groups[match.pattern.origin, match.pattern.text].append(match)
        places = [each.location for each in findings.diagnostics] + [each.location for each in self.paths]
        places += [origin for origin, _ in groups] + [place for place, _ in self.lists]
        # An editor has its own way of naming the cells of a notebook.
        files = {place.path for place in places if not has_suffix(place.path, ".ipynb")}
        self.texts = {path: Text(path, self.source(path).text) for path in files}
        self.entries: dict[str, list[Entry]] = {path: [] for path in files}
        for (origin, pattern), same in groups.items():
            if origin.path in files:
                self.entries[origin.path].append(_located(Entry(origin, pattern, same), self.texts[origin.path]))

    def prepare(self, paths: list[str]) -> None:
        """Does now what the first answer about these files would otherwise wait for."""
        for entry in (entry for path in paths for entry in self.entries.get(path, ())):
            for selection in entry.selections:
                _ = selection.summary
        if any(self.entries.values()):
            self.evidence.parts.has_class("\0")  # It reads the project's files.

    def _lists(self) -> Iterator[tuple[Location, Pairing]]:
        for run in sorted(self.evidence.runs, key=lambda run: -run.basis):
            for use in run.trace.uses:
                site = use.found or use.found_call or self.evidence.site(use.path, use.site)
                if isinstance(site, NameTest):
                    yield Location(use.path, site.pool or site.pattern), Pairing(run, use, site)
                elif isinstance(site, CallSite) and use.argument in site.arguments:
                    yield Location(use.path, site.arguments[use.argument]), Pairing(run, use, site)


def _located(entry: Entry, text: Text) -> Entry:
    """An origin covers the pattern alone, its quotes too, or a string that holds several."""
    start, end = text.offsets(entry.origin.span)
    written = text.content[start:end]
    is_quoted = written.endswith(("'", '"')) and len(written) > 1
    inside = start + written.index(written[-1]) + 1 if is_quoted else start
    whole = literal_at(text, inside)
    if whole is None or (is_quoted and whole.outer_end != end):
        return entry
    value = whole.value(text.content[whole.start : whole.end])
    if value == entry.pattern:
        entry.literal = whole
    elif value and is_quoted and entry.pattern.count(value) == 1:
        entry.literal, (entry.before, _, entry.after) = whole, entry.pattern.partition(value)
    else:
        pieces = (literal_at(text, offset, is_piece=True) for offset in range(inside, end))
        same = (each for each in pieces if each and each.value(text.content[each.start : each.end]) == entry.pattern)
        entry.literal = next(same, None)
    return entry
