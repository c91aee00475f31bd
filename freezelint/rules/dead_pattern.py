"""FZ101: a pattern that matches nothing in a model whose names are certain."""

import os

from freezelint.files.catalogue import consumers
from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.records.findings import Diagnostic, Edit, listed, quoted
from freezelint.records.sites import CallSite, NameTest
from freezelint.records.tree import Tree
from freezelint.verdicts.evidence import Evidence
from freezelint.verdicts.explain import explain
from freezelint.verdicts.match import Meeting, Trial

_MOST_SHOWN = 6


def diagnose(evidence: Evidence, trial: Trial) -> Diagnostic:
    meeting = trial.meeting
    cause = explain(trial, evidence.text(trial.location))
    message = f"{meeting.noun} {quoted(trial.text)} matches nothing in {meeting.tree.model}{meeting.run.condition}"
    place, used = trial.location, meeting.location
    is_beside = used.span.line <= place.span.line <= used.span.end_line or has_suffix(used.path, CONFIG_SUFFIXES)
    if place.path != used.path or not is_beside:
        message += f" (used at {used})"
    decays = meeting.run.trace.decays
    is_without_decay = meeting.purpose == "decay" and bool(decays) and not any(decays)
    idle = "the weight decay is 0" if is_without_decay else meeting.use.options.get("idle")
    notes = [
        _consequence(trial),
        f"{idle}, so this has no effect yet" if idle else "",
        provenance(meeting.tree).replace(f" from {evidence.root}{os.sep}", " from "),
    ]
    notes.append("the pattern was given in the script's arguments" if trial.pattern.given else "")
    notes.append(cause.note if cause else _sample(meeting))
    return Diagnostic(
        consumers()[meeting.site.consumer].code if isinstance(meeting.site, CallSite) else "FZ101",
        place,
        message,
        [note for note in notes if note],
        cause.suggestions if cause else [],
        "warning" if idle else "error",
        [used, *filter(None, [meeting.use.met_at])],
        [Edit(place, cause.suggestions[0], trial.text)] if cause and cause.is_certain and trial.pattern.origin else [],
    )


def provenance(tree: Tree) -> str:
    source = f" from {tree.built_from}" if tree.built_from else ""
    return f"model built at {tree.built_at}{source}" if tree.built_at else f"model built{source}" if source else ""


def _consequence(trial: Trial) -> str:
    meeting = trial.meeting
    live = next((sibling for sibling in meeting.siblings if sibling.hits), None)
    if meeting.argument:
        one, every = meeting.argument.on_one_miss, meeting.argument.on_all_miss
        return (one or every if live else every or one).replace("{sibling}", quoted(live.text) if live else "")
    assert isinstance(meeting.site, NameTest)
    return {
        "freeze": "nothing is frozen or kept trainable by it, so the run trains other parameters than intended",
        "decay": "the parameters that it was meant for get the wrong weight decay",
    }.get(meeting.purpose, "the test gives the same answer for every name, and the script goes on silently")


def _sample(meeting: Meeting) -> str:
    tops = list(dict.fromkeys(".".join(name.split(".")[:2]) for name in meeting.names if name))
    return f"the names here start with {listed(tops, _MOST_SHOWN)}" if tops else "there are no names at all here"
