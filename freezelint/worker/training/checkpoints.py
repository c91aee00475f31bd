"""Checkpoints: a save keeps keys and shapes for a later load, and a load reads no weight or arbitrary pickle."""

import copy
import json
import os
import pickle
import struct
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from freezelint.probes.loads import Loads
from freezelint.records.certainty import Doubt
from freezelint.worker.log import describe
from freezelint.worker.unknowns.standin import UnknownError, require_known

_SAVE_MARK = b"freezelint-save "
_MOST_HEADER_BYTES = 100 * 2**20


class UnknownWeights(OrderedDict[str, Any]):
    """What a library gets in place of a download."""


class Checkpoints:
    def __init__(self, on_save: Callable[[Any], None], loads: Loads) -> None:
        self._on_save, self._loads = on_save, loads
        self._saved: list[Any] = []
        self._load = torch.load
        self.on_read: Callable[[Any], None] = lambda checkpoint: None

    def save(self, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        self._on_save(obj)
        self.write(obj, f)

    def write(self, obj: Any, f: Any) -> None:
        self._saved.append(_copied(obj))
        mark = _SAVE_MARK + b"%d\n" % (len(self._saved) - 1)
        if hasattr(type(f), "write"):
            f.write(mark)
        else:
            with open(f, "wb") as file:
                file.write(mark)

    def load(self, f: Any, *args: Any, **kwargs: Any) -> Any:
        loads = self._loads
        was_unknown, loads.has_unknown_checkpoint = loads.has_unknown_checkpoint, True
        require_known(f)
        with nullcontext(f) if hasattr(type(f), "read") else open(f, "rb") as file:
            loaded = self._read(file, getattr(file, "name", None))
        loads.has_read_checkpoint, loads.has_unknown_checkpoint = True, was_unknown
        self.on_read(loaded)
        return loaded

    def _read(self, file: Any, path: Any) -> Any:
        start = file.read(len(_SAVE_MARK))
        if start == _SAVE_MARK:
            saved = self._saved[int(file.readline())]
            return _copied(saved)
        try:
            if start[8:9] == b"{" and (length := struct.unpack("<Q", start[:8])[0]) < _MOST_HEADER_BYTES:
                header = json.loads(start[8:] + file.read(length - len(start) + 8))
                header.pop("__metadata__", None)
                return {key: torch.empty(entry["shape"], device="meta") for key, entry in header.items()}
            file.seek(-len(start), os.SEEK_CUR)
            return self._load(file, map_location="meta", weights_only=True)
        except pickle.UnpicklingError as error:
            reason = f"{os.path.basename(str(path))} holds more than tensors, and a rehearsal loads no arbitrary pickle"
            raise UnknownError(Doubt(reason)) from error
        except Exception as error:
            raise UnknownError(Doubt(f"{path} cannot be read: {describe(error)}")) from error


def _copied(saved: Any) -> Any:
    return copy.deepcopy(saved) if isinstance(saved, nn.Module) else _with_own_tensors(saved)


def _with_own_tensors(value: Any) -> Any:
    if type(value) in (dict, OrderedDict):
        return type(value)((key, _with_own_tensors(entry)) for key, entry in value.items())
    return value.detach().clone() if type(value) is torch.Tensor else value
