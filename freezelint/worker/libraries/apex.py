"""apex: mixed precision changes no name, and its wrapper is torch's."""

from typing import Any

from torch import nn

from freezelint.worker.rehearsal import Rehearsal


def install(rehearsal: Rehearsal) -> None:
    def initialize(function: Any, model: Any, optimizers: Any = None, **kwargs: Any) -> Any:
        return model if optimizers is None else (model, optimizers)

    def wrap(function: Any, module: Any, **kwargs: Any) -> Any:
        return nn.parallel.DistributedDataParallel(module)

    rehearsal.replace_calls("apex.amp.initialize", initialize)
    rehearsal.replace_calls("apex.parallel.DistributedDataParallel", wrap)
