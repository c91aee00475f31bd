"""FZ103: an attribute or index path that leads nowhere."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from freezelint.locations import Location
from freezelint.names.suggest import is_slip, nearest
from freezelint.records.findings import Diagnostic, Edit, Row, listed, quoted
from freezelint.records.sites import PathSite
from freezelint.records.trace import Doubt, PathUse
from freezelint.rules.other_parts import doubt_about_path, with_remedy
from freezelint.verdicts.evidence import Evidence, Run


def judge_paths(evidence: Evidence) -> Iterator[tuple[Row, Diagnostic | Doubt | None]]:
    seen: dict[tuple[str, str], list[tuple[Run, PathUse]]] = defaultdict(list)
    for run in evidence.runs:
        for use in run.trace.paths:
            doubt = doubt_about_path(evidence, run, use)
            seen[use.path, use.site].append((run, replace(use, doubt=with_remedy(run, doubt) or use.doubt)))
    for (path, key), uses in seen.items():
        if isinstance(site := evidence.site(path, key), PathSite):
            yield _judge(Location(path, site.span), site, uses)


def _judge(place: Location, site: PathSite, uses: list[tuple[Run, PathUse]]) -> tuple[Row, Diagnostic | Doubt | None]:
    text = site.written[0].text
    found = [(run, use) for run, use in uses if use.failed_step is None]
    missed = [(run, use) for run, use in uses if use.failed_step is not None]
    certain = [(run, use) for run, use in missed if not use.doubt and not use.handled and not (use.is_late and found)]
    # A path that only fails under options which freezelint chose itself may never be combined with them.
    failing = [
        (run, use) for run, use in certain if _is_asked_for(run, use) or not (found or use.missing in run.trace.dormant)
    ]
    if failing:
        run, use = failing[0]
        return Row(place, text, "dead", 0, use.model, used_at=[place]), diagnose(place, site, run, use)
    if found:
        return Row(
            place, text, "matched", max(1, *(use.tensors for _, use in found)), found[0][1].model, used_at=[place]
        ), None
    if handled := next((use for _, use in missed if use.handled), None):
        reason = "the script handles the error"
        note = Diagnostic("FZ102", place, f"{text} does not exist in {handled.model}, harmlessly: {reason}")
        return Row(place, text, "spare", 0, handled.model, reason, [place]), note
    run, use = missed[0]
    return Row(place, text, "unverified", 0, use.model, used_at=[place]), use.doubt or run.trace.dormant.get(
        use.missing
    )


def _is_asked_for(run: Run, use: PathUse) -> bool:
    """Whether the user chose the options under which this part is missing."""
    return run.is_binding and not (run.is_hinted and use.missing in run.trace.dormant)


def diagnose(place: Location, site: PathSite, run: Run, use: PathUse) -> Diagnostic:
    text = site.written[0].text
    suggestions: list[str] = []
    if not use.missing.startswith("["):
        problem = f"{use.owner} has no {quoted(use.missing)}"
        suggestions = use.elsewhere or nearest(use.missing, use.available)
        hint = (
            f"did you mean {' or '.join(map(quoted, suggestions))}?"
            if suggestions
            else f"it has {listed(use.available, 12) or 'no parts'}"
        )
        notes = ["the script stops here with an error, before it trains", hint]
    elif not use.available:
        problem, notes = f"{use.owner} cannot be indexed", ["the script stops here with an error, before it trains"]
    else:
        problem = f"{use.missing} is past the end of {use.owner}, which has {use.available[0]} entries"
        notes = [
            "the slice is empty, so nothing is changed"
            if ":" in use.missing
            else "the script stops here with an error, before it trains"
        ]
    diagnostic = Diagnostic(
        "FZ103", place, f"{text} does not exist in {use.model}{run.condition}: {problem}", notes, suggestions
    )
    if len(slips := [name for name in use.available if is_slip(use.missing, name)]) == 1 and not use.missing.startswith(
        "["
    ):
        diagnostic.edits = [Edit(place, slips[0], use.missing)]
    return diagnostic
