"""Matches each recorded pattern against the names that were on offer, the way its consumer does."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from freezelint.locations import Location
from freezelint.names.alternatives import Alternative, alternatives, excluded_alternatives, inner_alternatives
from freezelint.names.dialects import BadPatternError, derive
from freezelint.names.limit import MatchTimeoutError, matching
from freezelint.names.roles import roles_of
from freezelint.names.words import has_slip, holds_slip, may_match_otherwise, words_in
from freezelint.records.certainty import Basis, Cause, Doubt
from freezelint.records.consumers import Argument
from freezelint.records.sites import CallSite, NameTest, PathSite, Site
from freezelint.records.trace import PathUse, Pattern, Use, site_id
from freezelint.records.tree import Tree, leaf_of
from freezelint.verdicts.evidence import Evidence, Parts, Run

_MOST_COMPUTED = 12
_NUMBERED = re.compile(r"(?<![A-Za-z_])(?!0\b)\d")
"""A layer other than the first, which a model of another depth may lack."""


@dataclass(eq=False)
class Pairing:
    """One use in one run, ready for matching."""

    run: Run
    use: Use
    site: Site
    is_unreached: bool = False
    """The run did not get to the site, and this is the model that was at hand."""
    siblings: list["Match"] = field(default_factory=list)
    """The matches of the same list, loop or statement on the same model."""
    timed_out: set[str] | None = None

    @cached_property
    def tree(self) -> Tree:
        return self.run.trace.trees[self.use.tree]

    @property
    def location(self) -> Location:
        return Location(self.use.path, self.site.span)

    @property
    def view(self) -> str:
        return self.use.offered if isinstance(self.use.offered, str) else ""

    @cached_property
    def names(self) -> list[str]:
        names = self.tree.names(self.use.offered) if isinstance(self.use.offered, str) else self.use.offered
        return [name for name in names if name] if self.use.adapter or "tags" in self.use.options else names

    @cached_property
    def argument(self) -> Argument | None:
        return self.site.consumer.argument(self.use.argument) if isinstance(self.site, CallSite) else None

    @property
    def purpose(self) -> str:
        return self.site.purpose if isinstance(self.site, NameTest) else "select"

    @property
    def noun(self) -> str:
        if self.argument:
            return self.argument.noun.replace("{adapter}", self.use.adapter or "LoRA")
        if self.view == "classes":
            return "class name"
        return {"freeze": "freeze pattern", "decay": "weight-decay pattern"}.get(self.purpose, "pattern")

    @property
    def unit(self) -> str:
        """What the names on offer are names of."""
        sample = self.names[-1] if self.names else ""
        by_view = {"all": "name", "state": "key", "classes": "module", "children": "module"}.get(self.view)
        return by_view or (
            "module" if sample in self.tree.module else "buffer" if self.view.startswith("buffer") else "parameter"
        )

    @property
    def reads_characters(self) -> bool:
        """A string is iterated where a list was meant. A project's own function may wrap it in a list first."""
        return bool(self.use.bare_string) and (isinstance(self.site, NameTest) or bool(self.use.adapter))

    def hits(self, pattern: str, names: list[str] | None = None) -> list[str]:
        """Raises BadPatternError and MatchTimeoutError."""
        steps = self.site.steps if isinstance(self.site, NameTest) else []
        subjects: list[tuple[str, Any]]
        if steps is None and names is None and self.use.subjects is not None:
            subjects = [
                (subject if isinstance(subject, str) else ".".join(subject), subject) for subject in self.use.subjects
            ]
        else:
            subjects = [
                (name, derive(name, steps) if steps else name) for name in (self.names if names is None else names)
            ]
        wants_text = self.use.dialect not in ("substring", "equals")
        tried = [each for each in subjects if isinstance(each[1], str) or (each[1] is not None and not wants_text)]
        outcomes = matching(
            self.use.dialect, pattern, self.use.options, [subject for _, subject in tried], self.timed_out
        )
        found = [name for (name, _), is_hit in zip(tried, outcomes, strict=True) if is_hit]
        may_have_missed_some = not self.use.has_seen_all and len(dict(subjects)) < len(self.names)
        if not found and names is None and steps is None and may_have_missed_some:
            # An earlier test kept some names from this one, and what they would have become is not known.
            found = [name for name in self.names if pattern.lower() in name.lower()] or self.hits(pattern, self.names)
        if names is None and (remapped := self.use.remapped):
            found += [name for old in self.hits(pattern, list(remapped)) for name in remapped[old]]
        return list(dict.fromkeys(found))

    def try_hits(self, pattern: str, names: list[str] | None = None) -> list[str]:
        try:
            return self.hits(pattern, names)
        except (BadPatternError, MatchTimeoutError):
            return []


@dataclass(eq=False)
class Match:
    """One pattern, or one alternative of it, tried in one pairing."""

    pairing: Pairing
    pattern: Pattern
    alternative: Alternative
    hits: list[str] = field(default_factory=list)
    doubt: Doubt | None = None
    invalid: str | None = None
    is_inner: bool = False
    """It is one alternative of a group within the pattern."""
    is_excluded: bool = False
    """That group is a negative lookahead."""
    is_unknown: bool = False
    """Whether it matches cannot be told, though it met a model."""

    @property
    def text(self) -> str:
        return self.alternative.text

    @property
    def run(self) -> Run:
        return self.pairing.run

    @property
    def use(self) -> Use:
        return self.pairing.use

    @property
    def used_at(self) -> Location:
        return self.pairing.location

    @property
    def site(self) -> str:
        return site_id(self.use.path, self.use.site)

    @property
    def model(self) -> str:
        return self.pairing.tree.model

    @property
    def size_of_model(self) -> int:
        return len(self.pairing.tree.modules)

    @property
    def count(self) -> int:
        return len(self.hits)

    @property
    def is_unreached(self) -> bool:
        return self.pairing.is_unreached

    @property
    def is_late(self) -> bool:
        return self.pattern.is_late

    @property
    def is_handled(self) -> bool:
        return self.use.is_handled

    @property
    def is_written(self) -> bool:
        return bool(self.pattern.origin or self.pattern.given)

    @property
    def basis(self) -> Basis:
        is_borrowed = self.is_unreached or (self.doubt is not None and self.doubt.is_borrowed)
        return Basis.BORROWED if is_borrowed else self.run.basis

    @property
    def meets_whole_model(self) -> bool:
        """A hinted model comes in several forms, with a head or adapters and without."""
        return bool(self.pairing.view and self.pairing.tree.built_from) and not self.use.is_assumed

    @property
    def live_siblings(self) -> list["Match"]:
        return [sibling for sibling in self.pairing.siblings if sibling.hits]

    @property
    def why_idle(self) -> str:
        decays = self.run.trace.decays
        if self.pairing.purpose == "decay" and decays and not any(decays):
            return "the weight decay is 0"
        return self.use.idle or self.use.idle_patterns.get(self.pattern.text, "")

    @property
    def is_plain_miss(self) -> bool:
        """Someone wrote it, the part that it names was built, and a deeper model would not have it either."""
        unbuilt = {leaf_of(name) for name in self.pairing.tree.unbuilt}
        if not self.is_written or self.is_unknown or not unbuilt.isdisjoint(words_in(self.text)):
            return False
        return not self.pairing.try_hits(re.sub(r"(?<![\w{,])\d+", "0", self.alternative.pattern))

    @cached_property
    def hits_under_ddp(self) -> list[str] | None:
        """What it would match in a job of several processes. None if the rehearsal shows that already, or cannot."""
        pairing = self.pairing
        is_derived = isinstance(pairing.site, NameTest) and pairing.site.steps is None
        # Fabric's `state_dict` is that of the model inside.
        if pairing.tree.ddp_at is None or is_derived or (pairing.tree.ddp_at and pairing.unit == "key"):
            return None
        if not all(name in pairing.tree.module or name in pairing.tree.tensor for name in pairing.names):
            return None
        return pairing.try_hits(self.alternative.pattern, list(map(pairing.tree.under_ddp, pairing.names)))

    @property
    def depends_on_ddp(self) -> bool:
        """It selects with DDP's prefix or without it, and no pattern beside it serves the other case."""
        if self.hits_under_ddp is None or bool(self.hits_under_ddp) == bool(self.hits):
            return False
        renamed, siblings = self.pairing.tree.under_ddp, self.pairing.siblings
        if self.hits:
            return not {name for each in siblings for name in each.hits_under_ddp or ()} >= set(map(renamed, self.hits))
        return not {renamed(name) for each in siblings for name in each.hits} >= set(self.hits_under_ddp)

    @cached_property
    def absent(self) -> list[str]:
        """Its words that are no part of any name."""
        names = " ".join({piece for name in self.pairing.tree.names("all") for piece in name.split(".")})
        return [word for word in words_in(self.text) if word not in names]

    @cached_property
    def is_slip(self) -> bool:
        return not roles_of(self.text) and has_slip(self.text, self.pairing.tree.names("all"))

    @cached_property
    def unbuilt_part(self) -> Doubt | None:
        """A part that the model's constructor builds only under other options, and that the pattern would match."""
        present = {leaf_of(row.name) for row in self.pairing.tree.modules}
        for name, doubt in self.run.trace.optional_parts.items():
            names = [name, f"{name}.weight", f"{name}.bias", f"model.{name}.weight"]
            # The pattern may spell out the path to the part.
            owner, is_named, _ = self.text.lstrip("^").partition(f".{name}")
            if is_named and owner in self.pairing.tree.module:
                names += [f"{owner}.{name}", f"{owner}.{name}.weight"]
            if name not in present and self.pairing.try_hits(self.alternative.pattern, names):
                return doubt
        return None

    def where_buildable(self, parts: Parts) -> Location | None:
        places = [parts.where_built(word) for word in self.absent]
        return places[0] if places and all(places) else None

    @property
    def location(self) -> Location:
        site, use = self.pairing.site, self.pairing.use
        span = (
            site.pool or site.pattern
            if isinstance(site, NameTest)
            else getattr(site, "arguments", {}).get(use.argument, site.span)
        )
        return self.pattern.origin or Location(use.path, span)


@dataclass(eq=False)
class PathMatch:
    """One attribute or index path, followed in one run. It answers the same questions as a `Match`."""

    run: Run
    use: PathUse
    path_site: PathSite
    is_unreached: bool = False

    is_written = is_plain_miss = meets_whole_model = True
    size_of_model = 0

    def __post_init__(self) -> None:
        use = self.use
        self.location = self.used_at = Location(use.path, self.path_site.span)
        self.text, self.site, self.model = self.path_site.written[0].text, site_id(use.path, use.site), use.model
        self.count = max(1, use.tensors) if use.failed_step is None else 0
        self.doubt, self.is_late, self.is_handled = use.doubt, use.is_late, use.handled
        self.absent = [use.missing]
        self.unbuilt_part = self.run.trace.optional_parts.get(use.missing)
        is_borrowed = self.is_unreached or (use.doubt is not None and use.doubt.is_borrowed)
        self.basis = Basis.BORROWED if is_borrowed else self.run.basis

    @property
    def is_slip(self) -> bool:
        return self.use.missing.isidentifier() and has_slip(self.use.missing, self.use.available)

    def where_buildable(self, parts: Parts) -> Location | None:
        """A part that the model has in another place is not one that other options would build."""
        has_moved = self.use.elsewhere and not self.use.is_assumed
        return parts.where_built(self.use.missing) if self.use.missing.isidentifier() and not has_moved else None


def matches_of(evidence: Evidence, run: Run) -> list[Match | PathMatch]:
    groups: dict[tuple[Any, ...], list[Match]] = defaultdict(list)
    paths = []
    borrowed = set(map(id, run.trace.borrowed))
    for number, use in enumerate([*run.trace.uses, *run.trace.paths, *run.trace.borrowed]):
        site = getattr(use, "found", None) or getattr(use, "found_call", None) or evidence.site(use.path, use.site)
        if isinstance(use, PathUse) and isinstance(site, PathSite):
            paths.append(PathMatch(run, use, site, id(use) in borrowed))
        elif isinstance(use, Use) and site:
            # The arms of a sweep share a site, yet each list stands alone.
            is_shared = isinstance(site, NameTest) and not _is_one_of_several_lists(run, use)
            group = (use.path, getattr(site, "group", 0), use.tree) if is_shared else (number,)
            pairing = Pairing(run, use, site, id(use) in borrowed, groups[group], evidence.timed_out)
            pairing.siblings += _matches_in(pairing)
    return [*_drop_misses_matched_by_sibling_test([match for group in groups.values() for match in group]), *paths]


def _drop_misses_matched_by_sibling_test(matches: list[Match]) -> list[Match]:
    """In `name == key or name.startswith(key + ".")` one written pattern need only pass one of the tests."""

    def key(match: Match) -> tuple[Any, ...]:
        use, group = match.use, getattr(match.pairing.site, "group", id(match))
        return match.text.strip(".*"), use.path, use.tree, group

    def passes_for(match: Match, other: Match) -> bool:
        is_same = other.pattern.origin == match.pattern.origin or other.pattern.given or match.pattern.given
        return is_same and other.pairing.site is not match.pairing.site

    live = defaultdict(list)
    for match in matches:
        if match.hits:
            live[key(match)].append(match)
    return [each for each in matches if each.hits or not any(passes_for(each, other) for other in live[key(each)])]


def _is_one_of_several_lists(run: Run, use: Use) -> bool:
    return any(
        other is not use and (other.site, other.tree, other.path) == (use.site, use.tree, use.path)
        for other in run.trace.uses
    )


def _matches_in(pairing: Pairing) -> Iterator[Match]:
    use = pairing.use
    for pattern in _own_patterns(pairing):
        if use.is_special:
            everything = pairing.tree.names("linear") or pairing.names
            yield Match(pairing, pattern, Alternative(pattern.text, pattern.text), everything, use.doubt)
            continue
        flags = use.options.get("flags", 0)
        matches = [
            _tried(pairing, pattern, alternative) for alternative in alternatives(use.dialect, pattern.text, flags)
        ]
        yield from matches
        if len(matches) == 1 and matches[0].hits:
            excluded = excluded_alternatives(use.dialect, pattern.text, flags)
            for alternative in (*inner_alternatives(use.dialect, pattern.text, flags), *excluded):
                entry = pattern.entries.get(alternative.text)
                inner = _tried(pairing, replace(pattern, origin=entry) if entry else pattern, alternative)
                inner.is_inner, inner.is_excluded = True, alternative in excluded
                yield inner


def _own_patterns(pairing: Pairing) -> list[Pattern]:
    """What a library ships, and lists of names that the program computed from the model, are nobody's spelling."""
    patterns = [
        pattern for pattern in pairing.use.patterns if pattern.origin or pattern.text not in pairing.tree.shipped
    ]
    computed = [pattern for pattern in patterns if not pattern.origin and not pattern.given]
    is_lookup = pairing.use.dialect == "equals" and (
        isinstance(pairing.site, NameTest) or all(pattern.text in pairing.names for pattern in computed)
    )
    written = [pattern for pattern in patterns if pattern.origin or pattern.given]
    if is_lookup:
        return written
    if len(computed) > _MOST_COMPUTED:
        # One miss is enough to leave the site unverified.
        misses = (pattern for pattern in computed if not pairing.try_hits(pattern.text))
        return [*written, *islice(misses, 1)]
    return patterns


def _tried(pairing: Pairing, pattern: Pattern, alternative: Alternative) -> Match:
    match = Match(pairing, pattern, alternative, doubt=pairing.use.doubt)
    try:
        if pairing.reads_characters:
            match.hits = list(dict.fromkeys(name for char in pattern.text for name in pairing.try_hits(char)))
        else:
            match.hits = pairing.hits(alternative.pattern)
    except BadPatternError as error:
        match.invalid, match.doubt = str(error), None
    except MatchTimeoutError as error:
        match.doubt, match.is_unknown = Doubt(str(error), Cause.PATTERN), True
    if not match.hits and pairing.use.doubt and not pairing.reads_characters:
        match.hits = _unbuilt_hits(pairing, alternative.pattern)
    if match.doubt and match.doubt.assumes_depth and _NUMBERED.search(match.text):
        match.hits, match.is_unknown = [], True
    if not pattern.origin and not pattern.given:
        match.doubt = match.doubt or Doubt(
            "it is computed as the script runs, and is not written anywhere", Cause.PATTERN
        )
    if not match.hits and not match.doubt:
        match.doubt = _doubt_of_assumption(pairing, match.text)
        match.is_unknown = match.doubt is not None
    if pattern.is_template and _is_in_uncalled_method(pairing):
        reason = "no script calls this method, so the value in it is that of an object which nothing has used"
        match.doubt = match.doubt or Doubt(reason, Cause.BORROWED)
    return match


def _is_in_uncalled_method(pairing: Pairing) -> bool:
    return pairing.run.is_alone and pairing.site.scope[1:] not in ([], ["__init__"])


def _unbuilt_hits(pairing: Pairing, pattern: str) -> list[str]:
    """The name of a part is known even where its own parts are not."""
    if not isinstance(pairing.site, NameTest) or pairing.site.steps is None:
        return []
    spelt = [name for name in pairing.tree.unbuilt if leaf_of(name) in words_in(pattern)]
    holds_tensors = pairing.view not in ("modules", "children")
    return pairing.try_hits(pattern, [f"{name}.*" if holds_tensors else name for name in spelt]) if spelt else []


def _doubt_of_assumption(pairing: Pairing, pattern: str) -> Doubt | None:
    """Where the consumer may not be the described one, only a pattern that no other could match is dead."""
    use, tree = pairing.use, pairing.tree
    if key := use.own_key:
        # The project's code also chooses the model's class, and so its head.
        is_dead = not may_match_otherwise(pattern, tree) and (use.is_whole_model or holds_slip(pattern, tree))
        reason = f"the project reads {key} with code of its own, which no rehearsal saw apply it"
        return None if is_dead else Doubt(reason, Cause.PATTERN)
    if use.is_dialect_assumed and may_match_otherwise(pattern, tree):
        return Doubt("the function could not be imported, and may not match it as a glob", Cause.PATTERN)
    return None
