"""Compares the keys that a lenient load is given with those of its model."""

from collections.abc import Mapping
from typing import Any

import torch

from freezelint.locations import Location
from freezelint.probes.snapshot import describe, is_foreign
from freezelint.records.state import Load
from freezelint.worker.stage import Stage


class Loads:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._failed: list[tuple[Load, Any, set[str]]] = []
        self._succeeded: list[tuple[Location, set[str]]] = []
        self.has_read_checkpoint = self.has_unknown_checkpoint = False
        """A state dict that a filter has emptied says something only if what went in was real."""

    def note(self, model: Any, given: Mapping[str, Any], is_lenient: bool) -> None:
        """A `load_state_dict` of the project's own."""
        own, place = model.state_dict(), self._stage.program.here()
        if not place or not own:
            return
        fitting = [key for key in own if key in given]
        unexpected = [str(key) for key in given if key not in own]
        # In `state = model.state_dict(); state.update(checkpoint)`, the keys that fit are the model's own.
        loaded = {key for key in fitting if not _is_same(own[key], given[key])}
        is_nothing = not fitting and (bool(given) or (self.has_read_checkpoint and not self.has_unknown_checkpoint))
        is_little = 2 * len(loaded) < len(own) < 2 * len(unexpected)
        raises = is_foreign(model) and len(fitting) < len(own)
        earlier = {id(load) for load, _, _ in self._failed}
        if not is_nothing and not is_little and not raises:
            self._succeeded += [(place, set(given))] if fitting else []
            # A loader may try one spelling of the keys after another, or offer one file to each part in turn.
            self._failed = [
                (load, other, keys)
                for load, other, keys in self._failed
                if not fitting or (other is not model and (load.place, keys) != (place, set(given)))
            ]
        elif is_lenient and (place, set(given)) not in self._succeeded:
            doubt = self._stage.doubts.of_model(model) or self._stage.doubts.of_route()
            missing = [key for key in own if key not in loaded]
            load = Load(place, describe(model), unexpected, missing, doubt.reason if doubt else None)
            load.loaded, load.is_partial, load.raises = len(loaded), bool(fitting), raises
            self._failed.append((load, model, set(given)))
        # Each library's adapter has a list of its own.
        state = self._stage.recorder.witness.trace.state
        state.loads = [load for load in state.loads if id(load) not in earlier] + [load for load, _, _ in self._failed]


def _is_same(first: Any, second: Any) -> bool:
    are_dense = all(type(value) is torch.Tensor and value.layout == torch.strided for value in (first, second))
    return are_dense and first.untyped_storage()._cdata == second.untyped_storage()._cdata
