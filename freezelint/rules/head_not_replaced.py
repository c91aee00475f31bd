"""FZ207: a new head that the model never uses."""

import re
from collections.abc import Iterator

from freezelint.names.folding import amount
from freezelint.records.findings import Diagnostic, quoted
from freezelint.records.state import State
from freezelint.verdicts.moments import unless_doubted


def check(state: State, condition: str) -> Iterator[Diagnostic]:
    for found in state.assignments:
        if found.kind == "size":
            message = (
                f"setting {found.attribute} does not resize the {found.owner}{condition}: "
                f"it still gives {found.size:,} outputs, not {found.value}"
            )
            yield Diagnostic(
                "FZ207", found.place, message, ["the weights keep their shape: assign a new layer instead"]
            )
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
            yield unless_doubted(Diagnostic("FZ207", found.place, message, notes, [head] if head else []), found.doubt)
