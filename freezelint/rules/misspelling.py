"""Warns of a pattern or path that cannot be called dead, yet holds a slip that no known code makes a name of."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from freezelint.locations import Location
from freezelint.names.words import may_name_a_part
from freezelint.records.findings import Diagnostic, Row, quoted
from freezelint.records.sites import PathSite
from freezelint.rules import dead_pattern, missing_path
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.match import Trial


def check(evidence: Evidence, trials: list[Trial], rows: list[Row]) -> Iterator[Diagnostic]:
    if not any(run.trace.unheard_of for run in evidence.runs):
        return
    unjudged = {(row.location, row.pattern) for row in rows if row.verdict in ("unverified", "spare")}
    unjudged -= {(trial.location, trial.text) for trial in trials if trial.hits}
    for trial in sorted(trials, key=lambda each: not each.meeting.run.is_default):
        if (trial.location, trial.text) in unjudged and trial.meeting.purpose != "log":
            word = undefined_word(evidence, trial.meeting.run, trial.text)
            if word and (diagnostic := dead_pattern.diagnose(evidence, trial)).suggestions:
                unjudged.remove((trial.location, trial.text))
                yield _as_warning(diagnostic, word)
    walks = [(run, use) for run in evidence.runs for use in run.trace.paths]
    for run, use in walks:
        site = evidence.site(use.path, use.site)
        if not isinstance(site, PathSite):
            continue
        place = Location(use.path, site.span)
        if (place, site.written[0].text) in unjudged and (word := undefined_word(evidence, run, use.missing)):
            unjudged.remove((place, site.written[0].text))
            yield _as_warning(missing_path.diagnose(place, site, run, use), word)


def _as_warning(diagnostic: Diagnostic, word: str) -> Diagnostic:
    """The first note of the error states a consequence, which is not certain here."""
    note = f"{quoted(word)} looks like a slip: it is nowhere else in the project or in its model libraries"
    return replace(diagnostic, severity="warning", notes=[note, *diagnostic.notes[1:]])


def undefined_word(evidence: Evidence, run: Run, text: str) -> str | None:
    words = set(re.findall(r"[A-Za-z_]+", text)).intersection(run.trace.unheard_of)
    return next((word for word in sorted(words) if not _is_written_elsewhere(evidence, word)), None)


def _is_written_elsewhere(evidence: Evidence, word: str) -> bool:
    at_sites: dict[str, set[int]] = defaultdict(set)
    for place in _places_of(evidence, word):
        at_sites[place.path].update(range(place.span.line, place.span.end_line + 1))
    paths = {*evidence.project_files(), *(path for run in evidence.runs for path in run.trace.files)}
    return any(
        may_name_a_part(word, line) and number not in at_sites[source.path]
        for source in map(evidence.source, sorted(paths))
        if word in source.text
        for number, line in enumerate(source.lines, 1)
    )


def _places_of(evidence: Evidence, word: str) -> Iterator[Location]:
    for trace in (run.trace for run in evidence.runs):
        for use in trace.uses:
            yield from (pattern.origin for pattern in use.patterns if pattern.origin and word in pattern.text)
        for path in trace.paths:
            if word in path.missing and (site := evidence.site(path.path, path.site)):
                yield Location(path.path, site.span)
