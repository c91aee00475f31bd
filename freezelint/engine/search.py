"""Tries further runs for the sites that the default ones left open: other options, then classes on their own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from freezelint.engine import alone
from freezelint.engine.budget import Budget, Candidate, Priority
from freezelint.engine.owners import runs_for_owners
from freezelint.engine.plan import TRAINS, Planner, only_sites
from freezelint.engine.settled import SettledSites
from freezelint.files.source import has_suffix
from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.records.certainty import Basis, Cause
from freezelint.records.trace import Lead, Trace, site_id
from freezelint.records.variant import Change, DocumentedCommand, Variant, joined_by_and
from freezelint.verdicts.evidence import Run

_FIRST_COMMANDS = 3
"""Of those that a project documents. Each that settles a site earns two more."""
_RESERVE_BATCH = 4
_NEAR = 2


class Search:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._evidence = planner.evidence
        self._budget = Budget(planner.settings.max_variants)
        self._forced: dict[Run, list[str]] = {}
        """Each forced run, with the sites that it was made for."""
        self._job_labels: dict[Run, str] = {}
        """For each variant, the label of the job that it is a variant of."""
        self._reached_with: dict[tuple[str, frozenset[Change]], set[str]] = defaultdict(set)
        """What each change led to in a script. If that run was in doubt, a certain one may get there the same way."""
        self._leads_of: dict[Run, list[Lead]] = {}
        self._useful_commands: dict[str, set[tuple[str, ...]]] = defaultdict(set)

    def run(self) -> None:
        self._planner.run(runs_for_owners(self._planner, self._planner.verdicts.settled()))
        self._try_variants()
        self._try(self._defaults())
        self._try_reserve()
        self._try(self._importers())
        only_forced = {site for sites in self._forced.values() for site in sites} - self._planner.verdicts.settled()
        self._try(alone.runs_for_unreached_sites(self._planner, self._evidence.reached() - only_forced))
        self._evidence.bounds = self._budget.beyond_limit

    def _try(self, plan: list[Planned]) -> None:
        """Makes these runs, then the variants that they lead to."""
        if plan and self._evidence.unfinished is None:
            for run in self._planner.run(plan):
                self._budget.got_further(run.script)
            self._try_variants()

    def _settled(self) -> SettledSites:
        verdicts = self._planner.verdicts.of_patterns_met(with_unreached=False)
        return SettledSites(self._evidence, verdicts, set(self._forced))

    def _defaults(self) -> list[Planned]:
        """Arguments that were given for the sake of one site must not cost the others their verdicts."""
        planner, settled = self._planner, self._settled()
        configured = set(map(planner.settings.absolute, planner.settings.scripts))
        given = {job.script: run for run, job in planner.jobs.items() if run.is_requested and job.arguments}
        plan = []
        for script, run in given.items():
            unreached = set(self._sites_in(run.trace.files)) - self._reached_by(script) - settled.settled_for(script)
            if unreached and script in configured and planner.arguments is None:
                plan.append(Planned(planner.job(script), "the default options", Basis.EXPLORED))
        return plan

    def _try_reserve(self) -> None:
        """A few scripts at a time, while they may settle a site or have the model that a dead pattern means."""
        waiting = self._planner.reserve
        while waiting and self._evidence.unfinished is None:
            settled = self._settled()
            waiting = [script for script in waiting if self._may_add_to(settled, script)]
            batch, waiting = waiting[:_RESERVE_BATCH], waiting[_RESERVE_BATCH:]
            self._try([planned for script in batch for planned in self._planner.own_runs(script)])

    def _may_add_to(self, settled: SettledSites, script: str) -> bool:
        sites = set(self._sites_in(path for path, scripts in self._evidence.reaching.items() if script in scripts))
        with_misses = {site for run in settled.wanting_other_model for site in run.trace.reached()}
        return not sites <= settled.settled_for(script) - with_misses

    def _importers(self) -> list[Planned]:
        """For a named file whose sites stay open. One with a small demo under its `__main__` guard is a script too."""
        planner, settled = self._planner, self._planner.verdicts.settled()
        if planner.arguments is not None:
            return []
        ran = {run.script for run in self._evidence.runs}
        open_files = [path for path in planner.named if not settled.issuperset(self._sites_in([path]))]
        scripts = [script for path in open_files if path in ran for script in planner.graph.scripts_reaching(path)]
        # Tools import the model outright, whereas training often does so by a name in its config.
        if not all(map(planner.graph.is_script, open_files)):
            scripts += filter(TRAINS.search, planner.graph.dynamic_scripts)
        others = (script for script in dict.fromkeys(scripts) if script not in {*ran, *planner.scans.unreadable})
        return [planned for script in others for planned in planner.own_runs(script)]

    def _try_variants(self) -> None:
        settled = self._settled()
        while self._evidence.unfinished is None and (runs := self._run_next_batch(settled)):
            before, settled = settled, self._settled()
            for script in {run.script for run in runs}:
                gained = settled.settled_for(script, or_forced=True) - before.settled_for(script, or_forced=True)
                for run in runs:
                    if run.script == script and not gained.isdisjoint(run.trace.reached()):
                        self._budget.got_further(script)
                        if arguments := self._planner.plans[run].job.variant.arguments:
                            self._useful_commands[script].add(tuple(arguments))

    def _run_next_batch(self, settled: SettledSites) -> list[Run]:
        origins: dict[Candidate, Run] = {}
        labels: dict[Candidate, str] = {}
        # Where several scripts lead to one site, a training script goes first.
        for script in sorted({run.script for run in self._evidence.runs}, key=lambda s: (not TRAINS.search(s), s)):
            for origin, candidate in self._candidates(script, settled):
                is_job = origin.is_requested or self._planner.plans[origin].is_found
                own_label = origin.label if is_job or origin.is_alone else ""
                origins[candidate] = origin
                labels[candidate] = self._job_labels.get(origin, own_label)
                self._budget.offer(candidate)
        batch = self._budget.next_batch()
        runs = self._planner.run([self._planned(each, labels[each]) for each in batch])
        # Without confinement, none of them runs.
        for candidate, run in zip(batch, runs, strict=False):
            self._job_labels[run] = labels[candidate]
            self._reached_with[run.script, candidate.change] |= run.trace.reached() - origins[candidate].trace.reached()
            if candidate.job.variant.is_forced:
                self._forced[run] = candidate.towards
            if run.trace.ended and run.trace.ended.cause is Cause.TIME:
                self._budget.timed_out(candidate)
        return runs

    def _candidates(self, script: str, settled: SettledSites) -> Iterator[tuple[Run, Candidate]]:
        """Each with the run that leads to it. What other scripts did has no bearing on its priority."""
        runs = [run for run in self._evidence.runs if run.script == script]
        with_model = [run for run in runs if _has_certain_model(run.trace)]
        met = {site for run in with_model for site in run.trace.reached()}
        reached, done = self._reached_by(script), settled.settled_for(script)
        done_or_forced = settled.settled_for(script, or_forced=True)
        found = {run: planned.job for run in runs if (planned := self._planner.plans[run]).is_found}
        in_jobs = {site for run in found for site in run.trace.reached()}
        found_arguments = {tuple(job.arguments) for job in found.values()}
        for run in runs:
            job = self._planner.plans[run].job
            needs_model = run not in with_model and (not with_model or bool(run.trace.reached() - met - done))
            for lead in (*self._documented_leads(run, done), *self._own_leads(run)):
                change = frozenset(lead.variant.changes).difference(job.variant.changes)
                towards = {*lead.towards, *(self._reached_with[script, change] if run in with_model else ())}
                open_sites = towards - (done_or_forced if lead.variant.is_forced else done)
                if script in self._planner.only_in_focus:
                    open_sites = set()
                elif tuple(job.arguments) in found_arguments:
                    open_sites -= in_jobs  # The jobs say what is meant there.
                may_avert_error = lead.changes_model and run in settled.wanting_other_model
                if open_sites or may_avert_error:
                    priority = _priority(lead, run in with_model, needs_model, reached.issuperset(lead.towards))
                    details = (lead.distance, change, lead.towards, open_sites, may_avert_error)
                    yield run, Candidate(replace(job, variant=lead.variant), priority, *details)

    def _planned(self, candidate: Candidate, job_label: str) -> Planned:
        job = candidate.job
        own_job = replace(job, variant=Variant())
        placed = next((each.narrowed for each in self._planner.plans.values() if each.job == own_job), None)

        def narrowed(trace: Trace) -> Trace:
            if placed and not job.alone:
                trace = placed(trace)
            if job.variant.is_forced:
                trace = _of_forced_run(trace, candidate.towards)
            return alone.with_doubts(self._planner, job.script, job.alone[0], trace) if job.alone else trace

        label, towards = joined_by_and(job_label, job.variant.label), tuple(candidate.open_sites)
        return Planned(job, label, Basis.EXPLORED, narrowed=narrowed, towards=towards)

    def _own_leads(self, run: Run) -> list[Lead]:
        if run.is_alone and not run.trace.trees and any(each.doubt.cause is Cause.CALLER for each in run.trace.waiting):
            return []  # No option makes up for the model that a caller would hand it.
        if run not in self._leads_of:
            self._leads_of[run] = [self._with_imported_sites(run, lead) for lead in run.trace.leads]
        return self._leads_of[run]

    def _documented_leads(self, run: Run, settled: set[str]) -> list[Lead]:
        """The project's own command lines are a better guide to a model than any single option."""
        job = self._planner.plans[run].job
        if job.arguments or job.alone or job.variant.changes or has_suffix(job.script, ".ipynb"):
            return []
        # A script that stops for want of arguments has not got to the imports inside its functions.
        sites = self._sites_in(sorted({*run.trace.files, *self._planner.graph.closure(job.script)}))
        if settled.issuperset(sites):
            return []
        most = _FIRST_COMMANDS + 2 * len(self._useful_commands[job.script])
        commands = (
            DocumentedCommand(tuple(each.arguments), Location.of_line(each.path, each.line))
            for each in self._planner.documents.commands(job.script)[:most]
        )
        return [Lead(Variant((command,)), sites, changes_model=True) for command in commands]

    def _with_imported_sites(self, run: Run, lead: Lead) -> Lead:
        graph, imported = self._planner.graph, set()
        for importer, module in lead.imports:
            imported.update(graph.resolve(module, importer) if module else [importer])
        unseen = {path for module in imported for path in graph.closure(module)} - set(run.trace.files)
        return replace(lead, towards=lead.towards + self._sites_in(sorted(unseen)))

    def _reached_by(self, script: str) -> set[str]:
        return {site for run in self._evidence.runs if run.script == script for site in run.trace.reached()}

    def _sites_in(self, paths: Iterable[str]) -> list[str]:
        return [site_id(path, site.key) for path in paths for site in self._evidence.scan(path).sites]


def _priority(lead: Lead, has_model: bool, needs_model: bool, is_reached: bool) -> Priority:
    """`needs_model`: no run of the script that has a certain model has got as far as the lead's own."""
    if lead.variant.is_forced:
        return Priority.FORCED if has_model else Priority.LONG_SHOT
    if lead.changes_model:
        return Priority.REPAIR if needs_model and lead.towards else Priority.OTHER_MODEL
    if lead.distance <= _NEAR:
        return Priority.SURE if has_model else Priority.NEAR
    return Priority.LONG_SHOT if is_reached else Priority.FAR


def _has_certain_model(trace: Trace) -> bool:
    met: list[Any] = [*trace.uses, *trace.paths]
    answered = {(use.path, use.site) for use in met}
    models = [*(model for start in trace.state.starts for model in start.models), *met]
    lacked_none = all((unpaired.path, unpaired.site) in answered for unpaired in trace.waiting)
    return lacked_none and any(not each.doubt for each in models)


def _of_forced_run(trace: Trace, sites: list[str]) -> Trace:
    """No real run goes this way, so it says nothing about other sites or the state of training."""
    leads = [replace(lead, towards=[site for site in lead.towards if site in sites]) for lead in trace.leads]
    own = only_sites(trace, sites)
    # The arm for a list may have been entered with a string.
    uses = [use for use in own.uses if not use.bare_string]
    return replace(own, uses=uses, leads=[lead for lead in leads if lead.towards])
