"""FZ105 at run time: a bare string that is iterated, and an exhausted iterator. The scanner finds the plain forms."""

from collections.abc import Iterator

from freezelint.names.dialects import is_character_set
from freezelint.records.findings import Diagnostic, Edit, counted, quoted
from freezelint.verdicts.evidence import Evidence
from freezelint.verdicts.match import Trial
from freezelint.verdicts.moments import unless_doubted


def check(evidence: Evidence, trials: list[Trial]) -> Iterator[Diagnostic]:
    yield from _exhausted(evidence)
    for trial in trials:
        meeting, text = trial.meeting, trial.meeting.use.options.get("bare_string", "")
        if not is_character_set(text) and (meeting.reads_characters or meeting.use.options.get("iterates_string")):
            hits = {name for char in text for name in meeting.try_hits(char)}
            message = f"{quoted(text)} is a string where a list of patterns is expected, so each character is a pattern"
            notes = [
                f"together they select {len(hits):,} of {counted(len(meeting.names), meeting.unit)}",
                f"write [{quoted(text)}]",
            ]
            written = evidence.text(trial.location)
            edits = [Edit(trial.location, f"[{written}]")] if trial.pattern.origin and written[1:-1] == text else []
            yield Diagnostic("FZ105", trial.location, message, notes, related=[meeting.location], edits=edits)


def _exhausted(evidence: Evidence) -> Iterator[Diagnostic]:
    for run in evidence.runs:
        for found in run.trace.state.exhaustions:
            line = found.made_at.span.line
            seen = (flaw.replaced for flaw in evidence.scan(found.made_at.path).flaws)
            if not any(span and span.line <= line <= span.end_line for span in seen):
                message = (
                    f"the iterator made at {found.made_at} gives none of its {counted(found.tensors, 'tensor')} here"
                    f"{run.condition}: {found.used_up_at} has used it up"
                )
                notes = ["keep the parameters in a list"]
                diagnostic = Diagnostic("FZ105", found.place, message, notes, related=[found.made_at])
                yield unless_doubted(diagnostic, found.doubt)
