"""Follows each request for a freeze to the start of training, in a rehearsal or a real job."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.freezes.abandoned import AbandonedFreezes
from freezelint.probes.freezes.options import FreezeOptions
from freezelint.probes.history import History
from freezelint.probes.imports import after_import
from freezelint.probes.patches import Patches
from freezelint.probes.program import locals_of
from freezelint.probes.recording import Recording
from freezelint.records.freezes import IgnoredSetting
from freezelint.records.state import Start


class FreezeRequests:
    def __init__(self, recording: Recording, history: History) -> None:
        self._recording, self._history = recording, history
        self.abandoned, self.options = AbandonedFreezes(recording), FreezeOptions(recording)
        self._made_at: dict[int, Location] = {}
        """By the `id` of each of Lightning's callbacks for fine-tuning."""
        self._patches, self._is_over = Patches(), False

    def install(self, observe: Callable[..., Any]) -> None:
        """`observe` runs a probe, and deals with a fault in it."""
        self._observe = observe
        self._history.on_change = functools.partial(observe, self.abandoned.note_change)
        self._patches.wrap(argparse.ArgumentParser, "_get_value", self._convert)
        for package in ("lightning.pytorch", "pytorch_lightning"):
            after_import(f"{package}.callbacks.finetuning", self._watch_finetuning)

    def uninstall(self) -> None:
        self._is_over = True
        self._patches.undo()

    def note_start(self, start: Start) -> None:
        """Call before the start is recorded."""
        if start.has_begun and not self._recording.trace.state.starts:
            self.abandoned.note_start(start)
            self.options.note_start(start)

    def _convert(self, convert: Any, parser: Any, action: Any, word: Any) -> Any:
        self._observe(self.options.note_conversion, action, word)
        return convert(parser, action, word)

    def _watch_finetuning(self, module: Any) -> None:
        if not self._is_over:
            self._patches.wrap(module.BaseFinetuning, "__init__", self._make_callback)
            self._patches.wrap(module.BaseFinetuning, "setup", self._set_up_callback)

    def _make_callback(self, initialise: Any, callback: Any) -> None:
        initialise(callback)
        for frame in self._recording.program.frames():
            if locals_of(frame).get("self") is not callback:
                self._made_at[id(callback)] = Location.of_line(frame.f_code.co_filename, frame.f_lineno)
                break

    def _set_up_callback(self, set_up: Any, callback: Any, trainer: Any, pl_module: Any, *args: Any, **kw: Any) -> Any:
        before = {identity: len(changes) for identity, changes in self._history.changes.items()}
        result = set_up(callback, trainer, pl_module, *args, **kw)
        if vars(callback).get("train_bn") is False and id(callback) in self._made_at:
            self._observe(self._note_thawed_norms, callback, pl_module, before)
        return result

    def _note_thawed_norms(self, callback: Any, model: Any, before: dict[int, int]) -> None:
        """Lightning's `freeze` makes batch norm trainable, unless the callback hands its own `train_bn` on."""
        norms = (module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm))
        trainable = (tensor for norm in norms for tensor in norm.parameters() if tensor.requires_grad)
        identities = map(self._recording.identities.of, trainable)
        thawed = [each for each in identities if len(self._history.changes.get(each, ())) > before.get(each, 0)]
        if thawed:
            found = IgnoredSetting(type(callback).__name__, self._made_at[id(callback)], thawed)
            self._recording.trace.state.freezes.ignored_settings.append(found)
