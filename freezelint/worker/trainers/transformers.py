"""`Trainer.train` without data: the optimizer, the callbacks up to the first step, and then any schedule."""

from collections.abc import Iterable
from typing import Any

from freezelint.records.state import STEP
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.trainers.stages import Hooks, TrainerLoop
from freezelint.worker.unknowns.standin import StandIn

_AFTER_THE_STEP = ("on_pre_optimizer_step", "on_optimizer_step")
_OF_A_STEP = ("on_step_begin", *_AFTER_THE_STEP, "on_step_end", "on_log")
_OF_AN_EPOCH = ("on_epoch_begin", "on_epoch_end", "on_evaluate", "on_save")


class Train:
    def __init__(self, rehearsal: Rehearsal, trainer: Any) -> None:
        self._rehearsal, self._trainer, self._state = rehearsal, trainer, trainer.state
        given = [callback for callback in trainer.callbacks if type(callback) is not StandIn]
        self._callbacks = [rehearsal.invoke(each, (), {}) if isinstance(each, type) else each for each in given]
        self._own_step = [getattr(type(trainer), name, None) for name in ("training_step", "compute_loss")]
        self._hooks = Hooks(rehearsal.program, [*self._methods((*_OF_A_STEP, *_OF_AN_EPOCH)), *self._own_step])
        self._epoch = 0

    def run(self) -> None:
        trainer, state = self._trainer, self._state
        epochs, steps = (getattr(trainer.args, name, None) for name in ("num_train_epochs", "max_steps"))
        unknown = self._rehearsal.left_out("the length of the dataset")
        has_step_limit = type(steps) is int and steps > 0
        state.max_steps, state.num_train_epochs = (steps, unknown) if has_step_limit else (unknown, epochs)
        if trainer.optimizer is None and type(trainer.args) is not StandIn:
            self._rehearsal.invoke(trainer.create_optimizer, (), {})
        trainer.model.train()
        for hook in ("on_train_begin", "on_epoch_begin", "on_step_begin"):
            self._call(hook, is_always_called=True)
        self._run_own_step()
        self._rehearsal.training_begins(trainer.model)
        by_step = self._hooks.starts_a_stage([*self._methods(_OF_A_STEP), *self._own_step])
        if by_step or self._hooks.starts_a_stage(self._methods(_OF_AN_EPOCH)):
            self._end_step()
            loop = TrainerLoop(self._take_step, self._change_epoch, None if has_step_limit else epochs, steps)
            loop.follow(self._rehearsal.schedules, by_step)
            state.global_step = state.epoch = 0

    def _take_step(self, step: int, index: int) -> None:
        self._state.global_step = step
        self._call("on_step_begin")
        self._trainer.model.train()
        self._run_own_step()
        self._rehearsal.training_begins(self._trainer.model)
        self._end_step()

    def _run_own_step(self) -> None:
        """A subclass may keep its schedule in the step itself, which runs as far as it can without data."""
        trainer, loops = self._trainer, self._rehearsal.training.history.loops
        for method in filter(self._hooks.takes_part, self._own_step):
            loops.append(STEP)
            self._rehearsal.invoke(method, (trainer, trainer.model, self._rehearsal.left_out("the dataset")), {})
            loops.pop()

    def _end_step(self) -> None:
        for hook in _AFTER_THE_STEP:
            self._call(hook)
        self._state.global_step += 1
        # The epoch is a fraction, which is somewhere short of the next whole number.
        self._state.epoch = self._epoch + 0.01
        self._call("on_step_end")
        self._call("on_log", logs=self._rehearsal.left_out("the logs"))

    def _change_epoch(self, epoch: int) -> None:
        self._epoch, self._state.epoch = epoch, float(epoch)
        self._call("on_epoch_end")
        self._call("on_evaluate", metrics=self._rehearsal.left_out("the evaluation"))
        self._call("on_save")
        self._call("on_epoch_begin", is_always_called=True)

    def _methods(self, hooks: Iterable[str]) -> list[Any]:
        return [getattr(callback, hook, None) for callback in self._callbacks for hook in hooks]

    def _call(self, hook: str, is_always_called: bool = False, **extra: Any) -> None:
        trainer = self._trainer
        given = dict(model=trainer.model, optimizer=trainer.optimizer, lr_scheduler=trainer.lr_scheduler, **extra)
        for method in self._methods([hook]):
            if self._hooks.takes_part(method) or (is_always_called and self._rehearsal.is_own_code(method)):
                self._rehearsal.invoke(method, (trainer.args, self._state, trainer.control), given)
