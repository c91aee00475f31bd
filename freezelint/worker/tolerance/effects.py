"""Reads from a statement that did not run what it could have changed."""

import ast
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import nn

from freezelint.probes.program import MISSING, called_name, peek
from freezelint.probes.snapshot import is_model
from freezelint.worker.tolerance.rewriting import own_statements
from freezelint.worker.tolerance.standin import may_be_model

_KEEPS_NAMES = frozenset(
    """print log logger info debug warning warn error watch summary summarize flop flops profile complexity count macs
    save load resume restore checkpoint ckpt dump export push upload write add_graph eval evaluate evaluation validate
    validation valid val test train training fit predict generate inference forward backward step zero grad clip loss
    optimizer optim optimizers adam adamw sgd lars lamb adafactor lion rmsprop scheduler schedule lr scaler collator ema
    parameters params param modules children buffers state dict to cuda cpu half float bfloat16 double type device init
    initialize reset apply len str repr isinstance hasattr getattr list sum freeze unfreeze requires trainable resize
    gradient cache seed format append pipeline size shape numel items keys values copy fill normal uniform constant
    get_submodule get_parameter get_buffer zeros ones
    tie hook callback tokenizer dataset loader dataloader plot visualize show accuracy metrics epoch""".split()
)
_CHANGES_NAMES = re.compile(
    r"adapter|lora|peft|inject|replace|convert|wrap|patch|quantiz|prune|fuse|register_(?!\w*hook)|add_module|classifier|head|norm\b|parametriz|compile|parallel|merge"
)


def keeps_names(function_name: str) -> bool:
    """Whether a function of this name can be trusted to leave a model's names as they are."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", function_name).lower())
    known = function_name.lower() in _KEEPS_NAMES or not _KEEPS_NAMES.isdisjoint(words) or "trainer" in words
    return known and not _CHANGES_NAMES.search(function_name.lower())


def models_at_stake(body: list[ast.stmt], frame: FrameType) -> Iterator[tuple[Any, bool]]:
    """The models whose names these statements could change, and whether that reaches below their own attributes."""
    for statement in own_statements(body):
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Delete):
            value = getattr(statement, "value", None)
            is_plain = isinstance(value, ast.BinOp) or is_plain_value(value)
            for target in () if is_plain else getattr(statement, "targets", None) or [statement.target]:  # type: ignore[union-attr]
                owner = peek(target.value, frame) if isinstance(target, ast.Attribute | ast.Subscript) else None
                if is_model(owner) and (
                    not isinstance(value, ast.Name | ast.Attribute) or _may_be_part(peek(value, frame))
                ):
                    yield owner, False
        for call in _own_calls(statement):
            receiver = peek(call.func.value, frame) if isinstance(call.func, ast.Attribute) else None
            grows = isinstance(receiver, nn.ModuleList | nn.Sequential | nn.ModuleDict) and called_name(call) in (
                "append",
                "extend",
                "insert",
                "update",
            )
            if grows or not (keeps_names(called_name(call)) or is_model(peek(call.func, frame))):
                values = [
                    receiver,
                    *(peek(argument, frame) for argument in (*call.args, *(k.value for k in call.keywords))),
                ]
                yield from ((value, True) for value in values if is_model(value))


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


def containers_at_stake(body: list[ast.stmt], frame: FrameType) -> Iterator[Any]:
    """The lists and dicts that these statements add to."""
    for statement in own_statements(body):
        owners = [target.value for target in getattr(statement, "targets", ()) if isinstance(target, ast.Subscript)]
        for call in _own_calls(statement):
            if isinstance(call.func, ast.Attribute) and call.func.attr in ("append", "extend", "insert", "update"):
                owners.append(call.func.value)
        owners += [statement.target] if isinstance(statement, ast.AugAssign) else []
        yield from (value for owner in owners if isinstance(value := peek(owner, frame), list | dict))
