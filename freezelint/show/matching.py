"""Tries a pattern against a model."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import compress

from freezelint.errors import UsageError
from freezelint.names.dialects import BadPatternError, matcher
from freezelint.names.folding import fold, unfold
from freezelint.names.limit import MatchTimeoutError, matching
from freezelint.names.suggest import corrections
from freezelint.records.findings import quoted
from freezelint.records.tree import Tree, lineage
from freezelint.show import DIALECTS
from freezelint.show.nodes import Leaf, tally


@dataclass
class Match:
    pattern: str
    dialect: str
    noun: str
    names: list[str]
    leaves: list[Leaf]
    """The parameters that have these names or lie in these modules."""
    parts: list[str]
    """The names, with a module in place of its tensors where all of them match."""
    suggestions: list[str] = field(default_factory=list)
    other_dialects: list[str] = field(default_factory=list)
    """For a pattern that matches nothing, those in which it would."""

    def by_folded_name(self) -> list[tuple[str, list[Leaf]]]:
        """Names share a line only if they are in the same state."""
        below: dict[str, list[Leaf]] = {name: [] for name in self.parts}
        for leaf in self.leaves:
            for name in filter(below.__contains__, lineage(leaf.name)):
                below[name].append(leaf)
        by_state = defaultdict(list)
        for name, leaves in below.items():
            by_state[tally(leaves).state].append(name)
        return [
            (folded, [leaf for name in unfold(folded) for leaf in below.get(name, ())])
            for names in by_state.values()
            for folded in fold(names)
        ]


def _matching(pattern: str, dialect: str, names: list[str]) -> list[str]:
    return list(compress(names, matching(DIALECTS[dialect][0], pattern, {}, names)))


def _matches_any(pattern: str, dialect: str, names: list[str]) -> bool:
    try:
        return bool(_matching(pattern, dialect, names))
    except (BadPatternError, MatchTimeoutError):
        return False


def require_valid(pattern: str, dialect: str) -> None:
    try:
        matcher(DIALECTS[dialect][0], pattern)
    except BadPatternError as error:
        raise UsageError(f"{quoted(pattern)} is not a valid {dialect}: {error}") from error


def try_pattern(pattern: str, dialect: str, tree: Tree, leaves: list[Leaf]) -> Match:
    view = DIALECTS[dialect][1]
    offered = tree.names(view)
    try:
        names = _matching(pattern, dialect, offered)
    except MatchTimeoutError as error:
        raise UsageError(f"{quoted(pattern)} cannot be tried: {error}") from error
    selected = {row.name for row in tree.parameters_under(names)}
    noun, parts = "module", names
    if view != "modules":
        partial = {above for name in offered if name not in selected for above in lineage(name)} | {""}
        tops = (next(above for above in reversed(lineage(name)) if above not in partial) for name in names)
        noun, parts = "tensor", list(dict.fromkeys(tops))
    match = Match(pattern, dialect, noun, names, [leaf for leaf in leaves if leaf.name in selected], parts)
    if not names:
        match.suggestions = corrections(
            pattern, offered, lambda other: _matches_any(other, dialect, offered), pieces=dialect == "substring"
        )
        match.other_dialects = [
            other for other, (_, view) in DIALECTS.items() if _matches_any(pattern, other, tree.names(view))
        ]
    return match
