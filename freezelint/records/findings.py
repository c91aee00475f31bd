"""The outcome of a check: a verdict for each pattern, and diagnostics."""

from collections import Counter
from dataclasses import dataclass, field

from freezelint.locations import Location

VERDICTS = ("matched", "dead", "spare", "unverified")
RULES = {
    "FZ001": ("unreadable-file", "error"),
    "FZ002": ("unverified-site", "note"),
    "FZ003": ("unused-ignore", "warning"),
    "FZ101": ("dead-pattern", "error"),
    "FZ102": ("spare-pattern", "note"),
    "FZ103": ("missing-path", "error"),
    "FZ104": ("overmatch", "warning"),
    "FZ105": ("constant-test", "error"),
    "FZ106": ("match-without-effect", "warning"),
    "FZ107": ("checkpoint-keys-miss", "error"),
    "FZ201": ("no-op-freeze", "error"),
    "FZ202": ("nothing-trainable", "error"),
    "FZ203": ("freeze-undone", "warning"),
    "FZ204": ("tied-weights-conflict", "warning"),
    "FZ205": ("frozen-norm-drifts", "warning"),
    "FZ206": ("optimizer-mismatch", "error"),
    "FZ207": ("head-not-replaced", "error"),
    "FZ208": ("freeze-after-wrap", "error"),
    "FZ209": ("lock-mismatch", "error"),
    "FZ301": ("unknown-field", "error"),
    "FZ302": ("missing-field", "error"),
    "FZ303": ("wrong-field-type", "error"),
    "FZ304": ("field-not-in-version", "error"),
    "FZ401": ("frozen-tensor-changed", "error"),
    "FZ402": ("freeze-broken", "error"),
    "FZ403": ("never-trained", "warning"),
    "FZ404": ("ranks-disagree", "error"),
}
"""Each code's name and usual severity."""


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
    meant: str | None = None
    """For an unverified one, the real name that it looks like a slip of."""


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
    severity: str = ""
    related: list[Location] = field(default_factory=list)
    """Other lines at which a comment may suppress it."""
    edits: list[Edit] = field(default_factory=list)
    is_fix_safe: bool = False
    """The edits do not change what trains."""

    def __post_init__(self) -> None:
        self.severity = self.severity or RULES[self.code][1]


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
