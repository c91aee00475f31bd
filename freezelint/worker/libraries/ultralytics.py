"""ultralytics: a published checkpoint is built from the YAML file of its name, and training only freezes and begins."""

import functools
import importlib
import os
from typing import Any

import torch

from freezelint.probes.imports import after_import
from freezelint.records.certainty import Doubt
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import UnknownError, data, doubt_of

_SKIPPED_METHODS = ("val", "predict", "track", "export", "benchmark", "tune", "save")


def install(rehearsal: Rehearsal) -> None:
    after_import("ultralytics.engine.model", functools.partial(_patch, rehearsal))


def _patch(rehearsal: Rehearsal, module: Any) -> None:
    def train(self: Any, trainer: Any = None, **options: Any) -> Any:
        if not doubt_of(options.get("freeze")):
            _freeze(self.model.train(), options.get("freeze"))
            rehearsal.training_begins(self.model)
        return data("it depends on the results of training")

    def skipped(*args: Any, **kwargs: Any) -> Any:
        return data("it depends on the weights of the model")

    module.Model._load, module.Model.train = _build_published, train
    module.Model.load = lambda self, *args, **kwargs: self
    for name in _SKIPPED_METHODS:
        setattr(module.Model, name, skipped)


def _build_published(self: Any, weights: str, task: str | None = None) -> None:
    stem = os.path.splitext(os.path.basename(weights))[0]
    if stem not in importlib.import_module("ultralytics.utils.downloads").GITHUB_ASSETS_STEMS:
        raise UnknownError(Doubt(f"the layers of {weights} are known only from its pickle"))
    self._new(f"{stem}.yaml", task=task)


def _freeze(model: Any, freeze: Any) -> None:
    """As the trainer does, which also thaws whatever the script has frozen."""
    layers = freeze if isinstance(freeze, list) else range(freeze) if isinstance(freeze, int) else []
    frozen = [".dfl", *(f"model.{layer}." for layer in layers)]
    for name, parameter in model.named_parameters():
        parameter.requires_grad = parameter.is_floating_point() and not any(text in name for text in frozen)
    for name, part in model.named_modules():
        if isinstance(part, torch.nn.BatchNorm2d) and any(text in name for text in frozen):
            part.eval()
