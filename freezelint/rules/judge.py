"""Runs every rule over the evidence and applies the user's choice of rules."""

from collections.abc import Callable

from freezelint.findings import Diagnostic, Findings
from freezelint.rules.evidence import Evidence
from freezelint.rules.trials import trials_of
from freezelint.rules.unused_ignore import suppress
from freezelint.rules.verdicts import give_verdicts


def judge(
    evidence: Evidence,
    others: list[Diagnostic],
    is_enabled: Callable[[str, str], bool],
    is_ignored: Callable[[str, str], bool],
) -> Findings:
    """`others` come from outside the runs. The two functions take a code and a path."""
    trials = [trial for run in evidence.runs for trial in trials_of(evidence, run)]
    rows, diagnostics = give_verdicts(evidence, trials)
    diagnostics = suppress(evidence, rows, [*others, *diagnostics], is_enabled)
    unexcused = sum(found.code == "FZ002" and not is_ignored(found.code, found.location.path) for found in diagnostics)
    enabled = [found for found in diagnostics if is_enabled(found.code, found.location.path)]
    return Findings(
        sorted(rows, key=lambda row: row.location),
        sorted(enabled, key=lambda found: (found.location, found.code)),
        files=len(evidence.targets),
        unexcused=unexcused,
    )
