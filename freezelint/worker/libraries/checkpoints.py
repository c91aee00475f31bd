"""Checkpoints: a save keeps keys and shapes for a later load, and a load reads no weight or arbitrary pickle."""

import copy
import functools
import json
import os
import struct
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from freezelint.probes.imports import after_import
from freezelint.probes.loads import Loads
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Doubt
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.failures import describe
from freezelint.worker.tolerance.standin import StandIn, UnknownError, data, doubt_of

_TICKET = b"freezelint-save "
_MOST_HEADER_BYTES = 100 * 2**20


class UnknownWeights(OrderedDict[str, Any]):
    """What a library gets in place of a download."""


class _OpenTensors:
    """What `safe_open` gives."""

    def __init__(self, tensors: dict[str, Any]) -> None:
        self.keys = self.offset_keys = lambda: list(tensors)
        self.get_tensor = self.get_slice = tensors.__getitem__
        self.metadata = lambda: data("it depends on a checkpoint's metadata")

    def __enter__(self) -> "_OpenTensors":
        return self

    def __exit__(self, *_: Any) -> None:
        return None


class _Saves:
    def __init__(self, loads: Loads) -> None:
        self._loads = loads
        self._kept: list[Any] = []
        self._load = torch.load

    def save(self, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        self._kept.append(copy.deepcopy(obj) if isinstance(obj, nn.Module) else _shallow_copy(obj))
        ticket = _TICKET + b"%d\n" % (len(self._kept) - 1)
        if hasattr(type(f), "write"):
            f.write(ticket)
        else:
            with open(f, "wb") as file:
                file.write(ticket)

    def load(self, f: Any, *args: Any, **kwargs: Any) -> Any:
        loads = self._loads
        was_unknown, loads.has_unknown_checkpoint = loads.has_unknown_checkpoint, True
        if doubt := doubt_of(f):
            raise UnknownError(doubt)
        with nullcontext(f) if hasattr(type(f), "read") else open(f, "rb") as file:
            loaded = self._read(file, getattr(file, "name", None))
        loads.has_read_checkpoint, loads.has_unknown_checkpoint = True, was_unknown
        return loaded

    def _read(self, file: Any, path: Any) -> Any:
        start = file.read(len(_TICKET))
        if start == _TICKET:
            kept = self._kept[int(file.readline())]
            return copy.deepcopy(kept) if isinstance(kept, nn.Module) else _shallow_copy(kept)
        try:
            if start[8:9] == b"{" and (length := struct.unpack("<Q", start[:8])[0]) < _MOST_HEADER_BYTES:
                header = json.loads(start[8:] + file.read(length - len(start) + 8))
                return {
                    key: torch.empty(entry["shape"], device="meta")
                    for key, entry in header.items()
                    if key != "__metadata__"
                }
            file.seek(-len(start), os.SEEK_CUR)
            return self._load(file, map_location="meta", weights_only=True)
        except Exception as error:
            reason = f"{os.path.basename(str(path))} holds more than tensors, and a rehearsal loads no arbitrary pickle"
            raise UnknownError(
                Doubt(reason if "Unpickl" in describe(error) else f"{path} cannot be read: {describe(error)}")
            ) from error


def _shallow_copy(value: Any) -> Any:
    if type(value) is torch.Tensor:
        return value.detach().clone()
    return (
        type(value)((key, _shallow_copy(entry)) for key, entry in value.items())
        if type(value) in (dict, OrderedDict)
        else value
    )


def install(stage: Stage) -> None:
    loads = stage.recorder.loads
    saves = _Saves(loads)
    torch.save = functools.wraps(torch.save)(lambda *args, **kwargs: saves.save(*args, **kwargs))
    torch.load = functools.wraps(torch.load)(lambda *args, **kwargs: saves.load(*args, **kwargs))
    nn.Module.load_state_dict = functools.wraps(nn.Module.load_state_dict)(
        lambda *args, **kwargs: _compare_keys(*args, **kwargs)
    )
    torch.optim.Optimizer.load_state_dict = lambda self, state_dict: None

    def load_state_dict(function: Any, state_dict: Any, strict: Any = True, *args: Any, **kwargs: Any) -> Any:
        if not _is_known(state_dict):
            loads.has_unknown_checkpoint = True
        elif is_model(model := getattr(function, "__self__", None)):
            is_lenient = type(strict) in (bool, int) and not strict and not _may_rename(model, state_dict)
            stage.recorder.observe(loads.note, model, state_dict, is_lenient)
            if kwargs.get("assign") is True:
                _replace_optimized(stage, model, state_dict)
        return function(state_dict, strict)

    def load_model(function: Any, model: Any, filename: Any, strict: Any = True, *args: Any, **kwargs: Any) -> Any:
        return load_state_dict(model.load_state_dict, saves.load(filename), strict)

    def patch_safetensors(module: Any) -> None:
        module.save_file = lambda tensors, filename, *args, **kwargs: saves.save(tensors, filename)
        module.save_model = lambda model, filename, *args, **kwargs: saves.save(model.state_dict(), filename)
        module.load_file = lambda filename, *args, **kwargs: saves.load(filename)
        module.serialize_file = lambda tensors, filename, *args, **kwargs: saves.save({}, filename)

    def patch_torchvision(module: Any) -> None:
        module.load_state_dict_from_url = lambda *args, **kwargs: UnknownWeights()

    def refuse_pickle(function: Any, *args: Any, **kwargs: Any) -> Any:
        return StandIn(Doubt(f"{stage.program.here()} loads a pickle, which a rehearsal never does"), False)

    stage.replace_calls("torch.nn.modules.module.Module.load_state_dict", load_state_dict)
    after_import("safetensors.torch", patch_safetensors)
    after_import("torchvision.models._api", patch_torchvision)
    stage.replace_calls("torch.serialization.save", lambda function, *args, **kwargs: saves.save(*args, **kwargs))
    stage.replace_calls(
        "safetensors.*.save_file", lambda function, tensors, filename, **kwargs: saves.save(tensors, filename)
    )
    stage.replace_calls("safetensors.torch.load_model", load_model)
    stage.replace_calls("*.safe_open", lambda function, filename, *args, **kwargs: _OpenTensors(saves.load(filename)))
    stage.replace_calls("_pickle.load _pickle.loads pickle.load* joblib.* dill.* cloudpickle.*", refuse_pickle)
    stage.replace_calls("_pickle.dump pickle.dump", lambda *args, **kwargs: None)
    stage.replace_calls(
        "torch.hub.load_state_dict_from_url torch.hub.download_url_to_file torchvision.*.get_state_dict",
        lambda *args, **kwargs: data("it depends on weights that a rehearsal does not download"),
    )


def _replace_optimized(stage: Stage, model: Any, state: Mapping[str, Any]) -> None:
    """`assign=True` puts new parameters in place of the old, which matters only to an optimizer that holds those."""
    groups = (group for optimizer, _ in stage.training.optimizers for group in getattr(optimizer, "param_groups", ()))
    held = {id(tensor) for group in groups for tensor in group["params"]}
    for name, old in list(model.named_parameters()):
        if name in state and id(old) in held:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, nn.Parameter(old.detach(), old.requires_grad))


def _is_known(state: Any) -> bool:
    return isinstance(state, Mapping) and not isinstance(state, UnknownWeights) and not any(map(doubt_of, state))


def _may_rename(model: Any, state: Mapping[str, Any]) -> bool:
    """Whether some key gets to a hook or an override, which may load it under another name."""
    for name, module in model.named_modules():
        is_overridden = not type(module)._load_from_state_dict.__module__.startswith("torch.nn.")
        if is_overridden or module._load_state_dict_pre_hooks:
            prefix = f"{name}." if name else ""
            if any(str(key).startswith(prefix) for key in state):
                return True
    return False


def _compare_keys(self: Any, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
    """Loads no value, and reports keys as a real load would."""
    if not _is_known(state_dict):
        return nn.modules.module._IncompatibleKeys([], [])
    own = self.state_dict()
    missing = [key for key in own if key not in state_dict]
    return nn.modules.module._IncompatibleKeys(missing, [key for key in state_dict if key not in own])
