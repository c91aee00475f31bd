"""Runs that only show whether a pattern which a job's model lacks is meant for another model."""

from dataclasses import replace
from functools import partial

from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.records.certainty import Basis
from freezelint.records.trace import Trace, site_id


def as_witness(planned: Planned, jobs: list[Trace]) -> Planned:
    """It speaks only of what these jobs have brought to a certain model, so it can excuse and never accuse."""
    uses = (use for trace in jobs for use in trace.uses if not use.doubt)
    origins = {pattern.origin for use in uses for pattern in use.patterns if pattern.origin}
    paths = {site_id(use.path, use.site) for trace in jobs for use in trace.paths if not use.doubt}
    label = planned.label or "the default options"
    return Planned(planned.job, label, Basis.EXPLORED, planned.is_named, narrowed=partial(_only, origins, paths))


def _only(origins: set[Location], paths: set[str], trace: Trace) -> Trace:
    uses = [replace(use, patterns=[each for each in use.patterns if each.origin in origins]) for use in trace.uses]
    return Trace(
        trace.trees,
        [use for use in uses if use.patterns],
        [use for use in trace.paths if site_id(use.path, use.site) in paths],
        decays=trace.decays,
    )
