"""FZ105 at run time: a bare string that is iterated, and an exhausted iterator. The scanner finds the plain forms."""

from collections.abc import Iterator

from freezelint.names.dialects import is_character_set
from freezelint.records.findings import Diagnostic, Edit, counted, quoted
from freezelint.rules.base import Context, Rule
from freezelint.rules.index_tests import index_tests
from freezelint.verdicts.evidence import Evidence
from freezelint.verdicts.moments import unless_doubted


def check(context: Context) -> Iterator[Diagnostic]:
    yield from _exhausted(context.evidence)
    yield from index_tests(RULE, context)
    for match in context.patterns:
        pairing, text = match.pairing, match.use.bare_string
        if not is_character_set(text) and (pairing.reads_characters or pairing.use.iterates_string):
            hits = {name for char in text for name in pairing.try_hits(char)}
            message = f"{quoted(text)} is a string where a list of patterns is expected, so each character is a pattern"
            notes = [
                f"together they select {len(hits):,} of {counted(len(pairing.names), pairing.unit)}",
                f"write [{quoted(text)}]",
            ]
            written = context.text(match.location)
            edits = [Edit(match.location, f"[{written}]")] if match.pattern.origin and written[1:-1] == text else []
            yield RULE.report(match.location, message, notes, related=[pairing.location], edits=edits, subject=text)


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
                diagnostic = RULE.report(found.place, message, notes, related=[found.made_at])
                yield unless_doubted(diagnostic, found.doubt)


RULE = Rule("FZ105", "constant-test", "error", check)
