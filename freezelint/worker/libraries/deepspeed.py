"""DeepSpeed: the engine only wraps the model, and the optimizer that its config describes is unknown."""

from typing import Any

import torch
from torch import nn

from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import data, require_known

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


def install(rehearsal: Rehearsal) -> None:
    def initialize(
        function: Any, args: Any = None, model: Any = None, optimizer: Any = None, *_: Any, **__: Any
    ) -> Any:
        require_known(model)
        unknown = data("it depends on DeepSpeed's config")
        rehearsal.training.unknown_call("initialize", [], unknown.__doubt__)
        return DeepSpeedEngine(model), unknown if optimizer is None else optimizer, unknown, unknown

    rehearsal.replace_calls("deepspeed.initialize", initialize)
    rehearsal.replace_calls("deepspeed.*init_distributed", lambda *_, **__: torch.distributed.init_process_group())
