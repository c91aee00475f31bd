"""What a rehearsal left open, and the leads that are written down towards it."""

import ast
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from freezelint.records.certainty import Cause, Doubt
from freezelint.records.forcing import CONSTANT, MIXED, NAMED_MODEL, forcing_key
from freezelint.records.sites import Site
from freezelint.records.trace import Lead, Variant, joined_labels, site_id
from freezelint.worker.leads.holders import Distances, Holders
from freezelint.worker.leads.sibling_configs import by_other_config
from freezelint.worker.leads.steering import Changes, Steering
from freezelint.worker.options import Option
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.branches import condition_of
from freezelint.worker.tolerance.execution import Director

_NAMES_MODEL = re.compile(r"(model|arch|backbone|net|network)([._](name|type|kind|arch|class))?$", re.IGNORECASE)
FAR = 8
"""A distance beyond that of any site behind a branch."""
Imports = list[list[str]]


def lies_in(code: Sequence[ast.stmt | ast.expr | ast.ExceptHandler], site: Site) -> bool:
    return any(node.lineno <= site.span.line <= (node.end_lineno or 0) for node in code)


class Survey:
    def __init__(self, stage: Stage, director: Director) -> None:
        self.stage, self.decisions, self.attempts = stage, director.decisions, director.attempts
        self.empty_loops = [loop for loop, had_turn in director.entered.items() if not had_turn]
        self.files = stage.program.files
        self.trace = stage.recorder.witness.trace
        met: list[Any] = [*self.trace.uses, *self.trace.paths]
        settled = {site_id(use.path, use.site) for use in met if not use.doubt} | set(self.trace.dismissed)
        self.reached = stage.recorder.witness.reached
        self.blockers = {each.doubt for each in (*self.trace.stalls, *met) if each.doubt}
        self.blocking = {doubt.subject for doubt in self.blockers}
        enrolled = {
            site_id(path, site.key): (path, site) for path, site in stage.recorder.enrolled if isinstance(site, Site)
        }
        self.open_sites: dict[str, tuple[str, Site]] = {
            key: entry for key, entry in enrolled.items() if key not in settled
        }
        self._met: dict[str, list[Site]] = {}
        for key, (path, site) in enrolled.items():
            if key in self.reached:
                self._met.setdefault(path, []).append(site)
        self.steering = Steering(stage, self.blockers)
        self.holders = Holders(self.files, self.open_sites)
        self._detour_distances: Distances = {}

    def met_in(self, path: str) -> list[Site]:
        return self._met.get(path, [])

    def has_entered(self, path: str, site: Site) -> bool:
        """Whether the run got to another site of its function, so that no branch in another file kept it away."""
        return any(each.scope == site.scope for each in self.met_in(path))

    def note_detour(self, key: str, doubt: Doubt, distance: int) -> None:
        """Calls are followed by name, so a far branch may have nothing to do with the site."""
        if distance == 0 or distance < self._detour_distances.get(key, FAR):
            self._detour_distances[key], self.trace.detours[key] = distance, doubt

    def as_hint(self) -> Doubt | None:
        """How a user would ask for this very run, if arguments or one setting can."""
        known, variant = self.stage.options.known, self.stage.job.variant
        names = [name for name in variant.overrides if name != MIXED]
        if self.stage.job.alone or not known.keys() >= set(names):
            return None
        if not names:
            return Doubt("", Cause.ARGUMENTS, shlex.join(self.stage.program.arguments)) if variant.arguments else None
        hint = detour("", [(known[name], variant.overrides[name]) for name in names])
        return hint if hint.subject else None

    def lead(
        self, changes: Changes, towards: Distances, changes_model: bool = False, imports: Imports | None = None
    ) -> None:
        base = self.stage.job.variant
        changes = by_other_config(self.stage, changes) or changes
        overrides = {**base.overrides, **{name: value for name, (_, value) in changes.items()}}
        label = base.label
        for name, (option, value) in changes.items():
            kept = label.replace(option.label(base.overrides[name]), "") if name in base.overrides else label
            label = joined_labels(
                *(part.replace("  ", " ").strip(" ") for part in kept.split(" and ")), option.label(value)
            )
        if not changes_model and any(_swaps_model_in_config(option) for option, _ in changes.values()):
            overrides[MIXED] = (
                f"it matches nothing with {label}, but the rest of that config is meant for another model"
            )
        if any(value is NAMED_MODEL for _, value in changes.values()):
            overrides[MIXED] = f"it matches nothing with {label}, but the script may be meant for another model"
        if towards or changes_model or imports:
            # The run that this one came from has had the other values.
            is_taken_back = not changes_model and changes.keys() & base.overrides.keys()
            distance = min(towards.values(), default=1) + FAR * bool(is_taken_back)
            variant = Variant(overrides, base.arguments, label)
            self.trace.leads.append(Lead(variant, list(towards), changes_model, distance, imports or []))

    def forced(self, overrides: dict[str, Any], label: str, towards: list[str]) -> Lead:
        base = self.stage.job.variant
        return Lead(Variant({**base.overrides, **overrides}, base.arguments, joined_labels(base.label, label)), towards)

    def forced_branch(self, path: str, branch: ast.If, wanted: bool, towards: list[str]) -> Lead:
        label = f"{condition_of(path, branch)} taken as {str(wanted).lower()}"
        return self.forced({forcing_key(path, (branch.lineno, branch.col_offset)): wanted}, label, towards)


def detour(reason: str, changes: list[tuple[Option, Any]]) -> Doubt:
    """Where no command line or single setting leads to a site, a model hint still does."""
    if not changes or any(option.name.startswith(CONSTANT) or (option.file and changes[1:]) for option, _ in changes):
        return Doubt(reason)
    doubt = changes[0][0].doubt(reason, changes[0][1])
    return replace(doubt, subject=" ".join([doubt.subject, *(option.written(value) for option, value in changes[1:])]))


def _swaps_model_in_config(option: Option) -> bool:
    """A config's other keys are tuned to its model, whereas a script's defaults serve all of its models."""
    is_key = (bool(option.file) or "." in option.name) and not option.name.startswith((CONSTANT, "group:"))
    return is_key and bool(_NAMES_MODEL.search(option.name))
