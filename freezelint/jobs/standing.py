"""Says of each job whether it was checked, and if not, why."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from freezelint.credentials import masked_arguments
from freezelint.jobs.outcome import has_model, lacked_something, why_no_model
from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.records import codec
from freezelint.records.certainty import INTERRUPTED, Cause, Doubt
from freezelint.records.findings import JobRow
from freezelint.records.recipe_job import RecipeJob
from freezelint.records.trace import site_id
from freezelint.verdicts.evidence import Run

if TYPE_CHECKING:
    from freezelint.engine.plan import Planner


def row_of(planned: Planned) -> JobRow:
    job = planned.job
    arguments = masked_arguments(["-c", job.code, *job.arguments] if job.code else job.arguments)
    found_at = planned.found_at or Location.of_line(job.script, 1)
    return JobRow(job.script, arguments, found_at, is_asked_for=planned.is_asked_for)


def row_of_recipe(job: RecipeJob, named: list[str]) -> JobRow:
    is_asked_for = job.recipe in named or job.found_at.path in named
    doubt = None if job.is_checked else job.doubt
    is_cut_short = doubt is not None and doubt.cuts_short
    return JobRow(job.recipe, job.arguments, job.found_at, job.command, doubt, is_asked_for, is_cut_short)


def rows_of_scripts(planner: "Planner") -> Iterator[JobRow]:
    standing = _Standing(planner)
    seen: set[str] = set()
    for run, planned in planner.plans.items():
        if planned.job in planner.locked:
            planned = replace(planned, is_job=True, is_asked_for=True)
        if planned.is_job and (key := codec.dumps(planned.job)) not in seen:
            seen.add(key)
            yield from standing.of_job(run, planned)


def rows_beyond_limits(planner: "Planner", rows: list[JobRow]) -> Iterator[JobRow]:
    """One stands for the commands of a launch file that were not read."""
    doubt = Doubt("its file has more commands or branches than are read, so there may be further jobs", Cause.PATTERN)
    for path in planner.launches.read_in_part:
        if last := next((row for row in reversed(rows) if row.found_at.path == path), None):
            yield replace(last, arguments=["..."], doubt=doubt, is_asked_for=False, is_cut_short=False)


def searches_cut_short(planner: "Planner") -> Iterator[JobRow]:
    """Further runs that the clock stopped on their way to sites which stay open. They are no jobs."""
    settled = planner.verdicts.settled()
    for run, planned in planner.plans.items():
        ended = run.trace.ended
        if ended and ended.cause is Cause.TIME and not settled.issuperset(planned.towards):
            yield replace(row_of(planned), doubt=ended, is_cut_short=True, condition=run.condition)


class _Standing:
    def __init__(self, planner: "Planner") -> None:
        self._planner = planner
        self._settled = planner.verdicts.settled()
        hinted = [run for run in planner.evidence.runs if run.hints]
        self._hinted = {site for run in hinted if not run.found_at for site in _answered(run)}
        self._hinted_commands = {run.found_at for run in hinted if run.found_at and has_model(run.trace)}

    def of_job(self, run: Run, planned: Planned) -> Iterator[JobRow]:
        """Nothing for a script that turns out to want no model."""
        row, trace = row_of(planned), run.trace
        open_sites = self._open_sites(run)
        if trace.ended == INTERRUPTED:
            yield replace(row, doubt=INTERRUPTED, is_cut_short=True)
        elif open_sites and (cut := _why_cut_short(run)):
            yield replace(row, doubt=cut, is_cut_short=True)
        elif has_model(trace) or self._has_hinted_model(run):
            yield row
        elif (lacked_something(trace) and open_sites) or self._fails_to_train(run):
            yield replace(row, doubt=why_no_model(trace))

    def _fails_to_train(self, run: Run) -> bool:
        return self._planner.finder.trains(run.script) and (
            lacked_something(run.trace) or bool(run.trace.failed_imports)
        )

    def _open_sites(self, run: Run) -> set[str]:
        """Until training begins, the job may yet bring patterns of its own to any site."""
        sites = self._planner.sites_within_reach(run)
        sites -= _answered(run) if has_model(run.trace) else set(run.trace.dismissed)
        has_begun = any(start.has_begun for start in run.trace.state.starts)
        return sites - self._settled if has_begun and has_model(run.trace) else sites

    def _has_hinted_model(self, run: Run) -> bool:
        wanted = run.trace.reached() - set(run.trace.dismissed) or self._open_sites(run)
        return run.found_at in self._hinted_commands or not self._hinted.isdisjoint(wanted)


def _answered(run: Run) -> set[str]:
    return run.trace.reached() - {site_id(each.path, each.site) for each in run.trace.waiting}


def _why_cut_short(run: Run) -> Doubt | None:
    doubts = (run.trace.ended, *run.trace.unknowns, *(each.doubt for each in run.trace.waiting))
    cut = next((doubt for doubt in doubts if doubt and doubt.cuts_short), None)
    if cut is None and not has_model(run.trace) and (why := why_no_model(run.trace)).cuts_short:
        return why
    return cut
