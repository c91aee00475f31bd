"""Builds a class, or calls a function, that no script reaches, from the defaults in its signature."""

import ast
import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from freezelint.files.catalogue import model_methods
from freezelint.probes.program import File, called_name
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Doubt
from freezelint.worker.models.written_paths import root_of
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import doubt_model

_ADDING_PARTS = ("add_module", "add_adapter", "register_module", "register_parameter")


def rehearse_alone(rehearsal: Rehearsal, module: ModuleType, scope: list[str]) -> None:
    target: Any = getattr(module, scope[0], None) if scope[0] else None
    if not inspect.isclass(target):
        _call(rehearsal, target)
        return
    config = _default_config(rehearsal, target) if scope[1:] and scope[1] in model_methods() else None
    instance = _call(rehearsal, target) if config is None else rehearsal.invoke(target, (config,), {})
    if is_model(instance):
        if config is None and (reason := _why_unfinished(rehearsal, target, instance, scope)):
            doubt_model(instance, Doubt(f"no script builds {scope[0]}, and {reason}"))
        if hasattr(instance, "configure_optimizers"):
            rehearsal.run_fit_hooks(instance)
    if scope[1:] and scope[1] not in ("__init__", "configure_optimizers", "setup", "forward"):
        _call(rehearsal, getattr(instance, scope[1], None))


def _default_config(rehearsal: Rehearsal, cls: type) -> Any:
    """For a model in the style of transformers."""
    config_class = getattr(cls, "config_class", None)
    return rehearsal.invoke(config_class, (), {}) if inspect.isclass(config_class) else None


def _call(rehearsal: Rehearsal, function: Any) -> Any:
    if not inspect.isclass(function) and not inspect.isroutine(function):
        return None
    return rehearsal.invoke(function, (), rehearsal.options.for_parameters(function, {}))


def _why_unfinished(rehearsal: Rehearsal, cls: type, model: Any, scope: list[str]) -> str | None:
    """A model that something else completes has other names by the time its methods run."""
    if cls.__subclasses__() or inspect.isabstract(cls) or next(model.parameters(), None) is None:
        return "it is a base for other classes"
    skipped = ("__init__", "setup", "configure_model", "forward", *scope[1:2])
    for method in _methods(rehearsal.program.files[rehearsal.job.script], scope[0]):
        if method.name in skipped:
            continue
        replaced = (getattr(model, name, None) for name in _parts_built(method))
        if any(part is None or is_model(part) for part in replaced) or any(map(_adds_parts, ast.walk(method))):
            return f"its method {method.name} may change it first"
    return None


def _adds_parts(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name, owner = called_name(node), getattr(root_of(node.func), "id", "")
    return owner == "peft" or "peft" in name or name == "setattr" or (owner == "self" and name in _ADDING_PARTS)


def _methods(file: File, name: str) -> list[ast.FunctionDef]:
    classes = (node for node in file.nodes if isinstance(node, ast.ClassDef) and node.name == name)
    return [node for definition in classes for node in definition.body if isinstance(node, ast.FunctionDef)]


def _parts_built(method: ast.FunctionDef) -> Iterator[str]:
    """The attributes of `self` that get the result of a call."""
    for node in ast.walk(method):
        match node:
            case ast.Assign(
                targets=[ast.Attribute(value=ast.Name(id="self"), attr=name), *_], value=ast.Call() | ast.IfExp()
            ):
                yield name
