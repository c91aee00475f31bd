"""Checks what config files hold: builds the model that each names, and has its patterns meet it."""

import os
from dataclasses import replace

from freezelint.configs.frozen_parts import dropped_names
from freezelint.configs.recipe_jobs import FoundJob, launched_jobs, not_in_launches, unlaunched_jobs
from freezelint.configs.subjects import Entry, Subject
from freezelint.configs.survey import survey
from freezelint.engine.hints import model_hints
from freezelint.engine.launched import launched_models
from freezelint.engine.plan import UNCONFINED, Planner
from freezelint.fields.placing import check_fillings
from freezelint.fields.refused_keys import check_keys
from freezelint.files.source import PYTHON_SUFFIXES, UnreadableError, has_suffix
from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.names.peft_views import AdapterViews, names_with_adapters
from freezelint.names.stand_ins import stand_in_doubt
from freezelint.names.suggest import is_slip
from freezelint.project.mentions import Mentions
from freezelint.records import codec
from freezelint.records.certainty import Basis, Cause, Doubt
from freezelint.records.consumers import Argument, Consumer
from freezelint.records.findings import Diagnostic
from freezelint.records.job import Job, Recipe
from freezelint.records.launch import Launch
from freezelint.records.recipe_job import RecipeJob
from freezelint.records.sites import CallSite, Written
from freezelint.records.trace import Built, Trace, Use, WaitingSite
from freezelint.records.tree import ModuleRow, TensorRow, Tree, leaf_of
from freezelint.rules import unreadable_file
from freezelint.scan.cached import Scans
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.match import Match, matches_of
from freezelint.verdicts.observe import Verdicts

_NO_BUILD = Doubt("--no-build runs no code", Cause.NO_BUILD)


def check_configs(
    wanted: list[str],
    named: list[str],
    files: list[str],
    scans: Scans,
    evidence: Evidence,
    planner: Planner | None,
    launches: list[Launch],
) -> list[Diagnostic]:
    """Adds runs and jobs to the evidence: for `wanted`, which any of `files` may include, and for `launches`."""
    found = survey(evidence.root, list(dict.fromkeys([*files, *wanted])), named, scans)
    concerned = set(wanted)
    sources = (
        planner.graph.files if planner else [path for path in evidence.targets if has_suffix(path, PYTHON_SUFFIXES)]
    )
    mentions = Mentions(sources, scans)
    launched = launched_jobs(evidence.root, launches, scans)
    read_by_scripts = _read_by_scripts(planner) if planner else set()
    jobs = [*launched, *unlaunched_jobs(found, concerned - read_by_scripts, launched, mentions, scans)]
    subjects = _left_by_scripts(not_in_launches(found.subjects, launched), concerned, evidence)
    subjects += [subject for each in launched for subject in each.subjects]
    evidence.targets += named
    # The sites come first, since a hint is known by the sites that it covers.
    _add_sites(subjects, evidence, scans.catalogue.consumers)
    check = _ConfigCheck(evidence, planner, named, scans, mentions)
    check.check(subjects)
    evidence.recipe_jobs += map(check.with_outcome, jobs)
    diagnostics = [
        unreadable_file.diagnose(
            each.location.path, UnreadableError(each.reason, each.location.span.line, each.location.span.column)
        )
        for each in found.refusals
        if each.location.path in concerned
    ]
    if planner:
        fillings = [*found.fillings, *(filling for each in launched for filling in each.fillings)]
        launch_files = {each.job.found_at.path for each in launched}
        diagnostics += check_fillings(planner, fillings, concerned | launch_files, named)
        refused = check_keys(planner, [each.given for each in jobs if each.given], mentions)
        # The comments in a target can suppress its findings.
        evidence.targets += {each.location.path for each in refused} - {*evidence.targets}
        diagnostics += refused
    return diagnostics


def meet_model(subject: Subject, planner: Planner) -> tuple[Built, str, list[Match]]:
    """Its model, the hint that gave it if one did, and what its patterns match. It adds nothing to the evidence."""
    evidence = replace(planner.evidence, targets=[subject.path], runs=[])
    aside = replace(planner, evidence=evidence, plans={})
    _add_sites([subject], evidence, planner.scans.catalogue.consumers)
    check = _ConfigCheck(evidence, aside, planner.named_files, planner.scans, Mentions([], planner.scans))
    built, hint, run = check.meet_alone(subject)
    return built, hint, [match for match in matches_of(evidence, run) if isinstance(match, Match)]


def _read_by_scripts(planner: Planner) -> set[str]:
    """Such a config belongs to the script's job."""
    return {path for reads in planner.rehearser.reads for path in reads.contents}


def _left_by_scripts(subjects: list[Subject], wanted: set[str], evidence: Evidence) -> list[Subject]:
    """What concerns these files. A script that applies the patterns itself knows better how they are matched."""
    settled = {
        pattern.origin for run in evidence.runs for use in run.trace.uses if not use.doubt for pattern in use.patterns
    }
    left = []
    for subject in subjects:
        is_whole = subject.path in wanted or (subject.model_at is not None and subject.model_at.path in wanted)
        entries = [
            entry
            for entry in subject.entries
            if (is_whole or entry.location.path in wanted)
            and not (entry.patterns and settled.issuperset(pattern.origin for pattern in entry.patterns))
        ]
        left += [replace(subject, entries=entries)] if entries else []
    return left


def _add_sites(subjects: list[Subject], evidence: Evidence, consumers: dict[str, Consumer]) -> None:
    """Their keys become sites, and their files targets."""
    for subject in subjects:
        for entry in subject.entries:
            sites, site = evidence.scan(entry.location.path).sites, _site(consumers[subject.consumer], entry)
            sites += [site] if all(other.key != site.key for other in sites) else []
            evidence.targets += {entry.location.path} - {*evidence.targets}


def _site(consumer: Consumer, entry: Entry) -> CallSite:
    span, path = entry.location.span, entry.location.path
    own = [pattern for pattern in entry.patterns if pattern.origin and pattern.origin.path == path]
    written = [Written(pattern.text, pattern.origin.span) for pattern in own if pattern.origin]
    return CallSite(span, [], written or [Written(entry.argument, span)], consumer, span, {entry.argument: span})


class _ConfigCheck:
    def __init__(
        self, evidence: Evidence, planner: Planner | None, named: list[str], scans: Scans, mentions: Mentions
    ) -> None:
        """Without a planner, nothing is built."""
        self._evidence, self._planner, self._named = evidence, planner, named
        self._built: dict[str, Built] = {}
        self._hints = model_hints(planner) if planner else []
        self._mentions = mentions
        self._consumers = scans.catalogue.consumers

    def check(self, subjects: list[Subject]) -> None:
        first = _each_once([subject for subject in subjects if not subject.is_fallback])
        runs = self._run(first)
        verdicts = Verdicts(replace(self._evidence, runs=runs)).of_patterns_met()
        # Another option of a group may build the part.
        missed = {each.location for each in verdicts if not any(match.count or match.doubt for match in each.matches)}
        missed -= {each.location for each in verdicts if each.decision.verdict == "spare"}
        if missed:
            self._run([subject for subject in subjects if subject not in first and missed & _origins(subject)])

    def meet_alone(self, subject: Subject) -> tuple[Built, str, Run]:
        self._build([job for job in [self._own_job(subject)] if isinstance(job, Job)])
        built, hint = self._own_model(subject), ""
        if job := self._hinted_job(subject):
            self._build([job])
            if (hinted := self._built.get(_key(job))) and hinted.tree:
                built, hint = hinted, job.recipe.hub if job.recipe else job.hint
        return built, hint, self._meet(subject, built)

    def with_outcome(self, found: FoundJob) -> RecipeJob:
        models = [built for subject in found.subjects if self._needs_model(subject) for built in self._models(subject)]
        doubt = found.unread or next((built.doubt for built in models if built.tree is None), None)
        return replace(found.job, is_checked=doubt is None, doubt=doubt)

    def _run(self, subjects: list[Subject]) -> list[Run]:
        needing = [subject for subject in subjects if self._needs_model(subject)]
        self._build([job for job in map(self._own_job, needing) if isinstance(job, Job)])
        self._build([job for job in map(self._hinted_job, needing) if job])
        runs = [self._meet(subject, built) for subject in subjects for built in self._models(subject)]
        self._evidence.runs += runs
        return runs

    def _needs_model(self, subject: Subject) -> bool:
        return not all(self._consumers[subject.consumer].argument(entry.argument).choices for entry in subject.entries)

    def _own_job(self, subject: Subject) -> Job | Doubt:
        planner, recipe = self._planner, subject.recipe
        if planner is None or recipe is None:
            return _NO_BUILD if planner is None else subject.doubt or _NO_BUILD
        if recipe.hub:
            # A model that cannot be reached needs no worker.
            tops = filter(None, (subject.cwd, planner.settings.root, os.path.dirname(subject.path)))
            folders = (os.path.join(top, recipe.hub) for top in tops)
            if folder := next(filter(_holds_model, folders), None):
                recipe = replace(recipe, hub=os.path.normpath(folder))
            elif isinstance(answer := planner.rehearser.hub.config(recipe.hub, "config.json"), Doubt):
                return answer
        return replace(planner.job(subject.path), recipe=recipe)

    def _hinted_job(self, subject: Subject) -> Job | None:
        own = self._own_model(subject)
        if self._planner is None or (own.tree and not own.doubt):
            return None
        consumer = self._consumers[subject.consumer]
        for hint in self._hints:
            sites = [_site(consumer, entry) for entry in subject.entries if entry.location.path == hint.path]
            is_for_command = subject.launched_at is not None and hint.holds(subject.launched_at)
            if is_for_command or any(map(hint.covers, sites)) or (hint.path == subject.path and hint.lines is None):
                job = self._planner.job(subject.path)
                if consumer.hub and ":" not in hint.model:
                    recipe = subject.recipe or Recipe(classes=consumer.classes)
                    return replace(job, recipe=replace(recipe, hub=hint.model))
                return replace(job, hint=hint.model)
        return None

    def _build(self, jobs: list[Job]) -> None:
        new = {_key(job): job for job in reversed(jobs) if _key(job) not in self._built}
        if self._planner and new:
            # A model from the hub runs none of the project's code, so it needs no confinement.
            allowed = {
                key: Planned(job, is_named=True)
                for key, job in new.items()
                if (job.recipe and job.recipe.hub) or job.script in self._named or self._planner.may_run_anything()
            }
            for key, run in zip(allowed, self._planner.run_aside(list(allowed.values())), strict=True):
                failure = run.trace.ended or Doubt("its model could not be built")
                self._built[key] = run.trace.built or Built(None, failure)

    def _own_model(self, subject: Subject) -> Built:
        job = self._own_job(subject)
        if isinstance(job, Doubt):
            return Built(None, job)
        built = self._built.get(_key(job)) or Built(None, Doubt(UNCONFINED, Cause.NO_BUILD))
        tree = built.tree and replace(built.tree, built_at=subject.model_at)
        return Built(tree, built.doubt or subject.doubt)

    def _hinted_model(self, subject: Subject) -> Built | None:
        job = self._hinted_job(subject) if self._needs_model(subject) else None
        built = self._built.get(_key(job)) if job else None
        return built if built and built.tree else None

    def _models(self, subject: Subject) -> list[Built]:
        if not self._needs_model(subject):
            return [Built(None, None)]
        if hinted := self._hinted_model(subject):
            return [hinted]
        consumer = self._consumers[subject.consumer]
        if self._planner and not consumer.hub and not consumer.target:
            return launched_models(self._planner, subject) or [self._own_model(subject)]
        return [self._own_model(subject)]

    def _meet(self, subject: Subject, built: Built) -> Run:
        consumer, trace = self._consumers[subject.consumer], Trace()
        arguments = {entry.argument: consumer.argument(entry.argument) for entry in subject.entries}
        fields = {entry.argument: _field(entry, arguments[entry.argument], built.tree) for entry in subject.entries}
        goes_to_peft = any("{adapter}" in argument.noun for argument in consumer.arguments)
        adapted = replace(built.tree, fused=consumer.fused) if built.tree and consumer.fused else built.tree
        views = AdapterViews(adapted, fields, subject.task) if adapted and goes_to_peft else None
        for entry in subject.entries:
            argument, path, key = arguments[entry.argument], entry.location.path, _site(consumer, entry).key
            tree = _tree_of_choices(entry, argument) if argument.choices else built.tree
            doubt = entry.doubt or (_doubt_of_choices(entry, consumer) if argument.choices else built.doubt)
            if tree is None or not entry.patterns:
                assert doubt
                trace.waiting.append(WaitingSite(path, key, doubt, entry.patterns, entry.argument))
                continue
            trace.trees += [tree] if all(other is not tree for other in trace.trees) else []
            index = next(index for index, other in enumerate(trace.trees) if other is tree)
            use = Use(path, key, fields[entry.argument][0] or argument.dialect, entry.patterns, index, argument.names)
            use.argument, use.doubt, use.met_at = entry.argument, doubt, subject.model_at
            use.is_special = not fields[entry.argument][0]
            self._complete(use, subject, entry, argument, tree)
            if views and views.has(entry.argument):
                views.complete(use, "LoRA")
            trace.uses.append(use)
        basis = Basis.REQUESTED if subject.is_default else Basis.EXPLORED
        if self._hinted_model(subject) is built:
            basis = min(basis, Basis.HINTED)
            job, missing = self._hinted_job(subject), self._own_model(subject).doubt
            trace.stand_in = stand_in_doubt(job.recipe.hub, missing) if job and job.recipe and missing else None
        return Run(subject.path, trace.freeze(), basis, subject.label)

    def _complete(self, use: Use, subject: Subject, entry: Entry, argument: Argument, tree: Tree) -> None:
        use.idle = entry.idle
        if entry.meets_adapters:
            use.offered = names_with_adapters(tree, argument.names)
        if entry.covered:
            use.idle_patterns = dict.fromkeys(_for_linear_layers(entry, tree), entry.covered)
        if entry.is_bare and argument.string_dialect == "characters" and entry.patterns:
            use.bare_string, use.iterates_string = entry.patterns[0].text, True
        consumer = self._consumers[subject.consumer]
        # A launch line shows who reads the keys.
        may_be_own = consumer.requires and not argument.choices and not subject.cwd
        is_assumed = may_be_own and not self._mentions.imports(consumer.requires or "")
        if is_assumed and self._mentions.has(entry.key) and (consumer.hub or not self._mentions.imports("freezelint")):
            use.own_key, use.is_whole_model = entry.key, not consumer.hub
        # The project's own code may read the key, whatever the framework would make of it.
        if subject.cwd or not self._is_read_by_project(entry, consumer):
            use.dropped = {"": entry.idle} if entry.idle else dropped_names(entry.switches, tree.model_type)

    def _is_read_by_project(self, entry: Entry, consumer: Consumer) -> bool:
        may_be_dropped = bool(entry.idle or entry.switches) and bool(consumer.requires)
        return (
            may_be_dropped
            and self._mentions.has(entry.key)
            and not self._mentions.holds_package(consumer.requires or "")
        )


def _for_linear_layers(entry: Entry, tree: Tree) -> list[str]:
    """The patterns that are not aimed at another kind of layer, or at the head."""
    others = [row.name for row in tree.modules if row.kind in ("embedding", "conv") or row.name == "lm_head"]
    leaves = set(map(leaf_of, others))
    return [each.text for each in entry.patterns if not any(is_slip(leaf_of(each.text), leaf) for leaf in leaves)]


def _holds_model(path: str) -> bool:
    """A model's folder, or its config file."""
    return os.path.isdir(path) or (has_suffix(path, ".json") and os.path.isfile(path))


def _key(job: Job) -> str:
    folder = os.path.dirname(job.script) if job.hint or (job.recipe and job.recipe.target) else ""
    return codec.dumps([job.recipe, job.hint, folder])


def _origins(subject: Subject) -> set[Location]:
    return {pattern.origin or entry.location for entry in subject.entries for pattern in entry.patterns}


def _each_once(subjects: list[Subject]) -> list[Subject]:
    """Another option of a group is built only for patterns that no whole config applies to a model."""
    seen = {origin for subject in subjects if subject.is_default and subject.recipe for origin in _origins(subject)}
    kept = []
    for subject in subjects:
        if subject.is_default or not seen.issuperset(_origins(subject)) or not _origins(subject):
            kept.append(subject)
            seen |= _origins(subject) if subject.recipe else set()
    return kept


def _field(entry: Entry, argument: Argument, tree: Tree | None) -> tuple[str, list[str]]:
    """The dialect, which is empty for a word such as `all`, and the patterns."""
    texts = [pattern.text for pattern in entry.patterns]
    if len(texts) == 1 and texts[0].lower() in argument.special and (entry.is_bare or argument.split):
        return "", texts
    if tree and tree.is_multimodal and argument.multimodal_dialect:
        return argument.multimodal_dialect, texts
    is_own = entry.is_bare and argument.string_dialect not in (None, "characters")
    return (argument.string_dialect or "") if is_own else argument.dialect, texts


def _doubt_of_choices(entry: Entry, consumer: Consumer) -> Doubt | None:
    if entry.owner.partition(".")[0] in (consumer.requires, ""):
        return None
    return Doubt(f"{entry.owner} is not part of {consumer.requires}, and may take other names", Cause.PATTERN)


def _tree_of_choices(entry: Entry, argument: Argument) -> Tree:
    modules = [ModuleRow(choice, "Linear", "linear", index) for index, choice in enumerate(argument.choices)]
    tensors = [TensorRow(f"{choice}.weight", "parameter", index, 1, 2) for index, choice in enumerate(argument.choices)]
    return Tree(entry.owner.rpartition(".")[2] or "the model", [ModuleRow("", "Attention", "", -1), *modules], tensors)
