"""`freezelint.Guard` for the Hugging Face `Trainer`."""

from typing import Any

from transformers import TrainerCallback

from freezelint.callbacks._base import GuardingCallback

__all__ = ["GuardCallback"]


class GuardCallback(GuardingCallback, TrainerCallback):
    """Guards the model during `train`. It takes the `allow` and `on_violation` of `Guard`."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin(kwargs["model"], state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end()
