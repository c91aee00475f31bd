"""FZ108: a loop that tests a model's names in order to set flags or fill a group, and treats them all alike."""

from collections import defaultdict
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.records.findings import Diagnostic
from freezelint.records.trace import Loop
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.evidence import Run


def check(context: Context) -> Iterator[Diagnostic]:
    loops: dict[Location, list[tuple[Run, Loop]]] = defaultdict(list)
    for run in context.evidence.runs:
        for loop in run.trace.loops:
            loops[loop.test].append((run, loop))
    for turns in loops.values():
        for run, loop in turns:
            is_certain = run.is_requested and not loop.doubt and loop.tree >= 0
            if loop.selects != "some" and is_certain and not _has_verdict(context, run, loop):
                yield _diagnose(run, loop)


def _has_verdict(context: Context, run: Run, loop: Loop) -> bool:
    """A pattern that misses has a verdict of its own. Patterns that all match may well be true for every name."""
    if loop.selects == "everything":
        return bool(loop.sites)
    matches = [match for match in context.patterns if match.run is run and match.site in loop.sites]
    return any(not match.hits for match in matches) or {match.site for match in matches} != set(loop.sites)


def _diagnose(run: Run, loop: Loop) -> Diagnostic:
    names = f"{loop.offered:,} {loop.unit} of {run.trace.trees[loop.tree].model}{run.condition}"
    if loop.selects == "nothing":
        message = f"this test selects none of the {names}"
        outcome = "the loop freezes and thaws nothing" if loop.sets_flags else "the group stays empty"
    else:
        message = f"this test gives the same answer for all {names}"
        outcome = "the loop sets every flag alike" if loop.sets_flags else "one group gets every parameter"
    return RULE.report(loop.test, message, [outcome, "`freezelint show` lists the model's names"])


RULE = Rule("FZ108", "selects-none-or-all", "warning", check)
