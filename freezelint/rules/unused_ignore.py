"""Applies suppression comments, and reports those that suppress nothing (FZ003)."""

import re
from collections.abc import Callable

from freezelint.locations import Location
from freezelint.records.findings import RULES, Diagnostic, Edit, Row
from freezelint.records.sites import Ignore
from freezelint.verdicts.evidence import Evidence


def _covers(ignore: Ignore, place: Location) -> bool:
    return ignore.first_line <= place.span.line <= ignore.last_line


def suppress(
    evidence: Evidence, rows: list[Row], diagnostics: list[Diagnostic], is_enabled: Callable[[str, str], bool]
) -> list[Diagnostic]:
    used: set[tuple[str, int, str]] = set()
    kept = []
    for diagnostic in diagnostics:
        comments = [
            (place.path, ignore.span.line, diagnostic.code if ignore.codes else "")
            for place in (diagnostic.location, *diagnostic.related)
            for ignore in evidence.scan(place.path).ignores
            if _covers(ignore, place) and (diagnostic.code in ignore.codes or not ignore.codes)
        ]
        used.update(comments)
        if not comments:
            kept.append(diagnostic)
    unverified = [row for row in rows if row.verdict == "unverified"]
    for path in evidence.targets:
        for ignore in evidence.scan(path).ignores:
            unused = [code for code in ignore.codes or [""] if (path, ignore.span.line, code) not in used]
            unknown = [code for code in unused if code and code not in RULES and not code.startswith("FZ4")]
            idle = [
                code
                for code in unused
                if (code in RULES or not code) and is_enabled(code or "FZ101", path) and not code.startswith("FZ4")
            ]
            place = Location(path, ignore.span)
            if unknown:
                kept.append(Diagnostic("FZ003", place, f"this comment names no rule: {', '.join(unknown)}"))
            elif idle and "FZ003" not in ignore.codes and not _may_yet_be_needed(evidence, path, ignore, unverified):
                message = f"this comment suppresses no {', '.join(idle) or 'diagnostic'}"
                edits = _removal(evidence, place) if len(idle) >= len(ignore.codes) else []
                kept.append(Diagnostic("FZ003", place, message, ["remove it"], edits=edits, is_fix_safe=True))
    return kept


def _removal(evidence: Evidence, place: Location) -> list[Edit]:
    """Only where nothing else depends on the comment: no other tool's codes, and no words after it."""
    rest = evidence.source(place.path).line(place.span.line)[place.span.end_column - 1 :].strip()
    is_shared = any(not code.startswith("FZ") for code in re.findall(r"[A-Z]+\d+", evidence.text(place).upper()))
    return [] if is_shared or (rest and not rest.startswith("#")) else [Edit(place, "")]


def _may_yet_be_needed(evidence: Evidence, path: str, ignore: Ignore, unverified: list[Row]) -> bool:
    for row in unverified:
        places = [place for place in (row.location, *row.used_at) if place.path == path]
        # A site whose patterns are not known may draw them from any line.
        is_opaque = evidence.text(row.location) == row.pattern
        if is_opaque or any(_covers(ignore, place) for place in places):
            return True
    has_run = any(path in run.trace.files for run in evidence.runs)
    if not has_run and any(code.startswith("FZ3") for code in ignore.codes):
        return True
    # These rules need the state at the start of training, which only a whole, certain run gives.
    starts = [start for run in evidence.runs if path in run.trace.files for start in run.trace.state.starts]
    needs_state = any(code.startswith("FZ2") or code == "FZ107" for code in ignore.codes or ["FZ2"])
    if (
        needs_state
        and not any(start.has_begun and not start.doubt for start in starts)
        and (ignore.codes or evidence.not_run)
    ):
        return True
    return (
        not has_run
        and (bool(evidence.not_run) or not evidence.scan(path).sites)
        and any(
            quote in evidence.source(path).line(line)
            for line in range(ignore.first_line, ignore.last_line + 1)
            for quote in "\"'"
        )
    )
