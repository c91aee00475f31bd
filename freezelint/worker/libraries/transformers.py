"""transformers: `from_pretrained` builds from the config alone, and tokenizers are data."""

import copy
import functools
import inspect
import json
import os
import re
import sys
from dataclasses import replace
from typing import Any

from freezelint.names.families import model_type_of
from freezelint.probes.imports import after_import
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.libraries.hub import config_file, shown
from freezelint.worker.models.doubts import BUILT_FROM, DOUBT, doubt_config, doubt_model
from freezelint.worker.models.sizes import GUESSED
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import Size, StandIn, UnknownError, doubt_of

_LOADING = re.compile(
    r"cache_dir|force_download|resume_download|local_files_only|token|use_auth_token|revision|code_revision|proxies|subfolder"
    r"|trust_remote_code|_from_\w+|_commit_hash|(torch_)?dtype|device_map|device_mesh|max_memory|offload_\w+|load_in_\d+bit"
    r"|quantization_config|bnb_\w+|llm_int8_\w+|low_cpu_mem_usage|from_tf|from_flax|mirror|_fast_init|variant|use_safetensors"
    r"|weights_only|ignore_mismatched_sizes|output_loading_info|state_dict|adapter_\w+|generation_config|key_mapping"
    r"|_?(attn|experts)_implementation|use_flash_attention_2|tp_\w+|distributed_config|\w*kernels?(_\w+)?|disable_mmap"
)
_NOT_STRUCTURE = re.compile(
    r"label|token|vocab|drop|cache|task|problem|length|_ids?$|name_or_path|dtype|beams|size$|dim$|checkpoint"
)


def install(stage: Stage) -> None:
    after_import("transformers.configuration_utils", functools.partial(_patch_configs, stage))
    after_import("transformers.models.auto.configuration_auto", functools.partial(_patch_auto_config, stage))
    after_import("transformers.models.auto.auto_factory", functools.partial(_patch_auto_models, stage))
    after_import("transformers.models.auto.modeling_auto", _use_base_methods)
    after_import("transformers.modeling_utils", functools.partial(_patch_models, stage))

    def leave_out(function: Any, *args: Any, **kwargs: Any) -> StandIn:
        return StandIn(stage.skipped("the tokenizer or processor"), False)

    stage.replace_calls(
        "transformers.*tokenization* transformers.*processing* transformers.*feature_extraction* transformers.data.*"
        " transformers.pipelines.* transformers.generation.* tokenizers.*"
        " transformers.*.push_to_hub transformers.*.check_min_version transformers.*.require_version",
        leave_out,
    )
    stage.replace_calls(
        "transformers.utils.quantization_config.*",
        lambda *args, **kwargs: StandIn(stage.skipped("the quantization"), False),
    )
    stage.replace_calls("transformers.configuration_utils.*.from_json_file", _from_file)
    stage.replace_calls("transformers.*.resize_token_embeddings", _resize)


def _resize(function: Any, new_num_tokens: Any = None, *args: Any, **kwargs: Any) -> Any:
    if doubt_of(new_num_tokens):
        for layer in (function.__self__.get_input_embeddings(), function.__self__.get_output_embeddings()):
            if layer is not None:
                vars(layer)[GUESSED] = ("weight", "bias")
        return function.__self__.get_input_embeddings()
    return function(new_num_tokens, mean_resizing=False)


def _config_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if not _LOADING.fullmatch(key)}


def _read_config(stage: Stage, read: Any, name: Any, options: dict[str, Any]) -> Any:
    path = config_file(stage, name, "config.json", options)
    result = read(path, **_config_options(options))
    config: Any = result[0] if isinstance(result, tuple) else result
    config.name_or_path = str(name)
    if doubt_of(options.get("num_labels")):
        vars(config)[GUESSED] = True
    return result


def _default_config(cls: Any, options: dict[str, Any], error: UnknownError) -> Any:
    """The class settles the names of the parts, though not how many layers there are or which options are on."""
    if not cls.model_type or getattr(cls, "has_no_defaults_at_init", False) or error.doubt.cause is Cause.HUB:
        raise error
    try:
        result = cls.from_dict({}, **_config_options(options))
    except Exception:
        raise error from None
    config: Any = result[0] if isinstance(result, tuple) else result
    config.name_or_path = f"the defaults of {cls.__name__}"
    vars(config)[GUESSED] = True
    doubt_config(config, replace(error.doubt, assumes_depth=True))
    return result


def _from_file(function: Any, json_file: Any) -> Any:
    if doubt := doubt_of(json_file) or (None if os.path.isfile(json_file) else Doubt(f"there is no file {json_file}")):
        return _default_config(function.__self__, {}, UnknownError(doubt))
    return function(json_file)


def _patch_configs(stage: Stage, module: Any) -> None:
    base = getattr(module, "PreTrainedConfig", None) or module.PretrainedConfig
    read, assign = base.from_pretrained.__func__, base.__setattr__

    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any, **options: Any) -> Any:
        try:
            return _read_config(stage, functools.partial(read, cls), pretrained_model_name_or_path, options)
        except UnknownError as error:
            return _default_config(cls, options, error)

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if doubt := doubt_of(value):
            if name == "num_labels":
                vars(self)[GUESSED] = True
            if not _NOT_STRUCTURE.search(name) and hasattr(self, name):
                doubt_config(self, doubt)
            if type(value) is StandIn and hasattr(self, name):
                if not name.endswith(("size", "labels", "dim")):
                    return
                value = Size(doubt)
        assign(self, name, value)

    base.from_pretrained, base.__setattr__ = classmethod(from_pretrained), set_attribute


def _patch_auto_config(stage: Stage, module: Any) -> None:
    read = module.AutoConfig.from_pretrained

    @functools.wraps(read)
    def from_pretrained(pretrained_model_name_or_path: Any, **options: Any) -> Any:
        name = pretrained_model_name_or_path
        try:
            path = config_file(stage, name, "config.json", options)
        except UnknownError as error:
            kind = None if doubt_of(name) else model_type_of(str(name))
            if kind not in module.CONFIG_MAPPING:
                raise
            return _default_config(module.CONFIG_MAPPING[kind], options, error)
        with open(path, encoding="utf-8") as file:
            stated = json.load(file)
        if "auto_map" in stated and stated.get("model_type") not in module.CONFIG_MAPPING:
            raise UnknownError(Doubt(f"{name} is defined by code on the hub, which a rehearsal does not run"))
        return _read_config(stage, functools.partial(read, trust_remote_code=False), name, options)

    module.AutoConfig.from_pretrained = staticmethod(from_pretrained)


def _patch_auto_models(stage: Stage, module: Any) -> None:
    auto = module._BaseAutoModelClass
    from_config = auto.from_config.__func__

    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any = None, *args: Any, **options: Any) -> Any:
        from transformers import AutoConfig

        name, config = pretrained_model_name_or_path, options.pop("config", None)
        if not hasattr(type(config), "model_type"):
            source = config if isinstance(config, str) else name
            config, unused = AutoConfig.from_pretrained(source, return_unused_kwargs=True, **options)
            options = {key: value for key, value in options.items() if key in unused or _LOADING.fullmatch(key)}
        if type(config) not in cls._model_mapping:
            raise ValueError(f"{cls.__name__} has no model for {type(config).__name__}")
        model_class = module._get_model_class(config, cls._model_mapping)
        if getattr(model_class, "config_class", None) is config.sub_configs.get("text_config", False):
            config = config.get_text_config()
        model = model_class.from_pretrained(name, *args, config=config, **options)
        return _doubt_hub_code(model, cls, config, options)

    def build(cls: Any, /, config: Any, **options: Any) -> Any:
        if doubt := doubt_of(config):
            raise UnknownError(doubt)
        model = from_config(cls, config, trust_remote_code=False, **_config_options(options))
        return _doubt_hub_code(model, cls, config, options)

    auto.from_pretrained, auto.from_config = classmethod(from_pretrained), classmethod(build)


def _use_base_methods(module: Any) -> None:
    """Each Auto class gets its own copy of the two methods, only to document them."""
    for name, cls in vars(module).items():
        if name.startswith("AutoModel") and isinstance(cls, type):
            for method in {"from_pretrained", "from_config"} & vars(cls).keys():
                delattr(cls, method)


def _doubt_hub_code(model: Any, auto_class: type, config: Any, options: dict[str, Any]) -> Any:
    if options.get("trust_remote_code") and auto_class.__name__ in (getattr(config, "auto_map", None) or ()):
        doubt_model(
            model,
            Doubt(
                f"with trust_remote_code, {config.name_or_path} is built by code on the hub, which does not run here",
            ),
        )
    return model


def _patch_models(stage: Stage, module: Any) -> None:
    base = module.PreTrainedModel
    version = sys.modules["transformers"].__version__
    initialise = base.__init__

    @functools.wraps(initialise)
    def initialise_model(self: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        if doubt := doubt_of(config):
            raise UnknownError(doubt)
        # An outer model may have chosen for a config that it shares with this one.
        attention = str(getattr(config, "_attn_implementation", ""))
        if "flash" in attention or (attention == "sdpa" and not self._supports_sdpa):
            config._attn_implementation = "eager"
        initialise(self, config, *args, **kwargs)
        # A class that checks its fields may have kept the `__setattr__` from before the patch.
        made_up = (
            doubt_of(value)
            for key, value in vars(config).items()
            if not _NOT_STRUCTURE.search(key) and hasattr(type(config), key)
        )
        if doubt := next(filter(None, made_up), None):
            doubt_model(self, doubt, whole=False)
        if doubt := doubt_of(vars(config).get(DOUBT)):
            doubt_model(self, doubt, whole=False)

    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any = None, *args: Any, **options: Any) -> Any:
        name, config = pretrained_model_name_or_path, options.pop("config", None)
        if hasattr(type(config), "model_type"):
            config, extra = copy.deepcopy(config), _config_options(options)
        else:
            config, extra = cls.config_class.from_pretrained(config or name, return_unused_kwargs=True, **options)
        guessed = doubt_of(vars(config).get(DOUBT))
        if not doubt_of(name) and not (guessed and guessed.assumes_depth):
            config.name_or_path = str(name)
        accepted = inspect.signature(cls.__init__).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
            for key in [key for key in extra if key not in accepted]:
                setattr(config, key, extra.pop(key))
        model = cls(config, *args, **extra)
        if guessed and guessed.assumes_depth:
            doubt_model(model, guessed)
        _imitate_loading(model, version)
        vars(model)[BUILT_FROM] = f"{shown(stage, config.name_or_path)} (transformers {version})"
        return (
            (model, StandIn(stage.skipped("the loaded weights"), False))
            if options.get("output_loading_info")
            else model
        )

    @functools.wraps(base.save_pretrained)
    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        os.makedirs(save_directory, exist_ok=True)
        self.config.architectures = [type(self).__name__]
        self.config.to_json_file(os.path.join(save_directory, "config.json"))

    base.__init__, base.save_pretrained, base.from_pretrained = (
        initialise_model,
        save_pretrained,
        classmethod(from_pretrained),
    )
    base.initialize_weights = lambda self, *args, **kwargs: None


def _imitate_loading(model: Any, version: str) -> None:
    model.eval()
    if int(version.partition(".")[0]) >= 5:
        # Loading replaces each parameter with a trainable one, whatever the constructor set.
        has_frozen = not all(parameter.requires_grad for parameter in model.parameters())
        for parameter in model.parameters() if has_frozen else ():
            if parameter.is_floating_point():
                parameter.requires_grad = True
    quantization = getattr(model.config, "quantization_config", None)
    if isinstance(quantization, dict) and quantization.get("quant_method", "bitsandbytes") != "bitsandbytes":
        doubt_model(
            model,
            Doubt(f"{quantization['quant_method']} quantization replaces layers as the weights load"),
        )
