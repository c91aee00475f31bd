"""`check --baseline`: the findings that a project has accepted for now. docs/formats.md describes the format."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from freezelint.errors import UsageError
from freezelint.files.versioned_files import damaged, read_kept, require_version, write_kept
from freezelint.records.findings import Diagnostic, Findings, counted
from freezelint.report.identity import Identity, identify, is_still_written, line_of, marked_text
from freezelint.report.places import Places
from freezelint.verdicts.coverage import is_fully_checked
from freezelint.verdicts.evidence import Evidence

VERSION = 1
_KEYS = (*Identity._fields, "line")
_VERDICT_CODES = ("FZ002", "FZ101", "FZ103")
"""A pattern's own verdict says whether these still apply."""
_REMEDY = "restore it from git, or delete it and run the check again with --update-baseline"


class Accepted(NamedTuple):
    identity: Identity
    line: str
    """Tells apart findings that are otherwise alike."""


class Baseline:
    def __init__(self, path: str, update: bool) -> None:
        self._path, self._folder = path, os.path.dirname(os.path.realpath(path))
        exists = os.path.lexists(path)
        if not exists and not update and os.environ.get("CI", "").lower() not in ("", "0", "false"):
            # A wrong path would otherwise accept every finding, in every build.
            raise UsageError(f"no such baseline: {path}; create it with --update-baseline and commit it")
        self._accepted = _read(path) if exists else []
        self.is_writing = update or not exists

    def apply(
        self, findings: Findings, places: Places, was_checked: Callable[[str, str], bool], evidence: Evidence
    ) -> None:
        """Takes the accepted findings out. `was_checked` says if a code could have been found in a file."""
        # A difference from the lock is accepted by locking again, where a reviewer sees it.
        lasting = (each for each in findings.diagnostics if each.code != "FZ209" and not each.is_cut_short)
        found = [(each, self._describe(each, places)) for each in lasting]
        hidden, unseen = _match(found, self._accepted)
        unchecked = []
        for old in unseen:
            path = os.path.normpath(os.path.join(self._folder, old.identity.path))
            if not os.path.exists(path):
                continue
            if not was_checked(old.identity.code, path) or not _is_fixed(
                old.identity, path, findings, places, evidence
            ):
                unchecked.append(old)
        if self.is_writing:
            self._accepted, self.is_writing = [*(accepted for _, accepted in found), *unchecked], False
            write_kept(self._path, _render(self._accepted))
            hidden = [diagnostic for diagnostic, _ in found]
            findings.remarks.append(f"wrote {counted(len(self._accepted), 'finding')} to {self._path}; commit it")
        else:
            if hidden:
                findings.remarks.append(f"{self._path} accepts {counted(len(hidden), 'finding')}")
            if fixed := len(unseen) - len(unchecked):
                findings.remarks.append(
                    f"{self._path} holds {counted(fixed, 'finding')} no longer found; drop with --update-baseline"
                )
        gone = set(map(id, hidden))
        findings.diagnostics = [each for each in findings.diagnostics if id(each) not in gone]
        findings.unexcused -= sum(each.code == "FZ002" for each in hidden)

    def _describe(self, diagnostic: Diagnostic, places: Places) -> Accepted:
        path = os.path.relpath(diagnostic.location.path, self._folder).replace(os.sep, "/")
        return Accepted(identify(diagnostic, places, path), line_of(diagnostic, places))


def _is_fixed(identity: Identity, path: str, findings: Findings, places: Places, evidence: Evidence) -> bool:
    """A finding also goes missing when its site cannot be verified, as after a timeout or without a package."""
    text = places.source(path).text
    if text and not is_still_written(identity.marked, text):
        return True
    if identity.code == "FZ004":
        return not any(job.doubt for job in findings.jobs if job.found_at.path == path)
    if identity.code in _VERDICT_CODES:
        rows = (row for row in findings.rows if row.location.path == path)
        if verdicts := {row.verdict for row in rows if marked_text(row.location, places) == identity.marked}:
            return "unverified" not in verdicts
    return is_fully_checked(evidence, findings, identity.code, path)


def _match(
    found: list[tuple[Diagnostic, Accepted]], accepted: list[Accepted]
) -> tuple[list[Diagnostic], list[Accepted]]:
    """Each entry accepts one finding. Returns the findings accepted, and the entries left over."""
    waiting: dict[tuple[str, str, str], list[Accepted]] = defaultdict(list)
    for entry in accepted:
        waiting[entry.identity.path, entry.identity.code, entry.identity.marked].append(entry)
    hidden: dict[int, Diagnostic] = {}
    for on_same_line in (True, False):
        for diagnostic, new in found:
            entries = waiting[new.identity.path, new.identity.code, new.identity.marked]
            fitting = [old for old in entries if _accepts(old, new) and (old.line == new.line or not on_same_line)]
            if fitting and id(diagnostic) not in hidden:
                entries.remove(min(fitting, key=lambda old: old.identity != new.identity))
                hidden[id(diagnostic)] = diagnostic
    covered = [each for each, _ in found if id(each.accepted_with) in hidden and id(each) not in hidden]
    return [*hidden.values(), *covered], [entry for entries in waiting.values() for entry in entries]


def _accepts(old: Accepted, new: Accepted) -> bool:
    """An accepted error may have become a warning, but not the reverse."""
    subjects = {old.identity.subject, new.identity.subject} - {""}
    return len(subjects) < 2 and old.identity.severity in (new.identity.severity, "error")


def _read(path: str) -> list[Accepted]:
    text = read_kept(path, "keep either side, then run the check with --update-baseline")
    try:
        table = json.loads(text)
        require_version(path, table, VERSION)
        if type(table.get("findings")) is not list:
            raise ValueError('it has no list of "findings"')
        return [_entry(entry) for entry in table["findings"]]
    except (ValueError, RecursionError) as error:
        raise damaged(path, str(error), _REMEDY) from error


def _entry(entry: Any) -> Accepted:
    if type(entry) is not dict or not all(type(entry.get(key)) is str for key in _KEYS):
        raise ValueError(f"each finding needs the texts {', '.join(_KEYS)}")
    return Accepted(Identity(*(entry[key] for key in Identity._fields)), entry["line"])


def _render(accepted: list[Accepted]) -> str:
    """One finding on each line, for diffs and merges."""
    rows = [json.dumps({**identity._asdict(), "line": line}) for identity, line in sorted(accepted)]
    return f'{{"version": {VERSION}, "findings": [\n' + ",\n".join(rows) + "\n" * bool(rows) + "]}\n"
