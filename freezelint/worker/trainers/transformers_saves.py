"""The ways in which transformers' `Trainer` saves, without the files of its optimizer and its log."""

import functools
import os
from typing import Any

from freezelint.probes.snapshot import is_model, unwrapped
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import doubt_of

SAVING_METHODS = ("save_model", "_save", "_save_checkpoint")
_EXPORTING = ("PreTrainedModel", "PeftModel")


def patch_saving(rehearsal: Rehearsal, base: Any) -> None:
    def save_checkpoint(self: Any, *args: Any, **kwargs: Any) -> None:
        if getattr(self.args, "deepspeed", None) and getattr(self.args, "save_only_model", False) is not True:
            # DeepSpeed's own checkpoint lies beside the Trainer's, and has all that trains.
            _note_whole_model(rehearsal, self)
        self.save_model(os.path.join(_folder(self, None), f"checkpoint-{self.state.global_step}"), _internal_call=True)

    def save_model(self: Any, output_dir: Any = None, _internal_call: bool = False) -> None:
        if _saves_its_own_way(rehearsal, self):
            _note_whole_model(rehearsal, self)
        else:
            self._save(_folder(self, output_dir))

    def save(self: Any, output_dir: Any = None, state_dict: Any = None) -> None:
        if not is_model(self.model):
            return
        if (exporter := _exporter(self.model)) is not None:
            rehearsal.invoke(exporter.save_pretrained, (_folder(self, output_dir),), {"state_dict": state_dict})
            return
        if state_dict is None:
            rehearsal.saves.begin_listing()
        rehearsal.saves.note(self.model.state_dict() if state_dict is None else state_dict)

    for name, method in zip(SAVING_METHODS, (save_model, save, save_checkpoint), strict=True):
        setattr(base, name, functools.wraps(getattr(base, name))(method))


def save_checkpoint(rehearsal: Rehearsal, trainer: Any) -> bool:
    """As training does from time to time, and at its end. Returns whether the job has checkpoints."""
    strategy = getattr(trainer.args, "save_strategy", "steps")
    if not doubt_of(strategy) and strategy == "no":
        return False
    if _saves_its_own_way(rehearsal, trainer):
        _note_whole_model(rehearsal, trainer)
    else:
        rehearsal.invoke(trainer._save_checkpoint, (trainer.model, None), {})
    return True


def _saves_its_own_way(rehearsal: Rehearsal, trainer: Any) -> bool:
    """Another library's subclass may do anything, such as ask the hub for a model card."""
    methods = (vars(cls).get(name) for cls in type(trainer).__mro__ for name in SAVING_METHODS)
    return any(
        method and not method.__module__.startswith("transformers.") and not rehearsal.is_own_code(method)
        for method in methods
    )


def _note_whole_model(rehearsal: Rehearsal, trainer: Any) -> None:
    rehearsal.saves.begin_listing()
    rehearsal.saves.note(trainer.model)


def _folder(trainer: Any, given: Any) -> Any:
    return given if given is not None else getattr(trainer.args, "output_dir", None) or "trainer_output"


def _exporter(model: Any) -> Any:
    """The model within any wrappers for devices and compilation, if its `save_pretrained` is what the Trainer calls."""
    while model is not None and not any(base.__name__ in _EXPORTING for base in type(model).__mro__):
        model = unwrapped(model)
    return model
