"""What each command does with its parsed options. Each returns the exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from freezelint import catalogue
from freezelint.check import Check, Request
from freezelint.errors import UsageError
from freezelint.findings import RULES, Findings, counted, quoted
from freezelint.project.settings import suggestion
from freezelint.rehearsal.rehearser import Workers
from freezelint.report import json_format, terminal
from freezelint.report.places import Places, printable, relative
from freezelint.report.progress import Progress
from freezelint.scan.cached import Scans
from freezelint.source import pretending
from freezelint.store import Store

if TYPE_CHECKING:
    from freezelint.fixes.apply import Fixes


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
            fixes = _fixes(options, findings, lambda: Check(request, workers, progress))
        finally:
            progress([])
    if options.diff:
        count = fixes.count if fixes else 0
        sys.stdout.writelines(
            printable(line.expandtabs()) + "\n" if sys.stdout.isatty() else line + "\n"
            for line in (fixes.diff(relative) if fixes else "").splitlines()
        )
        print(
            f"would fix {counted(count, 'problem')}{_withheld(findings, options.unsafe_fixes, True)}", file=sys.stderr
        )
        return int(count > 0 or findings.fails(checking.settings.strict))
    if fixes and fixes.remaining:
        fixes.write()
        findings = fixes.remaining
        findings.remarks.append(f"fixed {counted(fixes.count, 'problem')}")
    if advice := _withheld(findings, options.unsafe_fixes, options.fix).removeprefix("; "):
        findings.remarks.append(advice)
    sys.stdout.write(_render(findings, Places(Scans(Store(False)).source), options.output_format))
    for fault in dict.fromkeys(findings.faults):
        detail = (
            fault
            if os.environ.get("FREEZELINT_DEBUG")
            else printable(fault.strip().rpartition("\n")[2]) + " (set FREEZELINT_DEBUG=1 for details)"
        )
        print(f"freezelint: internal error in a rehearsal: {detail}", file=sys.stderr)
    return 2 if findings.faults else int(findings.fails(checking.settings.strict))


def _fixes(options: Namespace, findings: Findings, again: Callable[[], Check]) -> "Fixes | None":
    if not options.fix and not options.diff:
        return None
    from freezelint.fixes.apply import find_fixes

    def recheck(contents: dict[str, bytes]) -> Findings:
        with pretending(contents):
            return again().run()

    return find_fixes(findings, options.unsafe_fixes, recheck)


def _withheld(findings: Findings, allows_unsafe: bool, is_fixing: bool) -> str:
    fixable = [found.is_fix_safe for found in findings.diagnostics if found.edits]
    if not all(fixable) and not (allows_unsafe and is_fixing):
        return f"; {counted(len(fixable), 'problem')} can be fixed with --fix --unsafe-fixes, which changes what trains"
    return f"; {counted(len(fixable), 'problem')} can be fixed with --fix" if fixable and not is_fixing else ""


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
