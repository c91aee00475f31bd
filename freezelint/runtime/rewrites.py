"""Tells when a library rewrites a module's tensors on purpose: by loading, converting or merging an adapter."""

import sys
from collections.abc import Callable
from typing import Any, Literal

from torch import nn

from freezelint.probes.patches import Patches
from freezelint.probes.snapshot import own_tensors, walk
from freezelint.runtime.checksum import parts_of
from freezelint.runtime.instances import subclasses_of

Rewrite = Literal["load", "conversion", "merge", "optimizer"]
Listener = Callable[[Any, str, Rewrite], None]
"""Takes the module and the key of the tensor in it."""

_listeners: list[Listener] = []
_patches = Patches()
_adapter_layers: set[type] = set()


def listen(listener: Listener) -> None:
    if not _listeners:
        _patches.wrap(nn.Module, "_load_from_state_dict", _load)
        _patches.wrap(nn.Module, "_apply", _convert)
    _listeners.append(listener)


def stop_listening(listener: Listener) -> None:
    _listeners.remove(listener)
    if not _listeners:
        _patches.undo()
        _adapter_layers.clear()


def follow_adapter_layers() -> None:
    """PEFT defines some of its layers only when a model first needs them, so this is called for each new model."""
    base = getattr(sys.modules.get("peft.tuners.tuners_utils"), "BaseTunerLayer", None)
    if base is None or not _listeners:
        return
    for layer in set(subclasses_of(base)) - _adapter_layers:
        _adapter_layers.add(layer)
        for name in {"merge", "unmerge"} & vars(layer).keys():
            _patches.wrap(layer, name, _merge)


def _tell(module: Any, key: str, rewrite: Rewrite) -> None:
    for listener in _listeners:
        listener(module, key, rewrite)


def _load(load: Any, module: Any, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> Any:
    for key, _, _ in own_tensors("", module):
        if prefix + key in state_dict:
            _tell(module, key, "load")
    return load(module, state_dict, prefix, *args, **kwargs)


def _convert(apply: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    before = _addresses(module)
    result = apply(module, *args, **kwargs)
    for key, address in _addresses(module).items():
        if address != before.get(key):
            _tell(module, key, "conversion")
    return result


def _addresses(module: Any) -> dict[str, list[int]]:
    return {key: [part.data_ptr() for part in parts_of(tensor)] for key, _, tensor in own_tensors("", module)}


def _merge(merge: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Unmerging subtracts what merging added, and rounding leaves other bits than before."""
    for _, module in walk(layer):
        for key, _, _ in own_tensors("", module):
            _tell(module, key, "merge")
    return merge(layer, *args, **kwargs)
