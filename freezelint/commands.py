"""What each command does with its parsed options. Each returns the exit status."""

import os
import sys
from argparse import Namespace
from contextlib import closing

from freezelint import catalogue
from freezelint.check import Check, Request
from freezelint.errors import UsageError
from freezelint.findings import RULES, Findings, quoted
from freezelint.project.settings import suggestion
from freezelint.rehearsal.rehearser import Workers
from freezelint.report import json_format, terminal
from freezelint.report.places import Places, printable
from freezelint.report.progress import Progress


def check(options: Namespace) -> int:
    request = Request(
        paths=options.paths or ["."],
        arguments=options.arguments,
        python=options.python,
        build=not options.no_build,
        cache=not options.no_cache,
        offline=options.offline,
        strict=options.strict,
        timeout=options.timeout,
        select=options.select,
        ignore=options.ignore,
    )
    progress = Progress(sys.stderr)
    with closing(Workers()) as workers:
        try:
            checking = Check(request, workers, progress)
            findings = checking.run()
        finally:
            progress([])
    sys.stdout.write(_render(findings, Places(checking.scans.source), options.output_format))
    for fault in dict.fromkeys(findings.faults):
        detail = (
            fault
            if os.environ.get("FREEZELINT_DEBUG")
            else printable(fault.strip().rpartition("\n")[2]) + " (set FREEZELINT_DEBUG=1 for details)"
        )
        print(f"freezelint: internal error in a rehearsal: {detail}", file=sys.stderr)
    return 2 if findings.faults else int(findings.fails(checking.settings.strict))


def _render(findings: Findings, places: Places, output_format: str) -> str:
    if output_format == "json":
        return json_format.render(findings, places)
    return terminal.render(findings, places, terminal.Paint(sys.stdout), full=output_format == "full")


def rule(options: Namespace) -> int:
    if options.code is None:
        for code, (name, severity) in RULES.items():
            summary = catalogue.read_text(f"{code}.md").split("\n\n")[1].replace("\n", " ")
            print(f"{code}  {name:<23}{severity:<9}{summary}")
        return 0
    by_name = {name: code for code, (name, _) in RULES.items()}
    code = by_name.get(options.code.lower(), options.code.upper())
    if code not in RULES:
        raise UsageError(f"no such rule: {quoted(options.code)}{suggestion(options.code, [*RULES, *by_name])}")
    sys.stdout.write(catalogue.read_text(f"{code}.md"))
    return 0
