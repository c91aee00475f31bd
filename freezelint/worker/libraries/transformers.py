"""transformers: `from_pretrained` builds from the config alone, and a `Trainer` only makes its optimizer."""

import copy
import functools
import inspect
import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from freezelint.names.families import model_type_of
from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.job import Recipe
from freezelint.worker.lists import LOADING_KEYWORDS, NAMELESS_KEYWORDS, SIZE_KEYWORDS
from freezelint.worker.models.hub import config_file, local_config_file, shown
from freezelint.worker.models.recipes import locate
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.trainers.transformers import Train
from freezelint.worker.unknowns.doubts import BUILT_FROM, doubt_config, doubt_model, doubt_of_config, doubt_setting
from freezelint.worker.unknowns.sizes import GUESSED
from freezelint.worker.unknowns.standin import (
    StandIn,
    UnknownError,
    UnknownSize,
    data,
    doubt_of,
    first_doubt,
    require_known,
)

RESULTS = "it depends on the results of training"
_POSITIONAL = ("model", "args", "data_collator", "train_dataset", "eval_dataset", "processing_class", "model_init")
_SKIPPED_METHODS = """evaluate predict save_model save_state save_metrics log_metrics push_to_hub create_model_card
    hyperparameter_search get_train_dataloader get_eval_dataloader""".split()
_WITHOUT_HARDWARE = {
    **dict.fromkeys(("bf16", "fp16", "bf16_full_eval", "fp16_full_eval"), False),
    **dict.fromkeys(("tf32", "deepspeed", "fsdp")),
    "report_to": "none",
}


def install(rehearsal: Rehearsal) -> None:
    after_import("transformers.configuration_utils", functools.partial(_patch_configs, rehearsal))
    after_import("transformers.models.auto.configuration_auto", functools.partial(_patch_auto_config, rehearsal))
    after_import("transformers.models.auto.auto_factory", functools.partial(_patch_auto_models, rehearsal))
    after_import("transformers.models.auto.modeling_auto", _use_base_methods)
    after_import("transformers.modeling_utils", functools.partial(_patch_models, rehearsal))
    after_import("transformers.training_args", _patch_arguments)
    after_import("transformers.trainer", functools.partial(_patch_trainer, rehearsal))
    rehearsal.build_from_hub = functools.partial(_from_hub, rehearsal)
    rehearsal.replace_calls(
        "transformers.configuration_utils.*.from_json_file", functools.partial(_from_file, rehearsal)
    )
    rehearsal.replace_calls("transformers.*.resize_token_embeddings", _resize)


def _from_hub(rehearsal: Rehearsal, recipe: Recipe) -> Any:
    with open(config_file(rehearsal, recipe.hub, "config.json", {}), encoding="utf-8") as file:
        stated = json.load(file)
    transformers = locate("transformers")
    config = transformers.AutoConfig.from_pretrained(recipe.hub)
    for name in (*recipe.classes, *(stated.get("architectures") or ()), "AutoModel"):
        cls: Any = getattr(transformers, name, None)
        fits = getattr(cls, "_model_mapping", None) or [getattr(cls, "config_class", None)]
        if type(config) in fits:
            model = cls.from_pretrained(recipe.hub, trust_remote_code=recipe.trusts_remote_code)
            if recipe.classes and name == "AutoModel" and name not in recipe.classes:
                doubt_model(model, Doubt(f"the config of {recipe.hub} does not say which head the model has"))
            return model
    raise UnknownError(Doubt(f"transformers {transformers.__version__} has no model for {recipe.hub}"))


def _resize(function: Any, new_num_tokens: Any = None, *args: Any, **kwargs: Any) -> Any:
    if doubt_of(new_num_tokens):
        for layer in (function.__self__.get_input_embeddings(), function.__self__.get_output_embeddings()):
            if layer is not None:
                vars(layer)[GUESSED] = ("weight", "bias")
        return function.__self__.get_input_embeddings()
    return function(new_num_tokens, mean_resizing=False)


def _config_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in LOADING_KEYWORDS}


def _read_config(rehearsal: Rehearsal, read: Any, name: Any, options: dict[str, Any]) -> Any:
    path = config_file(rehearsal, name, "config.json", options)
    result = read(path, **_config_options(options))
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
            source = config if isinstance(config, str) else name
            config, unused = AutoConfig.from_pretrained(source, return_unused_kwargs=True, **options)
            options = {key: value for key, value in options.items() if key in unused or key in LOADING_KEYWORDS}
        if type(config) not in cls._model_mapping:
            raise ValueError(f"{cls.__name__} has no model for {type(config).__name__}")
        model_class = module._get_model_class(config, cls._model_mapping)
        if getattr(model_class, "config_class", None) is config.sub_configs.get("text_config", False):
            config = config.get_text_config()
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
        model = _build_model(rehearsal, cls, pretrained_model_name_or_path, args, options)
        return (model, rehearsal.left_out("the loaded weights")) if options.get("output_loading_info") else model

    @functools.wraps(base.save_pretrained)
    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        os.makedirs(save_directory, exist_ok=True)
        self.config.architectures = [type(self).__name__]
        self.config.to_json_file(os.path.join(save_directory, "config.json"))

    base.__init__, base.save_pretrained = initialise_model, save_pretrained
    base.from_pretrained = classmethod(from_pretrained)
    base.initialize_weights = lambda self, *args, **kwargs: None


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
    _imitate_loading(model, version)
    vars(model)[BUILT_FROM] = f"{shown(rehearsal, config.name_or_path)} (transformers {version})"
    return model


def _imitate_loading(model: Any, version: str) -> None:
    model.eval()
    if int(version.partition(".")[0]) >= 5 and not all(parameter.requires_grad for parameter in model.parameters()):
        # Loading replaces each parameter with a trainable one, whatever the constructor set.
        for parameter in model.parameters():
            if parameter.is_floating_point():
                parameter.requires_grad = True
    quantization = getattr(model.config, "quantization_config", None)
    if isinstance(quantization, dict) and quantization.get("quant_method", "bitsandbytes") != "bitsandbytes":
        doubt_model(model, Doubt(f"{quantization['quant_method']} quantization replaces layers as the weights load"))


def _patch_arguments(module: Any) -> None:
    arguments = module.TrainingArguments
    finish = arguments.__post_init__

    def post_init(self: Any) -> None:
        # The real method checks the hardware and starts distributed set-up.
        given = {key: getattr(self, key) for key in _WITHOUT_HARDWARE if hasattr(self, key)}
        vars(self).update({key: _WITHOUT_HARDWARE[key] for key in given})
        with suppress(Exception):
            finish(self)
        vars(self).update({key: value for key, value in given.items() if key != "report_to"})

    arguments.__post_init__ = post_init


def set_up_trainer(rehearsal: Rehearsal, trainer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    given = {**dict(zip(_POSITIONAL, args, strict=False)), **kwargs}
    model, config = given.get("model"), given.get("peft_config")
    try:
        if model is None and given.get("model_init"):
            model_init = given["model_init"]
            model = model_init(*[None] * getattr(getattr(model_init, "__code__", None), "co_argcount", 0))
        elif isinstance(model, str):
            from transformers import AutoModelForCausalLM

            model = AutoModelForCausalLM.from_pretrained(model)
    except UnknownError as error:
        model = StandIn(error.doubt)
    if config is not None and (doubt := doubt_of(model)):
        rehearsal.recorder.adapters.missed(config, doubt)
    elif config is not None:
        model = rehearsal.invoke(_get_peft_model(), (model, config), {})
    optimizer, scheduler = given.get("optimizers") or (None, None)
    vars(trainer).update(given, model=model, model_wrapped=model, optimizer=optimizer, lr_scheduler=scheduler)


def _get_peft_model() -> Any:
    try:
        return locate("peft.get_peft_model")
    except UnknownError as error:
        return StandIn(error.doubt, True, "peft.get_peft_model")


def _patch_trainer(rehearsal: Rehearsal, module: Any) -> None:
    base = module.Trainer

    @functools.wraps(base.__init__)
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        vars(self).update(
            dict.fromkeys(_POSITIONAL), optimizer_cls_and_kwargs=None, is_deepspeed_enabled=False, is_fsdp_enabled=False
        )
        set_up_trainer(rehearsal, self, args, kwargs)
        self.args = self.args or module.TrainingArguments(output_dir="output")
        self.state = SimpleNamespace(global_step=0, epoch=0, log_history=[])
        self.accelerator = self.callback_handler = self.control = data(RESULTS)
        self.callbacks = list(kwargs.get("callbacks") or ())

    def train(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_model(self.model):
            Train(rehearsal, self).run()
        else:
            rehearsal.training_begins(self.model)
        return data(RESULTS)

    base.__init__, base.train = initialise, train
    base.add_callback = lambda self, callback: self.callbacks.append(callback)
    for name in _SKIPPED_METHODS:
        setattr(base, name, lambda *args, **kwargs: data(RESULTS))
    base.is_world_process_zero = base.is_local_process_zero = lambda self: True
