"""Recognises a finding again after its lines have moved or been reformatted."""

import json
import re
from collections import Counter
from typing import NamedTuple

from freezelint.credentials import MASK, without_credentials
from freezelint.files.source import PYTHON_SUFFIXES, has_suffix
from freezelint.files.store import digest
from freezelint.locations import Location
from freezelint.records.findings import Diagnostic, quoted
from freezelint.report.places import Places

_MOST_CHARACTERS = 200


class Identity(NamedTuple):
    """It leaves out the message's wording and counts, which an upgrade of freezelint or a library changes."""

    path: str
    code: str
    severity: str
    subject: str
    """The pattern or field that it is about, if any."""
    marked: str
    """The source text that it points at."""


def _plain(source: str) -> str:
    """Without what a formatter changes: spaces, the kind of quotes, trailing commas and a trailing comment."""
    code = re.sub(r"\s#[^\"'\n]*$", "", source, flags=re.MULTILINE)
    return re.sub(r",(?=[)\]}]|$)", "", "".join(code.split()).replace("'", '"'))


def marked_text(location: Location, places: Places) -> str:
    source = places.source(location.path)
    return _plain(source.segment(location.span))[:_MOST_CHARACTERS] or _line_at(location, places)


def is_still_written(marked: str, text: str) -> bool:
    """Whether a file's text still holds what a finding pointed at, which may be a comment."""
    return MASK in marked or marked in _plain(text) or marked in _plain("".join(text.split()))


def line_of(diagnostic: Diagnostic, places: Places) -> str:
    return _line_at(diagnostic.location, places)


def _line_at(location: Location, places: Places) -> str:
    line = places.source(location.path).line(location.span.line)
    return _plain(without_credentials(line, has_suffix(location.path, PYTHON_SUFFIXES)))[:_MOST_CHARACTERS]


def identify(diagnostic: Diagnostic, places: Places, path: str) -> Identity:
    # Version 1 of the baseline holds it as it is quoted in a message, up to the first quotation mark.
    subject = without_credentials(quoted(diagnostic.subject).split('"')[1])
    marked = marked_text(diagnostic.location, places)
    return Identity(path, diagnostic.code, diagnostic.severity, subject, marked)


def fingerprints(diagnostics: list[Diagnostic], places: Places, paths: list[str]) -> list[str]:
    """One for each, all different."""
    seen: Counter[Identity] = Counter()
    found = []
    for diagnostic, path in zip(diagnostics, paths, strict=True):
        identity = identify(diagnostic, places, path)
        seen[identity] += 1
        found.append(digest(json.dumps([*identity, seen[identity]])))
    return found
