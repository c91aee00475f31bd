"""Whether a job's rehearsal got a model, and why not."""

from typing import Any

from freezelint.records.certainty import Cause, Doubt
from freezelint.records.findings import listed
from freezelint.records.trace import Trace


def has_model(trace: Trace) -> bool:
    """One that is only borrowed does not count."""
    if any(not (use.doubt and (use.doubt.is_borrowed or use.doubt.lacks_config)) for use in trace.uses):
        return True
    # A path that leads somewhere has no doubt, whatever the model.
    if any(doubt.lacks_config or doubt.assumes_depth for doubt in _doubts(trace)):
        return False
    return bool(trace.paths) or any(not model.is_borrowed for start in trace.state.starts for model in start.models)


def why_no_model(trace: Trace) -> Doubt:
    if trace.refused:
        return Doubt(f"the script refuses its arguments: {trace.refused}", Cause.ARGUMENTS)
    doubts = _doubts(trace)
    # That a config never met a model follows from the cause, and is not it.
    causes = [doubt for doubt in doubts if doubt.cause is not Cause.BORROWED]
    first = next((doubt for doubt in causes if doubt.lacks_config), None) or next(iter(causes), None)
    packages = sorted({doubt.subject for doubt in trace.failed_imports if doubt.cause is Cause.PACKAGE})
    missing = Doubt(f"it builds no model without {listed(packages)}", Cause.PACKAGE, listed(packages))
    without_import = missing if packages else next(iter(trace.failed_imports), None)
    return first or trace.ended or without_import or Doubt("its rehearsal built no model")


def lacked_something(trace: Trace) -> bool:
    return bool(trace.refused or trace.ended or _doubts(trace))


def models_of(trace: Trace) -> set[str]:
    """Their classes, also of borrowed ones."""
    started = (model.tree for start in trace.state.starts for model in start.models)
    return {tree.model for tree in (*trace.trees, *started)}


def _doubts(trace: Trace) -> list[Doubt]:
    met: list[Any] = [*trace.waiting, *trace.uses, *trace.paths]
    return [*(each.doubt for each in met if each.doubt and each.doubt.cause is not Cause.EMPTY_LIST), *trace.unknowns]
