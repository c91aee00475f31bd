"""`torch.hub.load`, which would run code from the hub. A few models have a likeness in an installed library."""

import importlib
import re
from typing import Any

import torch
from torch import nn

from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import BUILT_FROM, doubt_model
from freezelint.worker.unknowns.standin import UnknownError

_HUB_OPTIONS = ("source", "trust_repo", "force_reload", "verbose", "skip_validation")
_DINO = re.compile(r"facebookresearch/(dino(?:v2)?) \1_(?:vit([sbl])(8|14|16)(_reg)?|resnet50)")
_SIZES = {"s": "small", "b": "base", "l": "large"}
_ONLY_IN_TIMM = ("fc_norm", "head_drop", "norm_pre", "patch_drop", "q_norm", "k_norm", "reg_token")


def install(rehearsal: Rehearsal) -> None:
    def load(function: Any, repo_or_dir: Any, model: Any = "", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("source") == "local":
            return function(repo_or_dir, model, *args, **kwargs)
        repository = str(repo_or_dir).partition(":")[0]
        if repository == "pytorch/vision":
            options = {key: value for key, value in kwargs.items() if key not in _HUB_OPTIONS}
            return rehearsal.invoke(
                importlib.import_module("torchvision.models").get_model_builder(model), args, options
            )
        doubt = Doubt(f"torch.hub.load at {rehearsal.program.here()} would run code from the hub")
        if not (found := _DINO.fullmatch(f"{repository} {model}")):
            raise UnknownError(doubt)
        try:
            likeness = _dino_transformer(*found.groups()) if found[2] else _dino_resnet()
        except (ImportError, RuntimeError) as error:
            raise UnknownError(doubt) from error
        doubt_model(likeness, Doubt(doubt.reason, Cause.BORROWED))
        vars(likeness)[BUILT_FROM] = f"a likeness of {model}"
        return likeness

    rehearsal.replace_calls("torch.hub.load", load)


def _dino_resnet() -> Any:
    model = importlib.import_module("torchvision.models").resnet50()
    model.fc = nn.Identity()
    return model


def _dino_transformer(family: str, size: str, patch: str, registers: str | None) -> Any:
    variant = "224" if family == "dino" else "reg4_dinov2" if registers else "dinov2"
    model = importlib.import_module("timm").create_model(f"vit_{_SIZES[size]}_patch{patch}_{variant}", num_classes=0)
    if family == "dinov2":
        model.mask_token = nn.Parameter(torch.empty(1, model.embed_dim))
        model.register_tokens, model.patch_size, model.n_blocks = model.reg_token, int(patch), len(model.blocks)
    for module in list(model.modules()):
        for name in [name for name in _ONLY_IN_TIMM if hasattr(module, name)]:
            delattr(module, name)
    return model
