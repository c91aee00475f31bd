"""The `github` format: workflow commands, which GitHub Actions shows as annotations."""

from freezelint.records.findings import Diagnostic, Findings
from freezelint.report.hosted import has_columns, message_lines, path_in_checkout, span_in_file
from freezelint.report.places import Places, printable
from freezelint.rules.registry import RULES

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = {**_IN_MESSAGE, **str.maketrans({":": "%3A", ",": "%2C"})}


def render(findings: Findings, places: Places) -> str:
    lines = [_annotation(diagnostic, places) for diagnostic in findings.diagnostics]
    lines += [
        f"::notice title=freezelint::{printable(places.text(remark)).translate(_IN_MESSAGE)}"
        for remark in findings.remarks
    ]
    return "".join(line + "\n" for line in lines)


def _annotation(diagnostic: Diagnostic, places: Places) -> str:
    span, path = span_in_file(diagnostic.location), path_in_checkout(diagnostic.location.path)
    properties = {
        "title": f"{diagnostic.code} {RULES[diagnostic.code].name}",
        "file": path,
        "line": span.line,
        "endLine": span.end_line,
    }
    # GitHub takes columns only within one line.
    if has_columns(span) and span.line == span.end_line:
        properties |= {"col": span.column, "endColumn": span.end_column}
    written = ",".join(f"{name}={str(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    # The job's log shows the message alone.
    message = f"{printable(path)}:{span.line}: {diagnostic.code} " + "\n".join(message_lines(diagnostic, places))
    return f"::{_COMMANDS[diagnostic.severity]} {written}::{message.translate(_IN_MESSAGE)}"
