"""The `sarif` format: SARIF 2.1.0."""

import json
import os
import re
from typing import Any
from urllib.parse import quote

from freezelint import __version__
from freezelint.files import catalogue
from freezelint.records.findings import Diagnostic, Findings
from freezelint.report.hosted import has_columns, message_lines, path_in_checkout, span_in_file
from freezelint.report.identity import fingerprints
from freezelint.report.pages import rule_summary
from freezelint.report.places import Places, printable
from freezelint.rules.registry import RULES

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render(findings: Findings, places: Places) -> str:
    diagnostics = findings.diagnostics
    codes = sorted({found.code for found in diagnostics})
    paths = [path_in_checkout(found.location.path) for found in diagnostics]
    results = [
        {
            "ruleId": found.code,
            "ruleIndex": codes.index(found.code),
            "level": found.severity,
            "message": _message("\n".join(message_lines(found, places))),
            "locations": [_location(found, path)],
            "partialFingerprints": {"freezelint/v1": fingerprint},
        }
        for found, path, fingerprint in zip(diagnostics, paths, fingerprints(diagnostics, places, paths), strict=True)
    ]
    remarks = [{"level": "note", "message": _message(printable(places.text(remark)))} for remark in findings.remarks]
    run = {
        "tool": {"driver": {"name": "freezelint", "version": __version__, "rules": list(map(_rule, codes))}},
        "invocations": [{"executionSuccessful": not findings.faults, "toolExecutionNotifications": remarks}],
        "columnKind": "unicodeCodePoints",
        "results": results,
        "properties": {"summary": findings.summary},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(text: str) -> dict[str, str]:
    """In a SARIF message, `{0}` is a placeholder and `[text](target)` is a link."""
    if "](" in text:
        text = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _location(diagnostic: Diagnostic, path: str) -> dict[str, Any]:
    span = span_in_file(diagnostic.location)
    region = {"startLine": span.line}
    if has_columns(span):
        region |= {"startColumn": span.column, "endLine": span.end_line, "endColumn": span.end_column}
    return {"physicalLocation": {"artifactLocation": {"uri": quote(os.fsencode(path))}, "region": region}}


def _rule(code: str) -> dict[str, Any]:
    page, summary = catalogue.read_text(f"{code}.md"), rule_summary(code)
    return {
        "id": code,
        "name": RULES[code].name,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": summary},
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": RULES[code].severity},
    }
