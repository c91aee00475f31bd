"""`freezelint check`, with its fixes and its baseline."""

import os
import sys
from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from freezelint.cli.shared import open_workspace, report_faults
from freezelint.cli.signals import deferring_signals
from freezelint.credentials import without_credentials
from freezelint.engine.check import Check
from freezelint.engine.workspace import Workspace
from freezelint.errors import UsageError
from freezelint.records.findings import Findings, counted
from freezelint.report import json_format, terminal
from freezelint.report.causes import with_one_note_for_each_cause
from freezelint.report.places import Places, printable, relative

if TYPE_CHECKING:
    from freezelint.fixes.apply import Fixes
    from freezelint.report.baseline import Baseline


def main(options: Namespace) -> int:
    if options.update_baseline and not options.baseline:
        raise UsageError("--update-baseline needs --baseline FILE")
    if options.watch and (options.fix or options.diff or options.update_baseline):
        raise UsageError("--watch cannot be combined with --fix, --diff or --update-baseline")
    choices = {"strict": options.strict, "select": options.select, "ignore": options.ignore}
    with open_workspace(options, build=not options.no_build, **choices) as workspace:
        if options.watch:
            _watch(options, workspace)
        return _check_once(options, workspace, Check(workspace))


def _check_once(options: Namespace, workspace: Workspace, checking: Check) -> int:
    baseline = None
    if options.baseline:
        from freezelint.report.baseline import Baseline

        baseline = Baseline(options.baseline, options.update_baseline)
    signals: list[int] = []
    if options.watch or options.fix or options.diff or (baseline and baseline.is_writing):
        findings = checking.run()  # Half a check must change no file.
    else:
        with deferring_signals(checking.interruption) as signals:
            findings = checking.run(partial(_report_early, workspace, checking, baseline))
    fixes = _fixes(options, findings, workspace)
    if fixes and fixes.remaining and not options.diff:
        fixes.write()
        findings = fixes.remaining
        findings.remarks.append(f"fixed {counted(fixes.count, 'problem')}")
    places = Places(workspace.scans().source)
    if baseline and not findings.faults:
        baseline.apply(findings, places, checking.covers, checking.evidence)
    if options.diff:
        count = fixes.count if fixes else 0
        sys.stdout.writelines(
            printable(line.expandtabs()) + "\n" if sys.stdout.isatty() else line + "\n"
            for line in (fixes.diff(relative) if fixes else "").splitlines()
        )
        print(
            f"would fix {counted(count, 'problem')}{_withheld(findings, options.unsafe_fixes, True)}", file=sys.stderr
        )
        return findings.status(checking.settings.strict) or int(count > 0)
    if advice := _withheld(findings, options.unsafe_fixes, options.fix).removeprefix("; "):
        findings.remarks.append(advice)
    _write(with_one_note_for_each_cause(findings), places, options.output_format)
    status = report_faults(findings.faults) or findings.status(checking.settings.strict)
    return 128 + signals[0] if signals else status


def _report_early(workspace: Workspace, checking: Check, baseline: "Baseline | None", findings: Findings) -> None:
    """On standard error, since the report is one document and the same however long the check took."""
    places = Places(checking.scans.source)
    if baseline:
        baseline.apply(findings, places, lambda code, path: False, checking.evidence)
    workspace.progress([])
    for diagnostic in findings.diagnostics:
        print(
            f"so far: {terminal.headline(diagnostic, places, terminal.Paint(sys.stderr))}", file=sys.stderr, flush=True
        )


def _watch(options: Namespace, workspace: Workspace) -> NoReturn:
    from freezelint.engine.watch import Watch

    watch = Watch()
    checking = Check(workspace)  # A mistake in the command line ends it at once.
    while True:
        if watch.begin_check():
            workspace.close()
        if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
            print("\x1b[H\x1b[2J", end="", flush=True)
        try:
            workspace.reload()
            checking = Check(workspace)
            _check_once(options, workspace, checking)
        except UsageError as error:
            workspace.progress([])
            print(f"freezelint: error: {printable(without_credentials(str(error)))}", file=sys.stderr)
        sys.stdout.flush()
        watch.wait(checking, options.baseline, lambda: print("watching for changes; Ctrl-C stops", file=sys.stderr))


def _fixes(options: Namespace, findings: Findings, workspace: Workspace) -> "Fixes | None":
    if not options.fix and not options.diff:
        return None
    from freezelint.fixes.apply import find_fixes

    def recheck(contents: dict[str, bytes]) -> Findings:
        return Check(workspace.with_unsaved(contents)).run()

    return find_fixes(findings, options.unsafe_fixes, recheck)


def _withheld(findings: Findings, allows_unsafe: bool, is_fixing: bool) -> str:
    fixable = [found.is_fix_safe for found in findings.diagnostics if found.edits]
    if not all(fixable) and not (allows_unsafe and is_fixing):
        return f"; {counted(len(fixable), 'problem')} can be fixed with --fix --unsafe-fixes, which changes what trains"
    return f"; {counted(len(fixable), 'problem')} can be fixed with --fix" if fixable and not is_fixing else ""


def _write(findings: Findings, places: Places, output_format: str) -> None:
    if output_format in ("full", "concise"):
        sys.stdout.write(terminal.render(findings, places, terminal.Paint(sys.stdout), full=output_format == "full"))
    elif output_format == "json":
        sys.stdout.write(json_format.render(findings, places))
    else:
        from freezelint.report import github, gitlab, sarif

        writer = {"github": github.render, "gitlab": gitlab.render, "sarif": sarif.render}[output_format]
        print(writer(findings, places), end="", flush=True)
        # A build's log must still say how much was verified.
        print(terminal.summary(findings, terminal.Paint(sys.stderr)), file=sys.stderr)
