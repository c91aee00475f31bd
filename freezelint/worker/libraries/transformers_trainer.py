"""transformers' `Trainer` needs no hardware and no data. It makes its optimizer and calls the project's callbacks."""

import functools
import inspect
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model
from freezelint.worker.models.recipes import locate
from freezelint.worker.rehearsal import Rehearsal, as_given
from freezelint.worker.trainers.transformers import Train, compute_loss, training_step
from freezelint.worker.trainers.transformers_saves import patch_saving
from freezelint.worker.unknowns.standin import StandIn, UnknownError, data, doubt_of

RESULTS = "it depends on the results of training"
SKIPPED_METHODS = """evaluate predict save_state save_metrics log_metrics push_to_hub create_model_card
    hyperparameter_search get_train_dataloader get_eval_dataloader store_flos _save_optimizer_and_scheduler
    _save_scaler _save_rng_state _rotate_checkpoints _push_from_checkpoint""".split()
_UNSET = """model args data_collator train_dataset eval_dataset processing_class model_init
    optimizer_cls_and_kwargs""".split()
_WITHOUT_HARDWARE = {
    **dict.fromkeys(("bf16", "fp16", "bf16_full_eval", "fp16_full_eval"), False),
    **dict.fromkeys(("tf32", "deepspeed", "fsdp")),
    "report_to": "none",
}


def install(rehearsal: Rehearsal) -> None:
    after_import("transformers.training_args", _patch_arguments)
    after_import("transformers.trainer", functools.partial(_patch_trainer, rehearsal))
    rehearsal.replace_calls("transformers.trainer*Trainer.__init__", as_given)
    for imitation in (training_step, compute_loss):
        names = f"transformers.*Trainer.{imitation.__name__} trl.*Trainer.{imitation.__name__}"
        rehearsal.replace_calls(names, functools.partial(imitation, rehearsal))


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


def set_up_trainer(rehearsal: Rehearsal, trainer: Any, given: dict[str, Any]) -> None:
    """`given` holds the constructor's arguments by name."""
    model, config = given.get("model"), given.get("peft_config")
    if model is None and (model_init := given.get("model_init")):
        try:
            model = model_init(*[None] * getattr(getattr(model_init, "__code__", None), "co_argcount", 0))
        except UnknownError as error:
            model = StandIn(error.doubt)
    if config is not None and (doubt := doubt_of(model)):
        rehearsal.recorder.adapters.missed(config, doubt)
    elif config is not None:
        model = rehearsal.invoke(_get_peft_model(), (model, config), {})
    optimizer, scheduler = given.get("optimizers") or (None, None)
    state = vars(trainer)
    state.update({**dict.fromkeys(_UNSET), **given}, is_deepspeed_enabled=False, is_fsdp_enabled=False)
    state.update(hp_search_backend=None)
    state.update(model=model, model_wrapped=model, optimizer=optimizer, lr_scheduler=scheduler)
    state.update(dict.fromkeys(("accelerator", "callback_handler", "control"), data(RESULTS)))
    ranks = dict.fromkeys(("is_world_process_zero", "is_local_process_zero"), True)
    state.update(state=SimpleNamespace(global_step=0, epoch=0, log_history=[], **ranks))
    state.update(callbacks=list(given.get("callbacks") or ()))
    if state["args"] is None and (module := sys.modules.get("transformers.training_args")):
        state["args"] = module.TrainingArguments(output_dir="output")


def _get_peft_model() -> Any:
    try:
        return locate("peft.get_peft_model")
    except UnknownError as error:
        return StandIn(error.doubt, True, "peft.get_peft_model")


def _patch_trainer(rehearsal: Rehearsal, module: Any) -> None:
    base = module.Trainer
    positions = list(inspect.signature(base.__init__).parameters)[1:]

    @functools.wraps(base.__init__)
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        set_up_trainer(rehearsal, self, {**dict(zip(positions, args, strict=False)), **kwargs})

    def train(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_model(self.model):
            Train(rehearsal, self).run()
        else:
            rehearsal.training_begins(self.model)
        return data(RESULTS)

    base.__init__, base.train = initialise, functools.wraps(base.train)(train)
    base.add_callback = lambda self, callback: self.callbacks.append(callback)
    for name in SKIPPED_METHODS:
        setattr(base, name, lambda *args, **kwargs: data(RESULTS))
    patch_saving(rehearsal, base)
    base.is_world_process_zero = base.is_local_process_zero = lambda self: True
