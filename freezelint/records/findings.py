"""The outcome of a check: a verdict for each pattern, and diagnostics."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from freezelint.locations import Location
from freezelint.records.certainty import Basis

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

    @property
    def summary(self) -> dict[str, int]:
        counts = Counter(row.verdict for row in self.rows)
        return {verdict: counts[verdict] for verdict in VERDICTS}

    @property
    def borrowed(self) -> int:
        """How many of the matches rest on a borrowed model."""
        return sum(row.verdict == "matched" and row.basis is Basis.BORROWED for row in self.rows)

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
