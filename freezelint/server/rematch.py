"""Judges edited patterns against the names that the last check recorded, by the rules of a whole check."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from freezelint.project.choice import is_enabled, is_ignored
from freezelint.records.findings import Diagnostic
from freezelint.records.trace import Trace, Use
from freezelint.rules.base import Context, Mode
from freezelint.rules.judge import judge
from freezelint.rules.registry import RULES
from freezelint.server.outcome import Entry, Outcome
from freezelint.verdicts.match import Match
from freezelint.verdicts.observe import Verdicts

_ON_NAMES_ALONE = {code: RULES[code] for code in ("FZ002", "FZ101", "FZ102", "FZ103", "FZ104")}
"""The other rules ask what the script did with the pattern, which only a rehearsal shows."""


def can_rematch(entry: Entry, pattern: str) -> bool:
    """Not where the new text may change how the script reads it, as a comma or `all-linear` does."""
    if not pattern.removeprefix(entry.before).removesuffix(entry.after):
        return False
    for pairing in (match.pairing for match in entry.matches):
        separators = r"[\s,;]" if pairing.use.dialect.startswith("regex") else r"[\s,;|]"
        if set(re.findall(separators, pattern)) - set(entry.pattern):
            return False
        if pairing.use.is_special or pairing.reads_characters or "indexes" in pairing.use.options:
            return False
        argument = pairing.argument
        if argument and pattern.lower() in (*argument.special, *argument.keywords):
            return False
        is_lone = argument and argument.lone_regex and len(pairing.use.patterns) == 1
        if is_lone and not re.fullmatch(r"[\w.]+", entry.pattern + pattern):
            return False
    return True


def rematch(outcome: Outcome, edited: dict[Entry, str]) -> tuple[list[Diagnostic], dict[Entry, list[Match]]]:
    """The diagnostics at these entries, with places in the text that was checked, and what each matches now."""
    patterns = {(entry.origin, entry.pattern): pattern for entry, pattern in edited.items()}
    matches = [match for entry in edited for match in entry.matches]
    sites = {(each.use.path, each.use.site) for match in matches for each in (match, *match.pairing.siblings)}
    runs = [replace(run, trace=_with(patterns, run.trace, sites)) for run in dict.fromkeys(m.run for m in matches)]
    evidence = replace(outcome.evidence, targets=[], cut_off=[], runs=runs)
    context = Context(evidence, Verdicts(evidence), outcome.source)
    choices = partial(is_enabled, outcome.settings), partial(is_ignored, outcome.settings)
    findings = judge(context, Mode.CHECK, [], *choices, rules=_ON_NAMES_ALONE)
    origins = {entry.origin for entry in edited}
    return [each for each in findings.diagnostics if each.location in origins], {
        entry: [
            each for each in context.patterns if (each.pattern.origin, each.pattern.text) == (entry.origin, pattern)
        ]
        for entry, pattern in edited.items()
    }


def _with(patterns: dict[Any, str], trace: Trace, sites: set[tuple[str, str]]) -> Trace:
    """The trace as if the script had brought the new patterns, cut down to their sites and those beside them."""

    def edited(uses: list[Any]) -> list[Any]:
        kept = (use for use in uses if isinstance(use, Use) and ((use.path, use.site) in sites or use.feature_test))
        return [
            replace(use, patterns=[replace(p, text=patterns.get((p.origin, p.text), p.text)) for p in use.patterns])
            for use in kept
        ]

    return replace(trace, uses=edited(trace.uses), borrowed=edited(trace.borrowed), paths=[], waiting=[])
