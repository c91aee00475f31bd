"""Whether the lack of a finding means that the mistake is gone, or only that the check could not tell."""

from freezelint.records.certainty import Cause
from freezelint.records.findings import Findings
from freezelint.verdicts.evidence import Evidence, Run

_NEED_A_START = ("FZ202", "FZ203", "FZ204", "FZ205", "FZ206", "FZ208", "FZ210", "FZ213", "FZ214", "FZ215")
"""The rules that judge the state when training begins."""


def is_fully_checked(evidence: Evidence, findings: Findings, code: str, path: str) -> bool:
    """Whether everything that could report this code in this file ran to its end, with nothing in doubt."""
    for row in findings.rows:
        if row.verdict == "unverified" and any(place.path == path for place in (row.location, *row.used_at)):
            return False
    if any(each.code in ("FZ001", "FZ002") and each.location.path == path for each in findings.diagnostics):
        return False
    scripts = (path, *evidence.reaching.get(path, ()))
    # Any script may be the one that reads a config, and one that was cut short did not say what it would have read.
    runs = [run for run in evidence.runs if run.script in scripts or path in run.trace.files] or evidence.runs
    if evidence.not_run or any(map(_is_in_doubt, runs)):
        return False
    return code not in _NEED_A_START or any(run.trace.state.starts for run in runs)


def _is_in_doubt(run: Run) -> bool:
    trace, state = run.trace, run.trace.state
    # A script often rejects the options that freezelint has chosen, and would do so in any check.
    if trace.ended and (run.is_requested or trace.ended.cause is not Cause.ARGUMENTS):
        return True
    if trace.failed_imports or trace.hint_failed or any(load.doubt for load in state.loads):
        return True
    return any(
        start.doubt or start.mode_doubt or start.optimizer_doubt or any(model.doubt for model in start.models)
        for start in state.starts
    )
