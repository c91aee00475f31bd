"""For FZ105: a test on a layer's number, whose bound lies outside the model."""

import re
from collections.abc import Iterator

from freezelint.records.findings import Diagnostic, listed, quoted
from freezelint.records.trace import IndexTest
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.evidence import Run

_NO_LIMIT = re.compile(r"9{2,}|10{2,}|\d{5,}")
"""What people write for "all layers"."""


def index_tests(rule: Rule, context: Context) -> Iterator[Diagnostic]:
    tests = [(run, test) for run in context.evidence.runs for test in run.trace.index_tests if test.outcomes]
    for run, test in tests:
        if not run.is_requested or run.trace.stand_in or test.doubt or not _is_outside(test):
            continue
        # The loop tells layers apart by another test, or this one serves a deeper model as well.
        beside = [other for other in run.trace.index_tests if other.loop == test.loop]
        elsewhere = [other for _, other in tests if (other.test, other.bounds) == (test.test, test.bounds)]
        is_needed = any(len(other.outcomes) > 1 for other in beside) or not all(map(_is_outside, elsewhere))
        if not is_needed and not _is_reported_as_loop(run, test):
            yield _diagnose(rule, context, run, test)


def _is_outside(test: IndexTest) -> bool:
    """A bound of -1, 0 or the depth is how an option asks for no layer or for all."""
    if not test.is_complete or len(test.outcomes) != 1 or not test.bounds or test.indexes[0] == test.indexes[1]:
        return False
    numbers = [bound for bound in test.bounds if isinstance(bound, int)]
    if not numbers:
        return True
    depth, is_member = test.indexes[1] + 1, test.operator in ("In", "NotIn")
    if any(_NO_LIMIT.fullmatch(str(each)) for number in numbers[-1:] for each in (number, depth - number)):
        return False
    if is_member and test.outcomes[0] == (test.operator == "In"):
        return max(numbers) > depth and not _NO_LIMIT.fullmatch(str(len(numbers)))
    does_nothing = test.is_only_way and not test.outcomes[0]
    if test.is_spelt_out and (min(numbers) < 0 or (does_nothing and max(numbers) >= depth - 1)):
        return True
    if is_member:
        return min(numbers) >= depth or min(numbers) < -1
    return any(number > depth or number < -1 for number in numbers)


def _is_reported_as_loop(run: Run, test: IndexTest) -> bool:
    """By FZ108, or by the verdict on a pattern beside it."""
    loops = (loop for loop in run.trace.loops if loop.test.path == test.loop.path)
    return any(loop.selects != "some" and test.loop.span.contains(loop.test.span) for loop in loops)


def _diagnose(rule: Rule, context: Context, run: Run, test: IndexTest) -> Diagnostic:
    lowest, highest = test.indexes
    written = " ".join(context.text(test.test).split())
    answer = "always" if test.outcomes[0] else "never"
    message = f"`{written}` {answer} holds{run.condition}: the loop's numbers run from {lowest} to {highest}"
    bounds = listed([quoted(bound) if isinstance(bound, str) else str(bound) for bound in test.bounds])
    if isinstance(test.bounds[0], str):
        advice = f"it is compared with text ({bounds}), which equals no number: convert that with int()"
    else:
        advice = f"it is compared with {bounds}: choose a bound within this model, or compute it with len()"
    notes = ["the loop treats every layer alike", advice]
    return rule.report(test.test, message, notes, severity="warning", related=[test.loop])
