"""Recognises a finding again after its lines have moved or been reformatted."""

import json
import re
from collections import Counter
from typing import NamedTuple

from freezelint.findings import Diagnostic
from freezelint.report.places import Places
from freezelint.store import digest

_MOST_CHARACTERS = 200


class Identity(NamedTuple):
    """It leaves out the message's wording and counts, which an upgrade of freezelint or a library changes."""

    path: str
    code: str
    severity: str
    subject: str
    """The first name that the message quotes."""
    marked: str
    """The source text that it points at."""


def _plain(source: str) -> str:
    """Without what a formatter changes: spaces, the kind of quotes, trailing commas and a trailing comment."""
    code = re.sub(r"\s#[^\"'\n]*$", "", source, flags=re.MULTILINE)
    return re.sub(r",(?=[)\]}]|$)", "", "".join(code.split()).replace("'", '"'))[:_MOST_CHARACTERS]


def line_of(diagnostic: Diagnostic, places: Places) -> str:
    return _plain(places.source(diagnostic.location.path).line(diagnostic.location.span.line))


def identify(diagnostic: Diagnostic, places: Places, path: str) -> Identity:
    subject = re.search(r'"([^"\x02]*)"', diagnostic.message)
    marked = _plain(places.source(diagnostic.location.path).segment(diagnostic.location.span))
    return Identity(
        path, diagnostic.code, diagnostic.severity, subject[1] if subject else "", marked or line_of(diagnostic, places)
    )


def fingerprints(diagnostics: list[Diagnostic], places: Places, paths: list[str]) -> list[str]:
    """One for each, all different."""
    seen: Counter[Identity] = Counter()
    found = []
    for diagnostic, path in zip(diagnostics, paths, strict=True):
        identity = identify(diagnostic, places, path)
        seen[identity] += 1
        found.append(digest(json.dumps([*identity, seen[identity]])))
    return found
