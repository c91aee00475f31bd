"""`freezelint pin`."""

import sys
from argparse import Namespace

from freezelint.cli.shared import open_workspace, report_faults
from freezelint.credentials import without_credentials
from freezelint.engine.check import Check
from freezelint.engine.workers.hub import Hub
from freezelint.errors import UsageError
from freezelint.pin.update import pin_named, pin_used
from freezelint.project.pins import Pins
from freezelint.report import terminal
from freezelint.report.places import printable

_STYLES = {"pinned": "good", "updated": "good", "unchanged": "good"}


def main(options: Namespace) -> int:
    if options.source is not None and options.name is None:
        raise UsageError("--from needs the name that it stands in for, as in `freezelint pin NAME --from SOURCE`")
    if options.arguments is not None:
        raise UsageError("`pin` takes no arguments after `--`; name the model, as in `freezelint pin NAME`")
    options.paths = []
    with open_workspace(options) as workspace:
        pins = Pins(workspace.settings.root)
        hub = Hub(workspace.scans().store, workspace.settings.offline, refresh=True)
        if options.name is not None:
            outcomes = [pin_named(pins, hub, options.name, options.source)]
        else:
            check = Check(workspace)
            if status := report_faults(check.run().faults):
                return status
            outcomes = list(pin_used(pins, hub, check))
    paint = terminal.Paint(sys.stdout)
    for outcome in outcomes:
        verdict = paint("error" if outcome.is_failure else _STYLES.get(outcome.verdict, "warning"), outcome.verdict)
        name, detail = (printable(without_credentials(text)) for text in (outcome.name, outcome.detail))
        print(f"{paint('bold', name)}: {verdict}: {detail}")
    if not outcomes:
        print("no job takes a model's config from outside the project; to pin one, run `freezelint pin NAME`")
    return int(any(outcome.is_failure for outcome in outcomes))
