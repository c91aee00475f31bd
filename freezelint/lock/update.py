"""`freezelint lock`: rehearses scripts and writes down what trains."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace

from freezelint.credentials import masked_arguments
from freezelint.engine.plan import Planner
from freezelint.errors import UsageError
from freezelint.files.source import is_test_file
from freezelint.lock import NAME, find_lock, locks_over
from freezelint.lock.attempts import (
    Attempt,
    attempts_for,
    differences_of,
    file_of,
    rehearse,
    script_of,
    why_incomparable,
)
from freezelint.lock.beginning import Beginning
from freezelint.lock.chosen import framework_jobs_in, no_job_in, not_read_by, script_jobs_in
from freezelint.lock.entries import Entry, LockedRecipe, is_inside
from freezelint.lock.file import editing, read_lock, totals
from freezelint.lock.parts import lock_model
from freezelint.records.findings import counted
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
        self._planner, self._prune, self._paths = planner, prune, paths
        self._entries: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        self._locks = locks_over(planner.settings.root, [*planner.evidence.targets, *planner.named_files])
        configured = set(map(planner.settings.absolute, planner.settings.scripts))
        scripts = [
            script
            for script in planner.evidence.targets
            if script in planner.named or script in configured or self._may_train(script)
        ]
        self._in_focus = [] if planner.settings.root in paths else script_jobs_in(planner, paths)
        """The jobs of the configs and launch scripts among the paths."""
        scripts += self._further_files(scripts)
        for lock in self._locks:
            for entry in read_lock(lock):
                script = script_of(lock, entry)
                if script in scripts or self._is_in_paths(script) or self._is_found_in_paths(lock, entry):
                    self._entries[lock, script].append(entry)
        for script in scripts:
            self._entries.setdefault((self._lock_for(script), script), [])
        self._written: dict[str, list[Entry]] = defaultdict(list)
        self._dropped: dict[str, list[Entry]] = defaultdict(list)

    def _further_files(self, scripts: list[str]) -> list[str]:
        """The scripts that the paths launch or configure, and the recipes of frameworks."""
        planner = self._planner
        found = framework_jobs_in(planner, self._paths) if planner.arguments is None else []
        plan = [*self._in_focus, *(planner.finder.runs_of(scripts) if found else ())]
        found = not_read_by(planner, plan, found)
        if planner.named_files and not found and not self._in_focus:
            raise UsageError(no_job_in(planner.named_files[0]))
        return [*(planned.job.script for planned in self._in_focus), *map(file_of, found)]

    def _is_in_paths(self, file: str) -> bool:
        return any(is_inside(file, path) for path in self._paths)

    def _is_found_in_paths(self, lock: str, entry: Entry) -> bool:
        return bool(entry.found_in) and self._is_in_paths(os.path.join(os.path.dirname(lock), entry.found_in))

    def _is_wanted(self, attempt: Attempt, has_entries: bool) -> bool:
        if not self._is_in_paths(attempt.script):
            is_in_focus = any(planned.job == attempt.planned.job for planned in self._in_focus)
            return is_in_focus or self._is_found_in_paths(attempt.lock, attempt.entry)
        # A script that is locked with arguments gets no entry without them, unless that is asked for.
        is_known = attempt.locked or attempt.entry.name or attempt.entry.found_in
        return bool(is_known) or not has_entries or attempt.script in self._planner.named

    def _may_train(self, script: str) -> bool:
        graph = self._planner.graph
        if is_test_file(script) or not (graph.is_script(script) or script in self._planner.launches.by_script):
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
            for attempt in attempts_for(self._planner, lock, script, entries, updates=True):
                if not self._is_wanted(attempt, bool(entries)):
                    continue
                if attempt.locked and self._prune and _is_obsolete(attempt):
                    self._dropped[lock].append(attempt.locked)
                    outcomes.append(Outcome(attempt.locked.label, "dropped", "its script, set or job is gone"))
                else:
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

    def _take(self, attempt: Attempt, beginning: Beginning) -> Outcome | None:
        before, command = attempt.locked, attempt.entry.label
        is_named = attempt.planned.is_asked_for if attempt.entry.found_in else attempt.script in self._planner.named
        is_asked_for = bool(before or attempt.entry.name or is_named)
        if not is_asked_for and not attempt.entry.found_in and not self._trains(attempt.script, beginning):
            return None
        found = differences_of(attempt, beginning)
        if reason := why_incomparable(attempt, beginning, bool(found)):
            reason += "; --prune drops its entry" if attempt.is_gone or not os.path.isfile(attempt.script) else ""
            has_others = self._planner.arguments is None and bool(self._entries[attempt.lock, attempt.script])
            is_failure = bool(before or attempt.entry.name) or (is_asked_for and not has_others)
            return Outcome(command, "kept" if before else "not locked", reason, is_failure=is_failure)
        entry = self._new_entry(attempt, beginning, bool(found))
        if before:
            self._dropped[attempt.lock].append(before)
        self._written[attempt.lock].append(entry)
        verdict = "locked" if not before else "unchanged" if entry == before else "updated"
        detail = _summary_of(entry.recipe) if entry.recipe else totals(entry.models)
        changes = [*(each.sentence for each in found), *dict.fromkeys(each.upgrades for each in found if each.upgrades)]
        return Outcome(command, verdict, detail + f", with the hint {entry.hint}" * bool(entry.hint), changes)

    def _trains(self, script: str, beginning: Beginning) -> bool:
        """Among the scripts that were merely found, those that only use a model are left out."""
        has_trained = any(start.has_begun or start.optimizers for start, _ in beginning.models)
        return bool(has_trained or beginning.state.changes or self._planner.graph.outline(script).changes_training)

    def _new_entry(self, attempt: Attempt, beginning: Beginning, differs: bool) -> Entry:
        entry = replace(
            attempt.entry,
            # The rehearsal may have shown more of the arguments to be credentials.
            arguments=masked_arguments(attempt.entry.arguments),
            models=[lock_model(model) for _, model in beginning.models],
            recipe=beginning.recipe.as_locked() if beginning.recipe else None,
            hint=beginning.hint,
        )
        before = attempt.locked
        if before and self._planner.arguments is not None:
            entry.name, entry.found_in = entry.name or before.name, before.found_in
        if before and not differs and entry.models == before.models:
            # Neither another version of a library nor a colleague who has only the hint is a change.
            entry.models, entry.recipe, entry.hint = before.models, before.recipe, before.hint and entry.hint
        return entry


def _is_obsolete(attempt: Attempt) -> bool:
    is_of_a_lost_set = bool(attempt.entry.name and not attempt.planned.name)
    return attempt.is_gone or is_of_a_lost_set or not os.path.isfile(attempt.script)


def _summary_of(recipe: LockedRecipe) -> str:
    selections = [f"{key} selects {counted(len(names), 'name')}" for key, names in recipe.selects.items()]
    return ", ".join([recipe.model, *selections, counted(len(recipe.settings), "setting")])
