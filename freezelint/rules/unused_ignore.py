"""Applies suppression comments, and reports those that suppress nothing (FZ003)."""

import re
from collections.abc import Callable, Iterator, Mapping

from freezelint.locations import Location
from freezelint.records.findings import Diagnostic, Edit
from freezelint.records.sites import Ignore
from freezelint.rules.base import Context, Mode, Rule

RULE = Rule("FZ003", "unused-ignore", "warning", modes=Mode.CHECK)
Used = set[tuple[str, int, str]]
"""The path and line of each comment that suppressed something, and the code that it did so by."""


def _covers(ignore: Ignore, place: Location) -> bool:
    return ignore.first_line <= place.span.line <= ignore.last_line


def suppress(context: Context, diagnostics: list[Diagnostic]) -> tuple[list[Diagnostic], Used]:
    used: Used = set()
    kept = []
    for diagnostic in diagnostics:
        comments = [
            (place.path, ignore.span.line, diagnostic.code if ignore.codes else "")
            for place in (diagnostic.location, *diagnostic.related)
            for ignore in context.evidence.scan(place.path).ignores
            if _covers(ignore, place) and (diagnostic.code in ignore.codes or not ignore.codes)
        ]
        used.update(comments)
        if not comments:
            kept.append(diagnostic)
    return kept, used


def unused_comments(
    context: Context, used: Used, rules: Mapping[str, Rule], is_enabled: Callable[[str, str], bool]
) -> Iterator[Diagnostic]:
    for path in context.evidence.targets:
        for ignore in context.evidence.scan(path).ignores:
            place = Location(path, ignore.span)
            unused = [code for code in ignore.codes or [""] if (path, ignore.span.line, code) not in used]
            if unknown := [code for code in unused if code and code not in rules]:
                yield RULE.report(place, f"this comment names no rule: {', '.join(unknown)}", [])
                continue
            idle = [code for code in unused if not code or Mode.CHECK in rules[code].modes]
            idle = [code for code in idle if is_enabled(code or "FZ101", path)]
            if idle and "FZ003" not in ignore.codes and not _may_yet_be_needed(context, path, ignore):
                message = f"this comment suppresses no {', '.join(idle) or 'diagnostic'}"
                is_whole = len(idle) >= len(ignore.codes)
                edits = _removal(context, place) if is_whole else []
                yield RULE.report(place, message, ["remove it"], edits=edits, is_fix_safe=True)


def _removal(context: Context, place: Location) -> list[Edit]:
    """Only where nothing else depends on the comment: no other tool's codes, and no words after it."""
    rest = context.source(place.path).line(place.span.line)[place.span.end_column - 1 :].strip()
    is_shared = any(not code.startswith("FZ") for code in re.findall(r"[A-Z]+\d+", context.text(place).upper()))
    return [] if is_shared or (rest and not rest.startswith("#")) else [Edit(place, "")]


def _may_yet_be_needed(context: Context, path: str, ignore: Ignore) -> bool:
    evidence = context.evidence
    for verdict in context.verdicts:
        is_covered = any(
            place.path == path and _covers(ignore, place) for place in (verdict.location, *verdict.used_at)
        )
        # Under other options, or in a real run, it may be the miss that the comment is for.
        if is_covered and (verdict.doubt or verdict.decision.elsewhere):
            return True
    # A site whose patterns are not known may draw them from any line.
    unverified = {verdict.location for verdict in context.verdicts if verdict.doubt and not verdict.matches}
    for place in unverified:
        written = (each for site in evidence.scan(place.path).sites for each in site.written)
        if any(each.span == place.span and not each.is_literal for each in written):
            return True
    if context.source(path).is_launch_file:
        return _may_be_needed_by_a_job(context, path, ignore)
    runs = [run for run in evidence.runs if path in run.trace.files]
    if any(code.startswith("FZ2") or code in ("FZ107", "FZ108") for code in ignore.codes) or (
        evidence.not_run and not ignore.codes
    ):
        # These rules need the state at the start of training, which only a whole, certain run gives.
        starts = [start for run in runs for start in run.trace.state.starts]
        if not any(start.has_begun and not start.doubt for start in starts):
            return True
    if runs:
        return False
    lines = context.source(path).lines[ignore.first_line - 1 : ignore.last_line]
    may_hold_patterns = (evidence.not_run or not evidence.scan(path).sites) and re.search("[\"']", "".join(lines))
    return bool(may_hold_patterns) or any(code.startswith("FZ3") for code in ignore.codes)


def _may_be_needed_by_a_job(context: Context, path: str, ignore: Ignore) -> bool:
    """Another machine may lack a job's model, or have another version of the library that takes its flags."""
    jobs = [job for job in context.evidence.jobs if job.found_at.path == path]
    is_for_patterns = bool(ignore.codes) and all(code.startswith("FZ1") for code in ignore.codes)
    return not is_for_patterns or not jobs or any(job.doubt for job in jobs)
