"""diffusers: models and pipelines are built from their configs."""

import functools
import importlib
import json
import sys
from dataclasses import replace
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.records.certainty import Cause
from freezelint.worker.models.exports import note_pretrained
from freezelint.worker.models.hub import config_file, shown
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import BUILT_FROM, doubt_model
from freezelint.worker.unknowns.standin import StandIn, UnknownError, data, doubt_of


class _Pipeline:
    """Builds each model of a pipeline when the script first asks for it."""

    def __init__(self, rehearsal: Rehearsal, name: Any, options: dict[str, Any]) -> None:
        with open(config_file(rehearsal, name, "model_index.json", options), encoding="utf-8") as file:
            self._parts = json.load(file)
        self._name = name
        self._where = {key: options[key] for key in ("revision", "token", "cache_dir") if key in options}
        vars(self).update({key: value for key, value in options.items() if key in self._parts})

    def __getattr__(self, part: str) -> Any:
        if part.startswith("_"):
            raise AttributeError(part)
        value: Any = data("it depends on running a pipeline")
        match self._parts.get(part):
            case ["diffusers" | "transformers" as library, str(name)]:
                cls = getattr(importlib.import_module(library), name)
                if hasattr(cls, "named_modules"):
                    value = cls.from_pretrained(self._name, subfolder=part, **self._where)
        setattr(self, part, value)
        return value

    def to(self, *args: Any, **kwargs: Any) -> "_Pipeline":
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> StandIn:
        return data("it depends on running a pipeline")


def install(rehearsal: Rehearsal) -> None:
    after_import("diffusers.models.modeling_utils", functools.partial(_patch_models, rehearsal))

    def pipeline(function: Any, pretrained_model_name_or_path: Any, **options: Any) -> _Pipeline:
        return _Pipeline(rehearsal, pretrained_model_name_or_path, options)

    def any_model(function: Any, pretrained_model_or_path: Any, **options: Any) -> Any:
        with open(config_file(rehearsal, pretrained_model_or_path, "config.json", options), encoding="utf-8") as file:
            cls = getattr(sys.modules["diffusers"], json.load(file)["_class_name"])
        return cls.from_pretrained(pretrained_model_or_path, **options)

    def from_config(function: Any, config: Any = None, *args: Any, **options: Any) -> Any:
        if doubt := doubt_of(config):
            return _from_defaults(function.__self__, UnknownError(doubt))
        return function(config, *args, **options)

    rehearsal.replace_calls("diffusers.configuration_utils.ConfigMixin.from_config", from_config)
    rehearsal.replace_calls("diffusers.pipelines.*.from_pretrained", pipeline)
    rehearsal.replace_calls("diffusers.models.auto_model.AutoModel.from_pretrained", any_model)


def _from_defaults(cls: Any, error: UnknownError) -> Any:
    if error.doubt.cause is Cause.HUB_FAULT or not hasattr(cls, "named_modules"):
        raise error
    try:
        model = cls()
    except Exception:
        raise error from None
    doubt_model(model, replace(error.doubt, assumes_depth=True))
    vars(model)[BUILT_FROM] = f"the defaults of {cls.__name__} (diffusers {sys.modules['diffusers'].__version__})"
    return model.eval()


def _patch_models(rehearsal: Rehearsal, module: Any) -> None:
    base = module.ModelMixin

    @functools.wraps(base.from_pretrained.__func__)
    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any, **options: Any) -> Any:
        name = pretrained_model_name_or_path
        try:
            with open(config_file(rehearsal, name, cls.config_name, options), encoding="utf-8") as file:
                config = json.load(file)
        except UnknownError as error:
            rehearsal.values.loaded(model := _from_defaults(cls, error))
            return model
        fields = cls._get_init_keys(cls)
        model = cls.from_config(config, **{key: value for key, value in options.items() if key in fields})
        vars(model)[BUILT_FROM] = f"{shown(rehearsal, str(name))} (diffusers {sys.modules['diffusers'].__version__})"
        rehearsal.values.loaded(model)
        return model.eval()

    base.from_pretrained = classmethod(from_pretrained)
    if legacy := getattr(module, "LegacyModelMixin", None):
        legacy.from_pretrained = classmethod(from_pretrained)

    @functools.wraps(base.save_pretrained)
    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        note_pretrained(rehearsal, self, None)
        self.save_config(save_directory)

    base.save_pretrained = save_pretrained
