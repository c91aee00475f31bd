"""What each command does with its parsed options. Each returns the exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from freezelint.credentials import without_credentials
from freezelint.engine.check import Check, Request
from freezelint.engine.workers.rehearser import Workers
from freezelint.errors import UsageError
from freezelint.files import catalogue
from freezelint.files.source import CONFIG_SUFFIXES, has_suffix, pretending
from freezelint.files.store import Store
from freezelint.names.suggest import suggestion
from freezelint.records.findings import Findings, counted, quoted
from freezelint.report import json_format, terminal
from freezelint.report.causes import with_one_note_for_each_cause
from freezelint.report.pages import rule_summary
from freezelint.report.places import Places, printable, relative
from freezelint.report.progress import Progress
from freezelint.rules.registry import RULES
from freezelint.scan.cached import Scans

if TYPE_CHECKING:
    from freezelint.fixes.apply import Fixes


def check(options: Namespace) -> int:
    request = _request(options)
    request.build, request.strict = not options.no_build, options.strict
    request.select, request.ignore = options.select, options.ignore
    if options.update_baseline and not options.baseline:
        raise UsageError("--update-baseline needs --baseline FILE")
    if options.watch and (options.fix or options.diff or options.update_baseline):
        raise UsageError("--watch cannot be combined with --fix, --diff or --update-baseline")
    with closing(Workers()) as workers, closing(Progress(sys.stderr)) as progress:
        again = partial(Check, request, workers, progress)
        if options.watch:
            _watch(options, again, workers, progress)
        return _check_once(options, again(), again)


def _request(options: Namespace) -> Request:
    return Request(
        paths=options.paths or ["."],
        arguments=options.arguments,
        python=options.python,
        cache=not options.no_cache,
        offline=options.offline,
        timeout=options.timeout,
    )


def _check_once(options: Namespace, checking: Check, again: Callable[[], Check]) -> int:
    baseline = None
    if options.baseline:
        from freezelint.report.baseline import Baseline

        baseline = Baseline(options.baseline, options.update_baseline)
    findings = checking.run()
    fixes = _fixes(options, findings, again)
    if fixes and fixes.remaining and not options.diff:
        fixes.write()
        findings = fixes.remaining
        findings.remarks.append(f"fixed {counted(fixes.count, 'problem')}")
    places = Places(Scans(Store(False)).source)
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
        return int(count > 0 or findings.fails(checking.settings.strict))
    if advice := _withheld(findings, options.unsafe_fixes, options.fix).removeprefix("; "):
        findings.remarks.append(advice)
    _write(with_one_note_for_each_cause(findings), places, options.output_format)
    return _report_faults(findings.faults) or int(findings.fails(checking.settings.strict))


def _report_faults(faults: list[str]) -> int:
    for fault in dict.fromkeys(map(without_credentials, faults)):
        detail = (
            fault
            if os.environ.get("FREEZELINT_DEBUG")
            else printable(fault.strip().rpartition("\n")[2]) + " (set FREEZELINT_DEBUG=1 for details)"
        )
        print(f"freezelint: internal error: {detail}", file=sys.stderr)
    return 2 if faults else 0


def _watch(options: Namespace, again: Callable[[], Check], workers: Workers, progress: Progress) -> NoReturn:
    from freezelint.cli.watch import Watch

    watch = Watch()
    checking = again()  # A mistake in the command line ends it at once.
    while True:
        if watch.begin_check():
            workers.close()
        if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
            print("\x1b[H\x1b[2J", end="", flush=True)
        try:
            checking = again()
            _check_once(options, checking, again)
        except UsageError as error:
            progress.close()
            print(f"freezelint: error: {printable(without_credentials(str(error)))}", file=sys.stderr)
        sys.stdout.flush()
        watch.wait(checking, options.baseline, lambda: print("watching for changes; Ctrl-C stops", file=sys.stderr))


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


def _require_scripts(paths: list[str]) -> None:
    if config := next((path for path in paths if has_suffix(path, CONFIG_SUFFIXES)), None):
        raise UsageError(f"{config} is not a script; name the script that reads it, with its arguments after `--`")


def show(options: Namespace) -> int:
    from freezelint.show import json_format as show_json
    from freezelint.show.matching import require_valid
    from freezelint.show.terminal import Drawing
    from freezelint.show.views import views_of

    if os.path.isdir(options.paths[0]):
        raise UsageError(f"{options.paths[0]} is a folder; name the script to show")
    _require_scripts(options.paths)
    if options.match is not None:
        require_valid(options.match, options.dialect)
    with closing(Workers()) as workers, closing(Progress(sys.stderr)) as progress:
        checking = Check(_request(options), workers, progress)
        with checking.planning() as planner:
            views = views_of(planner, options.depth, options.match, options.dialect)
    places = Places(checking.scans.source)
    is_json = options.output_format == "json"
    sys.stdout.write(show_json.render(views, places) if is_json else Drawing(sys.stdout, places).render(views))
    return _report_faults(planner.rehearser.faults) or int(not all(view.has_answer for view in views))


def lock(options: Namespace) -> int:
    from freezelint.lock.update import Update

    _require_scripts(options.paths)
    with closing(Workers()) as workers, closing(Progress(sys.stderr)) as progress:
        checking = Check(_request(options), workers, progress)
        with checking.planning() as planner:
            outcomes = Update(planner, checking.paths, options.prune).run()
    if status := _report_faults(planner.rehearser.faults):
        return status
    places, paint = Places(checking.scans.source), terminal.Paint(sys.stdout)
    for outcome in outcomes:
        verdict = paint("good" if outcome.is_settled else "error" if outcome.is_failure else "warning", outcome.verdict)
        print(f"{paint('bold', printable(outcome.command))}: {verdict}: {printable(places.text(outcome.detail))}")
        sys.stdout.writelines(f"  {printable(change)}\n" for change in outcome.changes)
    if not outcomes:
        print("found no script that trains a model; name one, as in `freezelint lock train.py`")
    return int(any(outcome.is_failure for outcome in outcomes) or not any(outcome.is_settled for outcome in outcomes))


def rule(options: Namespace) -> int:
    if options.code is None:
        for each in RULES.values():
            print(f"{each.code}  {each.name:<23}{each.severity:<9}{rule_summary(each.code)}")
        return 0
    by_name = {each.name: each.code for each in RULES.values()}
    code = by_name.get(options.code.lower(), options.code.upper())
    if code not in RULES:
        raise UsageError(f"no such rule: {quoted(options.code)}{suggestion(options.code, [*RULES, *by_name])}")
    sys.stdout.write(catalogue.read_text(f"{code}.md"))
    return 0
