"""One small adapter per library. Each makes the library's side effects inert and its hidden calls visible."""

from freezelint.worker.adapters import (
    accelerate,
    argparse,
    checkpoints,
    diffusers,
    distributed,
    peft,
    python,
    torch,
    trainer,
    transformers,
    vision,
)
from freezelint.worker.stage import Stage

_ADAPTERS = (
    python,
    torch,
    distributed,
    checkpoints,
    vision,
    transformers,
    trainer,
    diffusers,
    peft,
    accelerate,
    argparse,
)


def install(stage: Stage) -> None:
    for adapter in _ADAPTERS:
        adapter.install(stage)
