"""The Hugging Face `Trainer` and its relatives: the model is set up and its optimizer made, and nothing else."""

import functools
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model
from freezelint.worker.stage import Stage, as_given
from freezelint.worker.tolerance.standin import StandIn, UnknownError, data, doubt_of

_POSITIONAL = ("model", "args", "data_collator", "train_dataset", "eval_dataset", "processing_class", "model_init")
_RESULTS = "it depends on the results of training"


def install(stage: Stage) -> None:
    after_import("transformers.training_args", _patch_arguments)
    after_import("transformers.trainer", functools.partial(_patch_trainer, stage))

    def without_library(function: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL's trainers, whose constructors prepare data, and trainers whose library is missing."""
        trainer: Any = data(_RESULTS)
        _set_up(stage, trainer, args, kwargs)
        trainer.train = functools.partial(_begin, stage, trainer.model)
        return trainer

    stage.replace_calls("transformers.trainer*Trainer transformers.trainer*Trainer.train", as_given)
    stage.replace_calls("trl.*Trainer", without_library)
    stage.replace_calls("trl.*Config", lambda function, *args, **kwargs: _settings(function, kwargs))


def _settings(function: Any, given: dict[str, Any]) -> Any:
    with suppress(Exception):
        return function(**given)
    settings: Any = data("it depends on the trainer's settings")
    vars(settings).update(given)
    return settings


def _patch_arguments(module: Any) -> None:
    arguments = module.TrainingArguments
    finish = arguments.__post_init__

    def post_init(self: Any) -> None:
        # The real method checks the hardware and starts distributed set-up.
        needs_hardware = {
            "bf16": False,
            "fp16": False,
            "tf32": None,
            "deepspeed": None,
            "fsdp": None,
            "report_to": "none",
            "bf16_full_eval": False,
            "fp16_full_eval": False,
        }
        given = {key: getattr(self, key) for key in needs_hardware if hasattr(self, key)}
        vars(self).update({key: needs_hardware[key] for key in given})
        with suppress(Exception):
            finish(self)
        vars(self).update({key: value for key, value in given.items() if key != "report_to"})

    arguments.__post_init__ = post_init


def _set_up(stage: Stage, trainer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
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
        stage.recorder.adapters.missed(config, doubt)
    elif config is not None:
        model = stage.invoke(_get_peft_model, (model, config), {})
    optimizer, scheduler = given.get("optimizers") or (None, None)
    vars(trainer).update(given, model=model, model_wrapped=model, optimizer=optimizer, lr_scheduler=scheduler)


def _get_peft_model(model: Any, config: Any) -> Any:
    if doubt := doubt_of(model) or doubt_of(config):
        raise UnknownError(doubt)
    from peft import get_peft_model

    return get_peft_model(model, config)


def _begin(stage: Stage, model: Any, *args: Any, **kwargs: Any) -> Any:
    if is_model(model):
        model.train()
    stage.training_begins(model)
    return data(_RESULTS)


def _patch_trainer(stage: Stage, module: Any) -> None:
    base = module.Trainer

    @functools.wraps(base.__init__)
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        vars(self).update(
            dict.fromkeys(_POSITIONAL), optimizer_cls_and_kwargs=None, is_deepspeed_enabled=False, is_fsdp_enabled=False
        )
        _set_up(stage, self, args, kwargs)
        self.args = self.args or module.TrainingArguments(output_dir="output")
        self.state = SimpleNamespace(global_step=0, epoch=0, log_history=[])
        self.accelerator = self.callback_handler = self.control = data(_RESULTS)
        self.callbacks = list(kwargs.get("callbacks") or ())

    def train(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_model(self.model):
            if self.optimizer is None:
                stage.invoke(self.create_optimizer, (), {})
            self.model.train()
            for callback in self.callbacks:
                for hook in ("on_train_begin", "on_epoch_begin", "on_step_begin"):
                    method: Any = getattr(callback, hook, None)
                    if stage.is_own_code(method) and not isinstance(callback, type):
                        method(self.args, self.state, self.control, model=self.model, optimizer=self.optimizer)
        stage.training_begins(self.model)
        return data(_RESULTS)

    base.__init__, base.train = initialise, train
    base.add_callback = lambda self, callback: self.callbacks.append(callback)
    for name in (
        "evaluate",
        "predict",
        "save_model",
        "save_state",
        "save_metrics",
        "log_metrics",
        "push_to_hub",
        "create_model_card",
        "hyperparameter_search",
        "get_train_dataloader",
        "get_eval_dataloader",
    ):
        setattr(base, name, lambda *args, **kwargs: data(_RESULTS))
    base.is_world_process_zero = base.is_local_process_zero = lambda self: True
