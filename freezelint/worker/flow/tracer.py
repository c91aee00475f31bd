"""Takes over the calls, branches and loops of a forked rehearsal, and follows each value on its way to the loss."""

import ast
import functools
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any

import torch
from torch import nn

from freezelint.probes.cuts import may_change, running_lines
from freezelint.probes.program import File, Program, peek
from freezelint.probes.snapshot import is_model
from freezelint.probes.steps import StepLog
from freezelint.records.steps import Cut, Steps
from freezelint.worker.flow.flows import INPUT_WITH_GRADIENT, NOTHING, Flow, Flows, carrying, has_flow
from freezelint.worker.flow.forwards import Forwards
from freezelint.worker.flow.library_modules import adapters_by_weight
from freezelint.worker.flow.missed_code import MissedCode, comes_round, leaves_early
from freezelint.worker.flow.operations import after_operation, follow_stand_ins, is_tensor
from freezelint.worker.lists import is_listed
from freezelint.worker.rehearsal import FORWARD, Rehearsal
from freezelint.worker.tolerance.branches import missed_code
from freezelint.worker.tolerance.calls import Call
from freezelint.worker.training.starts import tensors_of
from freezelint.worker.unknowns.doubts import under_construction
from freezelint.worker.unknowns.standin import StandIn, doubt_of

_PASSES_FOR_EACH_SETUP = 4
_MOST_TURNS = 256


class _RehearsedSteps(StepLog):
    rehearsal: Rehearsal

    def cut(self, kind: str, tensors: Any, written: str = "") -> Cut | None:
        """A real run may not take an arm that a guess chose."""
        return None if self.rehearsal.doubts.of_route() else super().cut(kind, tensors, written)


def is_forward_pass(call: Call) -> bool:
    """A call of a module, or of a library's method of one, such as `vae.encode`, on tensors."""
    if call.name == FORWARD:
        return isinstance(call.function if is_model(call.function) else call.owner, nn.Module)
    is_method = type(call.function) is MethodType and isinstance(call.owner, nn.Module)
    if not is_method or hasattr(nn.Module, call.leaf) or is_listed(call.leaf, "runs_no_forward_pass"):
        return False
    return any(map(is_tensor, call.values))


class Tracer:
    def __init__(self, rehearsal: Rehearsal, is_in_trainer: bool) -> None:
        self._rehearsal, self._program, self._history = rehearsal, rehearsal.program, rehearsal.training.history
        self._log = _RehearsedSteps(self._program, self._history, rehearsal.recorder.recording.identities)
        self._log.rehearsal = rehearsal
        self._log.outer_frames = _frames_outside_training(self._program, is_in_trainer)
        self._flows = Flows(self._log, rehearsal.recorder.recording)
        self._forwards = Forwards(rehearsal, self._flows)
        self._missed = MissedCode(self._program, self._flows, rehearsal.training.modules)
        self._passes_left = _PASSES_FOR_EACH_SETUP
        self._setups = len(rehearsal.training.stages.setups)
        self._modes_at_backward = self._history.mode_changes
        self._has_stepped = self.wants_more_data = False
        self._turns: dict[int, tuple[int, int, int]] = {}
        """For each run of a loop: its turns, and the backward passes and called modules at the end of the last."""
        self._forced: set[ast.AST] = set()
        for weight, adapters in adapters_by_weight(rehearsal.training.modules()):
            self._flows.bypasses[id(weight)] = adapters
        follow_stand_ins(self._flows)

    @property
    def is_in_a_module(self) -> bool:
        return self._forwards.depth > 0

    def steps(self) -> Steps:
        training = self._rehearsal.training
        if not self._log.backward_passes:
            return Steps()
        optimized = [tensor for optimizer, _ in training.optimizers for tensor in tensors_of(optimizer)]
        steps = self._log.record(training.modules(), optimized)
        if self._missed.may_set_modes or training.has_unknown_modes:
            steps.modes = []
        return steps

    # Calls.

    def call(self, call: Call, as_usual: Callable[[Call], Any]) -> Any:
        flows, function = self._flows, call.function
        is_own = type(function) is not StandIn and any(map(self._forwards.is_own, (function, type(function).__call__)))
        if is_forward_pass(call) and (call.name == FORWARD or not is_own) and under_construction() is None:
            return self._forward(call)
        if call.name.endswith(("checkpoint.checkpoint", "checkpointing.checkpoint")) and call.args:
            return self._checkpoint(*call.args, **call.kwargs)
        operands = [function if type(function) is StandIn else call.owner, *call.values]
        if not is_own and self._runs_backward(call, operands):
            self.backward(operands)
            return as_usual(call)
        if call.name.endswith("autograd.grad"):
            self._log.may_reach(flows.tensors.items(flows.of(operands).in_doubt.possible))
        elif not is_own and self._is_an_operation(call, operands):
            return self._forwards.result(self._after(call, operands))
        result = as_usual(call)
        # What was really computed from stand-ins, or only handed on, has a flow of its own.
        if type(result) is not StandIn or has_flow(result) or is_listed(call.name, "keeps_stand_ins"):
            return result
        return carrying(result, self._after(call, operands) | self._of_models_given(call))

    def _forward(self, call: Call) -> Any:
        module = call.function if call.owner is None or is_model(call.function) else call.owner
        if not self.is_in_a_module:
            self._begin_pass(module)
        if module is call.function:
            return self._forwards.call(module, call.args, call.kwargs)
        return self._forwards.call_method(call.function, call.args, call.kwargs)

    def _begin_pass(self, module: Any) -> None:
        rehearsal = self._rehearsal
        rehearsal.steps += 1
        rehearsal.training.called(module)
        if self._has_stepped:
            # What was logged and saved after the last step is no part of this one.
            self._flows.forget_escapes()
        self._has_stepped = False

    def _checkpoint(self, function: Any, *args: Any, **options: Any) -> Any:
        is_reentrant = options.pop("use_reentrant", None)
        own = {key: value for key, value in options.items() if not is_listed(key, "option_of_checkpoint")}
        result = self._rehearsal.invoke(function, args, own)
        if (is_reentrant is None or is_reentrant is True) and not self._flows.of(args).needs_gradient:
            return self._forwards.result(self._flows.cut(self._flows.of(result), "checkpoint", "checkpoint"))
        return result

    def _runs_backward(self, call: Call, operands: list[Any]) -> bool:
        """A library's function that gets the loss and an optimizer, as timm's scaler does, is taken to."""
        if call.leaf.endswith("backward"):
            return True
        has_optimizer = any(isinstance(value, torch.optim.Optimizer) for value in call.values)
        return has_optimizer and self._flows.of([*filter(doubt_of, operands)]).live > 0

    def _is_an_operation(self, call: Call, operands: list[Any]) -> bool:
        """On tensors alone, so that nothing but its flow matters."""
        if type(call.function) is StandIn:
            return self._flows.of(call.function) is not NOTHING and not any(map(is_model, call.values))
        if not call.name.startswith("torch.") or (is_listed(call.name, "builds_models") and call.owner is None):
            return False
        # Autograd would lose sight of what a real tensor came from.
        is_cut = (
            is_listed(call.leaf, "detaches") or is_listed(call.leaf, "wraps_a_value") or not torch.is_grad_enabled()
        )
        in_place = call.leaf.endswith("_")
        return is_cut and not in_place and self.is_in_a_module and self._flows.of(operands).live > 0

    def _after(self, call: Call, operands: list[Any]) -> Flow:
        flows = self._flows
        if is_listed(call.leaf, "wraps_a_value") and type(call.function) is not StandIn:
            flow = flows.cut(flows.of(call.values), "rewrap", f"{call.leaf}(...)")
        elif call.name in ("builtins.float", "builtins.int"):
            flow = flows.cut(flows.of(call.values), "detach", f"{call.leaf}(...)")
        else:
            flow = after_operation(flows, call.leaf, operands, f".{call.leaf}()")
        if call.leaf in ("requires_grad_", "Parameter") or call.kwargs.get("requires_grad"):
            flow |= INPUT_WITH_GRADIENT
            if type(call.function) is StandIn and (owner := self._receiver()) is not None:
                carrying(owner, flows.of(owner) | INPUT_WITH_GRADIENT)
        elif flow.needs_gradient and self._is_result_dropped():
            flows.escape(flows.of([value for value in call.values if not isinstance(value, nn.Parameter)], 1))
            flows.escape(flows.of([entry for value in call.values if type(value) is dict for entry in value.values()]))
        return flow

    def _of_models_given(self, call: Call) -> Flow:
        flow = NOTHING
        for model in (value for value in (call.function, call.owner, *call.values) if isinstance(value, nn.Module)):
            flow |= Flow(possible=self._flows.trainable(model)) | INPUT_WITH_GRADIENT
        return flow

    def _statement(self) -> tuple[ast.stmt | None, FrameType | None]:
        frame = next(self._program.frames(), None)
        if frame is None:
            return None, None
        return _statement_at(self._program.files[frame.f_code.co_filename], frame.f_lineno), frame

    def _is_result_dropped(self) -> bool:
        return isinstance(self._statement()[0], ast.Expr)

    def _receiver(self) -> StandIn | None:
        """The `x` of a statement such as `x.requires_grad_()`."""
        statement, frame = self._statement()
        match statement:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))) if frame:
                value = peek(owner, frame)
                return value if type(value) is StandIn else None
        return None

    def backward(self, losses: list[Any]) -> None:
        tensors = [value.get("loss", value) if isinstance(value, dict) else value for value in losses]
        self._flows.backward(self._flows.of(tensors))
        self._has_stepped, self._modes_at_backward = True, self._history.mode_changes
        setups = len(self._rehearsal.training.stages.setups)
        self._passes_left = _PASSES_FOR_EACH_SETUP if setups != self._setups else self._passes_left - 1
        self._setups = setups
        # A schedule takes hundreds of steps, most of which repeat the one before.
        self._forwards.is_following = self._passes_left > 0

    # Branches, loops and failures.

    def branch(self, file: File, place: tuple[int, int], frame: FrameType, taken: bool, is_guess: bool) -> bool:
        """Returns the way to go."""
        branch = file.branches[place]
        if isinstance(branch, ast.If):
            arm, other = (branch.body, branch.orelse) if taken else (branch.orelse, branch.body)
            if is_guess and leaves_early(arm) and not leaves_early(other) and not self._is_last(file, branch):
                taken = not taken
            elif not taken and branch not in self._forced and self._leads_to_validation(branch, frame):
                self._forced.add(branch)
                taken = True
        if branch in self._forced:
            return taken
        if is_guess or may_change(branch.test, file, self._program) or self._asks_about_the_batch(branch, frame):
            self._missed.note(missed_code(file, branch, not taken), file, frame)
        return taken

    def _is_last(self, file: File, branch: ast.If) -> bool:
        return not branch.orelse and getattr(file.parent[branch], "body", [None])[-1] is branch and self.is_in_a_module

    def _leads_to_validation(self, branch: ast.If, frame: FrameType) -> bool:
        return self._has_stepped and comes_round(branch.test, frame) and self._missed.sets_modes(branch.body)

    def _asks_about_the_batch(self, branch: ast.If | ast.IfExp, frame: FrameType) -> bool:
        """`labels is None` has an answer, which another batch may not share."""
        return any(type(peek(node, frame)) is StandIn for node in _variables_in(branch.test))

    def failed(self, file: File, statement: ast.stmt, frame: FrameType, result: StandIn) -> None:
        header = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
        carrying(result, self._missed.note(header, file, frame) | INPUT_WITH_GRADIENT)

    def wants_another_turn(self, run: int) -> bool:
        """Call after each turn of a loop."""
        turns, passes, called = self._turns.get(run, (0, 0, 0))
        self._turns[run] = turns + 1, self._log.backward_passes, len(self._forwards.called)
        self.wants_more_data = False
        if self._log.backward_passes == passes:
            # Over layers, heads or views, and so within one step.
            return turns < _MOST_TURNS and (self.is_in_a_module or called < len(self._forwards.called))
        self._flows.forget_escapes()
        # The next step shows what a validation has left behind, however long the data is.
        self.wants_more_data = not turns and self._history.mode_changes != self._modes_at_backward
        return self.wants_more_data

    def loop_had_no_turn(self, file: File, place: tuple[int, int], frame: FrameType) -> None:
        """Its list may be empty only because the data is missing."""
        self._missed.note([file.statements[place]], file, frame)

    def loop_begins(self, run: int) -> None:
        self._turns[run] = 0, self._log.backward_passes, len(self._forwards.called)


def _frames_outside_training(program: Program, is_in_trainer: bool) -> int:
    lines = running_lines(program)
    if is_in_trainer:
        return len(lines)
    for count, (file, line) in enumerate(reversed(lines)):
        if any(isinstance(statement, ast.For | ast.While) for statement in file.statements_around(line)):
            return count
    return 0


@functools.cache
def _statement_at(file: File, line: int) -> ast.stmt | None:
    return file.statement_at(line)


@functools.cache
def _variables_in(test: ast.expr) -> list[ast.AST]:
    return [node for node in ast.walk(test) if isinstance(node, ast.Name)]
