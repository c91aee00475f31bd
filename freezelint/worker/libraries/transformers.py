"""transformers: `from_pretrained` builds from the config alone."""

import copy
import functools
import importlib.util
import inspect
import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from freezelint.names.families import model_type_of
from freezelint.probes.births import named_parameters
from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import walk
from freezelint.records.births import LOADED, NEW
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.job import Recipe
from freezelint.worker.libraries.bitsandbytes import QUANTIZED_WEIGHTS, quantize
from freezelint.worker.lists import LOADING_KEYWORDS, NAMELESS_KEYWORDS, SIZE_KEYWORDS
from freezelint.worker.models.exports import note_pretrained
from freezelint.worker.models.hub import config_file, local_config_file, shown
from freezelint.worker.models.pretrained import left_new, note_stated
from freezelint.worker.models.recipes import locate
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import BUILT_FROM, doubt_config, doubt_model, doubt_of_config, doubt_setting
from freezelint.worker.unknowns.sizes import GUESSED
from freezelint.worker.unknowns.standin import (
    StandIn,
    UnknownError,
    UnknownSize,
    doubt_of,
    first_doubt,
    require_known,
)


def install(rehearsal: Rehearsal) -> None:
    after_import("transformers.configuration_utils", functools.partial(_patch_configs, rehearsal))
    after_import("transformers.models.auto.configuration_auto", functools.partial(_patch_auto_config, rehearsal))
    after_import("transformers.models.auto.auto_factory", functools.partial(_patch_auto_models, rehearsal))
    after_import("transformers.models.auto.modeling_auto", _use_base_methods)
    after_import("transformers.modeling_utils", functools.partial(_patch_models, rehearsal))
    after_import("transformers.integrations.peft", _patch_adapter_loading)
    rehearsal.build_from_hub = functools.partial(_from_hub, rehearsal)
    rehearsal.replace_calls(
        "transformers.configuration_utils.*.from_json_file", functools.partial(_from_file, rehearsal)
    )
    rehearsal.replace_calls("transformers.*.resize_token_embeddings", functools.partial(_note_new_rows, rehearsal))


def _from_hub(rehearsal: Rehearsal, recipe: Recipe) -> Any:
    with open(config_file(rehearsal, recipe.hub, "config.json", {}), encoding="utf-8") as file:
        stated = json.load(file)
    transformers = locate("transformers")
    config = transformers.AutoConfig.from_pretrained(recipe.hub)
    architectures = stated.get("architectures") or []
    wanted = [name for each in recipe.classes for name in (architectures if each == "architectures" else [each])]
    for name in (*wanted, *architectures, "AutoModel"):
        cls: Any = getattr(transformers, name, None)
        fits = getattr(cls, "_model_mapping", None) or [getattr(cls, "config_class", None)]
        if type(config) in fits:
            model = cls.from_pretrained(recipe.hub, trust_remote_code=recipe.trusts_remote_code)
            if recipe.classes and name == "AutoModel" and name not in recipe.classes:
                doubt_model(model, Doubt(f"the config of {recipe.hub} does not say which head the model has"))
            return model
    raise UnknownError(Doubt(f"transformers {transformers.__version__} has no model for {recipe.hub}"))


def _note_new_rows(rehearsal: Rehearsal, function: Any, *args: Any, **kwargs: Any) -> Any:
    size = args[0] if args else kwargs.get("new_num_tokens")
    return rehearsal.recorder.new_tokens.resize(function.__self__, size, lambda: _resize(function, *args, **kwargs))


def _resize(function: Any, new_num_tokens: Any = None, pad_to_multiple_of: Any = None, *_: Any, **__: Any) -> Any:
    if first_doubt((new_num_tokens, pad_to_multiple_of)):
        for layer in (function.__self__.get_input_embeddings(), function.__self__.get_output_embeddings()):
            if layer is not None:
                vars(layer)[GUESSED] = ("weight", "bias")
        return function.__self__.get_input_embeddings()
    return function(new_num_tokens, pad_to_multiple_of, mean_resizing=False)


def _config_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in LOADING_KEYWORDS}


def _read_config(rehearsal: Rehearsal, read: Any, name: Any, options: dict[str, Any]) -> Any:
    path = config_file(rehearsal, name, "config.json", options)
    result = read(path, **_config_options(options))
    note_stated(name, path)
    config: Any = result[0] if isinstance(result, tuple) else result
    config.name_or_path = str(name)
    if doubt_of(options.get("num_labels")):
        vars(config)[GUESSED] = True
    return result


def _default_config(cls: Any, options: dict[str, Any], error: UnknownError) -> Any:
    """The class settles the names of the parts, though not how many layers there are or which options are on."""
    if not cls.model_type or getattr(cls, "has_no_defaults_at_init", False) or error.doubt.cause is Cause.HUB_FAULT:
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


def _from_file(rehearsal: Rehearsal, function: Any, json_file: Any) -> Any:
    try:
        return function(local_config_file(rehearsal, json_file))
    except UnknownError as error:
        return _default_config(function.__self__, {}, error)


def _patch_configs(rehearsal: Rehearsal, module: Any) -> None:
    base = getattr(module, "PreTrainedConfig", None) or module.PretrainedConfig
    read, assign = base.from_pretrained.__func__, base.__setattr__

    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any, **options: Any) -> Any:
        try:
            return _read_config(rehearsal, functools.partial(read, cls), pretrained_model_name_or_path, options)
        except UnknownError as error:
            return _default_config(cls, options, error)

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if doubt := doubt_of(value):
            if name == "num_labels":
                vars(self)[GUESSED] = True
            doubt_setting(self, name, doubt)
            if type(value) is StandIn and hasattr(self, name):
                if name not in SIZE_KEYWORDS:
                    return
                value = UnknownSize(doubt)
        assign(self, name, value)

    base.from_pretrained, base.__setattr__ = classmethod(from_pretrained), set_attribute


def _patch_auto_config(rehearsal: Rehearsal, module: Any) -> None:
    read = module.AutoConfig.from_pretrained

    @functools.wraps(read)
    def from_pretrained(pretrained_model_name_or_path: Any, **options: Any) -> Any:
        name = pretrained_model_name_or_path
        try:
            path = config_file(rehearsal, name, "config.json", options)
        except UnknownError as error:
            kind = None if doubt_of(name) else model_type_of(str(name))
            if kind not in module.CONFIG_MAPPING:
                raise
            return _default_config(module.CONFIG_MAPPING[kind], options, error)
        with open(path, encoding="utf-8") as file:
            stated = json.load(file)
        if "auto_map" in stated and stated.get("model_type") not in module.CONFIG_MAPPING:
            raise UnknownError(Doubt(f"{name} is defined by code on the hub, which a rehearsal does not run"))
        return _read_config(rehearsal, functools.partial(read, trust_remote_code=False), name, options)

    module.AutoConfig.from_pretrained = staticmethod(from_pretrained)


def _patch_auto_models(rehearsal: Rehearsal, module: Any) -> None:
    auto = module._BaseAutoModelClass
    from_config = auto.from_config.__func__

    @functools.wraps(auto.from_pretrained.__func__)
    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any = None, *args: Any, **options: Any) -> Any:
        from transformers import AutoConfig

        name, config = pretrained_model_name_or_path, options.pop("config", None)
        if not hasattr(type(config), "model_type"):
            source = config if isinstance(config, str) else _base_and_adapter(rehearsal, name, options)[0]
            config, unused = AutoConfig.from_pretrained(source, return_unused_kwargs=True, **options)
            options = {key: value for key, value in options.items() if key in unused or key in LOADING_KEYWORDS}
        if type(config) not in cls._model_mapping:
            raise ValueError(f"{cls.__name__} has no model for {type(config).__name__}")
        model_class = module._get_model_class(config, cls._model_mapping)
        if getattr(model_class, "config_class", None) is config.sub_configs.get("text_config", False):
            whole, config = config, config.get_text_config()
            if getattr(whole, "quantization_config", None) is not None:
                config.quantization_config = whole.quantization_config
        model = model_class.from_pretrained(name, *args, config=config, **options)
        return _doubt_hub_code(model, cls, config, options)

    @functools.wraps(from_config)
    def build(cls: Any, /, config: Any, **options: Any) -> Any:
        require_known(config)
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
        reason = f"with trust_remote_code, {config.name_or_path} is built by code on the hub, which does not run here"
        doubt_model(model, Doubt(reason))
    return model


def _patch_models(rehearsal: Rehearsal, module: Any) -> None:
    base = module.PreTrainedModel
    initialise = base.__init__

    @functools.wraps(initialise)
    def initialise_model(self: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        require_known(config)
        # An outer model may have chosen for a config that it shares with this one.
        attention = str(getattr(config, "_attn_implementation", ""))
        if "flash" in attention or (attention == "sdpa" and not self._supports_sdpa):
            config._attn_implementation = "eager"
        initialise(self, config, *args, **kwargs)
        # A class that checks its fields may have kept the `__setattr__` from before the patch.
        fields = [key for key in vars(config) if key not in NAMELESS_KEYWORDS and hasattr(type(config), key)]
        if doubt := doubt_of_config(config) or first_doubt(vars(config)[key] for key in fields):
            doubt_model(self, doubt, whole=False)

    @functools.wraps(base.from_pretrained.__func__)
    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any = None, *args: Any, **options: Any) -> Any:
        name, adapter = _base_and_adapter(rehearsal, pretrained_model_name_or_path, options)
        model = _build_model(rehearsal, cls, name, args, options)
        if adapter:
            model.load_adapter(adapter, options.get("adapter_name"))
        return (model, rehearsal.left_out("the loaded weights")) if options.get("output_loading_info") else model

    @functools.wraps(base.save_pretrained)
    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        note_pretrained(rehearsal, self, kwargs.get("state_dict"))
        os.makedirs(save_directory, exist_ok=True)
        self.config.architectures = [type(self).__name__]
        self.config.to_json_file(os.path.join(save_directory, "config.json"))

    base.__init__, base.save_pretrained = initialise_model, save_pretrained
    base.from_pretrained = classmethod(from_pretrained)
    initialise_weights = getattr(base, "initialize_weights", None)
    base.initialize_weights = lambda self, *args, **kwargs: _initialise_weights(rehearsal, initialise_weights, self)


def _base_and_adapter(rehearsal: Rehearsal, name: Any, options: dict[str, Any]) -> tuple[Any, str | None]:
    """A folder that PEFT saved stands for its base model with the adapter loaded.

    The hub is asked for an adapter only if the repository has no config of a model.
    """
    if not isinstance(name, str | os.PathLike) or doubt_of(name) or importlib.util.find_spec("peft") is None:
        return name, None
    folder = os.path.join(name, options.get("subfolder") or "")
    if os.path.isdir(name) and not os.path.isfile(os.path.join(folder, "adapter_config.json")):
        return name, None
    if os.path.isfile(os.path.join(folder, "config.json")):
        return name, folder
    if not os.path.isdir(name) and not _lacks_model_config(rehearsal, name, options):
        return name, None
    try:
        path = config_file(rehearsal, name, "adapter_config.json", options)
    except UnknownError:
        return name, None
    with open(path, encoding="utf-8") as file:
        return json.load(file).get("base_model_name_or_path"), os.path.dirname(path)


def _lacks_model_config(rehearsal: Rehearsal, name: Any, options: dict[str, Any]) -> bool:
    try:
        config_file(rehearsal, name, "config.json", options)
    except UnknownError as error:
        return error.doubt.cause is Cause.NOT_ON_HUB
    return False


def _patch_adapter_loading(module: Any) -> None:
    mixin = module.PeftAdapterMixin

    @functools.wraps(mixin.load_adapter)
    def load_adapter(self: Any, peft_model_id: Any = None, adapter_name: Any = None, **options: Any) -> None:
        peft = locate("peft")
        config = options.get("peft_config") or peft.PeftConfig.from_pretrained(peft_model_id)
        config.inference_mode = not options.get("is_trainable")
        if isinstance(getattr(config, "init_lora_weights", None), str):
            config.init_lora_weights = True
        peft.inject_adapter_in_model(config, self, adapter_name or "default")
        self._hf_peft_config_loaded = True
        if config.inference_mode:
            self.eval()

    mixin.load_adapter = load_adapter


def _build_model(rehearsal: Rehearsal, cls: Any, name: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    config = options.pop("config", None)
    if hasattr(type(config), "model_type"):
        config, extra = copy.deepcopy(config), _config_options(options)
    else:
        config, extra = cls.config_class.from_pretrained(config or name, return_unused_kwargs=True, **options)
    doubt = doubt_of_config(config)
    has_default_config = doubt is not None and doubt.assumes_depth
    if not doubt_of(name) and not has_default_config:
        config.name_or_path = str(name)
    accepted = inspect.signature(cls.__init__).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for key in [key for key in extra if key not in accepted]:
            setattr(config, key, extra.pop(key))
    model = cls(config, *args, **extra)
    if doubt and has_default_config:
        doubt_model(model, doubt)
    version = sys.modules["transformers"].__version__
    quantize(model, options)
    _imitate_loading(model, version)
    rehearsal.recorder.observe(_note_values, rehearsal, model, name, options, version)
    vars(model)[BUILT_FROM] = f"{shown(rehearsal, config.name_or_path)} (transformers {version})"
    return model


def _note_values(rehearsal: Rehearsal, model: Any, name: Any, options: dict[str, Any], version: str) -> None:
    births, identities = rehearsal.recorder.births, rehearsal.recorder.recording.identities
    ignores_sizes = options.get("ignore_mismatched_sizes") is True
    # A constructor may have loaded a part of its own.
    new = [each for each in left_new(model, name, ignores_sizes) if births.latest(identities.of(each)).origin == NEW]
    births.note(sorted(set(births.identities_in(model).values()) - set(map(identities.of, new))), LOADED)
    matrices = [identities.of(tensor) for tensor in new if tensor.dim() > 1]
    births.note(matrices, NEW, is_random=True, lacking=shown(rehearsal, str(name)))
    if int(version.partition(".")[0]) >= 5:
        # The initialisers of transformers pass over a tensor with this mark.
        for tensor in {tensor for _, tensor in named_parameters(model)}.difference(new):
            tensor._is_hf_initialized = True


def _initialise_weights(rehearsal: Rehearsal, initialise: Any, model: Any) -> None:
    """It takes time, and matters only where it overwrites what was loaded."""
    births = rehearsal.recorder.births
    pending = [module for _, module in walk(model) if not vars(module).get("_is_hf_initialized")]
    tensors = (tensor for module in pending for tensor in module._parameters.values())
    if any(
        births.latest(identity).origin == LOADED for identity in map(births.owner_of, tensors) if identity is not None
    ):
        with suppress(Exception):
            initialise(model)
    for module in pending:
        vars(module)["_is_hf_initialized"] = True


def _imitate_loading(model: Any, version: str) -> None:
    model.eval()
    if int(version.partition(".")[0]) >= 5 and not all(parameter.requires_grad for parameter in model.parameters()):
        # Loading replaces each parameter with a trainable one, whatever the constructor set.
        for parameter in model.parameters():
            if parameter.is_floating_point() and type(parameter).__name__ not in QUANTIZED_WEIGHTS:
                parameter.requires_grad = True
    quantization = getattr(model.config, "quantization_config", None)
    if isinstance(quantization, dict) and quantization.get("quant_method", "bitsandbytes") != "bitsandbytes":
        doubt_model(model, Doubt(f"{quantization['quant_method']} quantization replaces layers as the weights load"))
