"""FZ201 at run time: `requires_grad` assigned to a module. The scanner finds the forms that need no model."""

import ast
from collections.abc import Iterator

from freezelint.files.syntax_tree import nodes_of
from freezelint.locations import Location, Span
from freezelint.names.folding import amount
from freezelint.records.findings import Diagnostic, Edit
from freezelint.records.state import State
from freezelint.rules.base import Context, Rule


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
        if edit := _as_a_call(context, found.place):
            diagnostic.location, diagnostic.edits = edit.location, [edit]
        yield diagnostic


def _as_a_call(context: Context, place: Location) -> Edit | None:
    """In `a.requires_grad = b.requires_grad = False` a call cannot take the place of the assignment."""
    source, line = context.source(place.path), place.span.line
    for node in nodes_of(source.text):
        match node:
            case ast.Assign(targets=[ast.Attribute(attr="requires_grad") as target]) if (
                node.lineno == node.end_lineno == line
            ):
                start, end = (
                    len(source.line(line).encode()[: each.end_col_offset].decode()) for each in (target, node)
                )
                span = Span(line, start - len(target.attr) + 1, line, end + 1)
                return Edit(Location(place.path, span), f"requires_grad_({ast.unparse(node.value)})")
    return None


RULE = Rule("FZ201", "no-op-freeze", "error", check)
