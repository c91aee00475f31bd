"""What the scanner finds in one file: plain data that probes and rules share."""

from dataclasses import dataclass, field
from typing import Any

from freezelint.locations import Span
from freezelint.records.codec import stored
from freezelint.records.consumers import Consumer


@stored
@dataclass
class Written:
    """A pattern or path that can be read from the source without running it."""

    text: str
    span: Span
    is_literal: bool = True
    """False for an expression that stands for patterns which only a run can give."""


@stored
@dataclass
class NameSource:
    """A call that offers names, such as `model.named_parameters()`. The span covers the callee."""

    span: Span
    method: str


@dataclass
class Site:
    span: Span
    scope: list[str]
    """The classes and functions around the site, outermost first."""
    written: list[Written]

    @property
    def key(self) -> str:
        return f"{self.span.line}:{self.span.column}-{self.span.end_line}:{self.span.end_column}"


@stored
@dataclass
class NameTest(Site):
    """One string test on a name, such as `"bias" in name`."""

    dialect: str
    pattern: Span
    sources: list[Span]
    group: int
    """Tests of one loop or statement share a group: their patterns are siblings."""
    steps: list[list[Any]] | None
    """String operations that lead from the name to what is tested, or None when only a run can tell."""
    subject: Span
    pool: Span | None = None
    """The collection that the pattern is drawn from in `any(p in name for p in pool)`."""
    flags: Span | None = None
    purpose: str = "select"
    """freeze, decay, select, log or discard."""
    negated: bool = False
    covers_vectors: bool = False
    """A sibling test selects one-dimensional tensors or norm classes, whatever their names."""
    needs_caller: bool = False
    """Only a caller of the top-level function around it can give it patterns."""
    recursive: bool = True
    """False if only the modules' own parameters are changed, as with `parameters(recurse=False)`."""
    fallbacks: list[str] = field(default_factory=list)
    """The keys by which the code also looks up the table that the patterns come from, as in `rates["default"]`."""


@stored
@dataclass
class PathSite(Site):
    """An attribute and index path to something that gets frozen or unfrozen."""

    steps: list[Span]
    """Each prefix of the path, shortest first."""
    group: Span | None = None
    """The list, tuple or call in which it stands beside other paths."""


@stored
@dataclass
class CallSite(Site):
    """A library call that takes patterns, or an assignment to such a field of a config."""

    consumer: Consumer
    callee: Span
    arguments: dict[str, Span]
    """By keyword, or by position as a decimal string."""
    assigned: str | None = None
    """The field, where the site is one value and not a call."""
    form: str = "call"
    """Or assignment, where `callee` covers the attribute's owner; keyword; class, for a class attribute; or return."""


@stored
@dataclass
class Ignore:
    """A suppression comment and the lines that it covers."""

    span: Span
    first_line: int
    last_line: int
    codes: list[str]
    """Empty means every code."""


@stored
@dataclass
class ModelHint:
    """`# freezelint: model=pkg.mod:factory` or a hub id, for the lines that it covers."""

    span: Span
    first_line: int
    last_line: int
    model: str


@stored
@dataclass
class Flaw:
    """A mistake that shows in the source alone."""

    code: str
    span: Span
    message: str
    notes: list[str] = field(default_factory=list)
    replacement: str | None = None
    replaced: Span | None = None
    """What the replacement takes the place of, if not `span`."""
    is_harmless: bool = False
    """What it fails to do is so already."""


@stored
@dataclass
class FileScan:
    sites: list[Site] = field(default_factory=list)
    sources: list[NameSource] = field(default_factory=list)
    ignores: list[Ignore] = field(default_factory=list)
    hints: list[ModelHint] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
