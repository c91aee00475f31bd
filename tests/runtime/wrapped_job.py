"""One rank of a job that tries the guard under each wrapper. It prints the codes found in each scenario."""

import json
import os
import warnings

import torch
import torch.distributed as distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from training import Net, loss_of, train

from freezelint import Guard, freeze, unfreeze

warnings.simplefilter("ignore")
distributed.init_process_group("gloo")
RANK, CPU = distributed.get_rank(), torch.device("cpu")
MESH = init_device_mesh("cpu", (2,))


def fsdp1(model, **options):
    model.body = FullyShardedDataParallel(model.body, device_id=CPU, **options)
    return FullyShardedDataParallel(model, device_id=CPU, **options)


def fsdp2(model):
    fully_shard(model.body[0], mesh=MESH)
    return fully_shard(model, mesh=MESH)


WRAPPERS = {
    "ddp": DistributedDataParallel,
    "fsdp1-flat": fsdp1,
    "fsdp1": lambda model: fsdp1(model, use_orig_params=True),
    "fsdp2": fsdp2,
}


def write(model):
    for tensor in (each for each in model.body.parameters() if RANK == 1):
        getattr(tensor, "_local_tensor", tensor).data.add_(1)


def evaluate(wrapped):
    wrapped.state_dict()
    with torch.no_grad():
        loss_of(wrapped.eval())
    wrapped.train()


def scenario(wrap, at=lambda model, wrapped: {}, declared=True, wraps_inside=False, **options):
    torch.manual_seed(0)
    model = freeze(Net(), "body") if declared else Net()
    wrapped = None if wraps_inside else wrap(model)
    with Guard(model, on_violation="warn") as guard:
        wrapped = (wrapped or wrap(model)).train()
        train(wrapped, torch.optim.AdamW(wrapped.parameters()), 5, at(model, wrapped), **options)
        evaluate(wrapped)
    return sorted({finding.code for finding in guard.findings})


def unused(model):
    return DistributedDataParallel(model, find_unused_parameters=True)


found = {}
for name, wrap in WRAPPERS.items():
    found[f"{name} clean"] = scenario(wrap, lambda model, wrapped: {3: lambda: evaluate(wrapped)})
    found[f"{name} wrapped inside"] = scenario(wrap, wraps_inside=True)
    found[f"{name} write"] = scenario(wrap, lambda model, _: {3: lambda: write(model)})
for name, wrap in {"ddp": unused, "fsdp2": fsdp2}.items():
    stale = lambda model, _: {3: lambda: model.body[0].requires_grad_(False)}  # noqa: E731
    found[f"{name} stale"] = scenario(wrap, stale, declared=False, set_to_none=False)
    found[f"{name} frozen later"] = scenario(wrap, stale, declared=False)
found["ddp unfrozen later"] = scenario(DistributedDataParallel, lambda model, _: {3: lambda: unfreeze(model)})
found["one rank freezes"] = scenario(
    unused, lambda model, _: {3: lambda: model.body[0].requires_grad_(RANK == 0)}, declared=False
)
model = freeze(Net(), "body")
with Guard(model, on_violation="warn") as guard:
    first = DistributedDataParallel(model)
    train(first, torch.optim.AdamW(model.parameters()), 2)
    train(DistributedDataParallel(unfreeze(model)), torch.optim.AdamW(model.parameters()), 2)
found["ddp wrapped again"] = [finding.code for finding in guard.findings]
print(json.dumps(found), flush=True)
distributed.barrier()
os._exit(0)
