"""A model as accelerate or Fabric hands it back: in DDP, as it is, or either, if the job does not say."""

from typing import Any

from torch import nn

from freezelint.probes.snapshot import unwrapped
from freezelint.worker.rehearsal import Rehearsal


def replicated(rehearsal: Rehearsal, model: Any, uses_ddp: bool | None, **options: Any) -> Any:
    """`options` are DDP's."""
    if uses_ddp is False or model is not bare(rehearsal, model):
        return model
    if uses_ddp:
        return nn.parallel.DistributedDataParallel(model, **options)
    # A twin shares all its attributes with the model, and can still be told from the names that the script kept.
    twin = object.__new__(type(model))
    object.__setattr__(twin, "__dict__", vars(model))
    rehearsal.doubts.twins[id(twin)] = twin, model
    return twin


def bare(rehearsal: Rehearsal, model: Any) -> Any:
    if id(model) in rehearsal.doubts.twins:
        return rehearsal.doubts.twins[id(model)][1]
    return unwrapped(model) if type(model).__name__.endswith("DataParallel") else model
