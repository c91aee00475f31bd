"""Tries further runs for the sites that the default ones left open: other options, then classes on their own."""

import os
import re
from dataclasses import replace
from functools import cached_property

from freezelint import codec
from freezelint.forcing import is_forced
from freezelint.job import Job
from freezelint.locations import Location
from freezelint.project.documented import Documents
from freezelint.rehearsal.hints import only_sites
from freezelint.rehearsal.plan import Planned, Planner
from freezelint.rules.evidence import Run
from freezelint.rules.trials import Trial, trials_of
from freezelint.rules.verdicts import has_dead_pattern
from freezelint.trace import Doubt, Lead, Variant, site_id

_MOST_COMMANDS = 3
_MOST_ALONE = 8
"""For each file."""


class Explorer:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._evidence = planner.evidence
        self._tried: set[str] = set()
        self._forced_towards: dict[str, list[str]] = {}
        self._beyond_bound: set[str] = set()
        self._spent: dict[str, int] = {}
        self._tried_patterns: dict[Run, list[Trial]] = {}
        self._has_dead: dict[Run, bool] = {}

    def explore(self) -> None:
        self._try_variants()
        self._planner.run(self._defaults())
        self._try_variants()
        self._planner.run(self._alone())
        self._try_variants()
        self._name_the_bound()
        for run, job in self._planner.jobs.items():
            if job.alone:
                unfinished = Doubt(f"no script builds {job.alone[0]}, and its defaults may leave a part empty")
                paths = [
                    use if use.tensors or use.failed_step is not None else replace(use, doubt=unfinished)
                    for use in run.trace.paths
                ]
                run.trace = replace(run.trace, paths=paths)
            if job.alone and self._has_subclass(job.script, job.alone[0]):
                doubt = Doubt(f"no script builds {job.alone[0]}, and it is a base for other classes")
                run.trace = replace(
                    run.trace,
                    uses=[replace(use, doubt=use.doubt or doubt) for use in run.trace.uses],
                    paths=[replace(use, doubt=use.doubt or doubt) for use in run.trace.paths],
                )

    def _defaults(self) -> list[Planned]:
        """Arguments that were given for the sake of one site must not cost the others their verdicts."""
        settings, reached = self._planner.settings, self._evidence.reached()
        given = {job.script: run for run, job in self._planner.jobs.items() if run.is_default and job.arguments}
        return [
            Planned(self._planner.job(script), "the default options", is_default=False)
            for script, run in given.items()
            if self._planner.arguments is None
            and script in map(settings.absolute, settings.scripts)
            and any(
                site_id(path, site.key) not in reached
                for path in run.trace.files
                for site in self._evidence.scan(path).sites
            )
        ]

    def _name_the_bound(self) -> None:
        bound = f", and the script has had its {self._planner.settings.max_variants} variants (`max-variants`)"
        for run in self._evidence.runs if self._beyond_bound else ():
            detours = {
                key: replace(doubt, reason=doubt.reason + bound) if key in self._beyond_bound else doubt
                for key, doubt in run.trace.detours.items()
            }
            run.trace = replace(run.trace, detours=detours)

    def _has_subclass(self, path: str, name: str) -> bool:
        """A class that is built alone does not see the files that import it."""
        derived = re.compile(rf"^\s*class\s+\w+\s*\([^)]*\b{name}\b|\b{name}\s+as\s", re.MULTILINE)
        importers = self._planner.graph.files_reaching(path) - {path}
        return any(derived.search(self._evidence.source(other).text) for other in importers)

    def _try_variants(self) -> None:
        while (plan := self._next_variants()) and (runs := self._planner.run(plan)):
            for run in runs:
                if (sites := self._forced_towards.get(_key(self._planner.jobs[run]))) is not None:
                    # No real run goes this way, so it says nothing about other sites or the state of training.
                    leads = [
                        replace(lead, towards=[*filter(sites.__contains__, lead.towards)]) for lead in run.trace.leads
                    ]
                    run.trace = replace(only_sites(run.trace, sites), leads=[lead for lead in leads if lead.towards])

    def _next_variants(self) -> list[Planned]:
        """At most one run towards each open site, so that the budget is not spent on several ways to one."""
        settled = self._settled()
        plan: list[Planned] = []
        for run in self._evidence.runs:
            for lead in self._leads(run):
                job = replace(self._planner.jobs[run], variant=lead.variant)
                is_wanted = not settled.issuperset(lead.towards) or (
                    lead.changes_model and self._needs_other_model(run)
                )
                if not is_wanted or (key := _key(job)) in self._tried:
                    continue
                if self._spent.get(job.script, 0) >= self._planner.settings.max_variants:
                    self._beyond_bound.update(lead.towards)
                    continue
                self._tried.add(key)
                self._spent[job.script] = self._spent.get(job.script, 0) + 1
                settled.update(lead.towards)
                if is_forced(lead.variant):
                    self._forced_towards[key] = lead.towards
                keeps_label = run.is_default or (job.alone and not self._planner.jobs[run].variant.label)
                label = " ".join(filter(None, [run.label if keeps_label else "", lead.variant.label]))
                plan.append(Planned(job, label, is_default=False))
        return plan

    def _settled(self) -> set[str]:
        """A site stays open while one of its patterns misses in a model that is in doubt, and no run is sure."""
        trials = [trial for run in self._evidence.runs for trial in self._trials(run) if not trial.is_inner]
        known = {(trial.location, trial.text) for trial in trials if trial.hits or not trial.doubt}
        unsure = (trial.meeting.use for trial in trials if (trial.location, trial.text) not in known)
        paths = [use for run in self._evidence.runs for use in run.trace.paths]
        open_paths = {site_id(use.path, use.site) for use in paths if use.doubt}
        open_paths -= {site_id(use.path, use.site) for use in paths if not use.doubt}
        return self._evidence.settled() - {site_id(use.path, use.site) for use in unsure} - open_paths

    def _trials(self, run: Run) -> list[Trial]:
        if run not in self._tried_patterns:
            self._tried_patterns[run] = trials_of(self._evidence, run)
        return self._tried_patterns[run]

    def _leads(self, run: Run) -> list[Lead]:
        leads = sorted(run.trace.leads, key=lambda lead: lead.changes_model)
        job = self._planner.jobs[run]
        if job.arguments or job.alone or job.variant != Variant():
            return leads
        open_sites = [site_id(stall.path, stall.site) for stall in run.trace.stalls]
        open_sites += [site_id(path, site.key) for path in run.trace.files for site in self._evidence.scan(path).sites]
        if self._settled().issuperset(open_sites) or job.script.endswith(".ipynb"):
            return leads
        commands = self._documents.commands(job.script, job.root)[:_MOST_COMMANDS]
        labels = [f"the arguments at {Location.of_line(command.path, command.line)}" for command in commands]
        documented = [
            Lead(Variant({}, command.arguments, label), open_sites)
            for command, label in zip(commands, labels, strict=True)
        ]
        # Where the defaults give no model, the project's own command lines are the best guide to one.
        lacks_model = bool(run.trace.stalls) or not (run.trace.uses or run.trace.paths or leads)
        return [*documented, *leads] if lacks_model else [*leads, *documented]

    @cached_property
    def _documents(self) -> Documents:
        return Documents(self._planner.settings)

    def _needs_other_model(self, run: Run) -> bool:
        """A pattern that is dead here may be meant for another choice of model."""
        if run not in self._has_dead:
            self._has_dead[run] = has_dead_pattern(self._trials(run)) or any(
                use.failed_step is not None and not use.handled and not run.is_default for use in run.trace.paths
            )
        return self._has_dead[run]

    def _alone(self) -> list[Planned]:
        forced = {key for sites in self._forced_towards.values() for key in sites}
        reached = self._evidence.reached() - (forced - self._settled())
        plan = []
        for path in self._evidence.targets:
            sites = (
                self._evidence.scan(path).sites
                if path.endswith(".py") and not os.path.basename(path).startswith("test_")
                else []
            )
            scopes = dict.fromkeys(
                tuple(site.scope[:2]) for site in sites if site.scope and site_id(path, site.key) not in reached
            )
            for scope in list(scopes)[:_MOST_ALONE]:
                if scope[0] != "main":
                    plan.append(
                        Planned(
                            replace(self._planner.job(path), alone=list(scope)),
                            f"the defaults of {scope[0]}",
                            is_default=False,
                        )
                    )
        return plan


def _key(job: Job) -> str:
    return codec.dumps(
        [job.script, job.alone, job.arguments, job.variant.arguments, sorted(job.variant.overrides.items())]
    )
