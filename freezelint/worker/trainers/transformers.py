"""`Trainer.train` without data: the optimizer, the callbacks up to the first step, and then any schedule."""

import importlib.util
import inspect
from collections.abc import Iterable
from typing import Any

from freezelint.records.state import STEP
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.trainers.stages import Hooks, TrainerLoop
from freezelint.worker.trainers.transformers_saves import save_checkpoint
from freezelint.worker.unknowns.standin import UNKNOWN_KEYWORDS, StandIn

_AFTER_THE_STEP = ("on_pre_optimizer_step", "on_optimizer_step")
_OF_A_STEP = ("on_step_begin", *_AFTER_THE_STEP, "on_step_end", "on_log")
_OF_AN_EPOCH = ("on_epoch_begin", "on_epoch_end", "on_evaluate", "on_save")
_OTHER_ADAMW = {
    ("adamw_bnb_8bit", "adamw_8bit", "paged_adamw_8bit", "paged_adamw_32bit"): "bitsandbytes",
    ("adamw_torch_4bit", "adamw_torch_8bit"): "torchao",
    ("adamw_apex_fused",): "apex",
}


class Train:
    def __init__(self, rehearsal: Rehearsal, trainer: Any) -> None:
        self._rehearsal, self._trainer, self._state = rehearsal, trainer, trainer.state
        given = [callback for callback in trainer.callbacks if type(callback) is not StandIn]
        self._callbacks = [rehearsal.invoke(each, (), {}) if isinstance(each, type) else each for each in given]
        self._own_step = [getattr(trainer, name) for name in ("training_step", "compute_loss")]
        self._hooks = Hooks(rehearsal.program, [*self._methods((*_OF_A_STEP, *_OF_AN_EPOCH)), *self._own_step])
        self._epoch = 0

    def run(self) -> None:
        trainer, state = self._trainer, self._state
        epochs, steps = (getattr(trainer.args, name, None) for name in ("num_train_epochs", "max_steps"))
        unknown = self._rehearsal.left_out("the length of the dataset")
        has_step_limit = type(steps) is int and steps > 0
        state.max_steps, state.num_train_epochs = (steps, unknown) if has_step_limit else (unknown, epochs)
        if trainer.optimizer is None and type(trainer.args) is not StandIn:
            self._create_optimizer()
        trainer.model.train()
        for hook in ("on_train_begin", "on_epoch_begin", "on_step_begin"):
            self._call(hook, is_always_called=True)
        with self._rehearsal.flow.following_a_trainer():
            self._run_own_step()
            self._rehearsal.training_begins(trainer.model)
            self._follow_schedule(None if has_step_limit else epochs, steps)
        self._save()

    def _create_optimizer(self) -> None:
        """An AdamW of another package, which may not be installed, gets the same groups as torch's."""
        settings = self._trainer.args
        chosen = getattr(settings, "optim", None)
        name = getattr(chosen, "value", chosen)
        package = next((package for names, package in _OTHER_ADAMW.items() if name in names), None)
        if package and importlib.util.find_spec(package) is None:
            settings.optim = "adamw_torch"
        self._rehearsal.invoke(self._trainer.create_optimizer, (), {})
        if package:
            settings.optim = chosen

    def _follow_schedule(self, epochs: Any, steps: Any) -> None:
        if self._hooks.masking:
            self._call("on_pre_optimizer_step")
        by_step = self._hooks.starts_a_stage([*self._methods(_OF_A_STEP), *self._own_step])
        if by_step or self._hooks.starts_a_stage(self._methods(_OF_AN_EPOCH)):
            self._end_step()
            loop = TrainerLoop(self._take_step, self._change_epoch, epochs, steps)
            loop.follow(self._rehearsal.schedules, by_step)
            self._state.global_step = self._state.epoch = 0

    def _save(self) -> None:
        """The checkpoints, and the hooks in which the project saves."""
        rehearsal, trainer = self._rehearsal, self._trainer
        rehearsal.saves.note_hook_owners([trainer, *self._callbacks])
        loops = rehearsal.training.history.loops
        loops.append(STEP)
        self._call_if_it_saves("on_step_end")
        self._call_if_it_saves("on_epoch_end")
        self._call_if_it_saves("on_evaluate", metrics=rehearsal.left_out("the evaluation"))
        if save_checkpoint(rehearsal, trainer):
            self._call_if_it_saves("on_save")
        loops.pop()
        self._call_if_it_saves("on_train_end")

    def _call_if_it_saves(self, hook: str, **extra: Any) -> None:
        trainer = self._trainer
        given = dict(model=trainer.model, optimizer=trainer.optimizer, lr_scheduler=trainer.lr_scheduler, **extra)
        for method in filter(self._rehearsal.saves.is_saving_hook, self._methods([hook])):
            if not self._hooks.takes_part(method):
                self._rehearsal.invoke(method, (trainer.args, self._state, trainer.control), given)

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
        # Where gradients are followed, the whole step runs.
        for method in (
            self._own_step[:1] if self._rehearsal.flow.tracer else filter(self._hooks.takes_part, self._own_step)
        ):
            loops.append(STEP)
            _call_with_batch(self._rehearsal, method, trainer.model, self._rehearsal.left_out("the dataset"))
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


def _call_with_batch(rehearsal: Rehearsal, method: Any, model: Any, inputs: Any) -> Any:
    """An override that was written for an older transformers does not take the size of the batch."""
    takes_size = "num_items_in_batch" in inspect.signature(method).parameters
    return rehearsal.invoke(method, (model, inputs), {"num_items_in_batch": None} if takes_size else {})


def training_step(rehearsal: Rehearsal, method: Any, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
    """In place of the library's own, also for a subclass that calls it."""
    if not rehearsal.flow.tracer:
        return rehearsal.left_out("the forward pass")
    model.train()
    loss = _call_with_batch(rehearsal, method.__self__.compute_loss, model, inputs)
    rehearsal.flow.tracer.backward([loss])
    return loss


def compute_loss(rehearsal: Rehearsal, method: Any, model: Any, inputs: Any, *others: Any, **options: Any) -> Any:
    if not rehearsal.flow.tracer:
        return rehearsal.left_out("the forward pass")
    batch = inputs if type(inputs) is dict else {UNKNOWN_KEYWORDS: inputs}
    outputs = rehearsal.invoke(model, (), batch)
    loss = outputs.get("loss", outputs) if isinstance(outputs, dict) else outputs
    return (loss, outputs) if options.get("return_outputs", others[0] if others else False) is True else loss
