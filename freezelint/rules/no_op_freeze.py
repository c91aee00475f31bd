"""FZ201 at run time: `requires_grad` assigned to a module. The scanner finds the forms that need no model."""

import re
from collections.abc import Iterator

from freezelint.locations import Location, Span
from freezelint.names.folding import amount
from freezelint.records.findings import Diagnostic, Edit
from freezelint.records.state import State
from freezelint.rules.base import Context, Rule

_ASSIGNMENT = re.compile(r"(?<=\.)requires_grad\s*=\s*(True|False|(?:not )?[\w.]+)(?=\s*(?:#|$))")


def check(context: Context) -> Iterator[Diagnostic]:
    for run in context.evidence.runs:
        yield from _in_run(context, run.trace.state, run.condition)


def _in_run(context: Context, state: State, condition: str) -> Iterator[Diagnostic]:
    for found in state.assignments:
        if found.kind == "foreign":
            message = f"{found.owner} has no requires_grad, so setting it changes nothing{condition}"
            notes = ["this library computes no gradients: it only stores an attribute"]
            yield RULE.report(found.place, message, notes)
        if found.kind != "flag":
            continue
        outcome = "stay frozen" if found.value == "True" else "keep training"
        problem = f"setting requires_grad on the module {found.owner} changes no parameter{condition}"
        note = f"it only stores an attribute: call requires_grad_({found.value})"
        diagnostic = RULE.report(found.place, f"{problem}: {amount(found.size)} {outcome}", [note])
        line = found.place.span.line
        text = context.source(found.place.path).line(line)
        written = _ASSIGNMENT.search(text)
        # In `a.requires_grad = b.requires_grad = False` a call cannot take the place of the assignment.
        if written and text.count(".requires_grad", 0, written.start()) == 0:
            diagnostic.location = Location(found.place.path, Span(line, written.start() + 1, line, written.end() + 1))
            diagnostic.edits = [Edit(diagnostic.location, f"requires_grad_({written[1]})")]
        yield diagnostic


RULE = Rule("FZ201", "no-op-freeze", "error", check)
