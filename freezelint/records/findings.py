"""The outcome of a check: a verdict for each pattern, and diagnostics."""

import os
import shlex
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from freezelint.locations import Location
from freezelint.records.certainty import Basis, Doubt

VERDICTS = ("matched", "dead", "spare", "unverified")


@dataclass
class Row:
    """The verdict on one pattern or path."""

    location: Location
    pattern: str
    verdict: str
    matches: int = 0
    model: str | None = None
    reason: str | None = None
    used_at: list[Location] = field(default_factory=list)
    basis: Basis | None = None
    """None if it met no model."""


@dataclass
class JobRow:
    """One way in which the project is trained."""

    script: str
    """For a framework's job, its recipe, if it has one."""
    arguments: list[str]
    """With credentials masked."""
    found_at: Location
    framework: str = ""
    """Its command, such as `trl sft`."""
    doubt: Doubt | None = None
    """Why it was not checked."""
    is_asked_for: bool = False
    is_cut_short: bool = False
    condition: str = ""
    """For a further run, what sets it apart from its job."""

    def command_line(self, folder: str) -> str:
        """With the script's path from this folder."""
        script = os.path.relpath(self.script, folder).replace(os.sep, "/") if self.script else ""
        if self.framework:
            return f"{self.framework} {shlex.join(self.arguments or [script])}"
        return shlex.join([script, *self.arguments])


@dataclass(frozen=True)
class Edit:
    location: Location
    text: str
    word: str | None = None
    """The pattern to replace inside the literal at `location`. None replaces all of it."""


@dataclass
class Diagnostic:
    code: str
    location: Location
    message: str
    notes: list[str] = field(default_factory=list)
    suggestions: list[str] = field(default_factory=list)
    severity: str = "error"
    related: list[Location] = field(default_factory=list)
    """Other lines at which a comment may suppress it."""
    edits: list[Edit] = field(default_factory=list)
    is_fix_safe: bool = False
    """The edits do not change what trains."""
    subject: str = ""
    """The pattern or field that it is about. With its code and place, this identifies it in a baseline."""
    cause: Hashable = None
    """Notes with the same cause are shown as one."""
    accepted_with: "Diagnostic | None" = None
    """The note that a site is unverified. Whoever accepts that accepts this too."""
    other_places: list[Location] = field(default_factory=list)
    is_cut_short: bool = False
    """It says that the check itself is incomplete."""


@dataclass
class Findings:
    rows: list[Row] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """About the check as a whole, such as missing confinement."""
    files: int = 0
    unexcused: int = 0
    """Unverified sites that no comment or setting accepts."""
    faults: list[str] = field(default_factory=list)
    jobs: list[JobRow] = field(default_factory=list)

    @property
    def summary(self) -> dict[str, int]:
        counts = Counter(row.verdict for row in self.rows)
        return {verdict: counts[verdict] for verdict in VERDICTS}

    @property
    def borrowed(self) -> int:
        """How many of the matches rest on a borrowed model."""
        return sum(row.verdict == "matched" and row.basis is Basis.BORROWED for row in self.rows)

    def status(self, strict: bool) -> int:
        return 2 if any(each.is_cut_short for each in self.diagnostics) else int(self.fails(strict))

    def fails(self, strict: bool) -> bool:
        failing = ("error", "warning") if strict else ("error",)
        return any(diagnostic.severity in failing for diagnostic in self.diagnostics) or (strict and self.unexcused > 0)


def quoted(text: str) -> str:
    return '"' + "".join(char if char.isprintable() else repr(char)[1:-1] for char in text) + '"'


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def listed(items: list[str], most: int = 4) -> str:
    shown = items[:most] + [f"{len(items) - most} more"] * (len(items) > most)
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}" if shown else ""
