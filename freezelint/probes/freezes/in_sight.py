"""What the project's running functions can get at through their variables. None of the project's code is called."""

import ast
import functools
import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from freezelint.probes.program import File, Program, locals_of

_PLAIN = (str, bytes, int, float, bool, type(None))
_MOST_ENTRIES = 2000
"""A longer list or table holds data."""


def variables(program: Program) -> Iterator[tuple[str, Any]]:
    """Innermost first."""
    frames = list(program.frames())
    scopes = [*map(locals_of, frames), *{id(frame.f_globals): frame.f_globals for frame in frames}.values()]
    for scope in scopes:
        yield from ((name, value) for name, value in list(scope.items()) if not name.startswith("__"))


def variables_at_work(program: Program) -> set[str]:
    """The names of the running functions' parameters, and of their own variables that are still to be read."""
    names: set[str] = set()
    for frame in (frame for frame in program.frames() if frame.f_code.co_name != "<module>"):
        code = frame.f_code
        ahead = _names_ahead(program.files[code.co_filename], frame)
        names |= ahead.intersection((*code.co_varnames, *code.co_cellvars))
        names.update(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return names


def values_still_to_be_read(program: Program) -> Iterator[Any]:
    """Of the variables that the running statements, their loops or later code mention."""
    frames = list(program.frames())
    for frame in frames:
        file = program.files[frame.f_code.co_filename]
        if frame.f_code.co_name != "<module>":
            ahead = _names_ahead(file, frame)
            yield from (value for name, value in locals_of(frame).items() if name in ahead)
        tops = (each for each in frames if each.f_code.co_name == "<module>" and each.f_globals is frame.f_globals)
        top = next(tops, None)
        ahead = _names_ahead(file, top) if top else set(frame.f_globals)
        yield from (value for name, value in list(frame.f_globals.items()) if name in ahead and name[:2] != "__")


def _names_ahead(file: File, frame: FrameType) -> set[str]:
    around = file.statements_around(frame.f_lineno)
    functions = [each for each in around if isinstance(each, ast.FunctionDef) and each.name == frame.f_code.co_name]
    scope = functions[-1] if functions else file.tree
    inside = [each for each in around if each.lineno > getattr(scope, "lineno", 0)]
    loops = [each for each in inside if isinstance(each, ast.For | ast.While)]
    first = min((each.lineno for each in [*loops, *inside[-1:]]), default=0)
    ahead = {node.id for node in ast.walk(scope) if isinstance(node, ast.Name) and node.lineno >= first}
    # An inner function may be called at any time.
    for inner in (node for node in ast.walk(scope) if isinstance(node, ast.FunctionDef | ast.Lambda)):
        names = [node for node in ast.walk(inner) if isinstance(node, ast.Name)] if inner is not scope else []
        own = {node.arg for node in ast.walk(inner) if isinstance(node, ast.arg)}
        own |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        ahead |= {node.id for node in names} - own
    return ahead


def attributes_of(value: Any) -> dict[str, Any]:
    """The entries of a dict, or what an object stores. Empty for freezelint's own."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict(dict.items(value)) if dict.__len__(value) <= _MOST_ENTRIES else {}
    is_own = str(kind.__module__).startswith("freezelint.") and not issubclass(kind, torch.nn.Module)
    if is_own or issubclass(kind, type | ModuleType | torch.Tensor) or not kind.__dictoffset__:
        return {}
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def reachable(roots: Iterable[Any], program: Program) -> Iterator[Any]:
    """The roots and all that they hold, nearest first."""
    seen: dict[int, Any] = {}
    pending = deque(roots)
    while pending:
        value = pending.popleft()
        if type(value) not in _PLAIN and id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += _held_by(value, program)


def _held_by(value: Any, program: Program) -> Iterable[Any]:
    kind = type(value)
    if kind in (list, tuple, set, deque):
        return list(value) if len(value) <= _MOST_ENTRIES else ()
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if kind is FunctionType:
        # torch's decorators keep the project's function in their closure.
        if value.__code__.co_filename not in program.files:
            return vars(value).values()
        cells = (cell for cell in value.__closure__ or () if cell != type(cell)())
        return value.__defaults__, *(cell.cell_contents for cell in cells)
    if kind is ModuleType:
        return list(vars(value).values()) if inspect.getattr_static(value, "__file__", "") in program.files else ()
    return attributes_of(value).values()
