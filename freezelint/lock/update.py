"""`freezelint lock`: rehearses scripts and writes down what trains."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace

from freezelint.credentials import masked_arguments
from freezelint.engine.plan import Planner
from freezelint.errors import UsageError
from freezelint.files.source import is_test_file
from freezelint.lock import NAME, find_lock, locks_over
from freezelint.lock.attempts import OUTSIDE_PATH, Attempt, attempts_for, rehearse, script_of
from freezelint.lock.beginning import Beginning
from freezelint.lock.compare import compare
from freezelint.lock.entries import Entry, is_inside
from freezelint.lock.file import editing, read_lock, totals
from freezelint.lock.parts import lock_model
from freezelint.records.job import MODEL_LIBRARIES


@dataclass
class Outcome:
    command: str
    verdict: str
    """locked, updated, unchanged or dropped; `kept` or `not locked` for what could not be verified."""
    detail: str
    changes: list[str] = field(default_factory=list)
    is_failure: bool = False

    @property
    def is_settled(self) -> bool:
        return self.verdict not in ("kept", "not locked")


class Update:
    def __init__(self, planner: Planner, paths: list[str], prune: bool) -> None:
        self._planner, self._prune = planner, prune
        self._entries: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        self._locks = locks_over(planner.settings.root, planner.evidence.targets)
        for lock in self._locks:
            for entry in read_lock(lock):
                if any(is_inside(script_of(lock, entry), path) for path in paths):
                    self._entries[lock, script_of(lock, entry)].append(entry)
        configured = set(map(planner.settings.absolute, planner.settings.scripts))
        for script in planner.evidence.targets:
            if script in planner.named or script in configured or self._may_train(script):
                self._entries.setdefault((self._lock_for(script), script), [])
        self._written: dict[str, list[Entry]] = defaultdict(list)
        self._dropped: dict[str, list[Entry]] = defaultdict(list)

    def _may_train(self, script: str) -> bool:
        graph = self._planner.graph
        if is_test_file(script) or not graph.is_script(script):
            return False
        imports = (module for path in graph.closure(script) for module, *_ in graph.outline(path).imports)
        is_in_project = is_inside(script, self._planner.settings.root)
        return is_in_project and any(module.partition(".")[0] in MODEL_LIBRARIES for module in imports)

    def _lock_for(self, script: str) -> str:
        root = self._planner.settings.root
        if not is_inside(script, root):
            raise UsageError(f"{script} lies outside the project at {root}")
        return find_lock(os.path.dirname(script)) or os.path.join(root, NAME)

    def run(self) -> list[Outcome]:
        outcomes, attempts = [], []
        for (lock, script), entries in self._entries.items():
            possible = attempts_for(self._planner, lock, script, entries)
            for attempt in possible:
                if attempt.locked and self._prune and self._is_obsolete(attempt, script):
                    self._dropped[lock].append(attempt.locked)
                    outcomes.append(Outcome(attempt.locked.command, "dropped", "its script or its set is gone"))
                # A script that is locked with arguments gets no entry without them, unless that is asked for.
                elif attempt.locked or not entries or attempt.entry.name or script in self._planner.named:
                    attempts.append(attempt)
        for attempt, beginning in zip(attempts, rehearse(self._planner, attempts), strict=True):
            if outcome := self._take(attempt, beginning):
                outcomes.append(outcome)
        # After a fault of freezelint's own, a trace may be incomplete without showing it.
        if self._planner.rehearser.faults:
            return []
        # A lock in which nothing else changes may still hold a credential to remove.
        for lock in dict.fromkeys([*self._written, *self._dropped, *self._locks]):
            with editing(lock) as entries:
                replaced = [*self._dropped[lock], *self._written[lock]]
                entries[:] = [entry for entry in entries if not any(map(entry.is_for_same_job, replaced))]
                entries += self._written[lock]
        return outcomes

    def _is_obsolete(self, attempt: Attempt, script: str) -> bool:
        return not os.path.isfile(script) or bool(attempt.entry.name and not attempt.planned.name)

    def _take(self, attempt: Attempt, beginning: Beginning) -> Outcome | None:
        before, command = attempt.locked, attempt.entry.command
        is_asked_for = bool(before or attempt.entry.name or attempt.script in self._planner.named)
        # Among the scripts that were merely found, those that only use a model are left out.
        trains = beginning.state.changes or any(start.has_begun or start.optimizers for start, _ in beginning.models)
        if not is_asked_for and not trains and not self._planner.graph.outline(attempt.script).changes_training:
            return None
        models = [model for _, model in beginning.models]
        changes = [found.sentence for found in compare(before.models, models)] if before and not beginning.doubt else []
        if reason := (OUTSIDE_PATH if attempt.lacks_path and (changes or beginning.doubt) else beginning.doubt):
            reason += "" if os.path.isfile(attempt.script) else "; --prune drops its entry"
            has_others = self._planner.arguments is None and bool(self._entries[attempt.lock, attempt.script])
            is_failure = bool(before or attempt.entry.name) or (is_asked_for and not has_others)
            return Outcome(command, "kept" if before else "not locked", reason, is_failure=is_failure)
        # The rehearsal may have shown more of the arguments to be credentials.
        arguments = masked_arguments(attempt.entry.arguments)
        entry = replace(attempt.entry, arguments=arguments, models=list(map(lock_model, models)))
        if before:
            entry.name = entry.name or (before.name if self._planner.arguments is not None else "")
            self._dropped[attempt.lock].append(before)
        self._written[attempt.lock].append(entry)
        verdict = "locked" if not before else "unchanged" if entry == before else "updated"
        return Outcome(command, verdict, totals(entry.models), changes)
