"""Tells which scales in an optimizer's groups nothing can read, and which rates nothing can raise from zero.

Most schedules act in a later step or epoch, so the project's code counts whether or not it has run.
"""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from freezelint.files.syntax_tree import is_stored, name_of, string_of
from freezelint.locations import Location
from freezelint.probes.optimizer_groups import groups_of
from freezelint.probes.program import File, Program, called_name
from freezelint.probes.readers import files_that_may_run, mentions_of, variables_of
from freezelint.probes.static_effects import nodes_in, source_of
from freezelint.records.groups import setting_scaled_by
from freezelint.records.state import Optimizer

_SCHEDULER = re.compile(r"(?i:schedul|warm_?up)|LR$|^deepspeed\.initialize")
_READ_ONLY_THE_RATE = ("torch", "transformers", "diffusers", "accelerate", "lightning", "pytorch_lightning", "builtins")
_SET_THEIR_OWN_RATE = ("OneCycleLR", "CyclicLR", "SWALR")
"""The other schedulers of those libraries multiply the rate that a group has."""
_LOOKS_AT_A_SCHEDULER = ("get_last_lr", "state_dict")
_MOST_CALLERS = 3


def describe_groups(optimizer: Any, described: Optimizer, program: Program, handed_to: Iterable[str] = ()) -> None:
    """`handed_to` are the full names of the library functions and classes that were given the optimizer."""
    for group, record in zip(groups_of(optimizer), described.groups, strict=True):
        keys = [key for key in group if type(key) is str and key not in optimizer.defaults and setting_scaled_by(key)]
        is_zero = type(group.get("lr")) in (int, float) and group["lr"] == 0
        if not keys and not is_zero:
            continue
        schedulers = {name for _, _, name in _scheduler_calls(program)}
        # A scheduler leaves `initial_lr` behind, also one that a config names.
        is_scheduled_unseen = "initial_lr" in group and not schedulers
        users = (*schedulers, *handed_to)
        if is_scheduled_unseen or any(name.partition(".")[0] not in _READ_ONLY_THE_RATE for name in users):
            continue
        for key in keys:
            if type(group[key]) in (int, float) and not _may_be_read(key, optimizer, program):
                record.unread[key] = float(group[key])
        if is_zero and type(optimizer).__module__.startswith("torch."):
            is_unscheduled = record.learning_rate == 0 or _steps_no_scheduler(program)
            record.stays_at_zero = is_unscheduled and not _may_set_a_rate(program, users)


def rate_assignments(program: Program) -> list[Location]:
    """The lines that may give a group another rate."""
    return [
        Location.of_line(file.source.path, node.lineno)
        for file in files_that_may_run(program, "param_groups")
        for node in _rate_assignments(file)
        if _is_in_use(program, file, node)
    ]


@cache
def _rate_assignments(file: File) -> list[ast.expr]:
    found: list[ast.expr] = []
    for node in file.nodes:
        match node:
            case ast.Subscript(slice=ast.Constant(value="lr")):
                if is_stored(node) or name_of(file.parent[node]).endswith("_"):
                    found.append(node)
            case ast.Subscript(value=group, slice=key) if is_stored(node) and not string_of(key):
                found += [node] if _is_a_group(file, group) else []
            case ast.Call(func=ast.Attribute(value=group, attr="update")) if _is_a_group(file, group):
                found.append(node)
    return found


def _is_a_group(file: File, node: ast.expr) -> bool:
    sources = (node, *variables_of(file).values(node))
    return any(name_of(part) == "param_groups" for source in sources for part in ast.walk(source))


def _may_set_a_rate(program: Program, schedulers: Iterable[str]) -> bool:
    has_floor = bool(program.files_with("eta_min"))
    has_own_scheduler = any("get_lr" in file.defined_functions for file in program.files.values())
    sets_its_own = any(name.endswith(_SET_THEIR_OWN_RATE) for name in schedulers)
    return has_floor or has_own_scheduler or sets_its_own or bool(rate_assignments(program))


def _scheduler_calls(program: Program) -> Iterator[tuple[File, ast.Call, str]]:
    """The project's calls that make a library's scheduler, each with its full name."""
    for file in program.files.values():
        if any(map(_SCHEDULER.search, file.words)):
            for call, name in _named_like_schedulers(file):
                if not any(name.rpartition(".")[2] in other.defined_functions for other in program.files.values()):
                    yield file, call, name


@cache
def _named_like_schedulers(file: File) -> list[tuple[ast.Call, str]]:
    tree = variables_of(file)
    names = ((call, name) for call in tree.all(ast.Call) for name in tree.origins(call.func, hops=0))
    return [(call, name) for call, name in names if "." in name and _SCHEDULER.search(name)]


def _steps_no_scheduler(program: Program) -> bool:
    """Whether each scheduler goes into a variable that is at most looked at, so that a warm-up stays at its start."""
    calls = list(_scheduler_calls(program))
    for file, call, _ in calls:
        tree = variables_of(file)
        match tree.parent[call]:
            case ast.Assign(targets=[ast.Name() as variable]):
                uses = (use for use in tree.occurrences(variable) if not is_stored(use))
                is_global = tree.enclosing(variable, ast.FunctionDef) is tree.module
                if any(name_of(tree.parent[use]) not in _LOOKS_AT_A_SCHEDULER for use in uses):
                    return False
                if is_global and len(program.files_with(variable.id)) > 1:
                    return False
            case _:
                return False
    return bool(calls)


def _may_be_read(key: str, optimizer: Any, program: Program) -> bool:
    for file in files_that_may_run(program, key[key.rfind("_") :]):
        if any(_reads(file, node, key) and _is_in_use(program, file, node) for node in file.nodes):
            return True
    modules = (sys.modules.get(cls.__module__) for cls in type(optimizer).__mro__[:-1])
    libraries = (module for module in modules if getattr(module, "__file__", None) not in program.files)
    sources = (source for source in map(source_of, libraries) if key in source)
    return any(string_of(node) == key for source in sources for node in nodes_in(source))


def _reads(file: File, node: ast.AST, key: str) -> bool:
    """Any use of the key but to fill a dict counts, as does a piece from which it may be put together."""
    text = string_of(node)
    if text != key and not (text.startswith("_") and len(text) > 1 and key.endswith(text)):
        return False
    outer = file.parent[node]
    if isinstance(outer, ast.Dict):
        return node not in outer.keys
    if isinstance(outer, ast.Call) and called_name(outer) == "setdefault":
        return not isinstance(file.parent[outer], ast.Expr)
    return not is_stored(outer)


def _is_in_use(program: Program, file: File, node: ast.AST, depth: int = _MOST_CALLERS) -> bool:
    """False inside a plain function that nothing refers to. A class, or a decorator, may be named by a config."""
    outermost = [node, *file.ancestors(node)][-2]
    if not isinstance(outermost, ast.FunctionDef) or outermost.decorator_list or not depth:
        return True
    is_running = any(frame.f_code.co_name == outermost.name for frame in program.frames())
    return is_running or any(_is_in_use(program, *mention, depth - 1) for mention in mentions_of(program, outermost))
