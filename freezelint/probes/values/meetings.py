"""Records a test as a site once one operand has proved to follow a model's names, and the other to be written.

Each operand of a test is suspected of being the name. It is cleared for good when it holds anything but the name at
hand or a piece of it. It is taken for the name when it has changed along with the name, as no option or pattern does.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from freezelint.locations import Location
from freezelint.probes.program import File
from freezelint.probes.recording import Recording
from freezelint.probes.selections import strings_in
from freezelint.probes.values import intent
from freezelint.probes.values.listings import Listing, Listings
from freezelint.probes.values.plan import Place, node_at
from freezelint.probes.values.shapes import case_literals, ignores_case, shape_of
from freezelint.records.sites import NameTest
from freezelint.records.trace import Pattern, Use, site_id

_NAME_FIRST = {"in": "member", "contains": "substring", "overlap": "member", "equals": "equals"}
_NAME_FIRST |= {dialect: dialect for dialect in ("prefix", "suffix", "fnmatch")}
_NAME_SECOND = {"in": "substring", "contains": "member", "overlap": "member", "equals": "equals", "get": "member"}
_NAME_SECOND |= {dialect: dialect for dialect in ("regex-match", "regex-search", "regex-fullmatch")}
"""The dialect of each shape, by the operand that is the name."""
_CONTAINERS = (list, tuple, set, frozenset)
_MOST_FRAMES = 6
_MOST_PATTERNS = 2000


class _Source(NamedTuple):
    """Where a tested value comes from."""

    listing: Listing
    name: str | None
    """None for the class of the module at hand."""
    is_certain: bool
    """False for a name that may be a literal with the same text."""


@dataclass
class _Seen:
    """What one operand has met, for the names of one model."""

    listing: Listing
    names: set[str | None] = field(default_factory=set)
    subjects: dict[Any, None] = field(default_factory=dict)
    texts: dict[str, None] = field(default_factory=dict)
    are_names: bool = True
    """Each subject was the name itself, or the class's."""
    use: Use | None = None
    located: int = 0
    on_offer: int = 0
    """The number of names, where the tree tells it."""


@dataclass
class _Suspect:
    """One operand of one test."""

    place: Place
    dialect: str
    literal: ast.Constant | None = None
    """For a `match` statement, the string of one pattern."""
    is_cleared: bool = False
    is_certain: bool = False
    is_class: bool | None = None
    site: NameTest | None = None
    seen: dict[tuple[int, str], _Seen] = field(default_factory=dict)
    pieces: dict[int, tuple[str, str | None]] = field(default_factory=dict)
    """By their `id`, the strings that it has held, each with the name at hand."""


class Meetings:
    def __init__(self, recording: Recording, listings: Listings) -> None:
        self._recording, self._listings = recording, listings
        self._suspects: dict[tuple[Place, Any], _Suspect] = {}
        self._cases: dict[Place, list[tuple[ast.Constant, int | None]]] = {}

    def test(self, place: Place, first: Any, second: Any) -> None:
        for side, dialects, subject, other in ((0, _NAME_FIRST, first, second), (1, _NAME_SECOND, second, first)):
            if place.kind in dialects:
                if (place, side) not in self._suspects:
                    self._suspects[place, side] = _Suspect(place, dialects[place.kind])
                self._observe(self._suspects[place, side], subject, other)

    def case(self, place: Place, value: Any) -> None:
        """Each string of a `match` statement is a test of its own."""
        if place not in self._cases:
            file = self._recording.program.files[place.path]
            statement: Any = file.parent[node_at(file, place)]
            self._cases[place] = list(case_literals(statement))
        for literal, index in self._cases[place]:
            suspect = self._suspects.setdefault((place, literal), _Suspect(place, "equals", literal))
            if index is None:
                self._observe(suspect, value, literal.value)
            elif type(value) in (list, tuple) and -len(value) <= index < len(value):
                self._observe(suspect, value[index], literal.value)

    def _observe(self, suspect: _Suspect, subject: Any, other: Any) -> None:
        if suspect.is_cleared:
            return
        pieces = _pieces_of(subject)
        if pieces is not None and not any(pieces):
            return  # The root module has no name.
        source = self._source_of(pieces) if pieces else None
        texts = _texts_of(suspect.dialect, subject, other) if source else None
        if not pieces or not source or texts is None or suspect.is_class not in (None, source.name is None):
            if suspect.site is None:
                self._clear(suspect)
            else:
                self._note_stranger(suspect, subject if pieces else None)
        elif self._is_older_than_name(suspect, pieces, source):
            self._clear(suspect)
        else:
            seen = self._note(suspect, source, subject, texts)
            if suspect.site is None and _has_followed_names(suspect, subject, source):
                suspect.site = self._site(suspect, source)
                suspect.is_cleared = suspect.site is None
                for earlier in list(suspect.seen.values()):
                    self._record(suspect, earlier, other)
            self._record(suspect, seen, other)

    def _source_of(self, pieces: list[str]) -> _Source | None:
        listings = self._listings
        own = listings.of_name(pieces[0]) if len(pieces) == 1 else None
        if own and ("." in pieces[0] or own.name is pieces[0]):
            return _Source(own, pieces[0], True)
        for listing in reversed(listings.open):
            if len(pieces) == 1 and _is_class(pieces[0], listing):
                return _Source(listing, None, True)
            if listing.name and _are_pieces(pieces, listing.name):
                return _Source(listing, listing.name, True)
        # The program has kept the names in a list or a table, and a variable holds the one at hand.
        for name in self._names_in_variables() if listings.may_hold(pieces[0]) else ():
            if (held := listings.of_name(name)) and "." in name and _are_pieces(pieces, name):
                return _Source(held, name, True)
        return _Source(own, pieces[0], False) if own else None

    def _names_in_variables(self) -> Iterator[str]:
        for frame in islice(self._recording.program.frames(), _MOST_FRAMES):
            yield from filter(None, map(_name_in, list(frame.f_locals.values())))

    def _is_older_than_name(self, suspect: _Suspect, pieces: list[str], source: _Source) -> bool:
        """A piece is cut anew from each name. One object that comes with two names is a pattern that matched both."""
        if source.name is None or len(pieces) > 1 or len(pieces[0]) == 1 or pieces[0] is source.name:
            return False
        _, earlier_name = suspect.pieces.setdefault(id(pieces[0]), (pieces[0], source.name))
        return earlier_name != source.name

    def _note(self, suspect: _Suspect, source: _Source, subject: Any, texts: list[str]) -> _Seen:
        listing = source.listing
        key = (id(listing.model()), listing.place.kind)
        seen = suspect.seen.get(key)
        if seen is None or (seen.listing is not listing and not self._is_repetition(seen, listing, texts)):
            seen = suspect.seen[key] = _Seen(listing)
        seen.listing = listing
        suspect.is_class, suspect.is_certain = source.name is None, suspect.is_certain or source.is_certain
        seen.names.add(source.name)
        seen.are_names &= subject == (source.name or listing.cls)
        seen.texts.update(dict.fromkeys(texts))
        self._note_subject(suspect, seen, subject)
        return seen

    def _is_repetition(self, seen: _Seen, listing: Listing, texts: list[str]) -> bool:
        """A second pass over a model's names may bring another list of patterns, or find the model changed."""
        if seen.use is None or not seen.listing.is_finished:
            return True
        tree, _ = listing.tree_and_doubt(self._recording) or (None, None)
        return tree == seen.use.tree and seen.texts.keys() >= set(texts)

    def _note_subject(self, suspect: _Suspect, seen: _Seen, subject: Any) -> None:
        key = subject if type(subject) is str else tuple(subject)
        if key not in seen.subjects:
            seen.subjects[key] = None
            if seen.use and seen.use.subjects is not None:
                seen.use.subjects += _as_subjects(suspect, key)

    def _note_stranger(self, suspect: _Suspect, subject: Any) -> None:
        """The code has put a word of its own in place of the name, and a pattern may be meant for that."""
        for seen in suspect.seen.values() if subject else ():
            if seen.use and seen.use.found and seen.listing in self._listings.open:
                seen.are_names, seen.use.found.steps = False, None
                self._note_subject(suspect, seen, subject)

    def _clear(self, suspect: _Suspect) -> None:
        suspect.is_cleared = True
        uses = self._recording.trace.uses
        if suspect.site:
            key = (suspect.place.path, suspect.site.key)
            uses[:] = [use for use in uses if not (use.found and (use.path, use.site) == key)]

    def _record(self, suspect: _Suspect, seen: _Seen, other: Any) -> None:
        if suspect.site is None or suspect.is_cleared:
            return None
        use = seen.use = seen.use or self._begin(suspect, suspect.site, seen, other)
        if use is None or use.found is None:
            return None
        use.found.steps = [] if seen.are_names else None
        use.has_seen_all = 0 < seen.on_offer <= len(seen.names)
        if len(seen.texts) > seen.located:
            new, seen.located = list(seen.texts)[seen.located :], len(seen.texts)
            patterns = self._locate(suspect, suspect.site, new, use.dialect)
            if patterns is None:
                return self._clear(suspect)
            use.patterns += patterns
            self._recording.note_progress(use.path, suspect.site, new)
        return self._recording.passes(site_id(use.path, use.site))

    def _begin(self, suspect: _Suspect, site: NameTest, seen: _Seen, other: Any) -> Use | None:
        recording, known = self._recording, seen.listing.tree_and_doubt(self._recording)
        if known is None:
            return None
        tree, doubt = known
        offered = "classes" if suspect.is_class else seen.listing.offered(recording, tree)
        if isinstance(offered, str):
            seen.on_offer = len(set(recording.trace.trees[tree].names(offered)) - {""})
        dialect = "equals" if suspect.dialect == "member" else suspect.dialect
        use = Use(suspect.place.path, site.key, dialect, [], tree, offered, found=replace(site))
        use.doubt = doubt or recording.certainty.of_route()
        use.subjects = [each for key in seen.subjects for each in _as_subjects(suspect, key)]
        if isinstance(other, re.Pattern) and (flags := other.flags & ~re.UNICODE):
            use.options["flags"] = int(flags)
        elif ignores_case(node_at(recording.program.files[use.path], suspect.place)):
            use.options["flags"] = int(re.IGNORECASE)
        recording.trace.uses.append(use)
        return use

    def _locate(self, suspect: _Suspect, site: NameTest, texts: list[str], dialect: str) -> list[Pattern] | None:
        """None if one of them is written nowhere: the program then compares names with what it has computed."""
        if suspect.literal:
            return [Pattern(texts[0], Location(suspect.place.path, site.span))]
        origins, path = self._recording.origins, suspect.place.path
        for some in (texts[:1], texts):
            patterns = origins.locate(some, path, [site.pattern], texts, dialect)
            if not all(pattern.origin or pattern.given for pattern in patterns):
                return None
        return patterns

    def _site(self, suspect: _Suspect, source: _Source) -> NameTest | None:
        """None unless the loop over the names sets flags or collects parts, and the test has a say in that."""
        files = self._recording.program.files
        file = files[suspect.place.path]
        node = node_at(file, suspect.place)
        found = self._loop_over(source)
        own = intent.statement_around(file, node)
        if found is None or intent.only_reports(own) or intent.only_tidies(own):
            return None
        loop_file, loop, statements = found
        function = intent.function_around(file, node)
        is_beside_loop = loop_file is file and function is intent.function_around(file, loop)
        code = [loop] if is_beside_loop or function is file.tree else [loop, function]
        purpose = "freeze" if any(map(intent.sets_flags, code)) else intent.purpose_of(loop_file, loop)
        if purpose is None or any(map(intent.only_reports, statements)):
            return None
        shape = shape_of(node)
        operands = (shape.first or node, shape.second) if shape and not suspect.literal else (node, node)
        is_name_first = self._suspects.get((suspect.place, 0)) is suspect
        subject, pattern = operands if is_name_first else operands[::-1]
        around = (
            loop if is_beside_loop and loop in file.ancestors(node) else node if function is file.tree else function
        )
        return NameTest(
            span=file.span(suspect.literal or node),
            scope=intent.scope_of(file, node),
            written=[],
            dialect=suspect.dialect,
            pattern=file.span(suspect.literal or pattern),
            sources=[],
            group=intent.statement_around(file, around).lineno,
            steps=None,
            subject=file.span(subject),
            purpose="decay" if purpose == "select" and intent.only_chooses_decay(loop_file, loop) else purpose,
            covers_vectors=intent.tests_for_vectors(code),
            fallbacks=sorted(set(intent.keys_looked_up(file, pattern))),
        )

    def _loop_over(self, source: _Source) -> tuple[File, ast.AST, list[ast.stmt]] | None:
        """The running loop whose variable holds the name, and the statements that lead from it to the test."""
        program = self._recording.program
        statements: list[ast.stmt] = []
        home = program.files[source.listing.place.path]
        call = node_at(home, source.listing.place)
        for frame in islice(program.frames(), _MOST_FRAMES):
            file, line = program.files[frame.f_code.co_filename], frame.f_lineno
            statements += filter(None, [file.statement_at(line)])
            holders = {key for key, value in frame.f_locals.items() if source.name and _name_in(value) is source.name}
            for loop in file.nodes:
                heads = intent.heads_of(loop)
                if heads and loop.lineno <= line <= loop.end_lineno:  # type: ignore[attr-defined]
                    is_over_call = file is home and any(call in ast.walk(head.iter) for head in heads)
                    if is_over_call or holders & intent.variables_in(*(head.target for head in heads)):
                        return file, loop, statements
        # `filter(is_wanted, model.named_parameters())` has no loop.
        is_filtered = getattr(getattr(home.parent[call], "func", None), "id", "") == "filter"
        return (home, home.parent[call], statements) if is_filtered else None


def _has_followed_names(suspect: _Suspect, subject: Any, source: _Source) -> bool:
    if source.name and subject is source.name and "." in subject:
        return True
    subjects = {key for seen in suspect.seen.values() for key in seen.subjects}
    if suspect.is_certain:
        names = {name for seen in suspect.seen.values() for name in seen.names}
        return len(subjects) > 1 and bool(suspect.is_class or len(names) > 1)
    return len(subjects) > 1 and subjects >= set(source.listing.names) - {""}


def _name_in(value: Any) -> str | None:
    """Of a variable that holds a name, or a pair of a name and a part."""
    first = value[0] if type(value) is tuple and len(value) == 2 else value
    return first if type(first) is str else None


def _pieces_of(value: Any) -> list[str] | None:
    if type(value) is str:
        return [value]
    is_text = type(value) in _CONTAINERS and len(value) < 64 and all(type(each) is str for each in value)
    return list(value) if is_text else None


def _are_pieces(pieces: list[str], name: str) -> bool:
    name = name.lower()
    is_extended = len(pieces) == 1 and "." in pieces[0] and name in pieces[0].lower()
    return is_extended or all(piece.lower() in name for piece in pieces)


def _is_class(text: str, listing: Listing) -> bool:
    """Its name in any case, or what `str(type(module))` gives."""
    is_of_modules = listing.place.kind.endswith(("modules", "children"))
    is_same = text.lower() == listing.cls.lower() and text.lower() not in (listing.name or "").lower().split(".")
    return is_of_modules and (text is listing.cls or is_same or text.endswith(f".{listing.cls}'>"))


def _texts_of(dialect: str, subject: Any, other: Any) -> list[str] | None:
    """The patterns that the other operand holds, or None if it is not made of patterns."""
    if isinstance(other, re.Pattern):
        other = other.pattern
    if type(other) is str:
        entries = None if dialect == "member" else [other]
    elif type(other) in _CONTAINERS or isinstance(other, dict | type({}.keys())):
        is_list = dialect in ("member", "prefix", "suffix") and len(other) <= _MOST_PATTERNS
        entries = strings_in(other) if is_list else None
    else:
        entries = None
    if entries is None or any(type(each) is not str for each in entries):
        return None
    if type(subject) is not str and dialect not in ("member", "substring"):
        return None
    # Punctuation, as in `"." in name`, selects nothing by its spelling.
    return [text for text in entries if any(map(str.isalnum, text))]


def _as_subjects(suspect: _Suspect, key: Any) -> list[Any]:
    """`"a" in pieces` tests the list, whereas `pieces & keys` tests each piece."""
    if type(key) is str:
        return [key]
    return list(key) if suspect.dialect == "member" else [list(key)]
