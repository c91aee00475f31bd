"""Records what a script does to its models before training begins. All of it is gone by the first step."""

import json
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from freezelint.probes import flags
from freezelint.probes.freezes.requests import FreezeRequests
from freezelint.probes.history import History
from freezelint.probes.imports import after_import
from freezelint.probes.module_flags import ModuleFlags
from freezelint.probes.passes import Passes
from freezelint.probes.patches import Patches
from freezelint.probes.recorder import Recorder
from freezelint.probes.snapshot import is_model
from freezelint.probes.starts import Observer, outermost
from freezelint.run.options import is_small_config
from freezelint.run.values import LiveValues


class _DynamoNotice:
    """Dynamo takes note of `nn.Module`'s methods as it is imported, and must see the real ones."""

    def __init__(self, on_import: Callable[[], None]) -> None:
        self._on_import = on_import

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch._dynamo":
            self._on_import()


class SetupProbes:
    def __init__(self, recorder: Recorder, notes_calls: bool) -> None:
        self._recorder, self._notes_calls, recording = recorder, notes_calls, recorder.recording
        self._program = recording.program
        self._history = History(self._program, recording.trace.state, recording.identities)
        self._patches = self._history.patches
        self.module_flags = ModuleFlags(self._program, recording.trace.state)
        self.freezes = FreezeRequests(recording, self._history)
        self.freezes.abandoned.on_freeze = self._watch_uses
        self._use_hook: Any = None
        self._readers = Patches()
        self.values = LiveValues(recorder)
        self.observer = Observer(recording.identities, self._history)
        self._called: dict[int, weakref.ref[Any]] = {}
        self.before_compiling: Callable[[], None] = lambda: None
        self._hook: Any = None
        self._is_on = self._is_over = self._has_missed_calls = False
        self._notice = _DynamoNotice(self._pause)

    def begin(self) -> None:
        if "torch._dynamo" not in sys.modules:
            self._resume()
        after_import("torch._dynamo", self._avoid_compilation)
        sys.meta_path.insert(0, self._notice)
        self.freezes.install(self._recorder.observe)
        self._watch_reader(json)
        for name in ("yaml", "tomllib", "tomli"):
            after_import(name, self._watch_reader)

    def end(self) -> None:
        self._readers.undo()
        self.freezes.uninstall()
        if self._use_hook:
            self._use_hook.remove()
        self.values.end()
        self._pause()
        self._is_over = True
        if self._notice in sys.meta_path:
            sys.meta_path.remove(self._notice)

    def _pause(self) -> None:
        self._is_on = False
        self._patches.undo()
        if self._hook:
            self._hook.remove()

    def _resume(self) -> None:
        if self._is_on or self._is_over:
            return
        self._is_on = True
        self._history.install()
        self.values.install(self._patches)
        self._patches.wrap(nn.Module, "__setattr__", self._set_attribute)
        self._patches.wrap(nn.Module, "load_state_dict", self._load)
        if self._notes_calls:
            self._hook = nn.modules.module.register_module_forward_pre_hook(self._note_call)

    def _avoid_compilation(self, dynamo: Any) -> None:
        """Compiled code must be traced from torch as it is, or it would be compiled again when the patches go."""

        def call_compiled(call: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
            self._note_call(module)
            self.end()
            return call(module, *args, **kwargs)

        def on_compile(*_: Any) -> None:
            self._has_missed_calls |= not self._is_over
            self.end()
            self.before_compiling()

        flags.install()
        if not self._is_over:
            self._resume()
            dynamo.callback.on_compile_start(on_compile)
            self._readers.wrap(dynamo.eval_frame.OptimizedModule, "__call__", call_compiled)

    def _watch_reader(self, library: Any) -> None:
        """A pattern is located in the config files that the job has read."""

        def load(original: Any, *args: Any, **kwargs: Any) -> Any:
            if args and type(name := getattr(args[0], "name", None)) is str and is_small_config(name):
                self._program.config_files[os.path.realpath(name)] = None
            return original(*args, **kwargs)

        if not self._is_over and hasattr(library, "load"):
            self._readers.wrap(library, "load", load)

    def _watch_uses(self) -> None:
        """Only a job that freezes something pays for this hook."""

        def note_use(module: Any, *_: Any) -> None:
            if not torch.compiler.is_compiling():
                self._recorder.observe(self.freezes.abandoned.note_call, module)

        self._use_hook = self._use_hook or nn.modules.module.register_module_forward_pre_hook(note_use)

    def _note_call(self, module: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self._called[id(module)] = weakref.ref(module)

    def _set_attribute(self, assign: Any, module: Any, name: str, value: Any) -> None:
        if name == "requires_grad":
            self._recorder.observe(self.module_flags.note, module, value)
        assign(module, name, value)

    def _load(self, load: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = load(model, *args, **kwargs)
        given = kwargs.get("state_dict", args[0] if args else None)
        if isinstance(given, Mapping) and not self._program.library_frames():
            self._recorder.observe(self._note_load, model, given, outcome)
        return outcome

    def _note_load(self, model: Any, given: Mapping[str, Any], outcome: Any) -> None:
        # Under FSDP, `state_dict()` would wait for the other ranks.
        own = dict.fromkeys([*outcome.missing_keys, *(given.keys() - set(outcome.unexpected_keys))])
        self._recorder.loads.note(model, given, True, own)

    def models_at_work(self, optimized: list[Any]) -> list[Any]:
        """As a rehearsal chooses them: the framework's model, or else those that were called."""
        if (model := _model_of_framework()) is not None:
            return [model]
        passes = Passes(self._program, self.observer)
        for module in outermost(each for reference in self._called.values() if (each := reference()) is not None):
            passes.note(module)
        called = passes.models()
        return outermost([*called, *optimized]) if self._has_missed_calls or not called else called


def _model_of_framework() -> Any:
    found = None
    frame: Any = sys._getframe(1)
    while frame:
        if frame.f_code.co_name in ("fit", "train") and "self" in frame.f_code.co_varnames:
            trainer = frame.f_locals.get("self")
            packages = {
                base.__module__.partition(".")[0] for base in type(trainer).__mro__ if base.__name__ == "Trainer"
            }
            if packages & {"lightning", "pytorch_lightning"}:
                found = trainer.lightning_module
            elif "transformers" in packages:
                found = trainer.model
        frame = frame.f_back
    return found if is_model(found) else None
