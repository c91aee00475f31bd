"""FZ301 to FZ304: a field that a config class does not have, needs, types otherwise or bars in this version."""

from freezelint.files.source import PYTHON_SUFFIXES, has_suffix
from freezelint.locations import Location
from freezelint.records.fields import BadField, Problem
from freezelint.records.findings import Diagnostic, Edit, counted, listed, quoted


def diagnose(bad: BadField, place: Location, written: str) -> Diagnostic:
    name = quoted(bad.path[-1])
    code, message, notes = {
        Problem.UNKNOWN: ("FZ301", f"{bad.owner} has no field {name}", [bad.outcome]),
        Problem.OPTION: ("FZ301", f"{bad.owner} has no option {name}", [bad.outcome]),
        Problem.TARGET: ("FZ301", f"the target {name} does not exist", [bad.outcome]),
        Problem.MISSING: ("FZ302", f"{bad.owner} needs the field {name}", [bad.outcome]),
        Problem.TYPE: ("FZ303", f"the field {name} {bad.outcome}", []),
        Problem.VERSION: ("FZ304", f"the field {name} does not fit the config's version", [bad.outcome]),
    }[bad.problem]
    call = bad.call_at
    if (
        call
        and bad.problem is not Problem.OPTION
        and (call.path != place.path or not call.span.line <= place.span.line <= call.span.line + 40)
    ):
        message += f" (used at {call})"
    if bad.library:
        notes.append(f"that is so in {bad.library}, which is installed; another version may have it")
    if bad.suggestions:
        notes.append(f"did you mean {listed([quoted(each) for each in bad.suggestions]).replace(' and ', ' or ')}?")
    if bad.is_harmless:
        notes.append("it works, since it counts as True")
    severity = "warning" if bad.library or bad.is_harmless else "error"
    diagnostic = Diagnostic(
        code, place, message, notes, bad.suggestions, severity, [call] if call else [], subject=bad.path[-1]
    )
    if bad.library and not has_suffix(place.path, PYTHON_SUFFIXES):
        diagnostic.cause = (code, bad.path[-1], bad.library)
    if bad.is_slip and written.strip("\"'") == bad.path[-1]:
        diagnostic.edits = [Edit(place, written.replace(bad.path[-1], bad.suggestions[0]))]
    return diagnostic


def unjudged(bad: BadField, places: list[Location]) -> Diagnostic:
    """One note for the tables that could not be judged for one reason, so that they do not pass for checked."""
    others = f" and of {counted(len(places) - 1, 'other table')}" if places[1:] else ""
    message = f"the fields of {bad.owner}{others} are unverified: {bad.outcome}"
    remedy = (
        f"to settle it, install {bad.library} in the project's environment"
        if bad.library
        else "to accept it, add `# freezelint: ignore[FZ002]`, or FZ002 to `per-file-ignores`"
    )
    return Diagnostic("FZ002", places[0], message, [remedy], severity="note", related=places[1:])
