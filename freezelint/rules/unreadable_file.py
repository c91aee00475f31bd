"""FZ001: a file that cannot be read or parsed, so that its sites are unknown."""

from freezelint.findings import Diagnostic
from freezelint.locations import Location
from freezelint.source import UnreadableError


def diagnose(path: str, error: UnreadableError) -> Diagnostic:
    return Diagnostic(
        "FZ001", Location(path, error.span), f"cannot read this file: {error}", ["nothing in it was checked"]
    )
