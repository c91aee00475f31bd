"""`freezelint lock`."""

import sys
from argparse import Namespace

from freezelint.cli.shared import open_workspace, report_faults
from freezelint.engine.check import Check
from freezelint.lock.update import Update
from freezelint.report import terminal
from freezelint.report.places import Places, printable


def main(options: Namespace) -> int:
    with open_workspace(options) as workspace:
        checking = Check(workspace)
        with checking.planning() as planner:
            outcomes = Update(planner, checking.paths, options.prune).run()
    if status := report_faults(planner.rehearser.faults):
        return status
    places, paint = Places(checking.scans.source), terminal.Paint(sys.stdout)
    for outcome in outcomes:
        verdict = paint("good" if outcome.is_settled else "error" if outcome.is_failure else "warning", outcome.verdict)
        print(f"{paint('bold', printable(outcome.command))}: {verdict}: {printable(places.text(outcome.detail))}")
        sys.stdout.writelines(f"  {printable(change)}\n" for change in outcome.changes)
    if not outcomes:
        print("found no script that trains a model; name one, as in `freezelint lock train.py`")
    return int(any(outcome.is_failure for outcome in outcomes) or not any(outcome.is_settled for outcome in outcomes))
