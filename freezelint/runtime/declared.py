"""Opens the frozen models that version 0.1 pickled, which refer to these two classes by this path."""

from collections.abc import Callable
from typing import Any

from freezelint.locations import Location
from freezelint.runtime import locks
from freezelint.runtime.declarations import Declaration

__all__ = ["Declaration", "EvalLock"]


class EvalLock:
    """It stands in the place of its module's `train`. The module is not whole yet while this is unpickled."""

    module: Any
    place: Location
    owner: int
    wanted: bool
    replaced: Callable[[bool], Any] | None

    def __call__(self, mode: bool = True) -> Any:
        self.migrate_lock()
        return self.module.train(mode)

    def migrate_lock(self) -> None:
        locks.install()
        state = vars(self.module)
        del state["train"]
        if self.replaced:
            state["train"] = self.replaced
        state[locks.ATTRIBUTE] = locks.Lock(locks.Freeze(self.place, means_eval_mode=True), self.owner, self.wanted)
