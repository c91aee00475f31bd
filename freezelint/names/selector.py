"""What the library's patterns select in a model: the names that they match, and all that lies below those."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress

from freezelint.names.alternatives import Alternative, alternatives, inner_alternatives
from freezelint.names.dialects import BadPatternError, Options, shared_indexes
from freezelint.names.limit import MatchTimeoutError, matching
from freezelint.names.suggest import corrections, nearest
from freezelint.names.tags import INFERRED, PREFIX, Tags, tags_in
from freezelint.records.tree import Tree, lineage, parent_of

_MOST_SUGGESTED = 3


@dataclass
class Miss:
    text: str
    """The pattern or alternative that matches nothing."""
    within: str
    """The whole pattern."""
    nearest: list[str]
    is_absent_role: bool = False
    """It is an inferred tag, and the model has no such tensor."""


@dataclass
class Selection:
    matched: set[str] = field(default_factory=set)
    covered: set[str] = field(default_factory=set)
    """With the modules and tensors below the matched ones."""
    spared: set[str] = field(default_factory=set)
    """What a negation such as `!(head)` leaves out."""
    misses: list[Miss] = field(default_factory=list)


class Selector:
    """Aliases of shared parts count as names. The root has no name, so that no wildcard selects it by accident."""

    def __init__(
        self, tree: Tree, tags: Tags, dialect: str = "glob", options: Options | None = None, only_modules: bool = False
    ) -> None:
        self.tree, self.tags = tree, tags
        self._dialect, self._options, self._only_modules = dialect, dict(options or {}), only_modules
        self._names = [name for name in tree.names("modules+" if only_modules else "all") if name]

    def select(self, patterns: Iterable[str]) -> Selection:
        selection = Selection()
        patterns = list(patterns)
        if self._dialect == "same-layer-index":
            self._options["indexes"] = shared_indexes(patterns, self._names, self._options)
        for pattern in patterns:
            for part in self._alternatives(pattern):
                self._add(selection, part, pattern)
        selection.spared -= selection.covered
        return selection

    def below(self, names: set[str]) -> set[str]:
        return {name for name in self.tree.names("all") if not names.isdisjoint(lineage(name))} if names else set()

    def _alternatives(self, pattern: str) -> list[Alternative]:
        if tags := tags_in(pattern):
            return [Alternative(PREFIX + tag, PREFIX + tag) for tag in tags]
        return alternatives(self._dialect, pattern) or [Alternative(pattern, pattern)]

    def _add(self, selection: Selection, part: Alternative, whole: str) -> None:
        hits = set(self._hits(part.pattern))
        if not hits:
            selection.misses.append(self._miss(part, whole))
            return
        spared: set[str] = set()
        inner = inner_alternatives(self._dialect, part.pattern)
        # `!(head)` also matches `head.weight` and the modules around `head`, which nobody means.
        for opposite in self._opposites(part.pattern):
            spared |= self.below(set(self._hits(opposite)))
            inner += inner_alternatives(self._dialect, opposite) or [Alternative(opposite, opposite)]
        selection.misses += [self._miss(each, whole) for each in inner if not self._hits(each.pattern)]
        selection.matched |= hits - spared
        selection.covered |= self.below(hits) - spared
        selection.spared |= spared

    def _opposites(self, pattern: str) -> list[str]:
        negations = re.finditer(r"(?<!\\)!(?=\()", pattern) if self._dialect == "glob" else ()
        return [f"{pattern[: found.start()]}@{pattern[found.end() :]}" for found in negations]

    def _hits(self, pattern: str) -> list[str]:
        if pattern.startswith(PREFIX):
            tensors = self.tags.get(pattern.removeprefix(PREFIX), [])
            return [parent_of(name) for name in tensors] if self._only_modules else tensors
        try:
            outcomes = matching(self._dialect, pattern, self._options, self._names) if pattern else []
        except MatchTimeoutError as error:
            raise BadPatternError(str(error)) from error
        return list(compress(self._names, outcomes))

    def _miss(self, part: Alternative, whole: str) -> Miss:
        if not part.pattern.startswith(PREFIX):
            return Miss(part.text, whole, self._nearest(part))
        tag = part.pattern.removeprefix(PREFIX)
        carried = [known for known, names in self.tags.items() if names]
        near = nearest(tag, carried) or carried
        return Miss(part.text, whole, [PREFIX + known for known in near], tag in INFERRED)

    def _nearest(self, part: Alternative) -> list[str]:
        def matches(pattern: str) -> bool:
            try:
                return bool(self._hits(pattern))
            except ValueError:
                return False

        if part.text != part.pattern:
            before, _, after = part.pattern.rpartition(part.text)
            return corrections(part.text, self._names, lambda text: matches(before + text + after))
        # A wrapper puts its own names in front, and a bare leaf needs the path to it.
        tops = dict.fromkeys(".".join(name.split(".")[:depth]) + "." for name in self._names[:4] for depth in (1, 2))
        moved = [
            *(top + part.text for top in tops),
            *([f"*.{part.text}", f"{part.text}*", f"*{part.text}*"] if self._dialect in ("glob", "fnmatch") else ()),
            PREFIX + part.text,
        ]
        found = corrections(part.text, self._names, matches) + list(filter(matches, moved))[:1] if part.text else []
        top_level = [name for name in self._names if "." not in name]
        return (found or nearest(part.text, self._names) or top_level)[:_MOST_SUGGESTED]
