"""The `json` format. Its keys are a contract: add to them, never change one."""

import json
from typing import Any

from freezelint.locations import Location
from freezelint.records.findings import Findings, JobRow
from freezelint.report.places import Places, relative


def render(findings: Findings, places: Places) -> str:
    def position(location: Location) -> dict[str, Any]:
        place = places.of(location)
        return {"path": place.path, "line": place.line, "column": place.column, "cell": place.cell}

    diagnostics = [
        {
            "code": found.code,
            "severity": found.severity,
            **position(found.location),
            "message": places.text(found.message),
            "notes": [places.text(note) for note in found.notes],
            "suggestions": found.suggestions,
            "other_places": [position(location) for location in found.other_places],
        }
        for found in findings.diagnostics
    ]
    sites = [
        {
            **position(row.location),
            "pattern": row.pattern,
            "verdict": row.verdict,
            "basis": row.basis and row.basis.name.lower(),
            "matches": row.matches,
            "model": row.model,
            "reason": row.reason and places.text(row.reason),
            "used_at": [position(location) for location in row.used_at],
        }
        for row in findings.rows
    ]
    remarks = [places.text(remark) for remark in findings.remarks]
    report = {"version": 1, "diagnostics": diagnostics, "sites": sites, "summary": findings.summary}
    jobs = [
        {**job_entry(job, places), "checked": not job.doubt, "reason": job.doubt and places.text(job.doubt.reason)}
        for job in findings.jobs
    ]
    return json.dumps({**report, "borrowed": findings.borrowed, "jobs": jobs, "remarks": remarks}, indent=2) + "\n"


def job_entry(job: JobRow, places: Places) -> dict[str, Any]:
    place = places.of(job.found_at)
    return {
        "script": relative(job.script) if job.script else job.framework,
        "framework": job.framework or None,
        "arguments": job.arguments,
        "found_at": {"path": place.path, "line": place.line},
    }
