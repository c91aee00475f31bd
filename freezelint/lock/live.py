"""Compares a real job with the lock, for `freezelint run`."""

import os

from freezelint.locations import Location
from freezelint.lock import find_lock
from freezelint.lock.compare import compare
from freezelint.lock.entries import entry_for
from freezelint.lock.file import read_lock
from freezelint.records.findings import Diagnostic
from freezelint.records.state import Start
from freezelint.records.tree import leaf_of


def differences(script: str, arguments: list[str], start: Start) -> list[Diagnostic]:
    """Against the entry with these arguments, or else the script's closest one. A damaged lock is a UsageError."""
    script = os.path.realpath(script)
    path = find_lock(os.path.dirname(script))
    if path is None:
        return []
    wanted = entry_for(os.path.dirname(path), script, arguments, os.path.realpath(os.getcwd()))
    own = [entry for entry in read_lock(path) if entry.script == wanted.script]
    if not own:
        return []
    place = start.place or Location.of_line(script, 1)
    if any(leaf_of(row.name) == "_flat_param" for model in start.models for row in model.rows):
        message = "the job was not compared with the lock: FSDP has flattened its parameters, which hides their names"
        return [Diagnostic("FZ002", place, message, ["to settle it, pass use_orig_params=True"], severity="note")]
    exact = [entry for entry in own if entry.has_same_arguments(wanted)]
    entry, found = min(
        ((entry, compare(entry.models, start.models, live=start)) for entry in exact or own),
        key=lambda compared: sum(difference.count for difference in compared[1]),
    )
    which = "compared with the entry" if exact else "no entry has these arguments or trains the same; the closest is"
    notes = [
        f"{which} for `{entry.command}` at {Location.of_line(path, entry.line)}",
        "if this is intended, run `freezelint lock` on the script with these arguments, and commit the lock",
    ]
    return [Diagnostic("FZ209", place, difference.sentence, list(notes)) for difference in found]
