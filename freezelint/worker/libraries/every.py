"""Loads and installs every adapter."""

import importlib

from freezelint.worker.stage import Stage

_NAMES = """python torch distributed checkpoints vision transformers trainer diffusers peft accelerate lightning
    lightning_cli lightning_checkpoints argparse commands sacred hydra settings sharding foreign locks unsloth wandb
    clip callers torch_hub early_bert sqlite"""
_ADAPTERS = [importlib.import_module(f"{__package__}.{name}") for name in _NAMES.split()]


def install(stage: Stage) -> None:
    for adapter in _ADAPTERS:
        adapter.install(stage)
