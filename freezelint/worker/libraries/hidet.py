"""Hidet, and other module trees that are not torch's: they get no weights, and have no `requires_grad` to set."""

import functools
import sys
from contextlib import suppress
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import describe, is_foreign, own_tensors, size_of, walk
from freezelint.records.state import Assignment
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import doubt_of


def install(rehearsal: Rehearsal) -> None:
    watched: set[type] = set()

    def watch_classes(model: Any) -> None:
        if not is_foreign(model):
            return
        for name, module in walk(model):
            for part in (module, *(tensor for _, _, tensor in own_tensors(name, module))):
                if type(part) not in watched and not hasattr(part, "requires_grad"):
                    watched.add(type(part))
                    _watch_flag(rehearsal, type(part))

    def load(function: Any, keys: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(keys, dict) and not any(map(doubt_of, keys)):
            rehearsal.recorder.observe(rehearsal.recorder.loads.note, function.__self__, keys, True)

    rehearsal.on_built.append(watch_classes)
    after_import("hidet", _without_weights)
    rehearsal.replace_calls("hidet.*Module.load_state_dict", load)
    for move in ("cuda", "to", "hip"):
        rehearsal.replace_calls(f"hidet.*Module.{move}", lambda function, *args, **kwargs: function.__self__)


def _watch_flag(rehearsal: Rehearsal, cls: Any) -> None:
    assign = cls.__setattr__

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if name == "requires_grad" and (place := rehearsal.program.here()):
            assignments = rehearsal.recorder.recording.trace.state.assignments
            if all(found.place != place for found in assignments):
                owner = f"{cls.__module__.partition('.')[0]}'s {describe(self)}"
                size = 0 if is_foreign(self) else size_of(self)[0]
                assignments.append(Assignment("foreign", place, owner, name, size))
        assign(self, name, value)

    # A built-in type cannot be patched, and refuses the attribute itself.
    with suppress(TypeError):
        cls.__setattr__ = set_attribute


def _without_weights(hidet: Any) -> None:
    """Filling a tensor compiles a kernel, so every constructor gives an empty one, which has no storage."""
    from hidet.graph import tensor
    from hidet.runtime.device import Device
    from hidet.runtime.storage import Storage

    Storage.new = staticmethod(lambda device, num_bytes: Storage(Device("cpu"), 0, num_bytes, lambda storage: None))
    empty = tensor.empty

    def unfilled(shape: Any, *args: Any, dtype: Any = "float32", **kwargs: Any) -> Any:
        return empty(shape, dtype)

    originals = {id(getattr(tensor, name)) for name in ("empty", "zeros", "ones", "full", "randn")}
    for module in [module for name, module in sys.modules.items() if name.partition(".")[0] == "hidet"]:
        for name, value in list(vars(module).items()):
            if id(value) in originals:
                setattr(module, name, functools.wraps(value)(functools.partial(unfilled)))
