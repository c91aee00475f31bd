"""Tells which parameters have a shape that a rehearsal made up."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from torch import nn

from freezelint.probes.snapshot import walk
from freezelint.records.certainty import Doubt
from freezelint.worker.unknowns.standin import SIZE, StandIn, UnknownSize, doubt_of

GUESSED = "_freezelint_guessed_sizes"
"""On a module, the names of such parameters, so that a copy inherits them. On a config, that its labels are made up.
On an optimizer, the settings that were left at their defaults for want of a real value."""
REGISTERED = "_freezelint_registered"
"""On a parameter: some module has held it, so it is no loose copy."""
_SIZE = re.compile(r"(features|channels|embeddings|embedding_dim|shape)$")


def _sizes(values: Iterable[Any]) -> set[int]:
    entries = (entry for value in values for entry in (value[:16] if type(value) in (list, tuple) else (value,)))
    return {int(entry) for entry in entries if type(entry) is UnknownSize}


def layer_with_other_sizes(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any], doubt: Doubt) -> Any:
    """One of torch's layers whose size or rate is a placeholder, such as None or -1. Its names are the same."""
    if not isinstance(cls, type) or not cls.__module__.startswith("torch.nn.modules.") or not (args or kwargs):
        return None
    if issubclass(cls, nn.modules.dropout._DropoutNd):
        return cls()

    def mended(value: Any) -> Any:
        return UnknownSize(doubt) if value is None or (type(value) is int and value < 0) or doubt_of(value) else value

    sizes = {key: mended(value) for key, value in kwargs.items() if _SIZE.search(key)}
    with suppress(Exception):
        return cls(*map(mended, args[:2]), *args[2:], **{**kwargs, **sizes})
    return None


def note_parameter(owner: Any, name: str, parameter: Any) -> None:
    """Call as it is assigned: a constructor need not keep the size that it was given."""
    vars(parameter)[REGISTERED] = True
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("freezelint."):
        frame = frame.f_back
    if nn.parameter.is_lazy(parameter):
        return
    given, shape = list(frame.f_locals.values()), set(parameter.shape)
    is_layer = frame.f_globals.get("__name__", "").startswith("torch.")
    stands_in = not is_layer and shape == {SIZE} and parameter.dim() == 2 and StandIn in map(type, given)
    if stands_in or shape & _sizes(given):
        vars(owner)[GUESSED] = (*vars(owner).get(GUESSED, ()), name)


def guessed_parameters(model: Any) -> Iterator[Any]:
    labels: dict[str, int] = {}
    for path, module in walk(model):
        state = vars(module)
        if GUESSED in getattr(state.get("config"), "__dict__", ()):
            labels[path] = state["config"].num_labels
        is_layer = "weight" in state.get("_parameters", ())
        if not state.get("_parameters"):
            continue
        sizes = _sizes(state.values())
        # A config turns its number of labels into a plain number.
        is_head = "lora_" not in path and any(
            path.startswith(owner) and state.get("out_features", state.get("out_channels")) == count
            for owner, count in labels.items()
        )
        for name, tensor in state.get("_parameters", {}).items():
            if tensor is not None and not nn.parameter.is_lazy(tensor):
                has_size = sizes & set(tensor.shape) or (sizes and is_layer and name == "weight")
                if has_size or is_head or name in state.get(GUESSED, ()):
                    yield tensor
