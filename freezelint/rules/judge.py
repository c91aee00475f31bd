"""Runs every rule over the evidence and applies the user's choice of rules."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from freezelint.locations import Location
from freezelint.records.findings import Diagnostic, Edit, Findings
from freezelint.rules import (
    checkpoint_keys_miss,
    constant_test,
    freeze_after_wrap,
    freeze_undone,
    frozen_norm_drifts,
    head_not_replaced,
    match_without_effect,
    misspelling,
    no_op_freeze,
    nothing_trainable,
    optimizer_mismatch,
    overmatch,
    tied_weights_conflict,
)
from freezelint.rules.unused_ignore import suppress
from freezelint.rules.verdicts import give_verdicts
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.match import trials_of
from freezelint.verdicts.moments import Moment

_ON_PATTERNS = (overmatch, constant_test, match_without_effect)
_ON_STARTS = (
    nothing_trainable,
    freeze_undone,
    tied_weights_conflict,
    frozen_norm_drifts,
    optimizer_mismatch,
    freeze_after_wrap,
)
Choice = Callable[[str, str], bool]
"""Takes a code and a path."""


def judge(evidence: Evidence, others: list[Diagnostic], is_enabled: Choice, is_ignored: Choice) -> Findings:
    """`others` come from outside the runs."""
    trials = [trial for run in evidence.runs for trial in trials_of(evidence, run)]
    rows, verdicts = give_verdicts(evidence, trials)
    found = [diagnostic for rule in _ON_PATTERNS for diagnostic in rule.check(evidence, trials)]
    found += misspelling.check(evidence, trials, rows)
    found += [diagnostic for run in evidence.runs for diagnostic in _on_state(evidence, run)]
    found = _distinct([*found, *_flaws(evidence)])
    # A bare string explains its own miss.
    explained = {diagnostic.location for diagnostic in found if diagnostic.code == "FZ105"}
    verdicts = [diagnostic for diagnostic in verdicts if diagnostic.location not in explained]
    diagnostics = suppress(evidence, rows, [*others, *verdicts, *found], is_enabled)
    unexcused = sum(each.code == "FZ002" and not is_ignored(each.code, each.location.path) for each in diagnostics)
    enabled = [each for each in diagnostics if is_enabled(each.code, each.location.path)]
    return Findings(
        sorted(rows, key=lambda row: row.location),
        sorted(enabled, key=lambda each: (each.location, each.code)),
        files=len(evidence.targets),
        unexcused=unexcused,
    )


def _on_state(evidence: Evidence, run: Run) -> Iterator[Diagnostic]:
    state = run.trace.state
    yield from no_op_freeze.check(evidence, state, run.condition)
    yield from head_not_replaced.check(state, run.condition)
    yield from checkpoint_keys_miss.check(state, run.condition)
    for start in () if run.is_improvised else state.starts:
        for rule in _ON_STARTS:
            yield from rule.check(Moment(state, start, run.condition))


def _flaws(evidence: Evidence) -> Iterator[Diagnostic]:
    for path in dict.fromkeys([*evidence.targets, *(path for run in evidence.runs for path in run.trace.files)]):
        for flaw in evidence.scan(path).flaws:
            edits = [Edit(Location(path, flaw.replaced or flaw.span), flaw.replacement)] if flaw.replacement else []
            found = Diagnostic(flaw.code, Location(path, flaw.span), flaw.message, flaw.notes, edits=edits)
            yield replace(found, severity="warning") if flaw.is_harmless else found


def _distinct(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Several runs, and the scanner, may find one mistake. The first to be sure of it is kept."""
    kept: dict[tuple[object, ...], Diagnostic] = {}
    for diagnostic in diagnostics:
        place = diagnostic.location
        column = place.span.column if diagnostic.code in ("FZ101", "FZ103", "FZ104", "FZ105", "FZ106") else 0
        kept.setdefault((diagnostic.code, diagnostic.severity, place.path, place.span.line, column), diagnostic)
    sure = {key[2:4] for key in kept if key[0] != "FZ002"}
    return [diagnostic for key, diagnostic in kept.items() if key[0] != "FZ002" or key[2:4] not in sure]
