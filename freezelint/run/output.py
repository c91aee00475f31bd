"""What a run tells the user: findings on standard error as they arise, a last line, and the report."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from freezelint.files.source import Source
from freezelint.files.store import digest, write_atomically
from freezelint.locations import Location
from freezelint.names.folding import amount
from freezelint.records.findings import VERDICTS, Diagnostic, Findings, counted, listed
from freezelint.report import json_format, terminal
from freezelint.report.places import Place, Places, printable

Report = dict[str, Any]
_OUTCOMES = {
    "still": "stayed still, though set to train",
    "unmeasured": "could not be measured",
    "unoptimized": "trainable, and in no optimizer",
    "frozen": "frozen",
}
_TEXTS = ("remarks", "unguarded", "internal_errors")


class _FixedPlaces(Places):
    """Relative to the folder in which the job started, though it may since have changed to another."""

    def __init__(self, source: Callable[[str], Source], folder: str) -> None:
        super().__init__(source)
        self._folder = folder

    def of(self, location: Location) -> Place:
        path = location.path
        with suppress(ValueError):  # Another drive.
            path = os.path.relpath(os.path.join(self._folder, path), self._folder).replace(os.sep, "/")
        return Place(path, None, location.span.line, location.span.column)


def say(text: str) -> None:
    """On the process's own standard error, wherever the script has pointed `sys.stderr`."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        if stream := sys.__stderr__:
            stream.write(text + "\n")
            stream.flush()


def key_of(finding: Report) -> str:
    """Ranks may find one mistake at different steps, and word it differently."""
    if finding["code"] == "FZ404":
        return "FZ404"
    wording = finding["message"] if finding["code"] < "FZ202" or finding["code"] == "FZ209" else ""
    return digest(json.dumps([*(finding[key] for key in ("code", "severity", "path", "line", "column")), wording]))


class Output:
    def __init__(self, source: Callable[[str], Source], folder: str) -> None:
        self._places = _FixedPlaces(source, folder)

    def as_data(self, findings: Findings) -> Report:
        report: Report = json.loads(json_format.render(findings, self._places))
        for entry, diagnostic in zip(report["diagnostics"], findings.diagnostics, strict=True):
            entry.update(step=getattr(diagnostic, "step", None), names=getattr(diagnostic, "names", []))
        return report

    def path_of(self, location: Location) -> str:
        return self._places.of(location).path

    def show(self, diagnostic: Diagnostic) -> None:
        paint = terminal.Paint(sys.__stderr__ or sys.stderr)
        text = terminal.render(Findings(diagnostics=[diagnostic]), self._places, paint, full=True)
        say(text.rstrip("\n").rpartition("\n")[0])


def merged(own: Report, findings: list[Report], outcomes: list[Report]) -> Report:
    """With what the other processes found. A site that any of them settled is settled."""
    reports = [own, *outcomes]
    sites: dict[tuple[Any, ...], Report] = {}
    for site in (site for report in reports for site in report["sites"]):
        key = (site["path"], site["line"], site["column"], site["pattern"])
        if key not in sites or sites[key]["verdict"] == "unverified":
            sites[key] = site
    settled = {_used(site) for site in sites.values() if site["verdict"] != "unverified"} if outcomes else set()
    rows = [site for site in sites.values() if site["verdict"] != "unverified" or _used(site) not in settled]
    open_places = {(site["path"], site["line"]) for site in rows if site["verdict"] == "unverified"}
    diagnostics: dict[str, Report] = {}
    for entry in (*own["diagnostics"], *findings, *(each for report in outcomes for each in report["diagnostics"])):
        if entry["code"] != "FZ002" or not outcomes or (entry["path"], entry["line"]) in open_places:
            diagnostics.setdefault(key_of(entry), entry)
    withdrawn = {key_of(entry): entry for report in reports for entry in report["withdrawn"]}
    counts = Counter(site["verdict"] for site in rows)
    return {
        **own,
        "diagnostics": [entry for key, entry in diagnostics.items() if key not in withdrawn],
        "withdrawn": list(withdrawn.values()),
        "sites": rows,
        "summary": {verdict: counts[verdict] for verdict in VERDICTS},
        **{key: list(dict.fromkeys(text for report in reports for text in report[key])) for key in _TEXTS},
        **{key: max(report[key] for report in reports) for key in ("steps", "frozen_tensors")},
    }


def _used(site: Report) -> str:
    return json.dumps(site.get("used_at"))


def account_lines(report: Report) -> list[str]:
    """What moved, what stayed still and what was saved. There are none for a job that took no step."""
    account = report["account"]
    if account is None:
        return []
    lines = [f"withdrawn: {_named(entry)}, which a later step disproved" for entry in report["withdrawn"]]
    lines += [f"moved: {_summed(account['moved'])}"]
    lines += [f"{words}: {_summed(account[key])}" for key, words in _OUTCOMES.items() if account[key]["tensors"]]
    return [f"freezelint: {printable(line)}" for line in (*lines, _what_was_saved(account))]


def _named(finding: Report) -> str:
    return f"{finding['code']} at {finding['path']}:{finding['line']}"


def _what_was_saved(account: Report) -> str:
    if not account["saves"]:
        return "no save of the weights was seen"
    places = listed([f"{save['path']}:{save['line']}" for save in account["saves"]], 3)
    if not account["moved"]["tensors"] or account["unsaved"] is None:
        return f"saved at {places}"
    if not account["unsaved"]["tensors"]:
        return f"saved at {places}: all that moved in the models"
    return f"saved at {places}; moved, and not seen in a save: {_summed(account['unsaved'])}"


def _summed(entry: Report) -> str:
    return f"{listed(entry['parts'], 3)} ({amount(entry['parameters'])})" if entry["tensors"] else "nothing"


def last_line(report: Report) -> str:
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in report["summary"].items())
    severities = Counter(entry["severity"] for entry in report["diagnostics"])
    parts = [
        f"{counted(len(report['sites']), 'site')}: {verdicts}",
        _account_of_guard(report),
        ", ".join(counted(severities[severity], severity) for severity in ("error", "warning") if severities[severity]),
        *(f"warning: {printable(text)}" for text in report["unguarded"]),
    ]
    return "freezelint: " + "; ".join(filter(None, parts))


def _account_of_guard(report: Report) -> str:
    steps = counted(report["steps"], "step")
    if not report["steps"]:
        return "" if report["unguarded"] else "no optimizer step was seen"
    if report["frozen_tensors"]:
        return f"guarded {counted(report['frozen_tensors'], 'frozen tensor')} for {steps}"
    return f"saw {steps}"


def write_report(path: str, report: Report, is_last: bool) -> None:
    data = (json.dumps(report, indent=2) + "\n").encode()
    try:
        if not path.startswith("/dev/") and (os.path.isfile(path) or not os.path.exists(path)):
            write_atomically(os.path.realpath(path), data)
        elif is_last:  # A pipe or a terminal takes one report, and cannot be replaced.
            with open(path, "ab") as file:
                file.write(data)
    except OSError as error:
        if is_last:
            say(printable(f"freezelint: the report could not be written to {path}: {error.strerror}"))
