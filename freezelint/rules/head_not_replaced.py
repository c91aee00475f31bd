"""FZ207: a new head that the model never uses."""

import re
from collections.abc import Iterator

from freezelint.names.folding import amount
from freezelint.records.findings import Diagnostic, quoted
from freezelint.records.state import State
from freezelint.rules.base import Context, Mode, Rule
from freezelint.verdicts.moments import unless_doubted


def check(context: Context) -> Iterator[Diagnostic]:
    for run in context.evidence.runs:
        yield from _in_run(run.trace.state, run.condition)


def _in_run(state: State, condition: str) -> Iterator[Diagnostic]:
    for found in state.assignments:
        if found.kind == "size":
            message = (
                f"setting {found.attribute} does not resize the {found.owner}{condition}: "
                f"it still gives {found.size:,} outputs, not {found.value}"
            )
            yield RULE.report(found.place, message, ["the weights keep their shape: assign a new layer instead"])
        elif found.kind == "part":
            message = (
                f"{found.owner} has no {quoted(found.attribute)} of its own, and nothing uses the new one{condition}: "
                f"its {amount(found.size)} never train"
            )
            if "." in found.attribute:
                head, notes = "", ["setattr takes a dotted name for one attribute: call set_submodule instead"]
            else:
                head = re.sub(r"\.(\d+)", r"[\1]", found.head)
                notes = [f"the model still ends in {head}: assign to that"] if head else []
            yield unless_doubted(
                RULE.report(found.place, message, notes, suggestions=[head] if head else []), found.doubt
            )


RULE = Rule("FZ207", "head-not-replaced", "error", check, Mode.CHECK)
