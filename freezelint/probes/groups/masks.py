"""Records the parameters whose gradient the project masks, by a statement or by a hook."""

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from freezelint.locations import Location
from freezelint.probes.groups.mask_code import (
    Masking,
    gradient_reads,
    is_built_as_a_mask,
    maskings_in_place,
    maskings_of_hook,
)
from freezelint.probes.groups.weight_writes import keeps_masked_weights
from freezelint.probes.patches import Patches
from freezelint.probes.program import MISSING, File, locals_of, peek
from freezelint.probes.recording import Recording
from freezelint.records.groups import GradientMask

Observe = Callable[..., Any]
"""Runs a probe, and deals with a fault in it."""


class GradientMasks:
    def __init__(self, recording: Recording) -> None:
        self._program, self._identities = recording.program, recording.identities
        self._masks = recording.trace.state.masks
        self._seen: set[tuple[Any, int]] = set()
        self.patches = Patches()

    @property
    def has_statements(self) -> bool:
        return any(map(maskings_in_place, self._program.files_with(".grad")))

    def watch_statements(self, observe: Observe, absent: Any = None) -> None:
        """A rehearsal has no gradients, so there `absent` takes a masking past `if p.grad is not None`."""
        slot = inspect.getattr_static(nn.Parameter, "grad")

        def read(parameter: Any) -> Any:
            gradient = slot.__get__(parameter)
            frame = sys._getframe(1)
            if (file := self._program.files.get(frame.f_code.co_filename)) is None:
                return gradient
            observe(self._note_read, file, frame, parameter)
            is_missed = gradient is None and absent is not None and frame.f_lineno in _lines_before_masks(file)
            return absent if is_missed else gradient

        def write(parameter: Any, gradient: Any) -> None:
            if absent is None or type(gradient) is not type(absent):
                slot.__set__(parameter, gradient)

        self.patches.put(nn.Parameter, "grad", property(read, write, slot.__delete__))

    def note_hooks(self, parameters: Iterable[Any]) -> None:
        for parameter in parameters:
            tables = (getattr(parameter, name, None) for name in ("_backward_hooks", "_post_accumulate_grad_hooks"))
            for hook in [hook for table in tables if table for hook in table.values()]:
                self._note_hook(hook, parameter)

    def _note_read(self, file: File, frame: FrameType, parameter: Any) -> None:
        for masking in maskings_in_place(file):
            if any(_covers(read, frame.f_lineno) for read in gradient_reads(file, masking)):
                scope = SimpleNamespace(f_locals=locals_of(frame), f_globals=frame.f_globals, f_builtins={})
                self._note(file, masking, parameter, scope)

    def _note_hook(self, hook: Any, parameter: Any) -> None:
        function, variables, free = _unbound(hook)
        file = self._program.files.get(function.__code__.co_filename) if function else None
        if function is None or file is None or not free:
            return
        scope = SimpleNamespace(f_locals=variables, f_globals=function.__globals__, f_builtins={})
        for node in file.nodes:
            if isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno == function.__code__.co_firstlineno:
                for masking in maskings_of_hook(file, node, free[0]):
                    self._note(file, masking, parameter, scope)

    def _note(self, file: File, masking: Masking, parameter: Any, scope: Any) -> None:
        identity = self._identities.of(parameter)
        if (masking.node, identity) in self._seen:
            return
        self._seen.add((masking.node, identity))
        if masking.is_product and not _is_a_mask(file, masking.selector, scope):
            return
        place = Location.of_line(file.source.path, masking.node.lineno)
        if all(mask.place != place for mask in self._masks):
            self._masks.append(GradientMask(place, [], keeps_masked_weights(self._program)))
        next(mask for mask in self._masks if mask.place == place).tensors.append(identity)


def _covers(node: ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


@functools.cache
def _lines_before_masks(file: File) -> set[int]:
    """Those that read the same `.grad` as a masking does."""
    reads = [read for masking in maskings_in_place(file) for read in gradient_reads(file, masking)]
    gradients = [node for node in file.nodes if isinstance(node, ast.Attribute) and node.attr == "grad"]
    same = (node for node in gradients for read in reads if ast.unparse(node) == ast.unparse(read))
    return {line for node in same for line in (node.lineno, node.end_lineno or 0)}


def _unbound(hook: Any) -> tuple[FunctionType | None, dict[str, Any], list[str]]:
    """A hook's function, the variables that it has been given, and the parameters that are left."""
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    if type(hook) is functools.partial:
        hook, arguments, keywords = hook.func, hook.args, hook.keywords
    if not isinstance(hook, FunctionType | MethodType):
        hook = hook.__call__
    if isinstance(hook, MethodType):
        hook, arguments = hook.__func__, (hook.__self__, *arguments)
    if not isinstance(hook, FunctionType):
        return None, {}, []
    names = hook.__code__.co_varnames[: hook.__code__.co_argcount]
    variables = dict(zip(reversed(names), reversed(hook.__defaults__ or ()), strict=False))
    for name, cell in zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is still empty.
            variables[name] = cell.cell_contents
    variables.update(zip(names, arguments, strict=False), **keywords)
    return hook, variables, list(names[len(arguments) :])


def _is_a_mask(file: File, factor: ast.expr, scope: Any) -> bool:
    """A tensor of zeros and ones."""
    value = _tensor_behind(factor, scope)
    if type(value) in (int, float):
        return False
    if not isinstance(value, torch.Tensor):
        return is_built_as_a_mask(file, factor)
    if value.numel() < 2:
        return False
    if value.is_meta:
        return value.dtype is torch.bool or is_built_as_a_mask(file, factor)
    zeros = value == 0
    return bool(zeros.any() and (zeros | (value == 1)).all())


def _tensor_behind(node: ast.expr, scope: Any) -> Any:
    """`mask` for `mask[:, None].to(device)` and `1 - mask`, and the entry for `masks[name]`."""
    match node:
        case ast.Subscript(value=holder, slice=key):
            table, name = _tensor_behind(holder, scope), getattr(key, "value", None) or peek(key, scope)
            if isinstance(table, dict | list):
                entries = table if isinstance(table, dict) else dict(enumerate(table))
                return entries.get(name, MISSING) if isinstance(name, str | int | torch.Tensor) else MISSING
            return table
        case ast.Call(func=ast.Attribute(value=inner)) | ast.UnaryOp(operand=inner):
            return _tensor_behind(inner, scope)
        case ast.BinOp(left=ast.Constant(value=1), op=ast.Sub(), right=inner):
            return _tensor_behind(inner, scope)
    return peek(node, scope)
