"""`freezelint.Guard` for Lightning's `Trainer`."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from freezelint.callbacks._base import GuardingCallback

__all__ = ["GuardCallback"]

# Lightning is published under two names, each with a `Callback` of its own.
_NAMES = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules] or [
    "lightning.pytorch" if find_spec("lightning") else "pytorch_lightning"
]
_Callback: Any = type("Callback", tuple(import_module(name).Callback for name in _NAMES), {})


class GuardCallback(GuardingCallback, _Callback):
    """Guards the LightningModule during `fit`. It takes the `allow` and `on_violation` of `Guard`."""

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin(pl_module, trainer.global_step)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._end()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end(exception)
