"""Lightning's checkpoints, and the hooks in which a project saves for itself."""

from typing import Any

from freezelint.probes.snapshot import is_model
from freezelint.records.state import STEP
from freezelint.worker.rehearsal import Rehearsal

_EACH_EPOCH = ("on_validation_epoch_end", "on_validation_end", "on_train_epoch_end")
_AT_THE_END = ("on_train_end", "on_fit_end")


def save_during_fit(rehearsal: Rehearsal, trainer: Any, has_checkpoints: bool) -> None:
    rehearsal.saves.note_hook_owners([trainer.lightning_module, *trainer.callbacks])
    loops, unknown = rehearsal.training.history.loops, rehearsal.left_out("the forward pass")
    loops.append(STEP)
    _call_if_it_saves(rehearsal, trainer, "on_train_batch_end", unknown, unknown, 0)
    for hook in _EACH_EPOCH:
        _call_if_it_saves(rehearsal, trainer, hook)
    if has_checkpoints:
        save_checkpoint(rehearsal, trainer)
        rehearsal.saves.probe.calls.made_by_trainer.add("ModelCheckpoint")
    loops.pop()
    for hook in _AT_THE_END:
        _call_if_it_saves(rehearsal, trainer, hook)


def _call_if_it_saves(rehearsal: Rehearsal, trainer: Any, hook: str, *args: Any) -> None:
    model = trainer.lightning_module
    for owner in (*trainer.callbacks, model):
        if rehearsal.saves.is_saving_hook(method := getattr(owner, hook, None)):
            rehearsal.invoke(method, args if owner is model else (trainer, model, *args), {})


def save_checkpoint(rehearsal: Rehearsal, trainer: Any) -> None:
    if not is_model(model := trainer.lightning_module):
        return
    rehearsal.saves.begin_listing()
    checkpoint = {"epoch": 0, "global_step": 0, "state_dict": rehearsal.invoke(model.state_dict, (), {})}
    checkpoint.update(callbacks={}, optimizer_states=[], lr_schedulers=[], hyper_parameters={})
    for callback in trainer.callbacks:
        if rehearsal.is_own_code(state_dict := getattr(callback, "state_dict", None)):
            checkpoint["callbacks"][type(callback).__name__] = rehearsal.invoke(state_dict, (), {})
        if rehearsal.is_own_code(hook := getattr(callback, "on_save_checkpoint", None)):
            rehearsal.invoke(hook, (trainer, model, checkpoint), {})
    if rehearsal.is_own_code(model.on_save_checkpoint):
        rehearsal.invoke(model.on_save_checkpoint, (checkpoint,), {})
    rehearsal.saves.note(checkpoint)
