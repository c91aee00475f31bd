"""Code that did not run may have led to the loss by another way, so whatever it uses may get a gradient."""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch import nn

from freezelint.probes.cuts import stops_gradients
from freezelint.probes.program import File, Program, called_name, peek
from freezelint.probes.snapshot import is_model, walk
from freezelint.probes.static_effects import sets_modes, with_callees
from freezelint.worker.flow.flows import Flow, Flows
from freezelint.worker.lists import is_listed
from freezelint.worker.training.stage_code import function_of

_LEAVING = (ast.Return, ast.Continue, ast.Break, ast.Raise)


class MissedCode:
    def __init__(self, program: Program, flows: Flows, modules: Callable[[], list[Any]]) -> None:
        self._program, self._flows, self._modules = program, flows, modules
        self._reach = cache(self._with_callees)
        self.may_set_modes = False

    def note(self, code: list[Any], file: File, frame: FrameType) -> Flow:
        """Returns what a value that it would have computed may depend on."""
        nodes, names, has_backward, has_modes = self._reach(tuple(code))
        self.may_set_modes |= has_modes
        if has_backward:
            self._flows.log.may_reach(each for module in self._modules() for each in module.parameters(False))
        flow = Flow()
        for node in nodes if torch.is_grad_enabled() else ():
            around = file.parent.get(node)
            if isinstance(around, ast.Attribute) and is_listed(around.attr, "describes_a_tensor"):
                continue
            value = peek(node, frame)
            if not is_model(value):
                flow |= self._flows.of(value)
            elif isinstance(value, nn.Module) and (parts := _parts_used(value, around, names, file)):
                used = self._flows.tensors.bits(
                    each for part in parts for each in part.parameters() if each.requires_grad
                )
                flow |= Flow(used & ~self._never_with_gradients(value))
        self._flows.escape(flow)
        return flow.in_doubt

    def _never_with_gradients(self, module: Any) -> int:
        """The tensors of the parts whose whole `forward` runs under `no_grad`."""
        tensors = 0
        for _, part in walk(module):
            if _runs_without_gradients(getattr(type(part), "forward", None), self._program):
                tensors |= self._flows.trainable(part)
        return tensors

    def sets_modes(self, code: list[Any]) -> bool:
        return self._reach(tuple(code))[3]

    def _with_callees(self, code: tuple[Any, ...]) -> tuple[list[ast.expr], set[str], bool, bool]:
        """Its variables, the attributes that it and its callees use, and whether they run backward or set modes."""
        own = [node for each in code for node in ast.walk(each)]
        nodes = with_callees(own, self._program)
        cut_off = {inner for node in filter(stops_gradients, nodes) for inner in ast.walk(node)}
        variables = (node for node in own if isinstance(node, ast.Name | ast.Attribute) and node not in cut_off)
        read = [node for node in variables if isinstance(node.ctx, ast.Load)]
        names = {node.attr for node in nodes if isinstance(node, ast.Attribute) and node not in cut_off}
        has_backward = any(called_name(node).endswith("backward") for node in nodes if isinstance(node, ast.Call))
        return list(read), names, has_backward, sets_modes(nodes)


@cache
def _runs_without_gradients(forward: Any, program: Program) -> bool:
    code = getattr(inspect.unwrap(forward), "__code__", None)
    if code is None or code.co_filename not in program.files:
        return False
    function = function_of(program.files[code.co_filename], code.co_name, code.co_firstlineno)
    return function is not None and stops_gradients(function)


def _parts_used(module: Any, around: Any, names: set[str], file: File) -> list[Any]:
    """`around` is the expression in which the module stands."""
    if isinstance(around, ast.Compare):
        return []
    if not isinstance(around, ast.Attribute):
        return [module]
    is_method = isinstance(file.parent[around], ast.Call) and not is_model(getattr(module, around.attr, None))
    if not is_method or (hasattr(nn.Module, around.attr) and around.attr != "forward"):
        return []
    if around.attr not in file.defined_functions or around.attr == "forward":
        return [module]
    return [part for name, part in walk(module) if name.rpartition(".")[2] in names]


def leaves_early(arm: list[ast.stmt]) -> bool:
    return bool(arm) and isinstance(arm[-1], _LEAVING)


def comes_round(test: ast.expr, frame: FrameType) -> bool:
    """Whether a later step makes it true, as with `step % 500 == 0`."""
    match test:
        case ast.Compare(left=ast.BinOp(op=ast.Mod()), ops=[ast.Eq()]):
            return True
        case ast.BoolOp(op=ast.Or(), values=values):
            return any(comes_round(value, frame) for value in values)
        case ast.BoolOp(op=ast.And(), values=values):
            others = [value for value in values if not comes_round(value, frame)]
            return len(others) < len(values) and all(_holds_by_then(value, frame) for value in others)
    return False


def _holds_by_then(test: ast.expr, frame: FrameType) -> bool:
    """An option that is on, or a counter that has left zero."""
    match test:
        case ast.Compare(left=ast.Name(), ops=[ast.Gt() | ast.NotEq()], comparators=[ast.Constant(value=0)]):
            return True
    value = peek(test, frame)
    return type(value) in (bool, int) and bool(value)
