"""Reads from a statement that did not run what it could have changed."""

import ast
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import nn

from freezelint.probes.program import MISSING, called_name, peek
from freezelint.probes.snapshot import is_model
from freezelint.worker.lists import keeps_names
from freezelint.worker.syntax import ADDING_METHODS, own_statements, targets_of
from freezelint.worker.unknowns.standin import may_be_model


def models_at_stake(statement: ast.stmt, frame: FrameType) -> Iterator[tuple[Any, bool]]:
    """The models whose names it could change, and whether that reaches below their own attributes."""
    for inner in own_statements([statement]):
        yield from ((model, False) for model in _models_assigned_to(inner, frame))
        for call in _own_calls(inner):
            yield from ((model, True) for model in _models_changed_by(call, frame))


def _models_assigned_to(statement: ast.stmt, frame: FrameType) -> list[Any]:
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.AugAssign) or isinstance(value, ast.BinOp) or is_plain_value(value):
        return []
    targets = statement.targets if isinstance(statement, ast.Delete) else targets_of(statement)
    owners = [peek(target.value, frame) for target in targets if isinstance(target, ast.Attribute | ast.Subscript)]
    if owners and isinstance(value, ast.Name | ast.Attribute) and not _may_be_part(peek(value, frame)):
        return []
    return list(filter(is_model, owners))


def _models_changed_by(call: ast.Call, frame: FrameType) -> list[Any]:
    receiver = peek(call.func.value, frame) if isinstance(call.func, ast.Attribute) else None
    grows = isinstance(receiver, nn.ModuleList | nn.Sequential | nn.ModuleDict) and called_name(call) in ADDING_METHODS
    if not grows and (keeps_names(called_name(call)) or is_model(peek(call.func, frame))):
        return []
    arguments = (peek(node, frame) for node in (*call.args, *(keyword.value for keyword in call.keywords)))
    return list(filter(is_model, (receiver, *arguments)))


def is_plain_value(value: ast.AST | None) -> bool:
    """Whether an expression gives a number, a text or a truth value, whatever it is computed from."""
    match value:
        case ast.Call(func=ast.Name(id="len" | "int" | "float" | "bool" | "str" | "round")):
            return True
        case ast.Subscript(value=ast.Attribute(attr="shape")) | ast.Compare() | ast.JoinedStr():
            return True
    return isinstance(value, ast.Constant) and value.value is not None


def _may_be_part(value: Any) -> bool:
    return value is MISSING or is_model(value) or may_be_model(value) or isinstance(value, nn.Parameter)


def _own_calls(statement: ast.stmt) -> Iterator[ast.Call]:
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr | ast.withitem):
            yield from (node for node in ast.walk(child) if isinstance(node, ast.Call))


def containers_at_stake(outer: ast.stmt, frame: FrameType) -> Iterator[Any]:
    """The lists and dicts that it adds to."""
    for statement in own_statements([outer]):
        owners = [target.value for target in getattr(statement, "targets", ()) if isinstance(target, ast.Subscript)]
        for call in _own_calls(statement):
            if isinstance(call.func, ast.Attribute) and call.func.attr in ADDING_METHODS:
                owners.append(call.func.value)
        owners += [statement.target] if isinstance(statement, ast.AugAssign) else []
        yield from (value for owner in owners if isinstance(value := peek(owner, frame), list | dict))
