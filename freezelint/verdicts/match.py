"""Matches each recorded pattern against the names that were on offer, the way its consumer does."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from freezelint.files.catalogue import Argument, consumers
from freezelint.locations import Location
from freezelint.names.alternatives import Alternative, alternatives, inner_alternatives
from freezelint.names.dialects import BadPatternError, derive
from freezelint.names.limit import MatchTimeoutError, matching
from freezelint.names.words import holds_slip, may_match_otherwise
from freezelint.records.sites import CallSite, NameTest, Site
from freezelint.records.trace import Doubt, Pattern, Use
from freezelint.records.tree import Tree, leaf_of
from freezelint.verdicts.evidence import Evidence, Run

_MOST_COMPUTED = 12
_NUMBERED = re.compile(r"(?<![A-Za-z_])(?!0\b)\d")
"""A layer other than the first, which a model of another depth may lack."""


@dataclass(eq=False)
class Meeting:
    """One use in one run, ready for matching."""

    run: Run
    use: Use
    site: Site
    siblings: list["Trial"] = field(default_factory=list)
    """The trials of the same list, loop or statement on the same model."""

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
        return [name for name in names if name] if {"adapter", "tags"} & self.use.options.keys() else names

    @cached_property
    def argument(self) -> Argument | None:
        return consumers()[self.site.consumer].argument(self.use.argument) if isinstance(self.site, CallSite) else None

    @property
    def purpose(self) -> str:
        return self.site.purpose if isinstance(self.site, NameTest) else "select"

    @property
    def noun(self) -> str:
        if self.argument:
            return self.argument.noun.replace("{adapter}", self.use.options.get("adapter", "LoRA"))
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
        return "bare_string" in self.use.options and (isinstance(self.site, NameTest) or "adapter" in self.use.options)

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
        outcomes = matching(self.use.dialect, pattern, self.use.options, [subject for _, subject in tried])
        found = [name for (name, _), is_hit in zip(tried, outcomes, strict=True) if is_hit]
        if not found and names is None and steps is None and len(dict(subjects)) < len(self.names):
            # An earlier test kept some names from this one, and what they would have become is not known.
            found = [name for name in self.names if pattern.lower() in name.lower()] or self.hits(pattern, self.names)
        if names is None and (remapped := self.use.options.get("remapped")):
            found += [name for old in self.hits(pattern, list(remapped)) for name in remapped[old]]
        return list(dict.fromkeys(found))

    def try_hits(self, pattern: str, names: list[str] | None = None) -> list[str]:
        try:
            return self.hits(pattern, names)
        except (BadPatternError, MatchTimeoutError):
            return []


@dataclass(eq=False)
class Trial:
    """One pattern, or one alternative of it, tried in one meeting."""

    meeting: Meeting
    pattern: Pattern
    alternative: Alternative
    hits: list[str] = field(default_factory=list)
    doubt: Doubt | None = None
    invalid: str | None = None
    is_inner: bool = False

    @property
    def text(self) -> str:
        return self.alternative.text

    @property
    def location(self) -> Location:
        site, use = self.meeting.site, self.meeting.use
        span = (
            site.pool or site.pattern
            if isinstance(site, NameTest)
            else getattr(site, "arguments", {}).get(use.argument, site.span)
        )
        return self.pattern.origin or Location(use.path, span)


def trials_of(evidence: Evidence, run: Run) -> list[Trial]:
    groups: dict[tuple[Any, ...], list[Trial]] = defaultdict(list)
    for number, use in enumerate(run.trace.uses):
        if site := evidence.site(use.path, use.site):
            # The arms of a sweep share a site, yet each list stands alone.
            alone = not isinstance(site, NameTest) or _is_one_of_several_lists(run, use)
            meeting = Meeting(
                run, use, site, groups[(number,) if alone else (use.path, getattr(site, "group", 0), use.tree)]
            )
            meeting.siblings += _trials(meeting)
    return _without_second_chances([trial for group in groups.values() for trial in group])


def _without_second_chances(trials: list[Trial]) -> list[Trial]:
    """In `name == key or name.startswith(key + ".")` one written pattern need only pass one of the tests."""

    def key(trial: Trial) -> tuple[Any, ...]:
        use, group = trial.meeting.use, getattr(trial.meeting.site, "group", id(trial))
        return trial.text.strip(".*"), use.path, use.tree, group

    def passes_for(trial: Trial, other: Trial) -> bool:
        is_same = other.pattern.origin == trial.pattern.origin or other.pattern.given or trial.pattern.given
        return is_same and other.meeting.site is not trial.meeting.site

    live = defaultdict(list)
    for trial in trials:
        if trial.hits:
            live[key(trial)].append(trial)
    return [trial for trial in trials if trial.hits or not any(passes_for(trial, other) for other in live[key(trial)])]


def _is_one_of_several_lists(run: Run, use: Use) -> bool:
    return any(
        other is not use and (other.site, other.tree, other.path) == (use.site, use.tree, use.path)
        for other in run.trace.uses
    )


def _trials(meeting: Meeting) -> Iterator[Trial]:
    use = meeting.use
    for pattern in _own_patterns(meeting):
        if use.options.get("special"):
            everything = meeting.tree.names("linear") or meeting.names
            yield Trial(meeting, pattern, Alternative(pattern.text, pattern.text), everything, use.doubt)
            continue
        flags = use.options.get("flags", 0)
        trials = [
            _tried(meeting, pattern, alternative) for alternative in alternatives(use.dialect, pattern.text, flags)
        ]
        yield from trials
        if len(trials) == 1 and trials[0].hits:
            for alternative in inner_alternatives(use.dialect, pattern.text, flags):
                inner = _tried(meeting, pattern, alternative)
                inner.is_inner = True
                yield inner


def _own_patterns(meeting: Meeting) -> list[Pattern]:
    """What a library ships, and lists of names that the program computed from the model, are nobody's spelling."""
    patterns = [
        pattern for pattern in meeting.use.patterns if pattern.origin or pattern.text not in meeting.tree.shipped
    ]
    computed = [pattern for pattern in patterns if not pattern.origin and not pattern.given]
    is_lookup = meeting.use.dialect == "equals" and (
        isinstance(meeting.site, NameTest) or all(pattern.text in meeting.names for pattern in computed)
    )
    written = [pattern for pattern in patterns if pattern.origin or pattern.given]
    if is_lookup:
        return written
    if len(computed) > _MOST_COMPUTED:
        # One miss is enough to leave the site unverified.
        misses = (pattern for pattern in computed if not meeting.try_hits(pattern.text))
        return [*written, *islice(misses, 1)]
    return patterns


def _tried(meeting: Meeting, pattern: Pattern, alternative: Alternative) -> Trial:
    trial = Trial(meeting, pattern, alternative, doubt=meeting.use.doubt)
    try:
        if meeting.reads_characters:
            trial.hits = list(dict.fromkeys(name for char in pattern.text for name in meeting.try_hits(char)))
        else:
            trial.hits = meeting.hits(alternative.pattern)
    except BadPatternError as error:
        trial.invalid, trial.doubt = str(error), None
    except MatchTimeoutError as error:
        trial.doubt = Doubt(str(error), "pattern")
    if not trial.hits and meeting.use.doubt and not meeting.reads_characters:
        trial.hits = _unbuilt_hits(meeting, alternative.pattern)
    if trial.doubt and trial.doubt.assumes_depth and _NUMBERED.search(trial.text):
        trial.hits = []
    if not pattern.origin and not pattern.given:
        trial.doubt = trial.doubt or Doubt("it is computed as the script runs, and is not written anywhere", "pattern")
    if not trial.hits:
        trial.doubt = trial.doubt or _doubt_of_assumption(meeting, trial.text)
    return trial


def _unbuilt_hits(meeting: Meeting, pattern: str) -> list[str]:
    """The name of a part is known even where its own parts are not."""
    if not isinstance(meeting.site, NameTest) or meeting.site.steps is None:
        return []
    spelt = [name for name in meeting.tree.unbuilt if leaf_of(name) in re.findall(r"\w+", pattern)]
    holds_tensors = meeting.view not in ("modules", "children")
    return meeting.try_hits(pattern, [f"{name}.*" if holds_tensors else name for name in spelt]) if spelt else []


def _doubt_of_assumption(meeting: Meeting, pattern: str) -> Doubt | None:
    """Where the consumer may not be the described one, only a pattern that no other could match is dead."""
    options, tree = meeting.use.options, meeting.tree
    if key := options.get("own_key"):
        # The project's code also chooses the model's class, and so its head.
        is_dead = not may_match_otherwise(pattern, tree) and (options["is_whole_model"] or holds_slip(pattern, tree))
        reason = f"the project reads {key} with code of its own, which no rehearsal saw apply it"
        return None if is_dead else Doubt(reason, "pattern")
    if options.get("assumed") and may_match_otherwise(pattern, tree):
        return Doubt("the function could not be imported, and may not match it as a glob", "pattern")
    return None
