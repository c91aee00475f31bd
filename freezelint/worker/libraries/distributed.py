"""Distributed training: no rendezvous starts, this process is rank 0 of 1, and wrappers change only names."""

import functools
from typing import Any

import torch
import torch.distributed as distributed
from torch import nn

from freezelint.probes.imports import after_import
from freezelint.records.certainty import Doubt
from freezelint.worker.models.doubts import doubt_model
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import UnknownError, data, doubt_of

_OF_AN_ENGINE = ("backward", "step", "optimizer", "local_rank", "global_rank", "device", "load_checkpoint")


class DeepSpeedEngine(nn.Module):
    """It keeps the model as `module`, and hands on whatever it lacks itself."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._modules["module"] = model

    def __getattr__(self, name: str) -> Any:
        model = self._modules["module"]
        if name == "module" or name.startswith("_") or hasattr(model, name):
            return model if name == "module" else getattr(model, name)
        if name in _OF_AN_ENGINE:
            return data("it depends on DeepSpeed's engine", name)
        raise AttributeError(f"'DeepSpeedEngine' object has no attribute {name!r}")


def install(stage: Stage) -> None:
    started = []

    def start(*args: Any, **kwargs: Any) -> None:
        started.append(True)

    def spawn(original: Any, fn: Any, args: Any = (), *others: Any, **kwargs: Any) -> None:
        fn(0, *args)

    def start_engine(
        function: Any, args: Any = None, model: Any = None, optimizer: Any = None, *_: Any, **__: Any
    ) -> Any:
        if doubt := doubt_of(model):
            raise UnknownError(doubt)
        unknown = data("it depends on DeepSpeed's config")
        stage.training.skipped("optimizer = deepspeed.initialize()", unknown.__doubt__)
        return DeepSpeedEngine(model), unknown if optimizer is None else optimizer, unknown, unknown

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise RuntimeError("a rehearsal starts no rendezvous")

    def hold_module(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        if doubt := doubt_of(module):
            raise UnknownError(doubt)
        nn.Module.__init__(self)
        self.module = module
        self.device = torch.device("cpu")
        self.find_unused_parameters = bool(kwargs.get("find_unused_parameters"))
        stage.has_wrapped = True
        if isinstance(self, nn.parallel.DistributedDataParallel):
            options = (kwargs.get("find_unused_parameters"), kwargs.get("static_graph"))
            tolerates = any(doubt_of(option) or option for option in options)
            stage.training.observer.wrapped(self, "DDP", stage.program.here(), freezing=tolerates)

    if distributed.is_available():
        c10d = distributed.distributed_c10d
        distributed.init_process_group = c10d.init_process_group = functools.wraps(c10d.init_process_group)(
            lambda *a, **k: start()
        )
        distributed.TCPStore = c10d.TCPStore = type("TCPStore", (), {"__init__": refuse})
    stage.replace_calls("torch.distributed.*.is_initialized", lambda function: bool(started))
    stage.replace_calls("torch.distributed.*.get_rank", lambda *args, **kwargs: 0)
    stage.replace_calls("torch.distributed.*.get_world_size", lambda *args, **kwargs: 1)
    stage.replace_calls("torch.distributed.*.fully_shard", lambda function, module, **kwargs: module)
    stage.replace_calls("torch.distributed.*.init_process_group deepspeed.*init_distributed", start)
    stage.replace_calls(
        "torch.distributed.distributed_c10d.* torch.distributed.device_mesh.* torch.distributed.rpc.*"
        " torch.distributed.checkpoint.*",
        lambda *args, **kwargs: data("it depends on the other processes of a distributed job"),
    )
    stage.replace_calls("torch.multiprocessing.spawn.spawn torch.multiprocessing.spawn.start_processes", spawn)
    stage.replace_calls("torch_xla.*.spawn torch_xla.launch torch_xla.*.launch", spawn)
    stage.replace_calls("detectron2.*.launch", lambda original, main, *others, args=(), **kwargs: main(*args))
    stage.replace_calls(
        "apex.amp.initialize",
        lambda function, model, optimizers=None, **kwargs: model if optimizers is None else (model, optimizers),
    )
    stage.replace_calls(
        "apex.parallel.DistributedDataParallel",
        lambda function, module, **kwargs: nn.parallel.DistributedDataParallel(module),
    )
    stage.replace_calls("deepspeed.initialize", start_engine)
    stage.replace_calls("apex.parallel.convert_syncbn_model", lambda function, module, **kwargs: module)
    nn.parallel.DistributedDataParallel.__init__ = nn.DataParallel.__init__ = hold_module
    nn.parallel.DistributedDataParallel.train = nn.Module.train
    after_import("torch.distributed.fsdp.fully_sharded_data_parallel", functools.partial(_patch_fsdp, stage))


def _patch_fsdp(stage: Stage, module: Any) -> None:
    def wrap(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        nn.Module.__init__(self)
        self._fsdp_wrapped_module = module
        keeps_parameters = bool(kwargs.get("use_orig_params"))
        stage.training.observer.wrapped(self, "FSDP", stage.program.here(), keeps_parameters, keeps_parameters)
        doubt_model(self, Doubt(f"FSDP at {stage.program.here()} renames parameters according to its wrapping policy"))

    fsdp = module.FullyShardedDataParallel
    fsdp.__init__ = wrap
    for name in ("named_parameters", "named_buffers", "apply"):
        setattr(fsdp, name, getattr(nn.Module, name))
