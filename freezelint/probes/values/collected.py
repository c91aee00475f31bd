"""Remembers from which modules a loop has collected names, since those may become the targets of adapters."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from freezelint.locations import Location
from freezelint.names.folding import without_indexes
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import walk
from freezelint.probes.values.listings import Listing
from freezelint.records.trace import Skipped
from freezelint.records.tree import leaf_of, suffixes_of

_MOST_LOOPS = 32


@dataclass
class _Collection:
    place: Location
    modules: list[str] = field(default_factory=list)
    texts: dict[int, str] = field(default_factory=dict)
    """By their `id`, the very strings that were collected."""


class Collected:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._collections: dict[Listing, _Collection] = {}

    def add(self, listing: Listing, value: Any) -> None:
        if listing.name is None or type(value) is not str or value not in suffixes_of(listing.name):
            return
        if listing not in self._collections:
            if len(self._collections) >= _MOST_LOOPS or (place := self._recording.program.here()) is None:
                return
            self._collections[listing] = _Collection(place)
        self._collections[listing].modules.append(listing.name)
        self._collections[listing].texts[id(value)] = value

    def injected(self, model: Any, targets: list[Any], adapted: list[str]) -> None:
        """Call once the model has its adapters. `targets` are the config's own strings."""
        modules = dict(walk(model)) if self._collections else {}
        paths = {id(module): name for name, module in modules.items()}
        parts = {listing: paths[id(listing.model())] for listing in self._collections if id(listing.model()) in paths}
        if not all(listing.is_finished for listing in parts):
            return
        kept = {f"{parts[each]}.{name}".lstrip(".") for each in parts for name in self._collections[each].modules}
        for listing, part in reversed(parts.items()):
            collection = self._collections[listing]
            own = _targets_from(collection, targets)
            others = [name for name in adapted if name not in kept and not own.isdisjoint(suffixes_of(name))]
            if skipped := _filtered_out(modules, kept, others):
                recording = self._recording
                doubt = recording.certainty.of_model(model) or recording.certainty.of_route()
                recording.trace.skipped.append(
                    Skipped(collection.place, skipped, part, recording.program.here(), doubt)
                )
                return


def _targets_from(collection: _Collection, targets: list[Any]) -> set[str]:
    """The very strings that it holds, or the last words of them all."""
    texts = {text for text in targets if type(text) is str}
    if len(texts) > 1 and texts == set(map(leaf_of, collection.modules)):
        return texts
    return {text for text in texts if id(text) in collection.texts}


def _filtered_out(modules: dict[str, Any], kept: set[str], others: list[str]) -> list[str]:
    """Without those that the loop passed over for their class, or because it looks at one layer for all."""
    classes = {type(modules[name]) for name in kept if name in modules}
    layers = Counter(map(without_indexes, kept))
    return [name for name in others if type(modules.get(name)) in classes and layers[without_indexes(name)] != 1]
