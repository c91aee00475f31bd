"""The `full` and `concise` formats."""

import os
import re
import unicodedata
from collections import Counter
from typing import TextIO

from freezelint.credentials import without_credentials
from freezelint.files.source import PYTHON_SUFFIXES
from freezelint.records.findings import Diagnostic, Findings, counted
from freezelint.report.places import Places, printable

_STYLES = {
    "error": "1;31",
    "warning": "1;33",
    "note": "1;36",
    "bold": "1",
    "margin": "34",
    "dim": "2",
    "good": "32",
    "frozen": "36",
    "mixed": "33",
}
_MOST_COLUMNS = 160


class Paint:
    def __init__(self, stream: TextIO) -> None:
        is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.is_on = not os.environ.get("NO_COLOR") and (is_terminal or bool(os.environ.get("FORCE_COLOR")))

    def __call__(self, style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.is_on and style and text else text


def render(findings: Findings, places: Places, paint: Paint, full: bool) -> str:
    lines = []
    # Errors come last, next to the summary, where a long list of notes cannot bury them.
    for diagnostic in sorted(
        findings.diagnostics, key=lambda found: ("note", "warning", "error").index(found.severity)
    ):
        lines.append(headline(diagnostic, places, paint))
        if full:
            lines += _details(diagnostic, places, paint)
    lines += [f"{paint('note', 'note')}: {printable(places.text(remark))}" for remark in findings.remarks]
    return "\n".join([*lines, summary(findings, paint)]) + "\n"


def headline(diagnostic: Diagnostic, places: Places, paint: Paint) -> str:
    place = places.of(diagnostic.location)
    label = paint(diagnostic.severity, f"{diagnostic.severity} {diagnostic.code}")
    return (
        f"{paint('bold', printable(f'{place}:{place.column}'))}: {label} {printable(places.text(diagnostic.message))}"
    )


def _details(diagnostic: Diagnostic, places: Places, paint: Paint) -> list[str]:
    number = str(places.of(diagnostic.location).line)
    margin = " " * len(number)
    notes = [f"{margin} {paint('margin', '=')} {printable(places.text(note))}" for note in diagnostic.notes]
    span = diagnostic.location.span
    line = places.source(diagnostic.location.path).line(span.line)
    if diagnostic.severity == "note" or not line.strip():
        return notes
    is_code = diagnostic.location.path.endswith(PYTHON_SUFFIXES)
    line = without_credentials(line, is_code, keep_width=True)
    start = span.column - 1
    end = span.end_column - 1 if span.end_line == span.line else len(line)
    if end <= start:
        start, end = len(line) - len(line.lstrip()), len(line.rstrip())
    before, marked, after = (
        printable(part.replace("\t", "    ")) for part in (line[:start], line[start:end], line[end:])
    )
    before = before if len(before) <= _MOST_COLUMNS else "..." + before[-60:]
    shown = re.sub(f"(?<=^.{{{len(before) + _MOST_COLUMNS}}}).+", "...", before + marked + after)
    carets = " " * width_of(before) + paint(diagnostic.severity, "^" * max(1, width_of(marked[:_MOST_COLUMNS])))
    return [f"{paint('margin', number + ' |')} {shown}", f"{paint('margin', margin + ' |')} {carets}", *notes, ""]


def width_of(text: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text
    )


def summary(findings: Findings, paint: Paint) -> str:
    styles = {"matched": "good", "dead": "error", "spare": "note", "unverified": "warning"}
    counts = [
        paint(styles[verdict], f"{count} {verdict}") if count else f"0 {verdict}"
        for verdict, count in findings.summary.items()
    ]
    if findings.borrowed:
        counts[0] += f" ({findings.borrowed} on a borrowed model)"
    verdicts = ", ".join(counts)
    if findings.jobs:
        unchecked = sum(job.doubt is not None for job in findings.jobs)
        verdicts += f"; {counted(len(findings.jobs) - unchecked, 'job')} checked"
        verdicts += f", {paint('warning', f'{unchecked} unchecked')}" if unchecked else ""
    severities = Counter(diagnostic.severity for diagnostic in findings.diagnostics)
    problems = ", ".join(
        paint(severity, counted(severities[severity], severity))
        for severity in ("error", "warning")
        if severities[severity]
    )
    return f"{counted(len(findings.rows), 'site')} in {counted(findings.files, 'file')}: {verdicts}" + (
        f"; {problems}" if problems else ""
    )
