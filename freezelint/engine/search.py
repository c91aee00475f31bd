"""Tries further runs for the sites that the default ones left open: other options, then classes on their own."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from freezelint.engine import alone
from freezelint.engine.budget import Budget, Rank, has_certain_model
from freezelint.engine.plan import TRAINS, Planned, Planner, only_sites
from freezelint.files.source import has_suffix
from freezelint.locations import Location
from freezelint.project.documented import Documents
from freezelint.project.named_models import named_models
from freezelint.records import codec
from freezelint.records.certainty import Basis, Cause
from freezelint.records.forcing import NAMED_MODEL, is_forced
from freezelint.records.job import Job
from freezelint.records.trace import Lead, Trace, Variant, joined_labels, site_id
from freezelint.verdicts.evidence import Run
from freezelint.verdicts.match import PathMatch
from freezelint.verdicts.observe import AnyMatch

_FIRST_COMMANDS = 3
"""Of those that a project documents. Each that settles a site earns two more."""
_MOST_MODELS = 3
_RESERVE_BATCH = 4
_MOST_BATCHES_IN_VAIN = 2


class Search:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._evidence = planner.evidence
        self._tried: dict[str, set[str]] = {}
        """Each variant, with the sites that it was made for."""
        self._changes: dict[str, str] = {}
        """Each variant, with what sets it apart from the run that led to it."""
        self._forced_towards: dict[str, list[str]] = {}
        self._beyond_bound: dict[str, str] = {}
        self._are_scripts_done = False
        self._bounds_of_scripts: dict[str, str] = {}
        self._budget = Budget(planner.settings.max_variants)
        self._expanded: dict[Run, list[Lead]] = {}
        self._settled = planner.verdicts.settled
        self._gainful: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        """For each script, the documented command lines that settled a site."""

    def run(self) -> None:
        self._try_variants()
        self._planner.run(self._defaults())
        self._try_variants()
        self._try_reserve()
        self._planner.run(self._importers())
        self._try_variants()
        self._budget.start_afresh()
        self._are_scripts_done, self._bounds_of_scripts = True, self._beyond_bound.copy()
        forced = {key for sites in self._forced_towards.values() for key in sites}
        self._planner.run(alone.holders(self._planner, self._evidence.reached() - (forced - self._settled())))
        self._planner.run(alone.callers(self._planner))
        self._try_variants()
        self._evidence.bounds = self._beyond_bound

    def _try_reserve(self) -> None:
        """A few scripts at a time, for as long as they settle sites or may have the model that a dead pattern means."""
        planner, in_vain = self._planner, 0
        waiting = planner.reserve.copy()
        while waiting and (in_vain < _MOST_BATCHES_IN_VAIN or self._wanting_other_models()):
            settled = self._settled()
            doubted = {miss.used_at.path for misses in self._wanting_other_models().values() for miss in misses}
            reached = (path for path, found in self._evidence.reaching.items() if not {*found}.isdisjoint(waiting))
            wanted = [
                path
                for path in reached
                if path in doubted
                or (in_vain < _MOST_BATCHES_IN_VAIN and not settled.issuperset(self._sites_in([path])))
            ]
            useful = {script for path in wanted for script in self._evidence.reaching[path]}
            waiting = [script for script in waiting if script in useful]
            batch, waiting = waiting[:_RESERVE_BATCH], waiting[_RESERVE_BATCH:]
            planner.run([planned for script in batch for planned in planner.own_runs(script)])
            in_vain = 0 if self._settled() - settled else in_vain + 1

    def _defaults(self) -> list[Planned]:
        """Arguments that were given for the sake of one site must not cost the others their verdicts."""
        settings, reached = self._planner.settings, self._evidence.reached()
        given = {job.script: run for run, job in self._planner.jobs.items() if run.is_requested and job.arguments}
        return [
            Planned(self._planner.job(script), "the default options", Basis.EXPLORED)
            for script, run in given.items()
            if self._planner.arguments is None
            and script in map(settings.absolute, settings.scripts)
            and any(
                site_id(path, site.key) not in reached
                for path in run.trace.files
                for site in self._evidence.scan(path).sites
            )
        ]

    def _importers(self) -> list[Planned]:
        """For a named file whose sites stay open. One with a small demo under its `__main__` guard is a script too."""
        planner, settled = self._planner, self._settled()
        ran = {run.script for run in self._evidence.runs}
        open_files = [path for path in planner.named if not settled.issuperset(self._sites_in([path]))]
        scripts = {
            script: None for path in open_files if path in ran for script in planner.graph.scripts_reaching(path)
        }
        # Tools import the model outright, whereas training often does so by a name in its config.
        if any(not planner.graph.is_script(path) for path in open_files):
            scripts.update(dict.fromkeys(filter(TRAINS.search, planner.graph.dynamic_scripts)))
        others = [script for script in scripts if script not in ran and script not in planner.scans.unreadable]
        return [planned for script in others if planner.arguments is None for planned in planner.own_runs(script)]

    def _try_variants(self) -> None:
        settled = self._settled()
        while (plan := self._next_variants(settled)) and (runs := self._planner.run(plan)):
            for run in runs:
                if run.trace.ended and run.trace.ended.cause is Cause.TIME:
                    self._budget.timed_out(run.script, self._changes[_key(self._planner.jobs[run])])
            known, settled = settled, self._settled()
            gained = settled - known
            for run in (run for run in runs if not gained.isdisjoint(run.trace.reached())):
                self._budget.paid_off(run.script, self._tried[_key(self._planner.jobs[run])])
                if arguments := self._planner.jobs[run].variant.arguments:
                    self._gainful[run.script].add(tuple(arguments))

    def _next_variants(self, settled: set[str]) -> list[Planned]:
        """At most one run towards each open site, so that the budget is not spent on several ways to one."""
        planned_for: set[str] = set()
        plan: list[Planned] = []
        self._beyond_bound = self._bounds_of_scripts.copy()
        wanting = self._wanting_other_models()
        for rank, run, lead in self._ranked_leads(settled):
            base = self._planner.jobs[run]
            job, sites = replace(base, variant=lead.variant), set(lead.towards) - settled
            may_avert_error = lead.changes_model and run in wanting
            if not sites - planned_for and not may_avert_error:
                continue
            change = _change(base.variant, lead.variant)
            aims = sites | {(miss.location, miss.text) for miss in wanting[run]} if may_avert_error else sites
            is_past = self._are_scripts_done and not base.alone and not may_avert_error
            if is_past or self._budget.is_left_to_others(job.script, change, aims):
                continue
            if (key := _key(job)) in self._tried or not self._budget.is_worth_trying(job.script, rank, change, sites):
                continue
            if bound := self._budget.bound_reached(job.script, rank, may_avert_error):
                self._beyond_bound.update(dict.fromkeys(lead.towards, bound))
                continue
            self._tried[key], self._changes[key] = sites, change
            self._budget.note_aims(job.script, change, aims)
            self._budget.spend(job.script, rank, change, sites)
            planned_for |= sites
            plan.append(self._planned(run, job, lead))
        return plan

    def _planned(self, origin: Run, job: Job, lead: Lead) -> Planned:
        base = self._planner.jobs[origin]
        keeps_label = origin.is_requested or (job.alone and not base.variant.label)
        label = joined_labels(origin.label if keeps_label else "", lead.variant.label)
        if is_forced(lead.variant):
            self._forced_towards[_key(job)] = lead.towards

        def narrowed(trace: Trace) -> Trace:
            if is_forced(lead.variant):
                trace = _of_forced_run(trace, lead.towards)
            return alone.with_doubts(self._planner, job.script, job.alone[0], trace) if job.alone else trace

        return Planned(job, label, Basis.EXPLORED, narrowed=narrowed)

    def _ranked_leads(self, settled: set[str]) -> list[tuple[Rank, Run, Lead]]:
        runs, reached = self._evidence.runs, self._evidence.reached()
        whole = [run for run in runs if has_certain_model(run.trace)]
        seen = {path for run in whole for path in run.trace.files}
        met = {site for run in whole for site in run.trace.reached()}
        ranked = []
        for run in runs:
            is_whole = run in whole
            is_needed = not is_whole and (run.script not in seen or bool(run.trace.reached() - met - settled))
            for lead in self._leads(run, settled):
                rank = self._budget.rank(run.script, lead, is_whole, is_needed, reached.issuperset(lead.towards))
                ranked.append((rank, run, lead))
        return sorted(ranked, key=lambda entry: (entry[0], not TRAINS.search(entry[1].script), entry[2].distance))

    def _leads(self, run: Run, settled: set[str]) -> list[Lead]:
        if run not in self._expanded:
            self._expanded[run] = [
                self._with_imported_sites(run, each)
                for lead in run.trace.leads
                for each in self._with_models(run, lead)
            ]
        leads = self._expanded[run]
        job = self._planner.jobs[run]
        if job.alone and not run.trace.trees and any(stall.doubt.cause is Cause.CALLER for stall in run.trace.stalls):
            return []  # No option makes up for the model that a caller would hand it.
        if job.arguments or job.alone or job.variant != Variant():
            return leads
        # A script that stops for want of arguments has not got to the imports inside its functions.
        files = sorted({*run.trace.files, *self._planner.graph.closure(job.script)})
        open_sites = [site_id(stall.path, stall.site) for stall in run.trace.stalls] + self._sites_in(files)
        if settled.issuperset(open_sites) or has_suffix(job.script, ".ipynb"):
            return leads
        commands = self._documents.commands(job.script, job.root)[
            : _FIRST_COMMANDS + 2 * len(self._gainful[job.script])
        ]
        labels = [f"the arguments at {Location.of_line(command.path, command.line)}" for command in commands]
        # The project's own command lines are a better guide to a model than any single option.
        documented = [
            Lead(Variant({}, command.arguments, label), open_sites, changes_model=True)
            for command, label in zip(commands, labels, strict=True)
        ]
        return [*documented, *leads]

    def _with_models(self, run: Run, lead: Lead) -> list[Lead]:
        if NAMED_MODEL not in lead.variant.label:
            return [lead]
        text = codec.dumps(lead)
        models = named_models(self._texts, run.script)[:_MOST_MODELS]
        return [codec.loads(text.replace(NAMED_MODEL, model)) for model in models]

    def _with_imported_sites(self, run: Run, lead: Lead) -> Lead:
        graph = self._planner.graph
        imported = {
            path
            for importer, module in lead.imports
            for path in (graph.resolve(module, importer) if module else [importer])
        }
        unseen = {path for module in imported for path in graph.closure(module)} - set(run.trace.files)
        return replace(lead, towards=lead.towards + self._sites_in(sorted(unseen))) if unseen else lead

    def _sites_in(self, paths: list[str]) -> list[str]:
        return [site_id(path, site.key) for path in paths for site in self._evidence.scan(path).sites]

    @cached_property
    def _documents(self) -> Documents:
        return Documents(self._planner.settings)

    @cached_property
    def _texts(self) -> dict[str, str]:
        sources = map(self._planner.scans.source, self._planner.project_files())
        return {**self._documents.texts, **{source.path: source.text for source in sources}}

    def _wanting_other_models(self) -> dict[Run, list[AnyMatch]]:
        """A pattern or path that misses in a run's certain model may be meant for another model, until one has it."""
        wanting: dict[Run, list[AnyMatch]] = defaultdict(list)
        for verdict in self._planner.verdicts.of_patterns_met(with_passed_by=False):
            if verdict.decision.verdict == "spare" or any(match.count for match in verdict.matches):
                continue
            for miss in verdict.matches:
                # No other model would save a job that follows a path which leads nowhere.
                is_final = isinstance(miss, PathMatch) and miss.run.is_requested
                if not miss.doubt and not is_final:
                    wanting[miss.run].append(miss)
        return dict(wanting)


def _of_forced_run(trace: Trace, sites: list[str]) -> Trace:
    """No real run goes this way, so it says nothing about other sites or the state of training."""
    leads = [replace(lead, towards=[site for site in lead.towards if site in sites]) for lead in trace.leads]
    own = only_sites(trace, sites)
    # The arm for a list may have been entered with a string.
    uses = [use for use in own.uses if not use.bare_string]
    return replace(own, uses=uses, leads=[lead for lead in leads if lead.towards])


def _change(old: Variant, new: Variant) -> str:
    changed = {name: value for name, value in new.overrides.items() if old.overrides.get(name, ...) != value}
    return codec.dumps([changed, new.arguments if new.arguments != old.arguments else []])


def _key(job: Job) -> str:
    return codec.dumps(
        [job.script, job.alone, job.arguments, job.variant.arguments, sorted(job.variant.overrides.items())]
    )
