"""Tells which parameters share their gradients with other ranks, and with which.

Only those must be frozen alike. The stages of a pipeline, and models that each rank trains alone, need not be.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from freezelint.runtime.instances import live_instances

Ranks = tuple[int, ...]
_GROUP_ATTRIBUTES = {
    "DistributedDataParallel": "process_group",
    "FullyShardedDataParallel": "process_group",
    "DeepSpeedEngine": "data_parallel_group",
}

_noted: weakref.WeakKeyDictionary[Any, Ranks] = weakref.WeakKeyDictionary()


def note_replica(model: Any, group: Any) -> None:
    """For a model that has no wrapper to show it: DDP is about to wrap it, or the script averages its gradients."""
    if ranks := _ranks_of(group):
        _noted[model] = ranks


def forget_replicas() -> None:
    _noted.clear()


def sharing_ranks(models: Iterable[Any]) -> dict[int, Ranks]:
    """By the `id` of each parameter that is shared."""
    shared = {}
    for model in models:
        for tensor in model.parameters():
            if (mesh := getattr(tensor, "device_mesh", None)) is not None:  # FSDP2, and tensor parallelism.
                shared[id(tensor)] = tuple(sorted(mesh.mesh.flatten().tolist()))
    for module, ranks in (*_noted.items(), *_wrappers()):
        shared.update({id(tensor): ranks for tensor in module.parameters()})
    return {identity: ranks for identity, ranks in shared.items() if len(ranks) > 1}


def _wrappers() -> list[tuple[Any, Ranks]]:
    found = []
    for module in live_instances(nn.Module):
        for base in type(module).__mro__:
            if group := vars(module).get(_GROUP_ATTRIBUTES.get(base.__name__, "")):
                found.append((module, _ranks_of(group)))
    return found


def _ranks_of(group: Any) -> Ranks:
    """Empty for a group that has been destroyed, or that this rank is not in."""
    try:
        return tuple(sorted(torch.distributed.get_process_group_ranks(group or torch.distributed.group.WORLD)))
    except KeyError:
        return ()
