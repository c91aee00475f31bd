"""TRL's trainers, whose constructors prepare data. They work the same whether or not TRL is installed."""

import functools
from contextlib import suppress
from typing import Any

from freezelint.probes.snapshot import is_model
from freezelint.worker.libraries.transformers import RESULTS, set_up_trainer
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import data


def install(rehearsal: Rehearsal) -> None:
    def make_trainer(function: Any, *args: Any, **kwargs: Any) -> Any:
        trainer: Any = data(RESULTS)
        set_up_trainer(rehearsal, trainer, args, kwargs)
        trainer.train = functools.partial(_train, rehearsal, trainer.model)
        return trainer

    rehearsal.replace_calls("trl.*Trainer", make_trainer)
    rehearsal.replace_calls("trl.*Config", _settings)


def _settings(function: Any, *args: Any, **given: Any) -> Any:
    with suppress(Exception):
        return function(**given)
    settings: Any = data("it depends on the trainer's settings")
    vars(settings).update(given)
    return settings


def _train(rehearsal: Rehearsal, model: Any, *args: Any, **kwargs: Any) -> Any:
    if is_model(model):
        model.train()
    rehearsal.training_begins(model)
    return data(RESULTS)
