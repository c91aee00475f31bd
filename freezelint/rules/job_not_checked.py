"""FZ004: a job for which no model could be built, or whose rehearsal was cut short."""

from collections.abc import Iterator

from freezelint.records.certainty import INTERRUPTED
from freezelint.records.findings import Diagnostic, JobRow
from freezelint.rules.base import Context, Mode, Rule
from freezelint.verdicts.remedy import remedy_for_job

_MOST_CHARACTERS = 70
_TO_ACCEPT = "to accept it, add FZ004 to `ignore` or `per-file-ignores`"


def check(context: Context) -> Iterator[Diagnostic]:
    evidence = context.evidence
    for job in (*evidence.jobs, *evidence.searches_cut_short):
        if job.doubt is None:
            continue
        severity = "error" if job.is_asked_for or job.is_cut_short else "warning"
        outcome = "was cut short" if job.is_cut_short else "was not checked"
        what = "the rehearsal of" if job.condition else "the job"
        yield RULE.report(
            job.found_at,
            f"{what} `{_shortened(job, evidence.root)}`{job.condition} {outcome}: {job.doubt.reason}",
            [remedy_for_job(job.doubt), *([] if job.doubt == INTERRUPTED else [_TO_ACCEPT])],
            severity=severity,
            cause=(RULE.code, severity, job.doubt),
            is_cut_short=job.is_cut_short,
        )


def _shortened(job: JobRow, root: str) -> str:
    command = job.command_line(root)
    return command if len(command) <= _MOST_CHARACTERS else command[:_MOST_CHARACTERS].rpartition(" ")[0] + " ..."


RULE = Rule("FZ004", "job-not-checked", "warning", check, Mode.CHECK)
