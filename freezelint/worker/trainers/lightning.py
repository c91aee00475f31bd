"""Lightning's `fit` without data: the hooks up to the first step, in Lightning's order, and then any schedule."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from freezelint.records.state import STEP
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.trainers.stages import Hooks, TrainerLoop

_BEFORE_THE_STEP = ("on_train_batch_start", "training_step")
_AFTER_THE_STEP = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_train_batch_end")
_AFTER_AN_EPOCH = (
    "on_validation_start",
    "on_validation_epoch_start",
    "on_validation_epoch_end",
    "on_validation_end",
    "on_train_epoch_end",
)


class Fit:
    """Without a trainer, it is for a module that no script fits."""

    def __init__(self, rehearsal: Rehearsal, model: Any, trainer: Any = None) -> None:
        self._rehearsal, self._model, self._trainer = rehearsal, model, trainer
        self._batch = rehearsal.left_out("the dataset")
        if trainer is not None and rehearsal.is_own_code(model.configure_callbacks):
            rehearsal.invoke(trainer._callback_connector._attach_model_callbacks, (), {})
        self._callbacks = list(getattr(trainer, "callbacks", ()))
        in_training = (*_BEFORE_THE_STEP, *_AFTER_THE_STEP, *_AFTER_AN_EPOCH, "on_train_epoch_start")
        self._hooks = Hooks(rehearsal.program, self._methods(in_training))

    def run(self) -> None:
        self.run_to_first_step()
        with self._rehearsal.flow.following_a_trainer():
            self._start_step(0)
            self._rehearsal.training_begins(self._model)
            self._follow_schedule()
            if self._rehearsal.flow.tracer:
                self._follow_modes()

    def run_to_first_step(self) -> None:
        model = self._model
        self._call("setup", "fit")
        self._call("configure_model")
        if self._rehearsal.is_own_code(model.configure_optimizers) or "configure_optimizers" in vars(model):
            optimizers = list(_optimizers(self._rehearsal.invoke(model.configure_optimizers, (), {})))
            if self._trainer is not None:
                self._trainer.optimizers = optimizers
        self._call("on_fit_start")
        # Since 2.2 Lightning keeps the mode that each module has. Before, it put all of them into training mode.
        if self._trainer is not None and not hasattr(self._trainer.validate_loop, "_module_mode"):
            model.train()
        self._call("on_train_start")
        self._call("on_train_epoch_start")

    def _follow_modes(self) -> None:
        """Lightning puts the modes back after its own validation, but not after a hook that samples from the model."""
        history = self._rehearsal.training.history
        before = history.mode_changes
        self._call("on_train_epoch_end")
        if history.mode_changes != before and self._trainer.max_epochs != 1:
            self._call("on_train_epoch_start")
            self._start_step(0)

    def _follow_schedule(self) -> None:
        by_step = self._hooks.starts_a_stage(self._methods((*_BEFORE_THE_STEP, *_AFTER_THE_STEP)))
        by_epoch = self._hooks.starts_a_stage(self._methods((*_AFTER_AN_EPOCH, "on_train_epoch_start")))
        finetuning = list(filter(_is_finetuning, self._callbacks))
        if not (by_step or by_epoch or finetuning):
            if self._hooks.masking:
                self._end_step(0, 0)
            return
        self._end_step(0, 0)
        # Lightning's own callbacks keep their epochs in attributes, and no code of the project shows them.
        epochs = [value for callback in finetuning for value in vars(callback).values() if type(value) is int]
        loop = TrainerLoop(self._take_step, self._change_epoch, self._trainer.max_epochs, self._trainer.max_steps)
        loop.follow(self._rehearsal.schedules, by_step, epochs)
        self._set_progress(epoch=0, step=0)

    def _take_step(self, step: int, index: int) -> None:
        self._set_progress(step=step)
        self._start_step(index)
        self._rehearsal.training_begins(self._model)
        self._end_step(step, index)

    def _start_step(self, index: int) -> None:
        # What the step itself changes is toggling, unless it lasts.
        loops = self._rehearsal.training.history.loops
        loops.append(STEP)
        tracer = self._rehearsal.flow.tracer
        (self._call if tracer else self._call_schedule)("on_train_batch_start", self._batch, index)
        if self._rehearsal.is_own_code(step := self._model.training_step):
            loss = self._rehearsal.invoke(step, (self._batch, index, 0)[: step.__code__.co_argcount - 1], {})
            if tracer and self._model.automatic_optimization:
                tracer.backward([loss])
        loops.pop()

    def _end_step(self, step: int, index: int) -> None:
        loops, loss = self._rehearsal.training.history.loops, self._rehearsal.left_out("the forward pass")
        loops.append(STEP)
        self._call_schedule("on_before_backward", loss)
        self._call_schedule("on_after_backward")
        for optimizer in self._trainer.optimizers:
            self._call_schedule("on_before_optimizer_step", optimizer)
        self._set_progress(step=step + 1)
        self._call_schedule("on_train_batch_end", loss, self._batch, index)
        loops.pop()

    def _change_epoch(self, epoch: int) -> None:
        self._set_progress(epoch=epoch - 1)
        for hook in _AFTER_AN_EPOCH:
            self._call_schedule(hook)
        self._set_progress(epoch=epoch)
        self._call("on_train_epoch_start")

    def _set_progress(self, epoch: int | None = None, step: int | None = None) -> None:
        """`current_epoch` and `global_step` are read from these."""
        loop = self._trainer.fit_loop
        if epoch is not None:
            loop.epoch_progress.current.processed = loop.epoch_progress.current.completed = epoch
        if step is not None:
            loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
            loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = step

    def _methods(self, hooks: Iterable[str]) -> list[Any]:
        return [getattr(owner, hook, None) for owner in (*self._callbacks, self._model) for hook in hooks]

    def _call_schedule(self, hook: str, *args: Any) -> None:
        for owner in (*self._callbacks, self._model):
            if self._hooks.takes_part(getattr(owner, hook, None)):
                self._call_on(owner, hook, args)

    def _call(self, hook: str, *args: Any) -> None:
        for owner in (*self._callbacks, self._model):
            method = getattr(owner, hook, None)
            if self._rehearsal.is_own_code(method) or (method and _is_finetuning(owner)):
                self._call_on(owner, hook, args)

    def _call_on(self, owner: Any, hook: str, args: tuple[Any, ...]) -> None:
        given = args if owner is self._model else (self._trainer, self._model, *args)
        self._rehearsal.invoke(getattr(owner, hook), given, {})


def _is_finetuning(callback: Any) -> bool:
    return any(base.__name__ == "BaseFinetuning" for base in type(callback).__mro__)


def _optimizers(configured: Any) -> Iterator[Any]:
    if isinstance(configured, torch.optim.Optimizer):
        yield configured
    elif isinstance(configured, list | tuple | dict):
        for entry in configured.values() if isinstance(configured, dict) else configured:
            yield from _optimizers(entry)
