"""TRL's trainers. Their constructors need data, so only what they do to the model is imitated.

Where TRL is not installed, a subclass of transformers' `Trainer` takes each one's place.
"""

import dataclasses
import functools
import inspect
import sys
from contextlib import suppress
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Doubt
from freezelint.worker.libraries.transformers_trainer import RESULTS, SKIPPED_METHODS, set_up_trainer
from freezelint.worker.models.recipes import locate
from freezelint.worker.rehearsal import Rehearsal, as_given
from freezelint.worker.trainers.transformers_saves import SAVING_METHODS
from freezelint.worker.unknowns.doubts import doubt_model, doubt_result
from freezelint.worker.unknowns.standin import StandIn, UnknownError, data, doubt_of, name_of

_SECOND_ARGUMENT = {"DPO": "ref_model", "KTO": "ref_model", "GRPO": "reward_funcs", "RLOO": "reward_funcs"}
_DEFAULT_BETA = {"GRPO": 0.0, "RLOO": 0.05}


def install(rehearsal: Rehearsal) -> None:
    after_import("transformers.trainer", functools.partial(_patch_trainers, rehearsal))
    base_for = StandIn.base_for

    def make_trainer(function: Any, *args: Any, **kwargs: Any) -> Any:
        cls = _absent_trainer(rehearsal, function) if type(function) is StandIn else function
        if cls is not None and hasattr(cls, "create_optimizer"):
            return cls(*args, **kwargs)
        return _trainer_facade(rehearsal, function, args, kwargs)

    StandIn.base_for = lambda base: _absent_trainer(rehearsal, base) or base_for(base)
    rehearsal.replace_calls("trl.*Trainer", make_trainer)
    rehearsal.replace_calls(f"trl.*Trainer.__init__ {__name__}.*", as_given)
    rehearsal.replace_calls("trl.*Config", _settings)


def _settings(function: Any, *args: Any, **given: Any) -> Any:
    name = name_of(function).rpartition(".")[2] if type(function) is StandIn else function.__name__
    if type(function) is not StandIn:
        with suppress(Exception):
            return function(*args, **given)
    # TRL is missing, or its version does not know one of the keywords.
    if name.removesuffix("Config") in ("SFT", "Reward", *_SECOND_ARGUMENT):
        with suppress(Exception):
            return _training_arguments(args, given)
    settings: Any = data("it depends on the trainer's settings")
    vars(settings).update(given)
    return settings


def _training_arguments(args: tuple[Any, ...], given: dict[str, Any]) -> Any:
    """The settings of a trainer extend those of transformers."""
    cls = locate("transformers.TrainingArguments")
    fields = {field.name for field in dataclasses.fields(cls)}
    settings = cls(*args, **{key: value for key, value in given.items() if key in fields})
    vars(settings).update({key: value for key, value in given.items() if key not in fields})
    return settings


def _patch_trainers(rehearsal: Rehearsal, module: Any) -> None:
    def patch(cls: Any, /, **keywords: Any) -> None:
        if cls.__module__.startswith("trl.") and not rehearsal.is_own_code(vars(cls).get("__init__")):
            for name in {"train", *SKIPPED_METHODS, *SAVING_METHODS} & vars(cls).keys():
                delattr(cls, name)
            if "__init__" in vars(cls):
                cls.__init__ = _constructor(rehearsal, cls.__name__, cls.__init__)
        for subclass in cls.__subclasses__():
            patch(subclass)

    patch(module.Trainer)
    module.Trainer.__init_subclass__ = classmethod(patch)


def _absent_trainer(rehearsal: Rehearsal, absent: StandIn) -> type | None:
    package, name = name_of(absent).partition(".")[0], name_of(absent).rpartition(".")[2]
    # PPO's trainer has had several signatures, and none starts with the model.
    if package != "trl" or not name.endswith("Trainer") or name == "PPOTrainer":
        return None
    try:
        return type(name, (locate("transformers.Trainer"),), {"__init__": _constructor(rehearsal, name, None)})
    except UnknownError:
        return None


def _trainer_facade(rehearsal: Rehearsal, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a trainer that does not extend transformers' `Trainer`, or where that is missing too."""
    trainer: Any = data(RESULTS)
    model = next(filter(is_model, args), args[0] if args else None)
    set_up_trainer(rehearsal, trainer, {"model": model, **kwargs})

    def train(*args: Any, **kwargs: Any) -> Any:
        if is_model(trainer.model):
            trainer.model.train()
        rehearsal.training_begins(trainer.model)
        return data(RESULTS)

    trainer.train = train
    return trainer


def _constructor(rehearsal: Rehearsal, name: str, real: Any) -> Any:
    """`real` is TRL's own, or None. What it refers to tells how this version of TRL behaves."""
    kind = name.removesuffix("Trainer")
    positions = ["model", *filter(None, [_SECOND_ARGUMENT.get(kind)]), "args"]
    if real is not None and "model" in inspect.signature(real).parameters:
        positions = list(inspect.signature(real).parameters)[1:]

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        given = {"ref_model": None, **dict(zip(positions, args, strict=False)), **kwargs}
        was_adapted = _is_adapted(given.get("model")) and given.get("peft_config") is None
        if isinstance(given.get("model"), str):
            # By way of the rehearsal, a failure gives a stand-in, and a model gets its place in the script.
            given["model"] = rehearsal.invoke(lambda: _model_named(kind, real, given), (), {})
        set_up_trainer(rehearsal, self, given)
        if was_adapted and _keeps_reference_adapter(kind, real, given):
            rehearsal.invoke(self.model.add_adapter, ("ref", self.model.peft_config["default"]), {})
        template = _setting(given, "chat_template_path")
        if given.get("peft_config") and isinstance(template, str) and not template.endswith((".jinja", ".j2")):
            doubt_result(self.model, Doubt(f"TRL trains the tokens that the chat template of {template} adds"))

    return functools.wraps(real)(initialise) if real else initialise


def _setting(given: dict[str, Any], name: str, default: Any = None) -> Any:
    settings = given.get("args")
    return default if settings is None else vars(settings).get(name, default)


def _is_adapted(model: Any) -> bool:
    return any(base.__name__ == "PeftModel" for base in type(model).__mro__)


def _keeps_reference_adapter(kind: str, real: Any, given: dict[str, Any]) -> bool:
    """An adapter that was trained before is copied, and the frozen copy serves as the reference model."""
    if real is not None and "ref" not in inspect.unwrap(real).__code__.co_consts:
        return False
    if kind in _DEFAULT_BETA:
        beta = _setting(given, "beta", _DEFAULT_BETA[kind])
        return not doubt_of(beta) and beta != 0
    return kind in ("DPO", "KTO") and given["ref_model"] is None


def _model_named(kind: str, real: Any, given: dict[str, Any]) -> Any:
    transformers, name = locate("transformers"), given["model"]
    stated = _setting(given, "model_init_kwargs")
    options = {key: value for key, value in stated.items() if not doubt_of(value)} if type(stated) is dict else {}
    if given.get("quantization_config") is not None:
        options["quantization_config"] = given["quantization_config"]
    options.setdefault("trust_remote_code", _setting(given, "trust_remote_code") is True)
    if kind == "Reward":
        return transformers.AutoModelForSequenceClassification.from_pretrained(name, **{**options, "num_labels": 1})
    # Older versions load every model as a causal LM, and have no need to read its config first.
    module = vars(sys.modules[real.__module__]) if real else None
    if module is not None and not module.keys() & {"create_model_from_path", "AutoConfig"}:
        return transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    where = {key: options[key] for key in ("revision", "token", "cache_dir") if key in options}
    config = transformers.AutoConfig.from_pretrained(name, **where)
    cls = getattr(transformers, (config.architectures or [""])[0], None)
    if cls is not None:
        return cls.from_pretrained(name, **options)
    has_vision = hasattr(config, "vision_config")
    cls = getattr(transformers, "AutoModelForImageTextToText" if has_vision else "AutoModelForCausalLM")
    model = cls.from_pretrained(name, **options)
    if has_vision:
        doubt_model(model, Doubt(f"the config of {name} does not say which class TRL builds"), whole=False)
    return model
