"""The `gitlab` format: a Code Quality report."""

import json

from freezelint.records.findings import Findings
from freezelint.report.hosted import message_lines, path_in_checkout, span_in_file
from freezelint.report.identity import fingerprints
from freezelint.report.places import Places

_SEVERITIES = {"error": "major", "warning": "minor", "note": "info"}


def render(findings: Findings, places: Places) -> str:
    diagnostics = findings.diagnostics
    paths = [path_in_checkout(found.location.path) for found in diagnostics]
    issues = [
        {
            "description": f"{found.code} {'; '.join(message_lines(found, places))}",
            "check_name": found.code,
            "fingerprint": fingerprint,
            "severity": _SEVERITIES[found.severity],
            "location": {"path": path, "lines": {"begin": span_in_file(found.location).line}},
        }
        for found, path, fingerprint in zip(diagnostics, paths, fingerprints(diagnostics, places, paths), strict=True)
    ]
    return json.dumps(issues, indent=2) + "\n"
