"""FZ201 at run time: `requires_grad` assigned to a module. The scanner finds the forms that need no model."""

import re
from collections.abc import Iterator

from freezelint.findings import Diagnostic, Edit
from freezelint.locations import Location, Span
from freezelint.names.folding import amount
from freezelint.rules.evidence import Evidence
from freezelint.state import State

_ASSIGNMENT = re.compile(r"(?<=\.)requires_grad\s*=\s*(True|False|(?:not )?[\w.]+)(?=\s*(?:#|$))")


def check(evidence: Evidence, state: State, condition: str) -> Iterator[Diagnostic]:
    for found in state.assignments:
        if found.kind != "flag":
            continue
        outcome = "stay frozen" if found.value == "True" else "keep training"
        message = f"setting requires_grad on the module {found.owner} changes no parameter{condition}: {amount(found.size)} {outcome}"
        diagnostic = Diagnostic(
            "FZ201", found.place, message, [f"it only stores an attribute: call requires_grad_({found.value})"]
        )
        line = found.place.span.line
        if written := _ASSIGNMENT.search(evidence.source(found.place.path).line(line)):
            diagnostic.location = Location(found.place.path, Span(line, written.start() + 1, line, written.end() + 1))
            diagnostic.edits = [Edit(diagnostic.location, f"requires_grad_({written[1]})")]
        yield diagnostic
