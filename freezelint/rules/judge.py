"""Runs every rule over the evidence and applies the user's choice of rules."""

from collections.abc import Callable, Iterator, Mapping

from freezelint.locations import Location
from freezelint.records.findings import Diagnostic, Edit, Findings
from freezelint.rules.base import Context, Mode, Rule
from freezelint.rules.registry import RULES
from freezelint.rules.unused_ignore import suppress, unused_comments

Choice = Callable[[str, str], bool]
"""Takes a code and a path."""
_ON_VERDICTS = ("FZ002", "FZ101", "FZ102", "FZ103")
_SEVERITIES = ("error", "warning", "note")


def judge(
    context: Context,
    mode: Mode,
    others: list[Diagnostic],
    is_enabled: Choice,
    is_ignored: Choice,
    rules: Mapping[str, Rule] = RULES,
) -> Findings:
    """`others` were found by other stages."""
    by_code = {code: list(rule.check(context)) for code, rule in rules.items() if mode in rule.modes}
    # One launch line in a loop starts several jobs, each with a cause of its own.
    others = [*others, *by_code.pop("FZ004", ())]
    found = [each for code, own in by_code.items() if code not in _ON_VERDICTS for each in own]
    found = _distinct([*found, *_flaws(context)])
    # A bare string explains its own miss.
    explained = {each.location for each in found if each.code == "FZ105"}
    on_verdicts = [each for code in _ON_VERDICTS for each in by_code[code] if each.location not in explained]
    kept, used = suppress(context, [*others, *on_verdicts, *found])
    if "FZ003" in by_code:
        kept += unused_comments(context, used, RULES, is_enabled)
    unexcused = [each for each in kept if each.code == "FZ002" and not is_ignored(each.code, each.location.path)]
    open_notes = set(map(id, unexcused))
    kept = [each for each in kept if each.accepted_with is None or id(each.accepted_with) in open_notes]
    enabled = [each for each in kept if is_enabled(each.code, each.location.path)]
    return Findings(
        sorted((verdict.as_row() for verdict in context.verdicts), key=lambda row: row.location),
        sorted(enabled, key=lambda each: (each.location, each.code)),
        # A launch script or config that is checked by itself is no target.
        files=len(context.evidence.targets or {verdict.as_row().location.path for verdict in context.verdicts}),
        unexcused=len(unexcused),
        jobs=context.evidence.jobs,
    )


def _flaws(context: Context) -> Iterator[Diagnostic]:
    """The mistakes that the scanner sees in the source alone."""
    evidence = context.evidence
    for path in dict.fromkeys([*evidence.targets, *(path for run in evidence.runs for path in run.trace.files)]):
        for flaw in evidence.scan(path).flaws:
            edits = [Edit(Location(path, flaw.replaced or flaw.span), flaw.replacement)] if flaw.replacement else []
            severity = "warning" if flaw.is_harmless else RULES[flaw.code].severity
            place = Location(path, flaw.span)
            yield Diagnostic(flaw.code, place, flaw.message, flaw.notes, severity=severity, edits=edits)


def _distinct(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Several runs, and the scanner, may find one mistake. The first to be surest of it is kept."""
    kept: dict[tuple[str, str, int, int], Diagnostic] = {}
    for diagnostic in sorted(diagnostics, key=lambda each: _SEVERITIES.index(each.severity)):
        place = diagnostic.location
        column = place.span.column if diagnostic.code in ("FZ104", "FZ105", "FZ106") else 0
        kept.setdefault((diagnostic.code, place.path, place.span.line, column), diagnostic)
    sure = {key[1:3] for key in kept if key[0] != "FZ002"}
    return [diagnostic for key, diagnostic in kept.items() if key[0] != "FZ002" or key[1:3] not in sure]
