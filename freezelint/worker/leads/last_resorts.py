"""Leads into code that no option leads to."""

import ast
from collections.abc import Iterator
from typing import Any

from freezelint.locations import Location
from freezelint.probes.facts import callees
from freezelint.records.certainty import Doubt
from freezelint.records.forcing import HELD_KEYS, IDLE_METHODS, LATER_STEPS, OTHER_CHECKPOINT, forcing_key, is_forced
from freezelint.worker.leads.idle_methods import idle_holder_of
from freezelint.worker.leads.survey import Survey, lies_in
from freezelint.worker.tolerance.branches import waits_for_later_step
from freezelint.worker.tolerance.standin import guesses


def follow_later_steps(survey: Survey) -> dict[str, Doubt]:
    """Returns the reason for the sites in a training loop that have no better one."""
    later = []
    for path, place in sorted(survey.stage.training_loops):
        loop = survey.files[path].statements[place]
        behind = [key for key in survey.holders.behind(survey.files[path], [loop]) if key not in survey.reached]
        later += behind
    waits = any(map(waits_for_later_step, _branches_run(survey)))
    detours = dict.fromkeys(later, Doubt("only a later step of training gets here"))
    if later and waits and LATER_STEPS not in survey.stage.job.variant.overrides:
        survey.trace.leads.append(survey.forced({LATER_STEPS: True}, "later steps of training", later))
    return detours


def _branches_run(survey: Survey) -> Iterator[ast.If | ast.IfExp]:
    return filter(None, (survey.files[path].branches.get(place) for path, place in survey.decisions))


def follow_idle_methods(survey: Survey) -> None:
    if survey.stage.job.alone or is_forced(survey.stage.job.variant):
        return
    called = {callee[-1] for file in survey.files.values() for callee in callees(file)}
    idle = {
        key: holder
        for key, (path, site) in survey.open_sites.items()
        if key not in survey.reached
        and (holder := idle_holder_of(survey.stage, path, site))
        # A method has its object, whereas a function that something calls may be handed only a part of the model.
        and (holder[0] != path or holder[1] not in called)
    }
    if idle:
        holders = [list(holder) for holder in dict.fromkeys(map(tuple, idle.values()))]
        survey.trace.leads.append(survey.forced({IDLE_METHODS: holders}, "its unused functions called", list(idle)))


def follow_handlers(survey: Survey) -> None:
    for path, place in sorted(survey.attempts):
        attempt: Any = survey.files[path].statements[place]
        if near := [
            key
            for key in survey.holders.near(survey.files[path], attempt.handlers[0].body)
            if key not in survey.reached
        ]:
            label = f"an error in the `try` at {Location.of_line(path, attempt.lineno)}"
            survey.trace.leads.append(survey.forced({forcing_key(path, place): True}, label, near))
    for key, (path, site) in survey.open_sites.items():
        for attempt in survey.files[path].tries:
            if lies_in(attempt.handlers, site):
                survey.trace.detours[key] = Doubt("it lies in an `except` block that no error led to")
            elif lies_in(attempt.body, site) and any(lies_in(attempt.handlers, each) for each in survey.met_in(path)):
                start = Location.of_line(path, attempt.lineno)
                survey.trace.detours.setdefault(key, Doubt(f"an error leads from the `try` at {start} to its handler"))


def follow_other_guesses(survey: Survey) -> None:
    """A factory that tells architectures apart by a checkpoint's keys may have been sent the wrong way."""
    if guesses.asked_for_key and not is_forced(survey.stage.job.variant):
        label = "a checkpoint that has the keys looked for"
        survey.trace.leads.append(survey.forced({HELD_KEYS: True}, label, list(survey.open_sites)))


def follow_other_checkpoints(survey: Survey) -> None:
    """A file that builds either of two architectures from a checkpoint may have sites for the other."""
    name, builders = survey.stage.other_checkpoint, survey.stage.instances
    towards = [
        key
        for key, (path, site) in survey.open_sites.items()
        if key not in survey.reached
        and builders.keys() & site.scope[:1]
        and "ModifiedResNet" in survey.files[path].source.text
    ]
    if name and towards and not is_forced(survey.stage.job.variant):
        survey.trace.leads.append(survey.forced({OTHER_CHECKPOINT: name}, f"the checkpoint {name}", towards))
