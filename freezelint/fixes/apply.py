"""Chooses the fixes that survive a second check, and writes or shows them."""

import difflib
import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from freezelint.errors import UsageError
from freezelint.files.source import UnreadableError, read_bytes, read_source
from freezelint.files.store import replace_together
from freezelint.fixes.rewrite import CannotFixError, rewritten
from freezelint.records.findings import Diagnostic, Edit, Findings, listed
from freezelint.scan import libcst_parses

_MOST_SEPARATE_TRIES = 20
Recheck = Callable[[dict[str, bytes]], Findings]
"""Checks again with these contents in place of the files'."""


@dataclass
class Fixes:
    before: dict[str, bytes] = field(default_factory=dict)
    after: dict[str, bytes] = field(default_factory=dict)
    count: int = 0
    remaining: Findings | None = None

    def diff(self, shown: Callable[[str], str]) -> str:
        parts = []
        for path, data in self.after.items():
            old, new = (
                re.findall(r"[^\n]*\n|[^\n]+", read_source(path, both, libcst_parses).text)
                for both in (self.before[path], data)
            )
            lines = difflib.unified_diff(old, new, shown(path), shown(path))
            parts += [line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines]
        return "".join(parts)

    def write(self) -> None:
        """The fixes were checked together, so none is written if a file is known not to take its own."""
        try:
            for path in self.after:
                if read_bytes(path) != self.before[path]:
                    raise UsageError(f"{path} changed while it was being checked, so nothing was fixed")
                if not os.stat(path).st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
                    raise UsageError(f"{path} is read-only, so nothing was fixed")
        except (OSError, UnreadableError) as error:
            raise UsageError(f"{path} cannot be read again, so nothing was fixed: {error}") from error
        try:
            replace_together({os.path.realpath(path): data for path, data in self.after.items()})
        except OSError as error:
            unchanged = [path for path, data in self.after.items() if read_bytes(path) != data]
            raise UsageError(
                f"{listed(unchanged)} could not be written, so nothing there was fixed: {error.strerror}"
            ) from error


def fixable(findings: Findings, unsafe: bool) -> list[Diagnostic]:
    return [found for found in findings.diagnostics if found.edits and (unsafe or found.is_fix_safe)]


def find_fixes(findings: Findings, unsafe: bool, recheck: Recheck) -> Fixes:
    candidates = fixable(findings, unsafe)
    originals = {edit.location.path: read_bytes(edit.location.path) for found in candidates for edit in found.edits}
    if not candidates:
        return Fixes()
    if together := _tried(findings, candidates, originals, recheck):
        return together
    accepted: list[Diagnostic] = []
    best = Fixes()
    for candidate in candidates[:_MOST_SEPARATE_TRIES] if len(candidates) > 1 else ():
        if fixes := _tried(findings, [*accepted, candidate], originals, recheck):
            accepted.append(candidate)
            best = fixes
    return best


def _tried(findings: Findings, chosen: list[Diagnostic], originals: dict[str, bytes], recheck: Recheck) -> Fixes | None:
    edits: dict[str, list[Edit]] = defaultdict(list)
    for edit in dict.fromkeys(edit for found in chosen for edit in found.edits):
        edits[edit.location.path].append(edit)
    try:
        after = {path: rewritten(path, originals[path], own) for path, own in edits.items()}
    except CannotFixError:
        return None
    remaining = recheck(after)
    expected = _tally(findings.diagnostics) - _tally(chosen)
    # A corrected freeze may bring a warning to light, such as drifting statistics; it must not cause an error.
    worse = {
        key
        for key in _tally(remaining.diagnostics) - expected
        if key[2] == "error" or key[:2] in {(found.code, found.location.path) for found in chosen}
    }
    # A test or a freeze that is spelt out is a new site, which --no-build cannot verify.
    most_unverified = findings.summary["unverified"] + sum(found.code in ("FZ105", "FZ201") for found in chosen)
    is_proved = not worse and not remaining.faults and remaining.summary["unverified"] <= most_unverified
    return Fixes(originals, after, len(chosen), remaining) if is_proved else None


def _tally(diagnostics: list[Diagnostic]) -> Counter[tuple[str, str, str]]:
    # A fix that changes what trains is bound to depart from the lock.
    problems = (found for found in diagnostics if found.severity != "note" and found.code != "FZ209")
    return Counter((found.code, found.location.path, found.severity) for found in problems)
