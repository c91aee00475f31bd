"""Applies model hints to the sites that are still open, and reports the hints that no longer apply."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from freezelint.engine.plan import Planner, only_sites
from freezelint.files.source import has_suffix
from freezelint.jobs.outcome import has_model
from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.records.certainty import Basis, Cause, Doubt
from freezelint.records.findings import Diagnostic, quoted
from freezelint.records.sites import Site
from freezelint.records.trace import PathUse, Trace, Use, site_id
from freezelint.records.variant import joined_by_and
from freezelint.rules.unused_ignore import RULE
from freezelint.verdicts.evidence import Evidence, Run

_MOST_RUNS = 4
"""For each hint."""


@dataclass
class _Hint:
    model: str
    written_at: Location
    path: str
    lines: range | None
    """None covers the file."""
    is_for_patterns: bool = False
    """No site is there, but the patterns of one are."""

    def holds(self, origin: Location) -> bool:
        return origin.path == self.path and (self.lines is None or origin.span.line in self.lines)

    def covers(self, site: Site) -> bool:
        spans = [site.span, *(written.span for written in site.written), *getattr(site, "sources", ())]
        return self.lines is None or any(
            span.line < self.lines.stop and span.end_line >= self.lines.start for span in spans
        )


def model_hints(planner: Planner, files: list[str] | None = None) -> list[_Hint]:
    """Those of the settings, and the comments of these files or else of all that are checked or ran."""
    settings, evidence, hints = planner.settings, planner.evidence, []
    for key, models in settings.models.items():
        name, cell, line = re.fullmatch(r"(.*?)(?::cell (\d+))?(?::(\d+))?", key, re.DOTALL).groups()  # type: ignore[union-attr]
        path = settings.absolute(name)
        start = dict(planner.scans.source(path).cells).get(int(cell), 0) - 1 if cell else 0
        lines = range(start + int(line), start + int(line) + 1) if line else None
        hints += [_Hint(model, planner.place_of_key(key), path, lines) for model in models]
    files = files or [*evidence.targets, *(path for run in evidence.runs for path in run.trace.files)]
    for path in dict.fromkeys(files):
        for found in evidence.scan(path).hints:
            hint = _Hint(found.model, Location(path, found.span), path, range(found.first_line, found.last_line + 1))
            # Away from any site, as at the top or beside the line that loads the model, it speaks for the file.
            is_placed = any(map(hint.covers, evidence.scan(path).sites)) or _covers_a_command(planner, hint)
            hints.append(hint if is_placed else replace(hint, lines=None))
    return sorted(hints, key=lambda hint: hint.lines is None)


def hinted_sites(planner: Planner, files: list[str]) -> dict[str, list[str]]:
    """The models that hints give for these files, each with the sites (`path site`) that it is for."""
    sites: dict[str, list[str]] = {}
    for hint in model_hints(planner, files):
        if hint.path in files:
            covered = filter(hint.covers, planner.evidence.scan(hint.path).sites)
            sites.setdefault(hint.model, []).extend(site_id(hint.path, site.key) for site in covered)
    return sites


def apply_hints(planner: Planner) -> Iterator[Diagnostic]:
    evidence = planner.evidence
    yield from _stale_scripts(planner)
    hints = []
    for hint in model_hints(planner):
        if _covers_a_command(planner, hint):
            yield from _apply_to_commands(planner, hint)
        else:
            hints.append(hint)
    claimed = planner.verdicts.settled() - _still_waiting(evidence) - _on_default_configs(evidence) if hints else set()
    reached = evidence.reached()
    models: dict[str, list[str]] = defaultdict(list)
    plan: list[tuple[_Hint, list[str]]] = []
    for number, hint in enumerate(hints):
        if number and hint.lines is None and hints[number - 1].lines is not None:
            # The hints of a line take the place of those of its file.
            claimed.update(models)
        sites = [site for site in evidence.scan(hint.path).sites if hint.covers(site)]
        if not sites and (fed := _sites_fed_by(evidence, hint)):
            plan.append((replace(hint, is_for_patterns=True), fed))
        elif not sites:
            problem = "no site is there" if os.path.isfile(hint.path) else "there is no such file"
            yield RULE.report(
                hint.written_at,
                f"the model hint {quoted(hint.model)} no longer applies: {problem}",
                ["move it or remove it"],
            )
        wanted = [
            key
            for site in sites
            if (key := site_id(hint.path, site.key)) not in claimed
            and (hint.path in evidence.targets or key in reached)
        ]
        for key in wanted:
            models[key].append(hint.model)
        plan += [(hint, wanted)] if wanted else []
    for hint, wanted in plan:
        rivals = list(dict.fromkeys(model for key in wanted for model in models[key] or [hint.model]))
        if failure := _rehearse(planner, hint, wanted, rivals):
            yield RULE.report(hint.written_at, f"the model hint {quoted(hint.model)} gives no model: {failure}", [])


def _covers_a_command(planner: Planner, hint: _Hint) -> bool:
    is_in_launch_file = planner.scans.source(hint.path).is_launch_file
    return is_in_launch_file and any(hint.holds(launch.found_at) for launch in planner.launches.all)


def _apply_to_commands(planner: Planner, hint: _Hint) -> Iterator[Diagnostic]:
    """It names the model of their jobs, at whichever sites those reach."""
    plan = []
    for run, planned in planner.plans.items():
        if planned.is_job and planned.found_at and hint.holds(planned.found_at) and not has_model(run.trace):
            sites = planner.sites_within_reach(run)
            wanted = sorted(sites & run.trace.reached() or sites)
            job = replace(planned.job, hint=hint.model, hinted=wanted)
            narrowed = partial(_after, planned.narrowed, partial(_under_hint, hint, wanted, set(), ""))
            label = joined_by_and(planned.label, f"the hint {hint.model}")
            hinted = Planned(job, label, Basis.HINTED, is_named=True, hints=(hint.model,), narrowed=narrowed)
            plan.append(replace(hinted, found_at=planned.found_at))
    for failure in dict.fromkeys(filter(None, map(_why_no_good, planner.run(plan)))):
        yield RULE.report(hint.written_at, f"the model hint {quoted(hint.model)} gives no model: {failure}", [])


def _after(first: Callable[[Trace], Trace] | None, second: Callable[[Trace], Trace], trace: Trace) -> Trace:
    """A launched job's own step puts its patterns at their places in the launch file."""
    return second(first(trace) if first else trace)


def _still_waiting(evidence: Evidence) -> set[str]:
    """The sites with written patterns that met no model, though a run with other patterns or none got through."""
    met = {pattern.origin for run in evidence.runs for use in run.trace.uses for pattern in use.patterns}
    return {
        site_id(unpaired.path, unpaired.site)
        for run in evidence.runs
        for unpaired in run.trace.waiting
        if any(pattern.origin and pattern.origin not in met for pattern in unpaired.patterns)
    }


def _on_default_configs(evidence: Evidence) -> set[str]:
    """The sites whose only models were built from defaults, for want of a config. A hint is better than that."""
    is_default: dict[str, list[bool]] = defaultdict(list)
    for run in evidence.runs:
        met: list[Use | PathUse] = [*run.trace.uses, *run.trace.paths]
        for use in met:
            is_default[site_id(use.path, use.site)].append(bool(use.doubt and use.doubt.lacks_config))
    return {site for site, answers in is_default.items() if all(answers)}


def _sites_reached(run: Run) -> list[Any]:
    return [*run.trace.waiting, *run.trace.uses, *run.trace.paths]


def _origins(reached: Any) -> set[Location]:
    return {pattern.origin for pattern in getattr(reached, "patterns", ()) if pattern.origin}


def _sites_fed_by(evidence: Evidence, hint: _Hint) -> list[str]:
    """A hint in a settings file, or beside a list, speaks for the sites that its patterns get to."""
    fed = (each for run in evidence.runs for each in _sites_reached(run) if any(map(hint.holds, _origins(each))))
    return list(dict.fromkeys(site_id(each.path, each.site) for each in fed))


def _runs_to_repeat(planner: Planner, hint: _Hint, wanted: list[str]) -> list[tuple[Run, set[str]]]:
    """Those that got furthest, each with the sites that one before it has got to."""

    def met_in(run: Run) -> list[Any]:
        met = (each for each in _sites_reached(run) if site_id(each.path, each.site) in wanted)
        return [each for each in met if not hint.is_for_patterns or any(map(hint.holds, _origins(each)))]

    def covered_by(run: Run) -> set[Any]:
        return {part for each in met_in(run) for part in (site_id(each.path, each.site), *_origins(each))}

    runs = sorted(
        (run for run, job in planner.jobs.items() if not job.hint and (hint.path in run.trace.files or met_in(run))),
        key=lambda run: (
            not any(each.doubt for each in met_in(run)),
            planner.plans[run].job.variant.picks_model,
            -len(covered_by(run)),
        ),
    )
    chosen: list[tuple[Run, set[str]]] = []
    covered: set[Any] = set()
    for run in runs:
        # Other options may bring other patterns, or lead to other sites.
        if not chosen or (len(chosen) < _MOST_RUNS and not covered_by(run) <= covered):
            chosen.append((run, covered.intersection(wanted)))
            covered |= covered_by(run)
    return chosen


def _rehearse(planner: Planner, hint: _Hint, wanted: list[str], models: list[str]) -> str | None:
    """Repeats runs with the hint. Returns why the hint is no good, if it is not."""
    alone = replace(planner.job(hint.path), alone=[] if has_suffix(hint.path, ".ipynb") else [""])
    bases = [(planner.plans[run], run.label, met) for run, met in _runs_to_repeat(planner, hint, wanted)]
    plan = []
    for base, label, met_before in bases or [(Planned(alone), "", set())]:
        job = base.job
        borrowing = set(wanted) if job.variant.picks_model else met_before
        narrowed = partial(_under_hint, hint, wanted, borrowing, label or os.path.basename(job.script))
        narrowed = partial(_after, base.narrowed if base.is_found else None, narrowed)
        hinted, label = replace(job, hint=hint.model, hinted=wanted), joined_by_and(label, f"the hint {hint.model}")
        plan.append(Planned(hinted, label, Basis.HINTED, is_named=True, hints=tuple(models), narrowed=narrowed))
    return _why_no_good(planner.run(plan)[0])


def _why_no_good(run: Run) -> str | None:
    failure = run.trace.hint_failed
    return failure.reason if failure and failure.cause not in (Cause.GATED, Cause.OFFLINE, Cause.HUB_FAULT) else None


def _under_hint(hint: _Hint, wanted: list[str], borrowing: set[str], origin: str, trace: Trace) -> Trace:
    """At the `borrowing` sites, the run's patterns may be meant for another model than the hinted one."""
    doubt = Doubt(f"its patterns are those of {origin}, which may not be for the hinted model", Cause.ARGUMENTS)
    own, uses = only_sites(trace, wanted), []
    for use in own.uses:
        if hint.is_for_patterns:
            use = replace(use, patterns=[each for each in use.patterns if each.origin and hint.holds(each.origin)])
        elif site_id(use.path, use.site) in borrowing:
            use = replace(use, doubt=use.doubt or doubt)
        uses.append(use)
    return replace(own, uses=uses, waiting=trace.waiting, optional_parts=trace.optional_parts, stand_in=trace.stand_in)


def _stale_scripts(planner: Planner) -> Iterator[Diagnostic]:
    settings, evidence = planner.settings, planner.evidence
    for name in settings.scripts:
        script = settings.absolute(name)
        refusals = [
            run.trace.refused
            for run in evidence.runs
            if run.script == script and run in planner.plans and planner.plans[run].name
        ]
        problem = "there is no such file" if not os.path.isfile(script) else next(filter(None, refusals), None)
        if problem:
            yield RULE.report(planner.place_of_key(name), f"the arguments for {name} no longer apply: {problem}", [])
