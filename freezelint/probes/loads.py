"""Compares the keys that a lenient load is given with those of its model."""

import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from freezelint.locations import Location
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import describe, is_foreign
from freezelint.records.state import Load

_Attempt = tuple[Location, frozenset[str]]
"""A line, and the keys that it loaded."""


class _Failure(NamedTuple):
    load: Load
    model: weakref.ref[Any]
    attempt: _Attempt


class Loads:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._failures: list[_Failure] = []
        self._successes: set[_Attempt] = set()
        self.has_read_checkpoint = self.has_unknown_checkpoint = False
        """A state dict that a filter has emptied says something only if what went in was real."""

    def note(self, model: Any, given: Mapping[str, Any], is_lenient: bool, own: dict[str, Any] | None = None) -> None:
        """A `load_state_dict` of the project's own. `own` stands for the model's state dict."""
        own, place = model.state_dict() if own is None else own, self._recording.program.here()
        if not place or not own:
            return
        attempt = place, frozenset(given)
        fitting = [key for key in own if key in given]
        unexpected = [str(key) for key in given if key not in own]
        # In `state = model.state_dict(); state.update(checkpoint)`, the keys that fit are the model's own.
        loaded = {key for key in fitting if not _is_same(own[key], given[key])}
        is_nothing = not fitting and (bool(given) or (self.has_read_checkpoint and not self.has_unknown_checkpoint))
        is_little = 2 * len(loaded) < len(own) < 2 * len(unexpected)
        raises = is_foreign(model) and len(fitting) < len(own)
        has_failed = is_nothing or is_little or raises
        if has_failed and is_lenient and attempt not in self._successes:
            doubt = self._recording.certainty.of_model(model) or self._recording.certainty.of_route()
            missing = [key for key in own if key not in loaded]
            load = Load(place, describe(model), unexpected, missing, doubt.reason if doubt else None)
            load.loaded, load.is_partial, load.raises = len(loaded), bool(fitting), raises
            self._failures.append(_Failure(load, weakref.ref(model), attempt))
        elif fitting and not has_failed:
            # A loader may try one spelling of the keys after another, or offer one file to each part in turn.
            self._successes.add(attempt)
            self._failures = [each for each in self._failures if each.model() is not model and each.attempt != attempt]
        self._recording.trace.state.loads = [each.load for each in self._failures]


def _is_same(first: Any, second: Any) -> bool:
    are_dense = all(type(value) is torch.Tensor and value.layout == torch.strided for value in (first, second))
    return are_dense and first.untyped_storage()._cdata == second.untyped_storage()._cdata
