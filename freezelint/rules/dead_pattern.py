"""FZ101: a pattern that matches nothing in a model whose names are certain."""

import os
from collections.abc import Iterator
from dataclasses import replace

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.records.findings import Diagnostic, Edit, listed, quoted
from freezelint.records.sites import CallSite, NameTest
from freezelint.records.tree import Tree
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.explain import explain
from freezelint.verdicts.match import Match, Pairing

_MOST_SHOWN = 6


def check(context: Context) -> Iterator[Diagnostic]:
    for verdict in context.verdicts:
        miss = verdict.decision.deciding.match
        if verdict.decision.verdict == "dead" and isinstance(miss, Match):
            yield replace(diagnose(context, miss), severity=verdict.decision.severity or "error")


def diagnose(context: Context, match: Match) -> Diagnostic:
    pairing = match.pairing
    cause = explain(match, context.text(match.location))
    message = f"{pairing.noun} {quoted(match.text)} matches nothing in {pairing.tree.model}{pairing.run.condition}"
    place, used = match.location, pairing.location
    is_beside = used.span.line <= place.span.line <= used.span.end_line or has_suffix(used.path, CONFIG_SUFFIXES)
    if place.path != used.path or not is_beside:
        message += f" (used at {used})"
    notes = [
        _consequence(match),
        f"{match.why_idle}, so this has no effect yet" if match.why_idle else "",
        provenance(pairing.tree).replace(f" from {context.evidence.root}{os.sep}", " from "),
    ]
    if match.pattern.given and not match.pattern.origin:
        notes.append("the pattern was given in the script's arguments or environment")
    notes.append(cause.note if cause else _sample(pairing))
    # The pattern may stand in a variable, far from the command and its comment.
    given_at = pairing.run.found_at if match.pattern.given and match.pattern.origin else None
    return Diagnostic(
        pairing.site.consumer.code if isinstance(pairing.site, CallSite) else "FZ101",
        place,
        message,
        [note for note in notes if note],
        cause.suggestions if cause else [],
        RULE.severity,
        [used, *filter(None, [pairing.use.met_at, given_at])],
        [Edit(place, cause.suggestions[0], match.text)] if cause and cause.is_certain and match.pattern.origin else [],
        subject=match.text,
    )


def provenance(tree: Tree) -> str:
    source = f" from {tree.built_from}" if tree.built_from else ""
    return f"model built at {tree.built_at}{source}" if tree.built_at else f"model built{source}" if source else ""


def _consequence(match: Match) -> str:
    pairing = match.pairing
    if match.is_excluded:
        return "the regex keeps nothing out by it, so it selects more than intended"
    if pairing.use.raises:
        return "the script stops here with an error, before it trains"
    live = next((sibling for sibling in pairing.siblings if sibling.hits), None)
    if pairing.argument:
        one, every = pairing.argument.on_one_miss, pairing.argument.on_all_miss
        return (one or every if live else every or one).replace("{sibling}", quoted(live.text) if live else "")
    assert isinstance(pairing.site, NameTest)
    return {
        "freeze": "nothing is frozen or kept trainable by it, so the run trains other parameters than intended",
        "decay": "the parameters that it was meant for get the wrong weight decay",
    }.get(pairing.purpose, "the test gives the same answer for every name, and the script goes on silently")


def _sample(pairing: Pairing) -> str:
    tops = list(dict.fromkeys(".".join(name.split(".")[:2]) for name in pairing.names if name))
    return f"the names here start with {listed(tops, _MOST_SHOWN)}" if tops else "there are no names at all here"


RULE = Rule("FZ101", "dead-pattern", "error", check)
