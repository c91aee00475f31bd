"""Pairs the entries of a lock with the rehearsals that can confirm them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from freezelint.credentials import MASK
from freezelint.engine.plan import Planner
from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.jobs.planned import Planned
from freezelint.launches import is_launch_file
from freezelint.lock.beginning import Beginning
from freezelint.lock.chosen import framework_jobs_in
from freezelint.lock.compare import Difference, compare
from freezelint.lock.entries import ELSEWHERE, Entry, entry_for, is_inside, path_from
from freezelint.lock.hinted import beginning_with_hints
from freezelint.records.job import Job
from freezelint.records.state import State
from freezelint.verdicts.remedy import with_pin_remedy

if TYPE_CHECKING:
    from freezelint.configs.recipe_jobs import FoundJob

OUTSIDE_PATH = (
    f"its arguments name a path outside the project ({ELSEWHERE}), which a lock does not keep; "
    "give the real arguments after `--` or in the settings"
)


@dataclass
class Attempt:
    lock: str
    """The lock's path."""
    entry: Entry
    """As it would be written now, without its models."""
    planned: Planned
    locked: Entry | None = None
    lacks_path: bool = False
    """It is rehearsed without the real folders of a path, so a difference proves nothing."""
    framework_job: "FoundJob | None" = None
    is_gone: bool = False
    """The launch line, config or recipe behind the entry no longer gives this job."""

    @property
    def script(self) -> str:
        return self.planned.job.script


def script_of(lock: str, entry: Entry) -> str:
    return os.path.realpath(os.path.join(os.path.dirname(lock), entry.script))


def is_for_framework(script: str) -> bool:
    """Such a job is listed under its recipe, or else under its launch script."""
    return has_suffix(script, CONFIG_SUFFIXES) or is_launch_file(script)


def file_of(found: "FoundJob") -> str:
    return found.job.recipe or found.job.found_at.path


def own_attempts(planner: Planner, lock: str, script: str) -> list[Attempt]:
    """One for each of its jobs. Jobs that a lock cannot tell apart count once."""
    every = (_of_framework if is_for_framework(script) else _of_script)(planner, lock, script)
    attempts: list[Attempt] = []
    for attempt in every:
        if not attempt.entry.found_in or not any(attempt.entry.is_for_same_job(each.entry) for each in attempts):
            attempts.append(attempt)
    return attempts


def _of_script(planner: Planner, lock: str, script: str) -> list[Attempt]:
    root, attempts = os.path.dirname(lock), []
    plan = [each for each in planner.own_runs(script) if each.is_job or (each.found_at and not each.is_found)]
    for planned in plan:
        job = planned.job
        entry = entry_for(root, script, [_without_unknown(word, job) for word in job.arguments], job.cwd, planned.name)
        if planned.is_found and planned.found_at:
            entry.found_in = _found_in(root, planned.found_at.path)
            rivals = [other.job for other in plan if other.job.arguments == job.arguments]
            variables = [each for each in _variables(job) if not all(each in _variables(other) for other in rivals)]
            entry.variables = entry_for(root, script, variables, job.cwd).arguments
        attempts.append(Attempt(lock, entry, planned))
    return attempts


def _of_framework(planner: Planner, lock: str, script: str) -> list[Attempt]:
    root, attempts = os.path.dirname(lock), []
    for found in framework_jobs_in(planner, [script]):
        if file_of(found) == script:
            command = [*found.job.command.split(), *found.job.arguments] if found.document else []
            entry = replace(entry_for(root, script, command, root), found_in=_found_in(root, found.job.found_at.path))
            planned = Planned(planner.job(script), is_asked_for=script in planner.named_files, is_found=True)
            attempts.append(Attempt(lock, entry, planned, framework_job=found))
    return attempts


def _found_in(root: str, path: str) -> str:
    return path_from(root, path) if is_inside(path, root) else "."


def _without_unknown(word: str, job: Job) -> str:
    """What only a shell could work out may be anything in the real job."""
    for expression in sorted(job.unknown, key=len, reverse=True):
        word = word.replace(expression, MASK)
    return word


def _variables(job: Job) -> list[str]:
    named = [f"{name}={_without_unknown(value, job)}" for name, value in sorted(job.environment.items())]
    return [*named, *([f"-c={job.code}"] if job.code else [])]


def attempts_for(planner: Planner, lock: str, script: str, entries: list[Entry], updates: bool) -> list[Attempt]:
    """The script's own attempts, then one for each of its other entries, unless the command line gives arguments.

    An entry that was written for given arguments is compared under just those. Only where the lock `updates` may a
    launch line with the same arguments, and variables of its own, take it over.
    """
    attempts, others = own_attempts(planner, lock, script), list(entries)

    def pair(is_same: Callable[[Entry, Entry], bool]) -> None:
        for attempt in (each for each in attempts if each.locked is None):
            fitting = (entry for entry in others if is_same(attempt.entry, entry))
            attempt.locked = max(fitting, key=lambda entry: _likeness(attempt.entry, entry), default=None)
            others[:] = [entry for entry in others if entry is not attempt.locked]

    # A set of arguments is known by its name, and a renamed one by its arguments. For a launch line it is the reverse.
    pair(lambda entry, other: entry.name != "" and entry.name == other.name)
    pair(lambda entry, other: entry.is_for_same_job(replace(other, name="")) and _may_take(entry, other, updates))
    pair(lambda entry, other: entry.found_in != "" and entry.found_in == other.found_in)
    if is_for_framework(script):
        pair(lambda entry, other: True)
    if planner.arguments is not None:
        return attempts
    is_named = script in planner.named or any(attempt.entry.name for attempt in attempts)
    for entry in others:
        cwd = os.path.normpath(os.path.join(os.path.dirname(lock), entry.folder))
        job = replace(planner.job(script), arguments=entry.arguments, cwd=cwd)
        planned = Planned(job, f"the arguments of `{entry.label}`", is_named=is_named)
        bare = replace(entry, models=[], recipe=None)
        attempts.append(Attempt(lock, bare, planned, entry, entry.names_outside_path, is_gone=bool(entry.found_in)))
    return attempts


def _may_take(entry: Entry, locked: Entry, updates: bool) -> bool:
    return updates or not entry.found_in or bool(locked.found_in)


def _likeness(entry: Entry, other: Entry) -> int:
    return len({*entry.arguments, *entry.variables} & {*other.arguments, *other.variables})


def rehearse(planner: Planner, attempts: list[Attempt]) -> list[Beginning]:
    """Runs that the check has made already are not made again."""
    of_scripts = [each for each in attempts if not each.framework_job and not each.is_gone]
    planner.locked += [each.planned.job for each in of_scripts if each.locked and not each.lacks_path]
    made = list(planner.jobs.values())
    planner.run([each.planned for each in of_scripts if each.planned.job not in made and not _obstacle(each)])
    return [_beginning(planner, attempt) for attempt in attempts]


def _beginning(planner: Planner, attempt: Attempt) -> Beginning:
    if obstacle := _obstacle(attempt):
        return Beginning(State(), [], obstacle)
    if attempt.framework_job:
        from freezelint.lock.recipes import read_recipe

        reading = read_recipe(attempt.framework_job, planner)
        return Beginning(State(), [], with_pin_remedy(reading.doubt) if reading.doubt else None, reading.hint, reading)
    run = next((run for run, job in planner.jobs.items() if job == attempt.planned.job), None)
    if run is None:
        return Beginning(State(), [], planner.evidence.not_run)
    return beginning_with_hints(planner, attempt.planned, run.trace)


def _obstacle(attempt: Attempt) -> str | None:
    if not os.path.isfile(attempt.script):
        return "there is no such file"
    if attempt.is_gone:
        return f"{attempt.entry.found_in} no longer gives this job"
    return None if os.path.isdir(attempt.planned.job.cwd) else f"its folder {attempt.entry.folder} no longer exists"


def differences_of(attempt: Attempt, beginning: Beginning) -> list[Difference]:
    if attempt.locked is None or beginning.doubt:
        return []
    if attempt.locked.recipe and beginning.recipe:
        from freezelint.lock.recipes import compare_recipe

        return compare_recipe(attempt.locked.recipe, beginning.recipe)
    return compare(attempt.locked.models, [model for _, model in beginning.models])


def why_incomparable(attempt: Attempt, beginning: Beginning, differs: bool) -> str | None:
    """Why the rehearsal cannot confirm or replace the attempt's entry."""
    if attempt.lacks_path and not attempt.is_gone and (differs or beginning.doubt):
        return OUTSIDE_PATH
    if differs and beginning.hint and attempt.locked and not attempt.locked.hint:
        return f"it was locked with the job's own model, and here only the hint {beginning.hint} can be built"
    return beginning.doubt
