"""The part of a run that needs torch: finds the job's models and optimizers, and puts them under watch."""

import functools
import gc
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from freezelint.lock import find_lock
from freezelint.probes.facts import callees
from freezelint.probes.imports import after_import
from freezelint.probes.patches import Patches
from freezelint.probes.recorder import Recorder
from freezelint.probes.recording import Certainty, Recording
from freezelint.probes.snapshot import is_model, walk
from freezelint.records.findings import Diagnostic, listed, quoted
from freezelint.records.state import Start, State
from freezelint.run.first_steps import FirstSteps
from freezelint.run.frames import release_copies_of_variables
from freezelint.run.movement import Movement
from freezelint.run.saving import SaveWatch
from freezelint.run.session import RunSession
from freezelint.run.setup import SetupProbes
from freezelint.runtime import declarations, guard, locks, rewrites
from freezelint.runtime.checksum import parts_of
from freezelint.runtime.coverage import could_not_check
from freezelint.runtime.flat_parameters import unflattened
from freezelint.runtime.group_steps import GroupSteps
from freezelint.runtime.hooks import StepHooks
from freezelint.runtime.instances import follow_gc_freeze, live_instances
from freezelint.runtime.moves import held_by
from freezelint.runtime.ranks import Link
from freezelint.runtime.replicas import forget_replicas, note_replica
from freezelint.runtime.watch import TrainingWatch

_FREE_SEARCHES = 8
_SHARE_FOR_SEARCHES = 0.005


class _LiveRecorder(Recorder):
    attempt: Callable[..., Any]

    def observe(self, probe: Callable[..., None], *arguments: Any) -> None:
        self.attempt(probe, *arguments)


class LiveJob:
    def __init__(self, session: RunSession) -> None:
        self._session, self._attempt = session, session.attempt
        self.recording = Recording(session.program, Certainty())
        self.recording.trace = session.trace
        self._recorder = _LiveRecorder(self.recording)
        self._recorder.attempt, self._recorder.enrolled = session.attempt, session.gate.enrolled
        self._has_lock = find_lock(session.folder) is not None
        self._setup = SetupProbes(self._recorder, notes_calls=self._has_lock)
        self.watch = TrainingWatch(session.options.allow, "run", sees_exports=True)
        self._audit = self.watch.audit
        self._audit.observer, self._audit.state = self._setup.observer, session.trace.state
        self._groups = GroupSteps(self.recording, lambda: self.watch.inventory.models)
        self._saves = SaveWatch(
            self.recording, session.attempt, lambda: self.watch.inventory.models, self._audit.optimized
        )
        self._movement = Movement(self.watch.inventory, self.recording.identities)
        self._first_steps = FirstSteps(session.program, self.watch, session.attempt)
        self._first_steps.on_following = self._follow_backward
        self._on_backward, self._in_first_step, self._patches = Patches(), Patches(), Patches()
        self._unreduced: list[Any] | None = None
        self._hooks: StepHooks | None = None
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_started = self._has_ended = self._is_watching = False
        self._is_sound = True
        self._searches, self._next_search = 0, 0.0
        self._judged: tuple[int, int] = (0, 0)

    def install(self) -> None:
        gate = self._session.gate
        self._recorder.install()
        self._session.publish_gate()
        gate.recorder, gate.is_compiling = self._recorder, torch.compiler.is_compiling
        follow_gc_freeze()
        # Beneath the setup probes' wrapper of `train`, so that that one can be taken off again.
        locks.install()
        self._first_steps.install()
        # A compiled step holds its backward pass, so there training begins at the optimizer.
        self._setup.before_compiling = self._before_compiling
        self._setup.begin()
        self._saves.install()
        self._patches.wrap(torch.optim.Optimizer, "__init__", self._make_optimizer)
        # An engine may make its optimizer itself, and must be known by the time that it has.
        after_import("deepspeed.runtime.engine", lambda _: self._attempt(self._hook_steps))
        self._on_backward.wrap(torch.autograd, "backward", self._backward)
        if torch.distributed.is_available():
            self._patches.wrap(torch.distributed, "init_process_group", self._init_process_group)
            self._patches.wrap(nn.parallel.DistributedDataParallel, "__init__", self._wrap_in_ddp)
            self._in_first_step.wrap(torch.distributed, "all_reduce", self._all_reduce)
        declarations.listeners.append(self._on_declaration)
        guard.on_enter.append(self._leave_to_guard)
        guard.on_diagnostic.append(self._session.note_from_guard)

    # What the job calls.

    def _make_optimizer(self, initialise: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        initialise(optimizer, *args, **kwargs)
        self._attempt(self._note_optimizer, optimizer)

    def _backward(self, backward: Any, *args: Any, **kwargs: Any) -> Any:
        is_start = not self._has_started and self._attempt(self._leads_to_training)
        if is_start:
            self._check(self._start)
        self._first_steps.before_backward(args[0] if args else kwargs.get("tensors"))
        result = backward(*args, **kwargs)
        if is_start and not self._audit.optimizers:
            self._check(self._search)
        return result

    def _before_compiling(self) -> None:
        self._on_backward.undo()
        self._groups.before_compiling()

    def _init_process_group(self, initialise: Any, *args: Any, **kwargs: Any) -> Any:
        # Keeping an earlier group's store alive would leave its keys in the way of the new one.
        self._attempt(self._session.peers.disconnect)
        self.watch.forget_ranks()
        forget_replicas()
        result = initialise(*args, **kwargs)
        self._attempt(self._connect)
        return result

    def _wrap_in_ddp(self, initialise: Any, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        # Ranks that disagree would otherwise hang or fail inside DDP, with no word of the reason.
        model = kwargs.get("module", args[0] if args else None)
        if not self._has_started and is_model(model) and kwargs.get("device_mesh") is None:
            self._check(self._compare_ranks, model, kwargs.get("process_group"))
        initialise(wrapper, *args, **kwargs)

    def _all_reduce(self, all_reduce: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        # So would ranks that average their gradients by hand.
        if torch.compiler.is_compiling() or not self._has_started or self.recording.has_trained:
            return all_reduce(tensor, *args, **kwargs)
        if (model := self._attempt(self._take_model_with_gradient, tensor)) is not None:
            self._check(self._compare_ranks, model, kwargs.get("group", args[1] if len(args) > 1 else None))
        return all_reduce(tensor, *args, **kwargs)

    def _before_step(self, optimizer: Any, has_closure: bool) -> None:
        if not self._has_started:
            self._check(self._start)
        self._check(self._prepare_step, optimizer)
        self._attempt(self._saves.before_step, optimizer, lambda: self._session.report([], always=True))
        self._check(self.watch.before_step, optimizer, has_closure)
        if self._is_sound:
            self._attempt(self._movement.before_step, optimizer)

    def _after_step(self, optimizer: Any, has_closure: bool) -> None:
        if not self.recording.has_trained:
            self.recording.has_trained = True
            self._in_first_step.undo()
        self._attempt(self._movement.after_step, optimizer)
        self._check(self.watch.after_step, optimizer, has_closure)
        self._check(self._groups.after_step, optimizer)
        if self._is_sound:
            self._session.report(self._attempt(self._first_steps.after_step, optimizer) or [])

    def _on_declaration(self, event: declarations.Event, tensors: set[int]) -> None:
        if self._is_watching and self._is_sound:
            self._attempt(self.watch.on_declaration, event, tensors)

    def _leave_to_guard(self, models: list[Any]) -> None:
        self.watch.inventory.left_to_others.update(module for model in models for _, module in walk(model))
        self.watch.inventory.is_stale = True

    def _check(self, check: Callable[..., list[Diagnostic] | None], *arguments: Any) -> None:
        if self._is_sound:
            try:
                found = check(*arguments)
            except Exception as fault:
                self._is_sound = False
                self._setup.end()
                self._attempt(self._first_steps.end_stage)
                self._session.note_fault(fault, "the job goes on unguarded")
            else:
                if found:
                    self._session.report(found)
        self._session.stop_if_due()

    # The work behind those calls.

    def _note_optimizer(self, optimizer: Any) -> None:
        self._audit.optimizers[optimizer] = self._session.program.here()
        self._groups.note_optimizer(optimizer, self._audit.optimizers[optimizer])
        decays = (group.get("weight_decay", 0.0) for group in optimizer.param_groups)
        known = self._session.trace.decays
        known += {float(decay) if isinstance(decay, int | float) else 1.0 for decay in decays} - set(known)
        self._hook_steps()
        if self._is_sound:
            self._session.report(self._first_steps.begin_stage())

    def _follow_backward(self) -> None:
        if self._first_steps.is_following:
            if not self._on_backward.are_in_place:
                self._on_backward.wrap(torch.autograd, "backward", self._backward)
        elif self._has_started:
            self._on_backward.undo()

    def _hook_steps(self) -> None:
        if self._hooks is None:
            self._hooks = StepHooks(self._before_step, self._after_step)
            nn.modules.module.register_module_module_registration_hook(self._on_new_part)

    def _on_new_part(self, owner: Any, name: str, part: Any) -> None:
        old = None if torch.compiler.is_compiling() else vars(owner).get("_modules")
        if type(old) is dict and is_model(old.get(name)) and is_model(part):
            self._attempt(self._note_replacement, name, old[name], part)

    def _note_replacement(self, name: str, old: Any, new: Any) -> None:
        """A head that is replaced after its optimizer was made stays in that optimizer."""
        observer, place = self._setup.observer, self._session.program.here()
        gone = set(map(id, old.parameters())) - set(map(id, new.parameters()))
        if place and gone and not gone.isdisjoint(self._audit.optimized()):
            added = observer.note_replacement(self._session.trace.state, place, name, old, new)
            observer.added.update(dict.fromkeys(added, (place, "")))
            self.watch.inventory.is_stale = True

    def _leads_to_training(self) -> bool:
        """Before any optimizer exists, a backward pass measures something, unless the project updates by hand."""
        if self._audit.optimizers:
            return True
        calls = (chain for file in self._session.program.files.values() for chain in callees(file))
        is_optimized = any(file.imports("optim") for file in self._session.program.files_with("optim"))
        return not is_optimized and not any(chain[-1] == "step" or "optim" in chain[1:] for chain in calls)

    def _connect(self) -> None:
        if Link.is_possible() and not self._session.peers.is_connected:
            link = Link("report")
            self._session.peers.connect(link.store, link.rank)

    def _take_model_with_gradient(self, gradient: Any) -> Any:
        """The model that this is a gradient of, the first time that it is asked for."""
        if self._unreduced is None:
            self._unreduced = [weakref.ref(root) for root in _roots(_live_modules())]
        addresses = {part.data_ptr() for part in parts_of(gradient)}
        for reference in self._unreduced:
            if (model := reference()) is None:
                continue
            gradients = (tensor.grad for tensor in model.parameters() if tensor.grad is not None)
            if any(part.data_ptr() in addresses for each in gradients for part in parts_of(each)):
                self._unreduced.remove(reference)
                return model
        return None

    def _compare_ranks(self, model: Any, group: Any) -> list[Diagnostic]:
        if not Link.is_possible():
            return []
        note_replica(model, group)
        self._connect()
        watch = TrainingWatch(self._session.options.allow, "wrap")
        watch.audit.observer, watch.audit.state = self._audit.observer, self._audit.state
        return watch.compare_ranks([model])

    def _start(self) -> list[Diagnostic]:
        """Training begins: the sites are settled and the lock is compared, before any weight changes."""
        self._has_started = True
        self._follow_backward()
        self._setup.end()
        self._connect()
        self._hook_steps()
        self._groups.begin(self._attempt)
        found = self._settle(has_begun=True)
        self._session.report(found, always=True)
        release_copies_of_variables()
        return []

    def _settle(self, has_begun: bool) -> list[Diagnostic]:
        modules = _live_modules()
        roots = _roots(modules)
        held = self._audit.optimized()
        optimized = [root for root in roots if not held.isdisjoint(map(id, root.parameters()))]
        self._attempt(self._setup.module_flags.conclude)
        self._attempt(self._setup.freezes.options.note_misread)
        self._attempt(self._setup.values.verify, modules)
        for module in modules:
            self._recorder.deferred.built(module)
        self._recorder.deferred.conclude(optimized or roots)
        self._judged = self._progress()
        models = self._setup.models_at_work(optimized) if has_begun else []
        if not models:
            return []
        observer = self._setup.observer
        states = [observer.model(model) for model in models]
        optimizers = [observer.optimizer(each, place, states) for each, place in self._audit.optimizers.items()]
        start = Start(self._session.program.here(), states, optimizers)
        # With several optimizers, what looks like an undone freeze may be a GAN's turn.
        if len(optimizers) < 2:
            self._attempt(self._setup.freezes.note_start, start)
            self._session.trace.state.starts.append(start)
        if not self._has_lock:
            return []
        from freezelint.lock.live import differences

        _, start = unflattened(State(), start, models, observer.identities)
        return differences(self._session.options.script, self._session.options.arguments, start)

    def _progress(self) -> tuple[int, int]:
        return self.recording.progress, len(self.recording.trace.paths)

    def _prepare_step(self, optimizer: Any) -> list[Diagnostic]:
        gate, found = self._session.gate, []
        if gate.used:
            gate.end_step(self.watch.step)
            if self._judged != self._progress():
                self._judged = self._progress()
                self._session.report([], always=True)
        if optimizer not in self._stepped:
            self._stepped.add(optimizer)
            known = self.watch.inventory.by_tensor
            is_news = any(isinstance(each, nn.Parameter) and id(each) not in known for each in held_by(optimizer))
            if not self._is_watching or (is_news and time.monotonic() >= self._next_search):
                found = self._search()
        return found

    def _search(self) -> list[Diagnostic]:
        """Finds the models in memory. A job that makes an optimizer for each batch gets few such searches."""
        began = time.monotonic()
        if self._is_watching:
            gc.collect()  # Or the remains of the last model would be taken for models.
        else:
            rewrites.listen(functools.partial(self._attempt, self.watch.on_rewrite))
        found = self.watch.begin(_roots(_live_modules()))
        self._is_watching = self._audit.knows_all_optimizers = True
        self._searches += 1
        if self._searches >= _FREE_SEARCHES:
            self._next_search = began + (time.monotonic() - began) / _SHARE_FOR_SEARCHES
        return found

    def finish(self, error: BaseException | None, has_stopped: bool) -> list[Diagnostic]:
        """`error` is what ended the script, if it failed."""
        if self._hooks:
            self._hooks.remove()
        self._session.report(self._attempt(self._first_steps.end_stage) or [])
        self._session.withdraw(self._attempt(self._first_steps.findings.disproved) or [])
        self._on_backward.undo()
        self._in_first_step.undo()
        self._setup.end()
        self._has_ended = bool(self.watch.step)
        self._attempt(self._movement.finish)
        if not self._is_sound or has_stopped:
            return []
        self._attempt(self._saves.finish, error is None)
        if not self._has_started:
            self._settle(has_begun=False)
        if error is None:
            return [*self.watch.finish(), *self._groups.finish()] if self._is_watching else []
        if not guard.is_missing_gradient(error):
            return []
        self.watch.inventory.set_models(_roots(_live_modules()))
        return self.watch.after_failure()

    def account(self) -> dict[str, Any]:
        return {
            "steps": self.watch.step,
            "frozen_tensors": self.watch.coverage.guarded,
            "unguarded": self._shortfalls(),
            "account": self._account_of_tensors() if self._has_ended else None,
        }

    def _account_of_tensors(self) -> dict[str, Any]:
        saves = [save for save in self._session.trace.state.saving.saves if save.tensors or save.doubt]
        places = dict.fromkeys(map(self._session.place_of, (save.place for save in saves if save.stack)))
        saved = {identity for save in saves for identity in save.tensors}
        account = self._movement.account(saved)
        if any(save.doubt for save in saves) and account["unsaved"]["tensors"]:
            account["unsaved"] = None
        return {**account, "saves": [{"path": path, "line": line} for path, line in places]}

    def _shortfalls(self) -> list[str]:
        """What the guard did not do, though steps ran."""
        if not self._is_sound:
            return [f"guarding ended at step {self.watch.step} after an internal error"]
        if self.watch.step and not self.watch.coverage.has_found_a_model:
            return ["no model was found, so nothing was guarded"]
        if self.watch.step and self.watch.coverage.unchecked:
            return [could_not_check(self.watch.coverage.unchecked)]
        return []

    def remarks(self) -> list[str]:
        unused = [each for each in self._session.options.allow if each not in self.watch.inventory.used_allowances]
        if unused and self._is_watching:
            return [f"--allow {listed([quoted(each) for each in unused])} matched nothing"]
        return []


def _live_modules() -> list[Any]:
    return [module for module in live_instances(nn.Module) if "_modules" in vars(module)]


def _roots(modules: list[Any]) -> list[Any]:
    """The largest first, so that a part which two of them share gets the name that its model gives it."""
    inner = {id(child) for module in modules for _, child in vars(module)["_modules"].items()}
    roots = [module for module in modules if id(module) not in inner]
    # A layer that keeps its own model as a child leaves that model with a parent.
    reached = {id(part) for root in roots for _, part in walk(root)}
    for module in modules:
        if id(module) not in reached:
            roots.append(module)
            reached.update(id(part) for _, part in walk(module))
    sizes = {id(root): sum(1 for _ in nn.Module.named_parameters(root)) for root in roots}
    return sorted((root for root in roots if sizes[id(root)]), key=lambda root: -sizes[id(root)])
