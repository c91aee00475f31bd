"""Completes a pattern with the model's names. The site's own matcher tries each proposal, so none is dead."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from freezelint.files.source import has_suffix
from freezelint.names.alternatives import alternatives, inner_alternatives
from freezelint.names.dialects import derive
from freezelint.names.tags import PREFIX
from freezelint.records.sites import NameTest
from freezelint.scan.triggers import TRAINING_KEY
from freezelint.server.literals import Literal, are_in_one_list, literal_at
from freezelint.server.selection import Selection
from freezelint.server.text import Text
from freezelint.server.view import View
from freezelint.verdicts.match import Pairing

_MOST_PROPOSALS = 60
_MOST_TRIALS = 1500
_MOST_NAMES_COUNTED = 40_000
"""Over all proposals. On a larger model, only the first say what they select."""
_WILDCARD_FORMS = (r".*\.{}", r".*\.{}\..*", "*.{}", "*.{}.*")
_OPEN_ENDS = ("", ")", ".*", ").*", "*", ")*")
"""What a pattern may still lack while it is being typed."""
_SPELLS_NAMES = re.compile(r"(?:[\w:-]|\\?\.)*")


@dataclass
class Proposal:
    start: int
    end: int
    text: str
    """As it is to be written there."""
    label: str
    detail: str


@dataclass
class _Slot:
    """A place for a pattern, and the site that it leads to."""

    literal: Literal
    pairing: Pairing
    before: str = ""
    after: str = ""

    def hits(self, pattern: str, names: list[str] | None = None) -> list[str]:
        return self.pairing.try_hits(self.before + pattern + self.after, names)


def proposals(views: list[View], text: Text, offset: int) -> list[Proposal]:
    """The newest view comes first. Half-typed text may have kept its check from getting to the site."""
    slot = next(filter(None, (_slot_at(view, text, offset) for view in views)), None)
    if slot is None:
        return []
    literal = slot.literal
    end = offset + len(re.split(r"\W", text.content[offset : literal.end])[0])
    typed, rest = literal.value(text.content[literal.start : offset]), literal.value(text.content[end : literal.end])
    if typed is None or rest is None:
        return []
    if _SPELLS_NAMES.fullmatch(typed) and not rest:
        start, found = literal.start, _whole_patterns(slot, typed)
    else:
        word = re.split(r"\W", typed)[-1]
        start, found = offset - len(word), _words(slot, typed.removesuffix(word), word, rest)
    made: list[Proposal] = []
    for label, pattern in islice(found, _MOST_PROPOSALS):
        if (spelling := literal.spelling(label)) is not None:
            is_counted = len(made) * len(slot.pairing.names) < _MOST_NAMES_COUNTED
            detail = Selection(slot.pairing, slot.hits(pattern)).summary if is_counted else ""
            made.append(Proposal(start, end, spelling, label, detail))
    return made


def trial_text(views: list[View], text: Text, offset: int, is_asked_for: bool) -> Text | None:
    """An empty list meets no model. With a word put in at the cursor, a rehearsal shows where the list goes.

    None if that is known already, or if neither the user nor the key before it calls for a pattern.
    """
    literal = literal_at(text, offset)
    if literal is None or literal.start < literal.end or any(_slot_at(view, text, offset) for view in views):
        return None
    if not is_asked_for and not TRAINING_KEY.search(text.content[text.line_around(offset)[0] : offset]):
        return None
    return Text(text.path, text.content[:offset] + "placeholder" + text.content[offset:])


def _slot_at(view: View, text: Text, offset: int) -> _Slot | None:
    known = view.literals(text.path)
    for entry, literal in known.items():
        is_regex = entry.pairing.use.dialect.startswith("regex")
        if literal.start <= offset <= literal.end:
            # After a comma, the next entry of a string such as "q_proj,v_proj" begins.
            is_piece = literal.is_piece or ("," in text.content[literal.start : literal.end] and not is_regex)
            here = literal_at(text, offset, is_piece)
            return _Slot(here, entry.pairing, entry.before, entry.after) if here else None
    for entry, literal in sorted(known.items(), key=lambda each: abs(each[1].start - offset))[:2]:
        here = literal_at(text, offset, literal.is_piece and bool(literal.quote))
        if here and are_in_one_list(text, here, literal):
            return _Slot(here, entry.pairing, entry.before, entry.after)
    here = literal_at(text, offset)
    if here is None or not has_suffix(text.path, ".py"):
        return None
    for place, pairing in view.outcome.lists:
        if place.path == text.path:
            moves = view.moves(text.path)
            start, end = moves.old.offsets(place.span)
            first, last = moves.forward(start), moves.forward(end - 1)
            if first is not None and last is not None and first < offset <= last:
                return _Slot(here, pairing)
    return None


def _subjects(pairing: Pairing) -> Iterator[tuple[str, str]]:
    """Each name, and the dotted text that the site tests in its place."""
    steps = pairing.site.steps if isinstance(pairing.site, NameTest) else []
    if steps is None and pairing.use.subjects is not None:
        names = [each if isinstance(each, str) else ".".join(each) for each in pairing.use.subjects]
    else:
        names = pairing.names
    if pairing.use.adapter and pairing.use.argument == "target_modules":
        # PEFT raises an error for a block or a norm.
        layers = {row.name for row in pairing.tree.modules if row.kind in ("linear", "conv", "embedding")}
        names = [name for name in names if name in layers] or names
    for name in names:
        subject = derive(name, steps) if steps else name
        if subject and isinstance(subject, str | list):
            yield name, subject if isinstance(subject, str) else ".".join(subject)


def _whole_patterns(slot: _Slot, typed: str) -> Iterator[tuple[str, str]]:
    """For each name, the shortest pattern that starts with what is typed and selects it."""
    seen: set[str] = set()
    for name, spellings in islice(_candidates(slot.pairing, typed), _MOST_TRIALS):
        found = next((each for each in spellings if each in seen or slot.hits(each, [name])), None)
        if found and found not in seen:
            seen.add(found)
            yield found, found
    tags = (PREFIX + tag for tag, names in slot.pairing.use.options.get("tags", {}).items() if names)
    yield from ((tag, tag) for tag in tags if tag.startswith(typed))


def _candidates(pairing: Pairing, typed: str) -> Iterator[tuple[str, list[str]]]:
    """A name and the ways to select it, for each place in it at which the typed text may begin."""
    is_regex = pairing.use.dialect.startswith("regex")
    dot = "\\." if is_regex and "." not in typed.replace("\\.", "") else "."
    lead = dot if typed.startswith(dot) else ""
    *head, partial = typed.removeprefix(lead).split(dot)
    words: dict[str, str] = {}
    tails: dict[tuple[str, ...], str] = {}
    for name, subject in _subjects(pairing):
        segments = subject.split(".")
        for first in range(len(segments) - len(head)):
            tail = segments[first:]
            # Layer numbers are offered only after the name of their list.
            is_number = tail[0].isdigit() and first > 0 and not typed
            if tail[: len(head)] == head and tail[len(head)].startswith(partial) and not is_number:
                if head or first == 0:
                    tails.setdefault(tuple(tail), name)
                if not head:
                    words.setdefault(tail[0], name)
    for word, name in words.items():
        forms = [] if lead else [form.format(word) for form in _WILDCARD_FORMS]
        yield name, [*_closed(lead + word, dot), *forms]
    for parts, name in tails.items():
        starts = (lead + dot.join(parts[:end]) for end in range(len(head) + 1, len(parts) + 1))
        starred = dot.join("*" if part.isdigit() else part for part in parts)
        spellings = [each for start in starts for each in _closed(start, dot)]
        yield name, [*spellings, *([starred] if starred.startswith(typed) else [])]


def _closed(pattern: str, dot: str) -> list[str]:
    """`layers.1` would select layer 10 too."""
    return [pattern + dot, pattern] if pattern.rpartition(".")[2].isdigit() else [pattern]


def _words(slot: _Slot, head: str, partial: str, rest: str) -> Iterator[tuple[str, str]]:
    """Inside a regex or a glob: the words with which the pattern, and its alternative there, select something."""
    holders: dict[str, list[str]] = {}
    for name, subject in _subjects(slot.pairing):
        for word in subject.split("."):
            if word.startswith(partial) and not (word.isdigit() and not partial):
                holders.setdefault(word, []).append(name)
    use = slot.pairing.use
    for word, names in islice(holders.items(), _MOST_TRIALS // len(_OPEN_ENDS)):
        for pattern in (head + word + rest + ending for ending in _OPEN_ENDS):
            parts = [*inner_alternatives(use.dialect, pattern), *alternatives(use.dialect, pattern)]
            own = next((each.pattern for each in parts if word in re.split(r"\W", each.text)), pattern)
            if slot.hits(own, names):
                yield word, own
                break
