"""Notes which line sets each parameter's `requires_grad` and each module's mode."""

import ast
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from freezelint.locations import Location
from freezelint.probes.program import Program
from freezelint.probes.snapshot import Identities, is_model
from freezelint.records.state import Change, State

_FLAG = torch.Tensor.requires_grad
_IMITATIONS = {"_prepare_for_kbit": "prepare_model_for_kbit_training"}
_PASS_THROUGH = ("torch.nn.", "freezelint.probes.", "freezelint.worker.tolerance.calls", "freezelint.runtime.")


class ModeChange(NamedTuple):
    training: bool
    place: Location
    loops: tuple[int, ...]
    is_direct: bool
    """The project called `train` or `eval` itself."""


class History:
    def __init__(self, program: Program, state: State, identities: Identities) -> None:
        self._program, self._state, self._identities = program, state, identities
        self._known: dict[tuple[Any, ...], int] = {}
        self._routes: dict[int, int] = {}
        self.changes: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """For each tensor, its changes and the module through which each got to it."""
        self.modes: dict[int, list[ModeChange]] = defaultdict(list)
        """By the `id` of each module that keeps running statistics."""
        self.phase = 0
        self.loops: list[int] = []
        self.on_tensor: Callable[[Any], None] = lambda tensor: None
        self.watch_iterator: Callable[[Iterator[Any]], Iterator[Any]] | None = None
        """Wraps what the project's own calls of `parameters()` give."""

    def install(self) -> None:
        set_mode, listed, attribute = nn.Module.train, nn.Module.named_parameters, nn.Module.__getattr__

        def set_flag(parameter: Any, value: Any) -> None:
            before = _FLAG.__get__(parameter)
            _FLAG.__set__(parameter, value)
            self._note(parameter, value, before)

        def requires_grad_(parameter: Any, requires_grad: bool = True) -> Any:
            before = _FLAG.__get__(parameter)
            torch.Tensor.requires_grad_(parameter, requires_grad)
            self._note(parameter, requires_grad, before)
            return parameter

        def train(module: Any, mode: bool = True) -> Any:
            if "track_running_stats" in vars(module) and (place := self._program.here()):
                changes, loops = self.modes[id(module)], tuple(self.loops)
                if not changes or changes[-1][:3] != (mode, place, loops):
                    changes.append(ModeChange(mode, place, loops, not self._callers()[1]))
            return set_mode(module, mode)

        def named_parameters(module: Any, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
            for name, parameter in listed(module, *args, **kwargs):
                by_alias = kwargs.get("remove_duplicate") is False and not args and "prefix" not in kwargs
                self._routes[id(parameter)] = id(module.get_submodule(name.rpartition(".")[0]) if by_alias else module)
                yield name, parameter

        def get_attribute(module: Any, name: str) -> Any:
            value = attribute(module, name)
            if name == "weight":
                self._routes[id(value)] = id(module)
            return value

        if watch := self.watch_iterator:
            unwatched = nn.Module.parameters

            @functools.wraps(unwatched)
            def parameters(module: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
                iterator = unwatched(module, *args, **kwargs)
                return watch(iterator) if self._is_called_by_the_project() else iterator

            self._replace(nn.Module, "parameters", parameters)
        self._replace(nn.Parameter, "requires_grad", property(_FLAG.__get__, set_flag))
        self._replace(nn.Parameter, "requires_grad_", requires_grad_)
        self._replace(nn.Module, "train", train)
        self._replace(nn.Module, "named_parameters", named_parameters)
        self._replace(nn.Module, "__getattr__", get_attribute)

    def _is_called_by_the_project(self) -> bool:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") == "freezelint.worker.tolerance.calls":
            frame = frame.f_back
        return frame.f_code.co_filename in self._program.files

    def _replace(self, owner: type, name: str, value: Any) -> None:
        setattr(owner, name, value)

    def _note(self, parameter: Any, value: bool, before: bool) -> None:
        lines, via, in_constructor = self._callers()
        if not lines:
            return
        key = (lines, value, via, len(self._state.starts), self.phase, *self.loops[:-2])
        if key not in self._known:
            self._known[key] = len(self._state.changes)
            stack = [Location.of_line(*line) for line in lines]
            guards = [guard for depth, line in enumerate(lines) for guard in self._guards(*line, is_inner=depth == 0)]
            self._state.changes.append(
                Change(stack, value, via, in_constructor, loops=list(self.loops), phase=self.phase, guards=guards)
            )
        change, identity = self._state.changes[self._known[key]], self._identities.of(parameter)
        self.on_tensor(parameter)
        self.changes[identity].append((self._known[key], self._routes.get(id(parameter), 0)))
        change.tensors.append(identity)
        if before != value:
            change.flipped.append(identity)

    def _guards(self, path: str, line: int, is_inner: bool) -> Iterator[str]:
        file = self._program.files[path]
        statement = file.statement_at(line)
        around = list(file.ancestors(statement)) if statement else []
        over_parameters = [node for node in around if isinstance(node, ast.For) and "param" in ast.unparse(node.iter)]
        if is_inner and over_parameters:
            around = around[around.index(over_parameters[0]) :]
        return (ast.unparse(node.test) for node in around if isinstance(node, ast.If))

    def _callers(self) -> tuple[tuple[tuple[str, int], ...], str, bool]:
        """The project's lines on the stack, the library function that the innermost one called, and if it builds."""
        lines: list[tuple[str, int]] = []
        via, in_constructor = "", False
        frame: FrameType | None = sys._getframe(2)
        while frame:
            code = frame.f_code
            if code.co_filename in self._program.files:
                lines.append((code.co_filename, frame.f_lineno))
            elif code.co_name in _IMITATIONS and not lines:
                via = _IMITATIONS[code.co_name]
            elif (
                not lines
                and code.co_name[0] not in "<_"
                and not frame.f_globals.get("__name__", "").startswith(_PASS_THROUGH)
            ):
                via = via if code.co_name in ("meet", "as_given", "invoke", "wrapper") else code.co_name
            in_constructor |= code.co_name == "__init__" and is_model(frame.f_locals.get("self"))
            frame = frame.f_back
        return tuple(lines), via, in_constructor
