"""FZ103: an attribute or index path that leads nowhere."""

import re
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.names.suggest import is_slip, nearest
from freezelint.records.findings import Diagnostic, Edit, listed, quoted
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.match import PathMatch

_STOPS = "the script stops here with an error, before it trains"


def check(context: Context) -> Iterator[Diagnostic]:
    for verdict in context.verdicts:
        miss = verdict.decision.deciding.match
        if verdict.decision.verdict == "dead" and isinstance(miss, PathMatch):
            yield diagnose(context, miss)


def diagnose(context: Context, miss: PathMatch) -> Diagnostic:
    use = miss.use
    headline = f"{miss.text} does not exist in {use.model}{miss.run.condition}"
    if use.missing.startswith("[") and not use.available:
        return RULE.report(miss.location, f"{headline}: {use.owner} cannot be indexed", [_STOPS])
    if use.missing.startswith("["):
        problem = f"{use.missing} is past the end of {use.owner}, which has {use.available[0]} entries"
        outcome = "the slice is empty, so nothing is changed" if ":" in use.missing else _STOPS
        return RULE.report(miss.location, f"{headline}: {problem}", [outcome])
    suggestions = _moved(context, miss) or nearest(use.missing, use.available)
    if suggestions:
        advice = f"did you mean {' or '.join(map(quoted, suggestions))}?"
    else:
        advice = f"it has {listed(use.available, 12) or 'no parts'}"
    slips = [name for name in use.available if is_slip(use.missing, name)]
    return RULE.report(
        miss.location,
        f"{headline}: {use.owner} has no {quoted(use.missing)}",
        [_STOPS, advice],
        suggestions=suggestions,
        edits=[Edit(miss.location, slips[0], use.missing)] if len(slips) == 1 else [],
    )


def _moved(context: Context, miss: PathMatch) -> list[str]:
    """The whole path as it would have to be written, for each other place in the model that has the attribute."""
    use, steps = miss.use, miss.path_site.steps
    first, failed = (context.text(Location(use.path, steps[i])) for i in (use.first_model_step, use.failed_step or 0))
    model = re.sub(r"(\.\s*\w+|\[[^\[]*\])$", "", first)
    whole = context.text(miss.location)
    if model == first or not whole.startswith(failed):
        return use.elsewhere
    return [model + re.sub(r"\.(\d+)\b", r"[\1]", f".{path}") + whole.removeprefix(failed) for path in use.elsewhere]


RULE = Rule("FZ103", "missing-path", "error", check)
