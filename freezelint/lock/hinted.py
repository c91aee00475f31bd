"""Repeats a job with its model hint, where the job's own model cannot be built with certainty."""

from dataclasses import replace

from freezelint.engine.hints import hinted_sites
from freezelint.engine.plan import Planner
from freezelint.jobs.planned import Planned
from freezelint.lock.beginning import Beginning, beginning_of
from freezelint.records.certainty import Basis
from freezelint.records.trace import Trace


def beginning_with_hints(planner: Planner, planned: Planned, trace: Trace) -> Beginning:
    """`trace` is that of the job as it is. Of several hints, the first that gives a certain model counts."""
    own = beginning_of(trace)
    if trace.refused or (own.models and not any(model.doubt for _, model in own.models)):
        return own
    best = own
    for hint, sites in hinted_sites(planner, [planned.job.script, *trace.files]).items():
        hinted = replace(planned, job=replace(planned.job, hint=hint, hinted=sites), basis=Basis.HINTED)
        for run in planner.run_aside([hinted]):
            found = replace(beginning_of(run.trace), hint=hint)
            if found.models and not found.doubt:
                return found
            if found.models and not best.models:
                best = found
    return best
