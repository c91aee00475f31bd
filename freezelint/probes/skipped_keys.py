"""Notes a load that leaves parameters out, while its checkpoint has tensors left over."""

from collections.abc import Mapping
from typing import Any

import torch

from freezelint.probes.births import Births, Shapes, named_parameters
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import describe
from freezelint.records.births import PartialLoad

_MOST_LOADS = 32


def note_partial_load(
    recording: Recording, births: Births, model: Any, given: Mapping[str, Any], left: list[int]
) -> None:
    """`left` are the parameters that it did not load."""
    place, parameters = recording.program.here(), dict(named_parameters(model))
    if (
        not left
        or not place
        or recording.program.library_frames()
        or len(recording.trace.state.partial_loads) >= _MOST_LOADS
    ):
        return
    identities, unloaded = births.identities_in(model), set(left)
    skipped = {name: identity for name, identity in identities.items() if identity in unloaded}
    loaded = [name for name in parameters if name not in skipped and name in given]
    offered = {str(key): list(value.shape) for key, value in given.items() if _has_shape(value)}
    # In `state = model.state_dict(); state.update(checkpoint)`, the skipped keys are the model's own.
    keys = _before_filter(births, given, loaded) or {key: offered[key] for key in offered if key not in skipped}
    keys |= {key: shape for key, shape in offered.items() if key not in parameters}
    if loaded and keys.keys() - parameters.keys():
        shapes = {name: list(tensor.shape) for name, tensor in parameters.items() if _has_shape(tensor)}
        dropped = [key for key in keys if key not in offered]
        state, doubt = recording.trace.state, recording.certainty.of_model(model) or recording.certainty.of_route()
        load = PartialLoad(place, describe(model), shapes, skipped, keys, dropped, len(state.births))
        load.doubt = doubt.reason if doubt else None
        state.partial_loads.append(load)


def _has_shape(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value) and not value.is_nested


def _before_filter(births: Births, given: Mapping[str, Any], loaded: list[str]) -> Shapes:
    """The keys of the file that the loaded tensors come from, with the prefix that the script gives them."""
    sources = {name: found for name in loaded if (found := births.in_checkpoint(given[name]))}
    if not sources:
        return {}
    name, (shapes, key) = next(iter(sources.items()))
    old, new = key.split("."), name.split(".")
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    removed, added = ("".join(f"{part}." for part in prefix) for prefix in (old, new))
    # The script may have renamed some keys in other ways.
    passed_on = {found[1]: own for own, value in given.items() if (found := births.in_checkpoint(value))}
    return {
        passed_on.get(key, added + key.removeprefix(removed)): shape
        for key, shape in shapes.items()
        if key.startswith(removed)
    }
