"""FZ001: a file that cannot be read or parsed, so that its sites are unknown."""

from freezelint.files.notebook import broken_cells
from freezelint.files.source import Source, UnreadableError
from freezelint.locations import Location
from freezelint.records.findings import Diagnostic
from freezelint.scan.triggers import has_site_trigger


def diagnose(path: str, error: UnreadableError) -> Diagnostic:
    return Diagnostic(
        "FZ001", Location(path, error.span), f"cannot read this file: {error}", ["nothing in it was checked"]
    )


def diagnose_cells(source: Source) -> list[Diagnostic]:
    return [
        Diagnostic(
            "FZ001", Location(source.path, error.span), f"cannot read this cell: {error}", ["nothing in it was checked"]
        )
        for text, error in broken_cells(source)
        if has_site_trigger(text.encode(errors="replace"))
    ]
