"""FZ209: what trains differs from the lock."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator

from freezelint.credentials import masked_arguments
from freezelint.engine.plan import Planner
from freezelint.locations import Location
from freezelint.lock.attempts import Attempt, attempts_for, differences_of, rehearse, script_of, why_incomparable
from freezelint.lock.beginning import Beginning, beginning_of
from freezelint.lock.compare import Difference
from freezelint.lock.entries import Entry, is_inside
from freezelint.lock.file import read_lock
from freezelint.records.findings import Diagnostic, counted


class Verification:
    def __init__(self, locks: list[str], planner: Planner, paths: list[str]) -> None:
        """A locked script is compared if it lies in `paths`, or imports or is given a file that does."""
        self._planner = planner
        self._scripts: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        self._wanted: list[Entry] = []
        targets = {*planner.evidence.targets, *paths}
        for lock in locks:
            for entry in read_lock(lock):
                script = script_of(lock, entry)
                folder = os.path.join(os.path.dirname(lock), entry.folder)
                given = {os.path.normpath(os.path.join(folder, word.rpartition("=")[2])) for word in entry.arguments}
                files = [script, *([os.path.join(os.path.dirname(lock), entry.found_in)] if entry.found_in else [])]
                imported = set() if entry.recipe else planner.graph.closure(script)
                if any(is_inside(file, path) for file in files for path in paths) or (
                    planner.arguments is None and not targets.isdisjoint(given | imported)
                ):
                    self._wanted.append(entry)
                self._scripts[lock, script].append(entry)
        self.remarks: list[str] = []

    def check(self, build: bool) -> Iterator[Diagnostic]:
        attempts = []
        for (lock, script), every in self._scripts.items():
            entries = [entry for entry in every if self._is_wanted(entry)]
            if not entries:
                continue
            if not os.path.isfile(script):
                message = f"{entries[0].script} is locked, and no longer exists"
                notes = ["run `freezelint lock --prune`, and lock the script under its new name if it has one"]
                yield Diagnostic("FZ209", Location.of_line(lock, entries[0].line), message, notes)
            elif not build:
                yield from (_unverified(lock, entry, "--no-build runs no code", []) for entry in entries)
            else:
                attempts += self._locked(attempts_for(self._planner, lock, script, every, updates=False), every)
        same = 0
        for attempt, beginning in zip(attempts, rehearse(self._planner, attempts), strict=True):
            found = list(_judge(attempt, beginning))
            same += not found
            yield from found
        if same:
            self.remarks.append(f"{counted(same, 'locked job')} {'trains' if same == 1 else 'train'} as the lock says")

    def _is_wanted(self, entry: Entry) -> bool:
        return any(entry is each for each in self._wanted)

    def _locked(self, attempts: list[Attempt], entries: list[Entry]) -> list[Attempt]:
        unlocked = [each for each in attempts if not each.locked and not any(map(each.entry.is_for_same_job, entries))]
        for attempt in unlocked:
            if attempt.entry.name or self._planner.arguments is not None:
                self.remarks.append(f"the lock has no entry for `{attempt.entry.command}`; {_relock(attempt)} adds one")
        found = [each for each in unlocked if each.entry.found_in and self._can_be_locked(each)]
        if found:
            jobs = f"{counted(len(found), 'job')} of {found[0].entry.script}"
            self.remarks.append(f"the lock has no entry for {jobs}; `freezelint lock` adds what it lacks")
        return [attempt for attempt in attempts if attempt.locked and self._is_wanted(attempt.locked)]

    def _can_be_locked(self, attempt: Attempt) -> bool:
        trace = None if attempt.framework_job else self._planner.trace(attempt.planned)
        return trace is not None and not beginning_of(trace).doubt


def _relock(attempt: Attempt) -> str:
    words = ["freezelint", "lock", os.path.relpath(attempt.script).replace(os.sep, "/")]
    entry = attempt.entry
    is_given = entry.arguments and not entry.name and not entry.found_in and entry.folder == "."
    return f"`{shlex.join([*words, '--', *masked_arguments(attempt.planned.job.arguments)] if is_given else words)}`"


def _unverified(lock: str, entry: Entry, reason: str, notes: list[str]) -> Diagnostic:
    message = f"the lock's entry for `{entry.label}` is unverified: {reason}"
    return Diagnostic("FZ002", Location.of_line(lock, entry.line), message, notes, severity="note")


def _judge(attempt: Attempt, beginning: Beginning) -> Iterator[Diagnostic]:
    assert attempt.locked
    found = differences_of(attempt, beginning)
    if reason := why_incomparable(attempt, beginning, bool(found)):
        notes = [] if attempt.locked.recipe else ["`freezelint run` compares the real job with it"]
        notes = ["`freezelint lock --prune` drops the entry"] if attempt.is_gone else notes
        yield _unverified(attempt.lock, attempt.locked, reason, notes)
        return
    if found and attempt.locked.hint and not beginning.hint:
        reason = f"it was locked with the hint {attempt.locked.hint}, and the job's own model differs"
        yield _unverified(attempt.lock, attempt.locked, reason, [f"to settle it, run {_relock(attempt)}"])
        return
    entry = Location.of_line(attempt.lock, attempt.locked.line)
    for difference in found:
        place = difference.place or _cause(difference, beginning) or Location.of_line(attempt.script, 1)
        is_plain = place.path == attempt.script and not attempt.entry.arguments and not attempt.entry.variables
        message = difference.sentence + ("" if is_plain else f" (in `{attempt.entry.label}`)")
        notes = [
            f"compared with the entry at {entry}",
            *filter(None, [difference.upgrades]),
            f"if this is intended, run {_relock(attempt)} and commit the lock",
        ]
        yield Diagnostic("FZ209", place, message, notes)


def _cause(difference: Difference, beginning: Beginning) -> Location | None:
    """The line that decided these tensors. Where none touched them, the last one to decide any of their model's."""
    model = difference.model
    if model is None:
        return None
    own = [model.parameters[str(tensor.identity)] for tensor in difference.tensors]
    for parameters in (own, list(model.parameters.values())):
        if added := next((each.added_at for each in own if each.added_at and not each.changes), None):
            return added
        if changes := [each.changes[-1] for each in parameters if each.changes]:
            return beginning.state.changes[max(changes)].place
    return model.tree.built_at
