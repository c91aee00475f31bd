"""Pairs the entries of a lock with the rehearsals that can confirm them."""

import os
from dataclasses import dataclass, replace

from freezelint.engine.plan import Planner
from freezelint.jobs.planned import Planned
from freezelint.lock.beginning import Beginning, beginning_of
from freezelint.lock.entries import ELSEWHERE, Entry, entry_for
from freezelint.records.state import State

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

    @property
    def script(self) -> str:
        return self.planned.job.script


def script_of(lock: str, entry: Entry) -> str:
    return os.path.realpath(os.path.join(os.path.dirname(lock), entry.script))


def own_attempts(planner: Planner, lock: str, script: str) -> list[Attempt]:
    """With the arguments of the command line, else each set in the settings, else none."""
    root = os.path.dirname(lock)
    return [
        Attempt(lock, entry_for(root, script, planned.job.arguments, planned.job.cwd, planned.name), planned)
        for planned in planner.own_runs(script)
    ]


def attempts_for(planner: Planner, lock: str, script: str, entries: list[Entry]) -> list[Attempt]:
    """The script's own attempts, then one for each of its other entries, unless the command line gives arguments."""
    attempts, others = own_attempts(planner, lock, script), list(entries)
    # A set of arguments is known by its name, and a renamed one by its arguments.
    for is_same in (_has_same_name, Entry.has_same_arguments):
        for attempt in attempts:
            if attempt.locked is None:
                attempt.locked = next((entry for entry in others if is_same(attempt.entry, entry)), None)
                others = [entry for entry in others if entry is not attempt.locked]
    if planner.arguments is not None:
        return attempts
    for entry in others:
        cwd = os.path.normpath(os.path.join(os.path.dirname(lock), entry.folder))
        job = replace(planner.job(script), arguments=entry.arguments, cwd=cwd)
        label = f"the arguments of `{entry.command}`"
        planned = Planned(job, label, is_named=attempts[0].planned.is_named)
        attempts.append(Attempt(lock, replace(entry, models=[]), planned, entry, entry.names_outside_path))
    return attempts


def _has_same_name(entry: Entry, other: Entry) -> bool:
    return entry.name != "" and entry.name == other.name


def rehearse(planner: Planner, attempts: list[Attempt]) -> list[Beginning]:
    """Runs that the check has made already are not made again."""
    planner.locked += [each.planned.job for each in attempts if each.locked and not each.lacks_path]
    made = list(planner.jobs.values())
    planner.run([each.planned for each in attempts if each.planned.job not in made and not _obstacle(each)])
    found = []
    for attempt in attempts:
        run = next((run for run, job in planner.jobs.items() if job == attempt.planned.job), None)
        reason = _obstacle(attempt) or planner.evidence.not_run
        found.append(beginning_of(run.trace) if run else Beginning(State(), [], reason))
    return found


def _obstacle(attempt: Attempt) -> str | None:
    if not os.path.isfile(attempt.script):
        return "there is no such file"
    return None if os.path.isdir(attempt.planned.job.cwd) else f"its folder {attempt.entry.folder} no longer exists"
