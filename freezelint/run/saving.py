"""Watches a real job's saves. It passes each one on as it is, and reads no value."""

import ast
import sys
import weakref
from collections.abc import Callable, Collection, Iterable
from types import ModuleType
from typing import Any

import torch

from freezelint.files.syntax_tree import name_of
from freezelint.probes.imports import after_import
from freezelint.probes.kept_states import keeping_lines
from freezelint.probes.patches import Patches
from freezelint.probes.program import called_name
from freezelint.probes.recording import Recording
from freezelint.probes.saves import Saves
from freezelint.records.saves import KeptState
from freezelint.run.foreseen_saves import foreseen_saves
from freezelint.run.frames import release_copies_of_variables
from freezelint.runtime.moves import held_by

_UNWATCHED = ("dump", "savez", "savez_compressed", "savetxt", "export", "async_save", "numpy", "tolist")
_UNWATCHED_PACKAGES = ("np", "numpy", "jit", "dcp", "dist_cp", "checkpoint")
"""Their `save` does not go by way of torch's or safetensors'."""
_MOST_IDLE_SAVES = 200
"""A line that has written so many files without a parameter writes data, and is no longer looked at."""


class SaveWatch:
    def __init__(
        self,
        recording: Recording,
        attempt: Callable[..., Any],
        models: Callable[[], Iterable[Any]],
        optimized: Callable[[], Collection[int]],
    ) -> None:
        self._recording, self._program, self._attempt = recording, recording.program, attempt
        self._saving = recording.trace.state.saving
        self._probe = Saves(recording, models, optimized)
        self._patches = Patches()
        self._save_file: Any = None
        self._judged = (0, 0)
        self._has_looked_ahead = False
        self._idle: dict[Any, int] = {}
        self._pending: list[tuple[KeptState, set[int], weakref.ref[Any]]] = []

    def install(self) -> None:
        self._patches.wrap(torch, "save", self._save)
        # A pickle finds the function under its own module.
        self._patches.put(torch.serialization, "save", torch.save)
        after_import("safetensors.torch", self._watch_safetensors)

    def _watch_safetensors(self, module: Any) -> None:
        # If its import is what brings in torch, it is still empty.
        if self._save_file is None and hasattr(module, "save_file"):
            self._save_file = module.save_file
            self._patches.wrap(module, "save_file", self._save)
            self._patches.wrap(module, "save", self._save)

    def _watch_early_imports(self) -> None:
        """Of `save_file`, by the modules that got it before it was wrapped."""
        safetensors: Any = sys.modules.get("safetensors.torch")
        self._watch_safetensors(safetensors)
        for module in list(sys.modules.values()) if self._save_file else ():
            for name in ("save_file", "safe_save_file"):
                if (
                    issubclass(type(module), ModuleType)
                    and object.__getattribute__(module, "__dict__").get(name) is self._save_file
                ):
                    self._patches.put(module, name, safetensors.save_file)

    def _save(self, save: Any, *args: Any, **kwargs: Any) -> Any:
        saved = args[0] if args else kwargs.get("obj", kwargs.get("tensors"))
        self._attempt(self._note, saved)
        return save(*args, **kwargs)

    def _note(self, saved: Any) -> None:
        frames, place = self._program.library_frames(), self._program.here()
        # A tensor's storage is pickled by way of `torch.save`.
        if any(frame.f_code.co_name == "__reduce__" for frame in frames[:1]):
            return
        if not self._probe.has_begun or self._idle.get(place, 0) > _MOST_IDLE_SAVES:
            self._probe.note_call()
            return
        owners = [frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "save_pretrained"]
        self._probe.note(saved, by_peft=any(hasattr(owner, "peft_config") for owner in owners))
        release_copies_of_variables()
        if not any(save.place == place and save.tensors for save in self._saving.saves):
            self._idle[place] = self._idle.get(place, 0) + 1
        for frame in frames:
            if frame.f_globals.get("__name__", "").endswith(".trainer") and frame.f_code.co_name.startswith("save_"):
                self._probe.calls.made_by_trainer.update((frame.f_code.co_name, "ModelCheckpoint"))

    def _state_dict(self, state_dict: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        state = state_dict(model, *args, **kwargs)
        if not args and kwargs.get("destination") is None:
            self._attempt(self._note_kept, model, state)
        return state

    def _note_kept(self, model: Any, state: Any) -> None:
        if (kept := self._probe.kept_here()) and all(kept != other for other, *_ in self._pending):
            self._pending.append((kept, self._probe.live_parameters(model, state), weakref.ref(model)))

    def before_step(self, optimizer: Any, judge: Callable[[], None]) -> None:
        """Calls `judge` when there is something new. A checkpoint of several files is whole by now."""
        if not self._probe.has_begun:
            self._probe.training_begins()
            self._probe.note_variables()
            self._watch_early_imports()
            files = list(self._program.files.values())
            if any(keeping_lines(file) for file in files if "state_dict" in file.source.text):
                self._patches.wrap(torch.nn.Module, "state_dict", self._state_dict)
        pending, self._pending = self._pending, []
        for kept, tensors, model in pending:
            # The tensors of a model that has been freed may have left their `id` to others.
            if model() is not None and not tensors.isdisjoint(map(id, held_by(optimizer))):
                self._saving.kept.append(kept)
        progress = len(self._probe.calls.made) * bool(self._saving.saves), len(self._saving.kept)
        if progress != self._judged:
            self._judged = progress
            self._saving.is_complete = next(self._probe.calls.outstanding(), None) is None
            if self._saving.is_complete or pending:
                judge()
        if self._recording.has_trained and not self._has_looked_ahead:
            self._look_ahead(judge)

    def _look_ahead(self, judge: Callable[[], None]) -> None:
        """Has the saves that are still to come judged once, as soon as a finding can no longer stop the job."""
        self._has_looked_ahead = True
        calls = list(self._probe.calls.outstanding())
        if self._saving.saves or not calls:
            return
        try:
            for place, saved, by_peft in foreseen_saves(self._program, calls):
                self._probe.record([place], saved, by_peft)
            self._saving.is_complete = True
            if self._saving.saves:
                judge()
        finally:
            self._saving.saves, self._saving.is_complete = [], False

    def finish(self, has_succeeded: bool) -> None:
        """A job that has come to its end has made all its saves, though perhaps some by a way that is not watched."""
        if has_succeeded and self._saving.saves:
            self._saving.is_complete = not any(_is_unwatched(call) for _, call in self._probe.calls.outstanding())


def _is_unwatched(call: ast.Call) -> bool:
    return called_name(call) in _UNWATCHED or name_of(getattr(call.func, "value", None)) in _UNWATCHED_PACKAGES
