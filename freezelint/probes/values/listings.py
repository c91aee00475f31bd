"""Knows the names that models have handed to the project's code. Each is the very object that torch made."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from freezelint.probes.recording import Recording
from freezelint.probes.selections import VIEWS
from freezelint.probes.values.plan import Place
from freezelint.records.certainty import Doubt

_MOST_NAMES = 500_000


@dataclass(eq=False)
class Listing:
    """One call such as `model.named_parameters()`, and how far the program has got through it."""

    place: Place
    model: weakref.ref[Any]
    names: list[str] = field(default_factory=list)
    name: str | None = None
    """The latest, while the program is at it."""
    cls: str = ""
    """Of the latest module."""
    is_finished: bool = False
    sites: set[str] = field(default_factory=set)
    """Those (`path site`) that the program passed on the way."""
    _known: tuple[int, Doubt | None] | None = None

    def tree_and_doubt(self, recording: Recording) -> tuple[int, Doubt | None] | None:
        """None if the model is gone."""
        if self._known is None and (model := self.model()) is not None:
            self._known = recording.tree_of(model), recording.certainty.of_model(model)
        return self._known

    def offered(self, recording: Recording, tree: int) -> str | list[str]:
        """A view of the tree, unless the model lists its names in a way of its own."""
        view = VIEWS[self.place.kind]
        return view if recording.trace.trees[tree].names(view)[: len(self.names)] == self.names else self.names


class Listings:
    def __init__(self) -> None:
        self.open: list[Listing] = []
        """Those that the program is going through, outermost first."""
        self.latest: dict[Place, Listing] = {}
        self._by_name: dict[int, tuple[str, Listing]] = {}
        self._segments: set[str] = set()
        self._split: set[str] = set()
        """The names whose segments are known."""

    def __bool__(self) -> bool:
        return bool(self.latest)

    def of_name(self, value: object) -> Listing | None:
        """A name without a dot may be one object with a literal, since Python shares those."""
        found = self._by_name.get(id(value))
        return found[1] if found and value != "" else None

    def may_hold(self, piece: str) -> bool:
        """A quick test that spares a look at the program's variables."""
        return "." in piece or piece.lower() in self._segments

    def begin(self, place: Place, model: Any) -> Listing:
        if len(self._by_name) > _MOST_NAMES:
            self._by_name.clear()
        self.latest[place] = Listing(place, weakref.ref(model))
        return self.latest[place]

    def follow(self, listing: Listing, entries: Iterator[Any]) -> Iterator[Any]:
        """Hands on the very same entries."""
        self.open.append(listing)
        try:
            for entry in entries:
                name, part = entry if type(entry) is tuple and len(entry) == 2 else (None, entry)
                listing.cls = type(part).__name__
                if type(name) is str:
                    listing.name = name
                    listing.names.append(name)
                    self._by_name[id(name)] = name, listing
                    if name not in self._split:
                        self._split.add(name)
                        self._segments.update(name.lower().split("."))
                yield entry
            listing.is_finished = True
        finally:
            listing.name = None
            self.open.remove(listing)
