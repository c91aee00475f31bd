"""Reads what a module's class does with `self.training`.

That one flag switches on dropout and running statistics, which a freeze must hold still. It also switches on gradient
checkpointing and a detector's losses, which a freeze must leave alone. Only the class's code tells them apart.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Literal

from torch import nn

from freezelint.probes.static_effects import nodes_in, source_of

_NOISE = re.compile(r"\w*drop(out|path)?|rand(n|om|int|perm)?|bernoulli|noise|jitter|stochastic|augment|gumbel|prob")
_STATISTICS = re.compile(r"running|moving|momentum|ema")
_CHECKPOINTS = re.compile(r"checkpoint(ing)?|ckpt|cp")
_LOSSES = re.compile(r"loss(es)?|criterion")
_NOT_RUN_IN_A_STEP = re.compile(r"train|eval|extra_repr|__(?!call)\w+__|\w*(init|reset|load)\w*")

Purpose = Literal["noise", "statistics", "checkpointing", "other"]
Path = tuple[str, ...]


@dataclass(frozen=True)
class ModeUse:
    """One place that reads the mode."""

    purpose: Purpose
    settings: tuple[Path, ...] = ()
    """The attributes of `self` that give the rate of the noise, or that switch checkpointing on."""
    written: frozenset[str] = frozenset()
    """The attributes of `self` that are changed there."""


def mode_uses(module: object) -> tuple[ModeUse, ...]:
    kind: type = type(module)
    return _uses_in(kind)


def attributes_written_by(module: object) -> set[str]:
    """The attributes that the module's own class updates as it runs."""
    functions = [function for _, code in _methods(type(module)) if (function := _parsed(code))]
    return {name for function in functions for name in _written(function)}


@lru_cache(maxsize=4096)
def _uses_in(cls: type) -> tuple[ModeUse, ...]:
    uses = []
    for _, code in _methods(cls):
        if not _reads_mode(code):
            continue
        function = _parsed(code)
        if function is None:
            # Without its source, eval mode is the one that is sure to hold it still.
            uses.append(ModeUse("noise"))
            continue
        uses += [_classified(cls, condition, governed) for condition, governed in _reads(function.body)]
    if issubclass(cls, nn.RNNBase):
        uses.append(ModeUse("other"))  # cuDNN has no backward pass in eval mode.
    return tuple(uses)


def _methods(cls: type) -> Iterator[tuple[str, CodeType]]:
    """With the decorators around each, which is where transformers decides on checkpointing."""
    for base in cls.__mro__:
        if base in nn.Module.__mro__:
            continue
        for name, value in vars(base).items():
            if _NOT_RUN_IN_A_STEP.fullmatch(name):
                continue
            function = value.fget if isinstance(value, property) else value
            while inspect.isfunction(function):
                yield name, function.__code__
                function = getattr(function, "__wrapped__", None)


def _reads_mode(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return "training" in code.co_names or any(map(_reads_mode, inner))


@lru_cache(maxsize=1024)
def _parsed(code: CodeType) -> ast.FunctionDef | None:
    return next((node for node in nodes_in(source_of(code)) if isinstance(node, ast.FunctionDef)), None)


def _is_mode(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "training" and isinstance(node.ctx, ast.Load)


def _reads(block: list[ast.stmt]) -> Iterator[tuple[ast.AST, list[ast.AST]]]:
    """Each condition or statement that reads the mode, with the code that it governs."""
    for position, statement in enumerate(block):
        rest = block[position + 1 :]
        if isinstance(statement, ast.If) and any(map(_is_mode, ast.walk(statement.test))):
            leaves_early = isinstance(statement.body[-1], ast.Return)
            yield statement.test, [*statement.body, *statement.orelse, *(rest if leaves_early else [])]
        inner_blocks = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
        if any(inner_blocks):
            for inner in inner_blocks:
                yield from _reads(inner)
        elif any(map(_is_mode, ast.walk(statement))):
            yield statement, []


def _classified(cls: type, condition: ast.AST, governed: list[ast.AST]) -> ModeUse:
    code = [condition, *governed]
    called = {path[0] for node in governed for path in _paths(node)}
    helpers = [function for name, method in _methods(cls) if name in called and (function := _parsed(method))]
    written = frozenset(name for node in (*governed, *helpers) for name in _written(node))
    if _mentions(code, _CHECKPOINTS):
        switches = [path for path in _paths(condition) if _has_word(path[-1], _CHECKPOINTS)]
        return ModeUse("checkpointing", tuple(switches), written)
    if _mentions(code, _LOSSES):
        return ModeUse("other", (), written)
    if _mentions(code, _STATISTICS):
        return ModeUse("statistics")
    if _mentions(code, _NOISE):
        rates = [path for node in code for path in _paths(node) if _has_word("_".join(path), _NOISE)]
        return ModeUse("noise", tuple(dict.fromkeys(rates)), written)
    return ModeUse("other", (), written)


def _has_word(identifier: str, words: re.Pattern[str]) -> bool:
    return any(words.fullmatch(word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", identifier))


def _mentions(code: list[ast.AST], words: re.Pattern[str]) -> bool:
    for node in (inner for outer in code for inner in ast.walk(outer)):
        identifier = getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None)
        if identifier and _has_word(identifier, words):
            return True
    return False


def _path_of(node: ast.AST) -> Path:
    """`("dropout", "p")` for `self.dropout.p`, and empty for what does not start at `self`."""
    steps: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            steps.insert(0, node.attr)
        node = node.value
    return tuple(steps) if isinstance(node, ast.Name) and node.id == "self" else ()


def _paths(node: ast.AST) -> Iterator[Path]:
    if path := _path_of(node):
        yield path
        return
    for child in ast.iter_child_nodes(node):
        yield from _paths(child)


def _written(code: ast.AST) -> Iterator[str]:
    for node in ast.walk(code):
        is_assigned = isinstance(getattr(node, "ctx", None), ast.Store)
        is_in_place = isinstance(node, ast.Attribute) and re.fullmatch(r"(?!requires_grad)[a-z]\w*_", node.attr)
        if (is_assigned or is_in_place) and (path := _path_of(node)) and path[-1] != "requires_grad":
            yield path[0]
