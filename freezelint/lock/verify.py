"""FZ209: what trains differs from the lock."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator

from freezelint.credentials import masked_arguments
from freezelint.engine.plan import Planner
from freezelint.locations import Location
from freezelint.lock.attempts import OUTSIDE_PATH, Attempt, attempts_for, rehearse, script_of
from freezelint.lock.beginning import Beginning
from freezelint.lock.compare import Difference, compare
from freezelint.lock.entries import Entry, is_inside
from freezelint.lock.file import read_lock
from freezelint.records.findings import Diagnostic, counted


class Verification:
    def __init__(self, locks: list[str], planner: Planner, paths: list[str]) -> None:
        """A locked script is compared if it lies in `paths`, or imports or is given a file that does."""
        self._planner = planner
        self._scripts: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        targets = {*planner.evidence.targets, *paths}
        for lock in locks:
            for entry in read_lock(lock):
                script = script_of(lock, entry)
                folder = os.path.join(os.path.dirname(lock), entry.folder)
                given = {os.path.normpath(os.path.join(folder, word.rpartition("=")[2])) for word in entry.arguments}
                if any(is_inside(script, path) for path in paths) or (
                    planner.arguments is None and not targets.isdisjoint(given | planner.graph.closure(script))
                ):
                    self._scripts[lock, script].append(entry)
        self.remarks: list[str] = []

    def check(self, build: bool) -> Iterator[Diagnostic]:
        attempts = []
        for (lock, script), entries in self._scripts.items():
            if not os.path.isfile(script):
                message = f"{entries[0].script} is locked, and no longer exists"
                notes = ["run `freezelint lock --prune`, and lock the script under its new name if it has one"]
                yield Diagnostic("FZ209", Location.of_line(lock, entries[0].line), message, notes)
            elif not build:
                yield from (_unverified(lock, entry, "--no-build runs no code", []) for entry in entries)
            else:
                attempts += self._locked(attempts_for(self._planner, lock, script, entries))
        same = 0
        for attempt, beginning in zip(attempts, rehearse(self._planner, attempts), strict=True):
            found = list(_judge(attempt, beginning))
            same += not found
            yield from found
        if same:
            self.remarks.append(f"{counted(same, 'locked job')} {'trains' if same == 1 else 'train'} as the lock says")

    def _locked(self, attempts: list[Attempt]) -> list[Attempt]:
        for attempt in attempts:
            if not attempt.locked and (attempt.entry.name or self._planner.arguments is not None):
                self.remarks.append(f"the lock has no entry for `{attempt.entry.command}`; {_relock(attempt)} adds one")
        return [attempt for attempt in attempts if attempt.locked]


def _relock(attempt: Attempt) -> str:
    words = ["freezelint", "lock", os.path.relpath(attempt.script).replace(os.sep, "/")]
    is_given = attempt.entry.arguments and not attempt.entry.name and attempt.entry.folder == "."
    return f"`{shlex.join([*words, '--', *masked_arguments(attempt.planned.job.arguments)] if is_given else words)}`"


def _unverified(lock: str, entry: Entry, reason: str, notes: list[str]) -> Diagnostic:
    message = f"the lock's entry for `{entry.command}` is unverified: {reason}"
    return Diagnostic("FZ002", Location.of_line(lock, entry.line), message, notes, severity="note")


def _judge(attempt: Attempt, beginning: Beginning) -> Iterator[Diagnostic]:
    assert attempt.locked
    found = [] if beginning.doubt else compare(attempt.locked.models, [model for _, model in beginning.models])
    if reason := (OUTSIDE_PATH if attempt.lacks_path and (found or beginning.doubt) else beginning.doubt):
        notes = ["`freezelint run` compares the real job with it"]
        yield _unverified(attempt.lock, attempt.locked, reason, notes)
        return
    entry = Location.of_line(attempt.lock, attempt.locked.line)
    for difference in found:
        place = _cause(difference, beginning) or Location.of_line(attempt.script, 1)
        is_plain = place.path == attempt.script and not attempt.entry.arguments
        message = difference.sentence + ("" if is_plain else f" (in `{attempt.entry.command}`)")
        notes = [
            f"compared with the entry at {entry}",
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
