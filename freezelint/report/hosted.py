"""What the formats for code hosts share: they name files from the checkout's top, and know nothing of cells."""

import os

from freezelint.files.source import has_suffix
from freezelint.locations import Location, Span
from freezelint.records.findings import Diagnostic
from freezelint.report.places import Places, printable, relative


def path_in_checkout(path: str) -> str:
    """A CI step may run in a subfolder."""
    for top in filter(None, map(os.environ.get, ("GITHUB_WORKSPACE", "CI_PROJECT_DIR"))):
        if path.startswith(prefix := os.path.join(os.path.realpath(top), "")):
            return path.removeprefix(prefix).replace(os.sep, "/")
    return relative(path)


def span_in_file(location: Location) -> Span:
    return Span.of_line(1) if has_suffix(location.path, ".ipynb") else location.span


def has_columns(span: Span) -> bool:
    return (span.line, span.column) < (span.end_line, span.end_column)


def message_lines(diagnostic: Diagnostic, places: Places) -> list[str]:
    place = places.of(diagnostic.location)
    cell = f"cell {place.cell}, line {place.line}: " if place.cell else ""
    return [printable(places.text(text)) for text in (cell + diagnostic.message, *diagnostic.notes)]
