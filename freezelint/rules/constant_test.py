"""FZ105 at run time: a bare string where a list of patterns is iterated. The scanner finds the other forms."""

from collections.abc import Iterator

from freezelint.findings import Diagnostic, Edit, counted, quoted
from freezelint.names.dialects import is_character_set
from freezelint.rules.evidence import Evidence
from freezelint.rules.trials import Trial


def check(evidence: Evidence, trials: list[Trial]) -> Iterator[Diagnostic]:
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
