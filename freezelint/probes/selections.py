"""Records the patterns of name tests and the names that they are applied to. Matching happens afterwards."""

import re
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import Any

from freezelint.locations import Span
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import NameSource, NameTest
from freezelint.records.trace import Use, site_id

VIEWS = {
    "named_parameters": "parameters",
    "named_modules": "modules",
    "named_children": "children",
    "named_buffers": "buffers",
    "state_dict": "state",
}


@dataclass(eq=False)
class Offer:
    """The names that one call gave."""

    tree: int = -1
    names: str | list[str] = ""
    doubt: Doubt | None = None
    is_model: bool = True
    turn: int = 0
    known: frozenset[str] = frozenset()


_NOT_A_MODEL = Offer(is_model=False)
_UNTRACED = Offer(doubt=Doubt("the name that this function is handed could not be traced to a model"))


@dataclass
class _Open:
    use: Use | None
    seen: set[str] = field(default_factory=set)


def strings_in(value: Any) -> list[Any] | None:
    """The entries of a collection that can be read without using it up. None for anything else."""
    if isinstance(value, AbstractSet):
        return sorted(value, key=str)
    return list(value) if isinstance(value, Sequence | Mapping) and not isinstance(value, str | bytes) else None


class Selections:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._current: dict[tuple[str, Span], Offer] = {}
        self._outermost: dict[tuple[str, Span], Offer] = {}
        """The same, without the inner calls of a function that recurses."""
        self._last_parameters: Offer | None = None
        self._offers: dict[tuple[Any, ...], Offer] = {}
        self._turn = 0
        self._pools: dict[int, tuple[Any, ...]] = {}
        self._open: dict[tuple[int, Offer, tuple[Any, ...]], _Open] = {}
        self._latest: dict[int, tuple[Offer, Any, _Open, int]] = {}
        self._tested: dict[tuple[int, Offer], list[Any]] = {}

    def offered(self, path: str, source: NameSource, method: Any, result: Any, again: Callable[[], Any]) -> None:
        """`again` repeats the call, so that the program's own iterator stays untouched."""
        model = getattr(method, "__self__", None)
        if doubt := self._recording.certainty.of_value(method):
            offer = Offer(doubt=doubt)
        elif is_model(model):
            names = list(result) if isinstance(result, Mapping) else [name for name, _ in again()]
            # A part may have been registered under a name that a rehearsal does not know.
            offer = self._offer(source, model, [name for name in names if type(name) is str])
        else:
            offer = Offer(is_model=False)
        self._turn += 1
        offer.turn = self._turn
        self._current[path, source.span] = offer
        running = [frame.f_code for frame in self._recording.program.frames()]
        if (path, source.span) not in self._outermost or not running or running.count(running[0]) == 1:
            self._outermost[path, source.span] = offer
        if source.method == "named_parameters":
            self._last_parameters = offer

    def _offer(self, source: NameSource, model: Any, names: list[str]) -> Offer:
        doubt = self._recording.certainty.of_model(model)
        # An inner loop offers the same few names for hundreds of layers.
        is_whole = len(names) > 16 or self._recording.certainty.ddp_at(model) is not None
        key = (source.method, type(model), tuple(names), doubt, id(model) if is_whole else 0)
        if key not in self._offers:
            tree = self._recording.tree_of(model)
            view = VIEWS[source.method]
            offered = view if self._recording.trace.trees[tree].names(view) == names else names
            self._offers[key] = Offer(tree, offered, doubt, known=frozenset(names))
        return self._offers[key]

    def pool(self, number: int, path: str, site: NameTest, value: Any) -> None:
        entries = list(value) if isinstance(value, str) else strings_in(value)
        self._pools[number] = tuple(entry for entry in entries or () if isinstance(entry, str))
        if isinstance(value, str):
            self._pools[number] = (None, value)
        if entries == []:
            self._empty(path, site)

    def pattern(self, number: int, path: str, site: NameTest, value: Any) -> None:
        offer = self._offer_for(path, site)
        latest = self._latest.get(number)
        if offer is None or (latest and latest[0] is offer and latest[1] is value and latest[3] == self._turn):
            return None
        self._recording.passes(site_id(path, site.key))
        if not offer.is_model:
            return self._recording.dismiss(path, site)
        if site.dialect == "case":
            value = [written.text for written in site.written]
        dialect, texts, flags = _read(site.dialect, value)
        if doubt := next(filter(None, map(self._recording.certainty.of_value, [value, *texts])), None):
            return self._recording.note_waiting(path, site, doubt)
        texts = [str(text) for text in texts if isinstance(text, str) and text]
        pool = self._pools.get(number, ())
        group = tuple(texts) if strings_in(value) is not None else pool
        opened = self._open.get((number, offer, group))
        if opened is None:
            opened = self._open[number, offer, group] = self._begin(path, site, offer, dialect, flags)
            if group[:1] == (None,) and opened.use:
                opened.use.bare_string = group[1]
        self._latest[number] = (offer, value, opened, self._turn)
        if not texts and strings_in(value) == []:
            self._empty(path, site)
        if pool[:1] == (None,):
            self._add(number, path, site, offer, opened, [pool[1]], ())
        elif not opened.seen.issuperset(texts):
            # Entries of `any(...)` that an earlier one hides still get their verdict.
            self._add(number, path, site, offer, opened, [*(pool if texts[0] in pool else ()), *texts], group)
        return None

    def flags(self, number: int, value: Any) -> None:
        if number in self._latest and (use := self._latest[number][2].use) and isinstance(value, int):
            use.options["flags"] = int(value)

    def subject(self, number: int, path: str, site: NameTest, value: Any) -> None:
        offer = self._offer_for(path, site)
        if offer and offer.tree >= 0 and isinstance(value, str | list):
            if self._recording.certainty.of_value(value):
                return
            subjects = self._subjects(number, offer)
            if isinstance(value, str):
                subjects.append(value)
            elif site.dialect in ("substring", "equals", "member", "case"):
                subjects.append([str(part) for part in value])
            else:  # `fnmatch.filter` takes all the names at once.
                subjects += map(str, value)

    def _subjects(self, number: int, offer: Offer) -> list[Any]:
        return self._tested.setdefault((number, offer), [])

    def _begin(self, path: str, site: NameTest, offer: Offer, dialect: str, flags: int) -> _Open:
        self._recording.reach(path, site)
        if offer.tree < 0:
            return _Open(None)
        doubt = offer.doubt or self._recording.certainty.of_route()
        use = Use(
            path, site.key, dialect, [], offer.tree, offer.names, options={"flags": flags} if flags else {}, doubt=doubt
        )
        self._recording.trace.uses.append(use)
        return _Open(use)

    def _add(
        self,
        number: int,
        path: str,
        site: NameTest,
        offer: Offer,
        opened: _Open,
        texts: list[str],
        group: tuple[Any, ...],
    ) -> None:
        new = [text for text in dict.fromkeys(texts) if text and text not in opened.seen]
        if not new:
            return
        opened.seen.update(new)
        cases = [written.span for written in site.written] if site.dialect == "case" else []
        spans = cases or [site.pattern, *filter(None, [site.pool])]
        patterns = self._recording.origins.locate(new, path, spans, group, site.dialect)
        for pattern in patterns:
            pattern.is_late = self._recording.has_trained
        self._recording.note_progress(path, site, new)
        if opened.use:
            opened.use.patterns += patterns
            if site.steps is None:
                opened.use.subjects = self._subjects(number, offer)
        elif offer.doubt:
            self._recording.note_waiting(path, site, offer.doubt, patterns)

    def _empty(self, path: str, site: NameTest) -> None:
        self._recording.passes(site_id(path, site.key))
        if site.purpose == "freeze":
            self._recording.note_waiting(
                path, site, Doubt("its list of patterns is empty under these options", Cause.EMPTY_LIST)
            )
        else:
            self._recording.dismiss(path, site)

    def _offer_for(self, path: str, site: NameTest) -> Offer | None:
        if not site.sources:
            return self._last_parameters
        return self.offer_to(path, site) or self._offer_behind_parameter(path, site)

    def offer_to(self, path: str, site: NameTest) -> Offer | None:
        """The latest from one of the test's own sources. Names that a walk puts together are the whole model's."""
        known = self._outermost if site.steps is None else self._current
        offers = [known[path, span] for span in site.sources if (path, span) in known]
        return max(offers, key=lambda offer: offer.turn, default=None)

    def _offer_behind_parameter(self, path: str, site: NameTest) -> Offer | None:
        """In a helper that another file hands a name, the latest offer that holds that very name."""
        program = self._recording.program
        variables = [text for span in site.sources if (text := program.files[path].source.segment(span)).isidentifier()]
        if not variables:
            return None
        frames = (frame for frame in program.frames() if frame.f_code.co_filename == path)
        value = next((frame.f_locals[name] for frame in frames for name in variables if name in frame.f_locals), None)
        offers = sorted(self._current.values(), key=lambda offer: -offer.turn)
        if self._recording.certainty.of_value(value):
            return next((offer for offer in offers if offer.tree < 0 and offer.doubt), _UNTRACED)
        holding = (offer for offer in offers if type(value) is str and value in offer.known)
        return next(holding, _UNTRACED if offers else _NOT_A_MODEL)

    def note_unanswered(self, path: str, source: NameSource, sites: list[NameTest]) -> None:
        """Tests behind an unknown model count as waiting even if the loop over its names never gets to them."""
        offer = self._current[path, source.span]
        if offer.tree < 0 and offer.doubt:
            for site in sites:
                self._recording.note_waiting(path, site, offer.doubt)


def _read(dialect: str, value: Any) -> tuple[str, list[Any], int]:
    """The dialect, patterns and flags that a value stands for in a test."""
    if isinstance(value, re.Pattern):
        return dialect, [value.pattern], value.flags & ~re.UNICODE
    entries = strings_in(value)
    if dialect in ("member", "case"):
        return ("within", [value], 0) if entries is None else ("equals", entries, 0)
    return dialect, [value] if entries is None or dialect == "equals" else entries, 0
