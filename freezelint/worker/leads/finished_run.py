"""What a rehearsal left open, and the leads that are written down towards it."""

import ast
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from freezelint.probes.program import File
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import Site
from freezelint.records.trace import Lead, site_id
from freezelint.records.variant import Change, ForceBranch, SetConstant, SetOption
from freezelint.worker.constants import Constant
from freezelint.worker.leads.call_graph import CallGraph, Distances
from freezelint.worker.leads.option_solver import NewValues, OptionSolver
from freezelint.worker.leads.option_values import picks_model
from freezelint.worker.leads.sibling_configs import by_other_config
from freezelint.worker.options import Option
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.tolerance.branches import condition_of

FAR = 8
"""A distance beyond that of any site behind a branch."""
Imports = list[list[str]]


class OneWayBranch(NamedTuple):
    file: File
    branch: ast.If | ast.IfExp
    missed: bool
    """The outcome that it never had."""


class FinishedRun:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self.rehearsal, self.variant, self.files = rehearsal, rehearsal.job.variant, rehearsal.program.files
        self.trace = rehearsal.recorder.recording.trace
        self.reached = rehearsal.recorder.recording.reached
        met: list[Any] = [*self.trace.uses, *self.trace.paths]
        settled = {site_id(use.path, use.site) for use in met if not use.doubt} | set(self.trace.dismissed)
        doubts = {each.doubt for each in (*self.trace.waiting, *met) if each.doubt}
        self.blocking = {doubt.subject for doubt in doubts}
        """The options, packages and hub ids for want of which sites are open."""
        self.sites = {
            site_id(path, site.key): (path, site)
            for path, site in rehearsal.recorder.enrolled
            if isinstance(site, Site)
        }
        self.open_sites = {key: entry for key, entry in self.sites.items() if key not in settled}
        self.for_other_models: set[str] = set()
        """The sites in arms that only another choice of model leads into."""
        self.solver = OptionSolver(rehearsal, doubts)
        self.calls = CallGraph(self.files, self.open_sites)
        self._distances_of_reasons: Distances = {}

    def one_way_branches(self) -> Iterator[OneWayBranch]:
        for (path, place), taken in self.rehearsal.program.decisions.items():
            if len(taken) == 1 and (branch := self.files[path].branches.get(place)):
                yield OneWayBranch(self.files[path], branch, True not in taken)

    def reached_in(self, path: str) -> list[Site]:
        return [self.sites[key][1] for key in self.reached if key in self.sites and self.sites[key][0] == path]

    def note_why_unreached(self, key: str, doubt: Doubt, distance: int) -> None:
        """Calls are followed by name, so a far branch may have nothing to do with the site."""
        if distance == 0 or distance < self._distances_of_reasons.get(key, FAR):
            self._distances_of_reasons[key], self.trace.why_unreached[key] = distance, doubt

    def as_hint(self) -> Doubt | None:
        """How a user would ask for this very run, if arguments or one setting can."""
        known, variant = self.rehearsal.options.known, self.variant
        if (
            self.rehearsal.job.alone
            or variant.is_forced
            or variant.constants
            or not known.keys() >= variant.options.keys()
        ):
            return None
        if not variant.options:
            return (
                Doubt("", Cause.ARGUMENTS, shlex.join(self.rehearsal.program.arguments)) if variant.arguments else None
            )
        hint = doubt_settled_by("", [{name: (known[name], value) for name, value in variant.options.items()}])
        return hint if hint.subject else None

    def add_lead(
        self, values: NewValues, towards: Distances, changes_model: bool = False, imports: Imports | None = None
    ) -> None:
        if not (towards or changes_model or imports):
            return
        values = by_other_config(self.rehearsal, values) or values
        is_repair = changes_model and bool(towards)
        changes = [_as_change(option, value, is_repair) for option, value in values.values()]
        distance = min(towards.values(), default=1)
        if not changes_model and values.keys() & {*self.variant.options, *self.variant.constants}:
            distance += FAR  # The run that this one came from has had the other values.
        self.trace.leads.append(
            Lead(self.variant.plus(*changes), list(towards), changes_model, distance, imports or [])
        )

    def add_forced_branch(self, file: File, branch: ast.If, outcome: bool, towards: list[str]) -> None:
        label = f"{condition_of(file.source.path, branch)} taken as {str(outcome).lower()}"
        change = ForceBranch(file.source.path, branch.lineno, branch.col_offset, outcome, label)
        self.trace.leads.append(Lead(self.variant.plus(change), towards))


def lies_in(code: Sequence[ast.stmt | ast.expr | ast.ExceptHandler], site: Site) -> bool:
    return any(node.lineno <= site.span.line <= (node.end_lineno or 0) for node in code)


def doubt_settled_by(reason: str, ways: list[NewValues]) -> Doubt:
    """It names the first way, if a command line or a single setting gives that. Otherwise a model hint settles it."""
    values = list(ways[0].values()) if ways else []
    if not values or any(isinstance(option, Constant) or (option.file and values[1:]) for option, _ in values):
        return Doubt(reason)
    (first, value), *rest = values
    doubt = first.doubt(reason, value)
    return replace(doubt, subject=" ".join([doubt.subject, *(option.written(value) for option, value in rest)]))


def _as_change(option: Option, value: Any, is_repair: bool) -> Change:
    if isinstance(option, Constant):
        return SetConstant(option.name, value, option.label(value))
    names_model = picks_model(option) and type(value) is str
    # A config's other keys are tuned to its model, if it has one. A script's defaults serve all of its models.
    is_key = (bool(option.file) or "." in option.name) and not option.name.startswith("group:")
    unsettles_config = names_model and is_key and not is_repair
    return SetOption(option.name, value, option.label(value), not option.file, names_model, unsettles_config)
