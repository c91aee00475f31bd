"""Shows the notes that have one cause as one, so that a missing package is told of once."""

from collections.abc import Hashable
from dataclasses import replace

from freezelint.records.findings import Diagnostic, Findings, listed

_MOST_LISTED = 8


def with_one_note_for_each_cause(findings: Findings) -> Findings:
    """Comments and the baseline have had their say by now, since they accept each place by itself."""
    groups: dict[Hashable, list[Diagnostic]] = {}
    for diagnostic in findings.diagnostics:
        groups.setdefault(diagnostic.cause or id(diagnostic), []).append(diagnostic)
    return replace(findings, diagnostics=[_merged(*same) for same in groups.values()])


def _merged(first: Diagnostic, *others: Diagnostic) -> Diagnostic:
    if not others:
        return first
    places = [each.location for each in others]
    note = f"the same holds at {listed(list(dict.fromkeys(map(str, places))), _MOST_LISTED)}"
    return replace(first, notes=[*first.notes, note], other_places=places)
