"""Builds the model that a hint names by a hub id or a folder, with the head that the script gives it."""

import importlib
import json
from typing import Any

import torch

from freezelint.probes.facts import callees
from freezelint.worker.models.hub import config_file
from freezelint.worker.rehearsal import Rehearsal

HEADS = ("classifier", "pre_classifier", "classification_head", "score", "qa_outputs", "lm_head")
"""What transformers calls the heads that a script may put on a checkpoint."""


def build_from_hub(rehearsal: Rehearsal, hint: str) -> list[Any]:
    """Where the script does not say which class loads it, the checkpoint's own, then its other form."""
    with open(config_file(rehearsal, hint, "config.json", {}), encoding="utf-8") as file:
        config = json.load(file)
    if "pretrained_cfg" in config:
        return [importlib.import_module("timm").create_model(f"hf-hub:{hint}")]
    library = importlib.import_module("diffusers" if "_class_name" in config else "transformers")
    if cls := _class_in_script(rehearsal, library, config):
        return [cls.from_pretrained(hint)]
    name = config.get("_class_name") or (config.get("architectures") or ["AutoModel"])[0]
    classes = [getattr(library, name, None) or library.AutoModel]
    if "_class_name" not in config and _can_load(library, library.AutoModel, config.get("model_type", "")):
        classes.append(library.AutoModel)
    models = [each.from_pretrained(hint) for each in classes]
    if (prefix := getattr(models[0], "base_model_prefix", "")) and not hasattr(models[0], prefix):
        # The checkpoint is bare, and any class with a head keeps it under this name.
        models[1:] = [torch.nn.ModuleDict({prefix: models[0]})]
    return models


def _class_in_script(rehearsal: Rehearsal, library: Any, config: dict[str, Any]) -> Any:
    """A checkpoint is often a bare encoder, and the class that loads it adds a head and a prefix."""
    called = (callee for file in rehearsal.program.files.values() for callee in callees(file))
    names = sorted({callee[-2] for callee in called if callee[1:][-1:] == ("from_pretrained",) and "For" in callee[-2]})
    classes = (getattr(library, name, None) for name in names if "model_type" in config)
    fitting = [cls for cls in classes if cls and _can_load(library, cls, config["model_type"])]
    return fitting[0] if len({cls.__name__.partition("For")[2] for cls in fitting}) == 1 else None


def _can_load(library: Any, cls: Any, model_type: str) -> bool:
    if (mapping := getattr(cls, "_model_mapping", None)) is not None:
        return model_type in library.CONFIG_MAPPING and library.CONFIG_MAPPING[model_type] in mapping
    return getattr(cls.config_class, "model_type", None) == model_type
