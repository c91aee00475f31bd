"""FZ002: a site that could not be checked, with the reason and the line that would settle it.

A miss there that looks like a mistake gets a warning too, under the code that it would have if it were certain.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from freezelint.records.certainty import Cause, Doubt
from freezelint.records.findings import Diagnostic, listed, quoted
from freezelint.records.sites import NameTest
from freezelint.rules import dead_pattern, missing_path
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.explain import explain
from freezelint.verdicts.match import Match
from freezelint.verdicts.observe import Verdict
from freezelint.verdicts.remedy import remedy


def check(context: Context) -> Iterator[Diagnostic]:
    groups: dict[tuple[str, int, Doubt], list[Verdict]] = defaultdict(list)
    for verdict in context.verdicts:
        if verdict.doubt:
            groups[verdict.used_at[0].path, verdict.used_at[0].span.line, verdict.doubt].append(verdict)
    for (_, _, doubt), verdicts in groups.items():
        note = _note(context, verdicts, doubt)
        yield note
        yield from (_warning(context, each, note) for each in verdicts if each.decision.severity == "warning")


def _note(context: Context, verdicts: list[Verdict], doubt: Doubt) -> Diagnostic:
    """One for the patterns of a site."""
    patterns = listed([_as_shown(context, verdict) for verdict in verdicts])
    meant = {verdict.text: name for verdict in verdicts if (name := _clearly_meant(verdict))}
    notes = [
        f"{quoted(text)} matches nothing in what could be built: did you mean {quoted(name)}?"
        for text, name in meant.items()
    ]
    notes.append(remedy(context.evidence, verdicts[0].used_at[0], _what_would_settle(context, verdicts, doubt)))
    return RULE.report(
        verdicts[0].location,
        f"{patterns} {'is' if len(verdicts) == 1 else 'are'} unverified: {doubt.reason}",
        notes,
        suggestions=list(meant.values()),
        related=[place for verdict in verdicts for place in (verdict.location, *verdict.used_at)],
        subject=verdicts[0].text,
        cause=None if meant else doubt,
    )


def _warning(context: Context, verdict: Verdict, note: Diagnostic) -> Diagnostic:
    miss = verdict.decision.deciding.match
    assert miss and verdict.doubt
    error = dead_pattern.diagnose(context, miss) if isinstance(miss, Match) else missing_path.diagnose(context, miss)
    why = "it looks like a slip of a real name" if miss.is_slip else "the patterns beside it match"
    if isinstance(miss, Match) and miss.use.feature_test and not miss.is_slip:
        why = "no flag is set for it"
    # The error's first note states a consequence, which is not certain here.
    notes = [f"{why}; it is no error because {verdict.doubt.reason}", *error.notes[1:]]
    if verdict.doubt.cause is Cause.PROCESSES:
        return replace(error, severity="warning", notes=[verdict.doubt.reason, *error.notes[1:]], accepted_with=note)
    return replace(error, severity="warning", notes=notes, accepted_with=None if miss.is_slip else note)


def _as_shown(context: Context, verdict: Verdict) -> str:
    """A variable is not a pattern, and must not look like one."""
    return (
        quoted(verdict.text) if verdict.matches or _is_literal(context, verdict) else f"the value of `{verdict.text}`"
    )


def _is_literal(context: Context, verdict: Verdict) -> bool:
    sites = context.evidence.scan(verdict.location.path).sites
    written = (each for site in sites for each in site.written if each.span == verdict.location.span)
    return all(each.is_literal or each.text != verdict.text for each in written)


def _clearly_meant(verdict: Verdict) -> str | None:
    miss = verdict.decision.deciding.match
    cause = explain(miss, "") if isinstance(miss, Match) and miss.is_plain_miss else None
    return cause.suggestions[0] if cause and cause.is_certain else None


def _what_would_settle(context: Context, verdicts: list[Verdict], doubt: Doubt) -> Doubt:
    """A model does not settle a test whose patterns only a caller has. The arguments that lead to it do."""
    evidence, used = context.evidence, verdicts[0].used_at[0]
    if doubt.cause is not Cause.CALLER or any(_is_literal(context, verdict) for verdict in verdicts):
        return doubt
    is_test = any(isinstance(site, NameTest) and site.span == used.span for site in evidence.scan(used.path).sites)
    is_reachable = any(script != used.path for script in evidence.reaching[used.path])
    return Doubt(doubt.reason, Cause.ARGUMENTS, "ARGUMENTS") if is_test and is_reachable else doubt


RULE = Rule("FZ002", "unverified-site", "note", check)
