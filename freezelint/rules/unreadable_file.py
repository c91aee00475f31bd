"""FZ001: a file or a notebook's cell that cannot be read or parsed, so that its sites are unknown."""

from freezelint.files.source import UnreadableError
from freezelint.records.findings import Diagnostic
from freezelint.rules.base import Rule

RULE = Rule("FZ001", "unreadable-file", "error")


def diagnose(path: str, error: UnreadableError, what: str = "file") -> Diagnostic:
    return RULE.report(error.location(path), f"cannot read this {what}: {error}", ["nothing in it was checked"])
