"""The patterns and paths that met no model, with the reason."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from freezelint.locations import Location
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.findings import listed
from freezelint.records.sites import CallSite, NameTest, Site
from freezelint.records.trace import WaitingSite, site_id
from freezelint.verdicts.evidence import Evidence, Run


class Unmet(NamedTuple):
    location: Location
    text: str
    used_at: Location
    doubt: Doubt


def unmet(evidence: Evidence, met: dict[tuple[str, str, str], bool]) -> Iterator[Unmet]:
    """`met` has each path, site and argument that met a model, and whether it had patterns then."""
    answered = {site_id(path, site) for path, site, _ in met}
    waiting = [(run, unpaired) for run in evidence.runs for unpaired in run.trace.waiting]
    with_patterns = {_key(unpaired) for _, unpaired in waiting if unpaired.patterns}
    empty = _empty_in_every_job(evidence)
    # Where a hint has given a model, the lack of one is no longer the reason.
    for run, unpaired in sorted(waiting, key=lambda each: not each[0].hints):
        site, key = evidence.site(unpaired.path, unpaired.site), _key(unpaired)
        # A test whose list is empty has nothing to verify, whatever the model.
        is_answered = site_id(*key[:2]) in answered or site_id(*key[:2]) in run.trace.dismissed
        if not unpaired.patterns and site_id(*key[:2]) in empty:
            continue
        if site and is_answered and _has_unknown_list(run, unpaired, site):
            doubt = replace(unpaired.doubt, reason=f"{unpaired.doubt.reason}, in the job{run.condition}")
            yield from _as_written(unpaired.path, site, doubt, unpaired.argument)
        if site is None or (is_answered and not unpaired.argument and not unpaired.patterns):
            continue
        place = Location(unpaired.path, site.span)
        for pattern in unpaired.patterns:
            if pattern.origin or key not in met:
                yield Unmet(pattern.origin or place, pattern.text, place, unpaired.doubt)
        is_open = key not in met or (unpaired.argument and not met[key])
        if is_open and key not in with_patterns and not _has_no_caller(evidence, site):
            yield from _as_written(unpaired.path, site, unpaired.doubt, unpaired.argument)
    yield from _unreached(evidence, evidence.reached() | answered | empty)


def _unreached(evidence: Evidence, reached: set[str]) -> Iterator[Unmet]:
    for path in dict.fromkeys([*evidence.targets, *evidence.cut_off]):
        for site in evidence.scan(path).sites:
            if site_id(path, site.key) not in reached and not _has_no_caller(evidence, site):
                yield from _as_written(path, site, _why_not_reached(evidence, path, site))


def _empty_in_every_job(evidence: Evidence) -> set[str]:
    """The sites whose optional list no job fills. They select nothing, as their authors meant."""
    is_empty: dict[str, list[bool]] = defaultdict(list)
    for trace in (run.trace for run in evidence.runs if run.is_requested and not run.is_real):
        for key, doubt in [
            *trace.why_unreached.items(),
            *((site_id(*_key(each)[:2]), each.doubt) for each in trace.waiting),
        ]:
            is_empty[key].append(doubt.cause is Cause.EMPTY_LIST)
    return {key for key, answers in is_empty.items() if all(answers)}


def _has_unknown_list(run: Run, unpaired: WaitingSite, site: Site) -> bool:
    """A job has its model and not its patterns, for which those of other jobs are no substitute."""
    if not run.is_requested or not run.label or unpaired.patterns or unpaired.doubt.cause is Cause.EMPTY_LIST:
        return False
    key = site_id(unpaired.path, unpaired.site)
    is_met = key in run.trace.dismissed or any(site_id(use.path, use.site) == key for use in run.trace.uses)
    has_model = any(not model.doubt for start in run.trace.state.starts for model in start.models)
    return has_model and not is_met and not any(written.is_literal for written in site.written)


def _key(unpaired: WaitingSite) -> tuple[str, str, str]:
    return unpaired.path, unpaired.site, unpaired.argument


def _has_no_caller(evidence: Evidence, site: Site) -> bool:
    """A helper that takes its patterns as a parameter, and that nothing uses, has none to verify."""
    return isinstance(site, NameTest) and site.needs_caller and evidence.parts.where_used(site.scope[0]) is None


def _as_written(path: str, site: Site, doubt: Doubt, argument: str = "") -> list[Unmet]:
    written = site.written
    if isinstance(site, CallSite) and argument in site.arguments:
        written = [found for found in written if site.arguments[argument].contains(found.span)] or written
    return [Unmet(Location(path, found.span), found.text, Location(path, site.span), doubt) for found in written]


def _why_not_reached(evidence: Evidence, path: str, site: Site) -> Doubt:
    runs = [run for run in evidence.runs if path in run.trace.files or run.script in (path, *evidence.reaching[path])]
    if (folder := evidence.copy_holding(path)) and not evidence.not_run:
        where = os.path.relpath(folder, evidence.root).replace(os.sep, "/")
        reason = f"it lies in a copy of {evidence.vendored[folder]}, and no script gets here"
        return Doubt(reason, Cause.VENDORED, where)
    if not runs and evidence.not_run:
        return Doubt(evidence.not_run, Cause.NO_BUILD)
    if not runs:
        return Doubt("no script of the project reaches it")
    # Why a test stops says little about a site that training does not get to.
    runs = [run for run in runs if not os.path.basename(run.script).startswith("test_")] or runs
    key = site_id(path, site.key)
    stopped = next((run.trace for run in runs if run.trace.ended and run.is_requested), None)
    why_unreached = [found for run in runs if (found := run.trace.why_unreached.get(key))]
    # A hint that a variant has already followed in vain is none.
    tried = {run.trace.as_hint.subject for run in runs if run.trace.as_hint}
    why_unreached = [Doubt(why.reason) if why.subject in tried else why for why in why_unreached]
    exact = next(
        (why for why in why_unreached if why.cause in (Cause.ARGUMENTS, Cause.SETTING, Cause.EMPTY_LIST)), None
    )
    if stopped and stopped.ended and not exact and key not in stopped.why_unreached:
        return stopped.ended
    if why_unreached:
        why = exact or why_unreached[-1]
        return replace(why, reason=f"{why.reason}, and {evidence.bounds[key]}") if key in evidence.bounds else why
    scripts = list(dict.fromkeys(os.path.relpath(run.script, evidence.root) for run in runs))
    how = "this run" if runs[0].is_real else f"the rehearsal of {listed(scripts, 2)}"
    return Doubt(f"{how} did not get here")
