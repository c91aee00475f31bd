"""Follows the first few steps of each stage of a real job: which parts run, and what their gradients reach."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from freezelint.probes.families import Family
from freezelint.probes.imports import after_import
from freezelint.probes.modes import Modes
from freezelint.probes.optimizer_groups import steps_copies
from freezelint.probes.patches import Patches
from freezelint.probes.program import Program
from freezelint.probes.snapshot import walk
from freezelint.records.findings import Diagnostic
from freezelint.records.steps import Steps
from freezelint.run.adapters import AddedAdapters
from freezelint.run.calls import CallLog
from freezelint.run.frames import release_copies_of_variables
from freezelint.run.mode_changes import ModeChanges
from freezelint.run.step_findings import StepFindings
from freezelint.run.step_records import StepRecords
from freezelint.runtime.audit import STEPS_TO_SEE_TOGGLING
from freezelint.runtime.checksum import Comparison, checksum, parts_of
from freezelint.runtime.moves import held_by
from freezelint.runtime.watch import TrainingWatch

_STEPS_TO_FOLLOW = 3
"""More, while an optimizer has not had its turn."""
_FREE_STAGES = 8
"""After these, a stage is followed only if the job has doubled in length, as it may make an optimizer each batch."""
_MOST_LOOKS_A_STEP = 4


class FirstSteps:
    def __init__(self, program: Program, watch: TrainingWatch, attempt: Callable[..., Any]) -> None:
        self._program, self._watch, self._attempt = program, watch, attempt
        self._identities = watch.audit.observer.identities
        self._modes = ModeChanges(program, attempt, lambda: watch.step)
        self._adapters = AddedAdapters(program, self._identities, attempt)
        self.findings = StepFindings(program, watch, self._adapters.places)
        self.on_following: Callable[[], None] = lambda: None
        """Called when `is_following` has changed."""
        self._patches = Patches()
        self._log: CallLog | None = None
        self._hook: Any = None
        self._is_compiled = False
        self._stages = self._began_at = self._thaws = 0
        self._step = self._turns = 0
        self._stepped: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """With the number of its groups."""
        self._reached: set[int] = set()
        """The `id` of each tensor that got a gradient in an earlier stage."""
        self._unheld: dict[int, tuple[Any, Any]] = {}
        """The checksums of the value and of the gradient of each, at the last step."""

    @property
    def is_following(self) -> bool:
        return self._hook is not None

    def install(self) -> None:
        self._adapters.install()
        self._patches.wrap(nn.Module, "train", self._modes.train)
        self._patches.wrap(nn.Module, "compile", self._compile)
        after_import("torch._dynamo", lambda dynamo: self._attempt(self._avoid_compilation, dynamo))

    def _avoid_compilation(self, dynamo: Any) -> None:
        """Compiled code must be traced without the hook, or it would be compiled again when the hook goes."""

        def clear(original: Any) -> None:
            original()
            dynamo.callback.on_compile_start(self._on_compile)

        dynamo.callback.on_compile_start(self._on_compile)
        self._patches.wrap(dynamo.callback.callback_handler, "clear", clear)
        self._patches.wrap(dynamo.eval_frame.OptimizedModule, "__init__", self._compile)

    def _compile(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._on_compile()
        return original(*args, **kwargs)

    def _on_compile(self, *_: Any) -> None:
        self._is_compiled = True
        self._stop_following()

    def _stop_following(self) -> None:
        if self._hook:
            self._hook.remove()
            self._hook = None
            self.on_following()

    def begin_stage(self) -> list[Diagnostic]:
        """There is a new optimizer, or other parts train. Returns what the last stage has left to say."""
        step = self._watch.step
        is_young = self._log is not None and step - self._began_at < 2
        if is_young or (self._stages >= _FREE_STAGES and step < 2 * self._began_at):
            return []
        found = self.end_stage()
        self._stages, self._began_at, self._log = self._stages + 1, step, CallLog(self._program, self._modes)
        if not self._is_compiled:
            self._hook = nn.modules.module.register_module_forward_pre_hook(self._on_call)
            self.on_following()
        return found

    def end_stage(self) -> list[Diagnostic]:
        self._stop_following()
        if self._log:
            self._reached |= self._log.reached
        self._log, self._unheld = None, {}
        return self.findings.release()

    def _on_call(self, module: Any, args: tuple[Any, ...]) -> None:
        if not torch.compiler.is_compiling() and self._log:
            self._attempt(self._log.note_call, module, args)

    def before_backward(self, losses: Any) -> None:
        if self._log and self.is_following:
            self._attempt(self._log.note_backward, losses)

    def after_step(self, optimizer: Any) -> list[Diagnostic]:
        step, found = self._watch.step, []
        self._turns, self._step = self._turns + 1 if step == self._step else 1, step
        if self._stepped.get(optimizer) != len(optimizer.param_groups):
            self._stepped[optimizer] = len(optimizer.param_groups)
            self.findings.note_optimizer(optimizer)
        if self._turns <= _MOST_LOOKS_A_STEP:
            found += self._trains_in_eval(optimizer)
        if self._log:
            self._log.reached.update(id(tensor) for tensor in held_by(optimizer) if tensor.grad is not None)
            loose = self._log.end_step()
            if self._turns == 1:
                found += self._record(self._log, loose)
        if self._thaws != self._watch.thaws:
            self._thaws = self._watch.thaws
            found += self.begin_stage()
        return found

    def _trains_in_eval(self, optimizer: Any) -> list[Diagnostic]:
        if not (uses := self._modes.newly_in_eval(optimizer)):
            return []
        has_gradients = not steps_copies(optimizer)
        held = held_by(optimizer)
        learning = [each for each in held if each.requires_grad and (each.grad is not None or not has_gradients)]
        uses = [use for use in uses if id(use.layer) not in self._watch.inventory.allowed]
        modes = Modes(self._program, self._identities, self._family(), learning)
        return self.findings.of_modes(modes.wrong(uses))

    def _family(self) -> Family:
        called = (module for call in self._log.calls for module in call.modules) if self._log else ()
        modules = {id(part): part for model in self._watch.inventory.models for _, part in walk(model)}
        return Family((modules | {id(module): module for module in called}).values())

    def _record(self, log: CallLog, loose: list[Any]) -> list[Diagnostic]:
        """At each step, since the model may be gone when the script ends."""
        optimizers, allowed = list(self._watch.audit.optimizers), self._watch.inventory.allowed
        held = [tensor for optimizer in optimizers for tensor in held_by(optimizer)]
        to_come = {id(tensor) for each in optimizers if each not in self._stepped for tensor in held_by(each)}
        trained_before = {id(slot.tensor()) for slot in self._watch.idle.had_gradient}
        reached = log.reached | self._reached | to_come | trained_before
        # FSDP leaves a rank with empty shards of some parameters, and those get no gradient.
        reached |= {id(each) for each in held if each.requires_grad and not parts_of(each)}
        unreached = {id(each) for each in held if each.requires_grad} - reached
        family = self._family()
        records = StepRecords(self._program, self._identities, log, family, [t for t in held if id(t) in reached])
        unheld = [each for each in self._unchanged_outsiders(log, family, held, loose) if id(each) not in allowed]
        steps = Steps([], records.cuts(unreached - allowed), records.outsiders(unheld, held))
        steps.modes = records.frozen_with_dropout(unreached)
        self.findings.hold(steps, family, [*held, *unheld])
        release_copies_of_variables()
        length = self._watch.step - self._began_at
        return self.end_stage() if length >= (STEPS_TO_SEE_TOGGLING if to_come else _STEPS_TO_FOLLOW) else []

    def _unchanged_outsiders(self, log: CallLog, family: Family, held: list[Any], loose: list[Any]) -> list[Any]:
        """Outside the models that train, with a new gradient and the last step's value. Others are updated by hand."""
        owners = {id(owner): owner for owner in map(family.owner_of, held) if owner is not None}
        trained, in_optimizers = {id(family.root_of(owner)) for owner in owners.values()}, set(map(id, held))
        others = (module for module in family.modules if id(family.root_of(module)) not in trained)
        tensors = [tensor for module in others for tensor in vars(module)["_parameters"].values()]
        tensors += [tensor for tensor in loose if family.owner_of(tensor) is None]
        suspects = {
            id(tensor): tensor
            for tensor in tensors
            if tensor is not None and tensor.is_leaf and tensor.grad is not None and id(tensor) not in in_optimizers
        }
        before, now = self._unheld, {key: (checksum(each), checksum(each.grad)) for key, each in suspects.items()}
        self._unheld = now
        known = [key for key in now if key in before and now[key][0] is not None]
        moved, renewed = (
            {known[index] for index in Comparison([(before[key][at], now[key][at]) for key in known]).differing()}
            for at in (0, 1)
        )
        return [suspects[key] for key in known if key not in moved and (key in renewed or key in log.reached)]
