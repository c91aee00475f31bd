"""Compares a real job with the lock, for `freezelint run`."""

import os

from freezelint.locations import Location
from freezelint.lock import find_lock
from freezelint.lock.closest import entries_for
from freezelint.lock.compare import compare
from freezelint.lock.entries import entry_for
from freezelint.lock.file import read_lock
from freezelint.records.findings import Diagnostic
from freezelint.records.state import Start


def differences(script: str, arguments: list[str], start: Start) -> list[Diagnostic]:
    """Against the job's own entry, or else the script's closest one. A damaged lock is a UsageError."""
    script = os.path.realpath(script)
    path = find_lock(os.path.dirname(script))
    if path is None:
        return []
    wanted = entry_for(os.path.dirname(path), script, arguments, os.path.realpath(os.getcwd()))
    own = [entry for entry in read_lock(path) if entry.script == wanted.script]
    if not own:
        return []
    place = start.place or Location.of_line(script, 1)
    candidates, exact = entries_for(wanted, own)
    entry, found = min(
        ((entry, compare(entry.models, start.models, live=start)) for entry in candidates or own),
        key=lambda compared: sum(difference.count for difference in compared[1]),
    )
    if found and not candidates:
        message = "the job was not compared with the lock: it has entries for other configs of this script only"
        return [Diagnostic("FZ002", place, message, ["to settle it, run `freezelint lock`"], severity="note")]
    if found and entry.hint:
        message = f"the job was not compared with the lock: its entry rests on the hint {entry.hint}, and differs"
        advice = "to settle it, run `freezelint pin` and `freezelint lock` where the job's own model is"
        return [Diagnostic("FZ002", place, message, [advice], severity="note")]
    which = "compared with the entry" if exact else "no entry has these arguments or trains the same; the closest is"
    notes = [
        f"{which} for `{entry.label}` at {Location.of_line(path, entry.line)}",
        "if this is intended, run `freezelint lock` on the script with these arguments, and commit the lock",
    ]
    # Where a lock lists a script's jobs one by one, this may be one that could not be locked.
    may_be_unlocked = not exact and any(each.found_in for each in own)
    # Nor are new names for the same parameters a reason to stop a job.
    return [
        Diagnostic(
            "FZ209",
            place,
            each.sentence,
            [*filter(None, [each.upgrades]), *notes],
            severity="warning" if may_be_unlocked or each.is_rename else "error",
        )
        for each in found
    ]
