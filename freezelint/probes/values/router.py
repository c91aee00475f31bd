"""Hands the values that taps report to the probe for each shape."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import is_model
from freezelint.probes.values.collected import Collected
from freezelint.probes.values.listings import Listing, Listings
from freezelint.probes.values.lookups import Lookups
from freezelint.probes.values.loops import Loops
from freezelint.probes.values.meetings import Meetings
from freezelint.probes.values.plan import Place
from freezelint.probes.values.shapes import LISTINGS, NAMED

_ITERABLES: tuple[type, ...] = (GeneratorType, type({}.items()), type(OrderedDict[str, Any]().items()))


class Values:
    def __init__(self, recording: Recording, observe: Callable[..., None]) -> None:
        self._observe, self._listings = observe, Listings()
        self._meetings, self._lookups = Meetings(recording, self._listings), Lookups(recording, self._listings)
        self._loops, self.collections = Loops(recording), Collected(recording)
        self._firsts: dict[tuple[Any, ...], Any] = {}
        recording.passes = self._note_site

    def first(self, place: tuple[Any, ...], value: Any) -> Any:
        self._firsts[place] = value
        return value

    def second(self, place: tuple[Any, ...], value: Any) -> Any:
        first = self._firsts.pop(place, None)
        if place[1] not in LISTINGS:
            self._observe(self._met, Place(*place), first, value)
        elif type(value) in _ITERABLES and is_model(first):
            return self._follow(self._listings.begin(Place(*place), first), value)
        return value

    def selected(self, place: tuple[Any, ...], effect: str, value: Any) -> Any:
        if listing := self._listings.latest.get(Place(*place)):
            self._observe(self._loops.selected, listing, effect, value)
        return value

    def collected(self, place: tuple[Any, ...], value: Any) -> Any:
        if listing := self._listings.latest.get(Place(*place)):
            self._observe(self.collections.add, listing, value)
        return value

    def _follow(self, listing: Listing, entries: Iterator[Any]) -> Iterator[Any]:
        yield from self._listings.follow(listing, entries)
        if listing.place.kind in NAMED:
            self._observe(self._loops.end, listing)

    def _met(self, place: Place, first: Any, second: Any) -> None:
        match place.kind:
            case "attribute":
                self._lookups.attribute(place, first, second)
            case "path":
                self._lookups.path(place, second, first)
            case "eval":
                self._lookups.evaluated(place, second)
            case "in":
                self._lookups.entry(place, second, first)
            case "overlap":
                self._lookups.overlap(place, first, second)
            case "get":
                self._lookups.entry(place, first, second)
        # Before any model has listed its names, a test says nothing about what it will be given later.
        if self._listings and place.kind == "case":
            self._meetings.case(place, second)
        elif self._listings:
            self._meetings.test(place, first, second)

    def _note_site(self, site: str) -> None:
        for listing in self._listings.open:
            listing.sites.add(site)
