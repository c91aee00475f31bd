"""TRL's trainers, whose constructors prepare data. They work the same whether or not TRL is installed."""

import functools
from contextlib import suppress
from typing import Any

from freezelint.probes.snapshot import is_model
from freezelint.worker.libraries.transformers import RESULTS, set_up_trainer
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import data


def install(stage: Stage) -> None:
    def make_trainer(function: Any, *args: Any, **kwargs: Any) -> Any:
        trainer: Any = data(RESULTS)
        set_up_trainer(stage, trainer, args, kwargs)
        trainer.train = functools.partial(_train, stage, trainer.model)
        return trainer

    stage.replace_calls("trl.*Trainer", make_trainer)
    stage.replace_calls("trl.*Config", _settings)


def _settings(function: Any, *args: Any, **given: Any) -> Any:
    with suppress(Exception):
        return function(**given)
    settings: Any = data("it depends on the trainer's settings")
    vars(settings).update(given)
    return settings


def _train(stage: Stage, model: Any, *args: Any, **kwargs: Any) -> Any:
    if is_model(model):
        model.train()
    stage.training_begins(model)
    return data(RESULTS)
