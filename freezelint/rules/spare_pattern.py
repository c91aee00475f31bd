"""FZ102: a pattern or path that matches nothing, where that does no harm."""

from collections.abc import Iterator

from freezelint.records.findings import Diagnostic, quoted
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.match import Match


def check(context: Context) -> Iterator[Diagnostic]:
    for verdict in context.verdicts:
        miss = verdict.decision.deciding.match
        if verdict.decision.verdict != "spare" or miss is None:
            continue
        if isinstance(miss, Match):
            problem = f"{miss.pairing.noun} {quoted(miss.text)} matches nothing"
        else:
            problem = f"{miss.text} does not exist"
        message = f"{problem} in {miss.model}{miss.run.condition}, harmlessly: {verdict.reason}"
        subject = miss.text if isinstance(miss, Match) else ""
        yield RULE.report(miss.location, message, [], related=[miss.used_at], subject=subject)


RULE = Rule("FZ102", "spare-pattern", "note", check)
