"""Lightning: `Trainer.fit` calls the hooks that come before the first step, in Lightning's order, and nothing else."""

import functools
from typing import Any

import torch

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model, unwrapped
from freezelint.records.certainty import Doubt
from freezelint.records.state import STEP
from freezelint.worker.stage import Stage, as_given
from freezelint.worker.tolerance.standin import Size, StandIn, data, doubt_of

_KEPT = ("max_epochs", "max_steps", "min_epochs", "accumulate_grad_batches")
_QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
_RESULTS = "it depends on the results of training"


def install(stage: Stage) -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.trainer.trainer", functools.partial(_patch_trainer, stage))
        after_import(f"{package}.core.module", _patch_module)

    def fabric(function: Any, *args: Any, **kwargs: Any) -> StandIn:
        facade: Any = data("it depends on Fabric", "fabric")
        vars(facade).update(
            setup=lambda model, *optimizers, **options: (model, *optimizers) if optimizers else model,
            setup_module=lambda model, **options: model,
            setup_optimizers=lambda *optimizers: optimizers[0] if len(optimizers) == 1 else optimizers,
            launch=lambda main=None, *values, **options: main(facade, *values, **options) if main else None,
            backward=lambda *values, **options: stage.training_begins(),
            device=torch.device("cpu"),
            global_rank=0,
            world_size=1,
            is_global_zero=True,
        )
        return facade

    stage.replace_calls("*lightning*.trainer.Trainer *lightning*.trainer.Trainer.fit", as_given)
    stage.replace_calls("lightning*.fabric.Fabric", fabric)
    stage.replace_calls(
        "*lightning*.loggers.* *lightning*.strategies.* *lightning*.tuner.* *lightning*.profilers.*",
        lambda *args, **kwargs: data("it depends on a logger or strategy"),
    )


def _patch_module(module: Any) -> None:
    base = module.LightningModule
    # Before Lightning 1.3, `self.hparams = hparams` was the usual way.
    base.hparams = base.hparams.setter(lambda self, value: object.__setattr__(self, "_hparams", value))
    base.manual_backward = base.log = base.log_dict = lambda *args, **kwargs: None


def _patch_trainer(stage: Stage, module: Any) -> None:
    trainer = module.Trainer
    initialise = trainer.__init__

    @functools.wraps(initialise)
    def initialise_quietly(self: Any, *args: Any, **kwargs: Any) -> None:
        kept = {key: kwargs[key] for key in _KEPT if type(kwargs.get(key)) is int}
        initialise(self, accelerator="cpu", devices=1, **_QUIET, **kept)
        given = kwargs.get("callbacks") or []
        self.callbacks = [found for found in (given if isinstance(given, list) else [given]) if not doubt_of(found)]

    @functools.wraps(trainer.fit)
    def fit(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        model = unwrapped(model) if type(model).__name__ == "OptimizedModule" else model
        if is_model(model):
            self.strategy.connect(model)
            model.trainer = self
            self.datamodule = kwargs.get("datamodule") or StandIn(stage.skipped("the data module"), False)
            run_fit_hooks(stage, model, self)
        stage.training_begins(model)

    trainer.__init__, trainer.fit = initialise_quietly, fit
    trainer.from_argparse_args = classmethod(lambda cls, args, **kwargs: cls(**kwargs))
    trainer.add_argparse_args = staticmethod(lambda parser: parser)
    for name in ("validate", "test", "predict", "save_checkpoint"):
        setattr(trainer, name, functools.wraps(getattr(trainer, name))(lambda *args, **kwargs: data(_RESULTS)))
    for name in ("estimated_stepping_batches", "num_training_batches"):
        setattr(trainer, name, Size(Doubt("it depends on the length of the dataset")))


def run_fit_hooks(stage: Stage, model: Any, trainer: Any = None) -> None:
    def call(hook: str, *args: Any) -> None:
        for callback in getattr(trainer, "callbacks", ()):
            freezes = any(base.__name__ == "BaseFinetuning" for base in type(callback).__mro__)
            if stage.is_own_code(method := getattr(callback, hook, None)) or (freezes and method):
                stage.invoke(method, (trainer, model, *args), {})
        if stage.is_own_code(method := getattr(model, hook, None)):
            stage.invoke(method, args, {})

    call("setup", "fit")
    call("configure_model")
    if stage.is_own_code(model.configure_optimizers) or "configure_optimizers" in vars(model):
        optimizers = list(_optimizers(stage.invoke(model.configure_optimizers, (), {})))
        if trainer is not None:
            trainer.optimizers = optimizers
    for hook in ("on_fit_start", "on_train_start", "on_train_epoch_start"):
        call(hook)
    if trainer is not None and stage.is_own_code(model.training_step):
        batch = StandIn(stage.skipped("the dataset"), False)
        # What the step itself changes is toggling.
        stage.training.history.loops.append(STEP)
        stage.invoke(model.training_step, (batch, 0, 0)[: model.training_step.__code__.co_argcount - 1], {})
        stage.training.history.loops.pop()


def _optimizers(configured: Any) -> Any:
    if isinstance(configured, torch.optim.Optimizer):
        yield configured
    elif isinstance(configured, list | tuple | dict):
        for entry in configured.values() if isinstance(configured, dict) else configured:
            yield from _optimizers(entry)
