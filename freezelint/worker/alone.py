"""Builds a class, or calls a function, that no script reaches, from the defaults in its signature."""

import ast
import inspect
from types import ModuleType
from typing import Any

from freezelint.probes.snapshot import is_model
from freezelint.trace import Doubt
from freezelint.worker.adapters.lightning import run_fit_hooks
from freezelint.worker.doubts import doubt_model
from freezelint.worker.stage import Stage


def rehearse_alone(stage: Stage, module: ModuleType, scope: list[str]) -> None:
    target: Any = getattr(module, scope[0], None) if scope[0] else None
    if not inspect.isclass(target):
        _call(stage, target)
        return
    instance = _call(stage, target)
    if is_model(instance):
        if reason := _why_unfinished(stage, target, instance, scope):
            doubt_model(instance, Doubt(f"no script builds {scope[0]}, and {reason}"))
        if hasattr(instance, "configure_optimizers"):
            run_fit_hooks(stage, instance)
    if scope[1:] and scope[1] not in ("__init__", "configure_optimizers", "setup", "forward"):
        _call(stage, getattr(instance, scope[1], None))


def _call(stage: Stage, function: Any) -> Any:
    if not inspect.isclass(function) and not inspect.isroutine(function):
        return None
    return stage.invoke(function, (), stage.options.for_parameters(function, {}))


def _why_unfinished(stage: Stage, cls: type, model: Any, scope: list[str]) -> str | None:
    """A model that something else completes has other names by the time its methods run."""
    if cls.__subclasses__() or inspect.isabstract(cls) or next(model.parameters(), None) is None:
        return "it is a base for other classes"
    nodes = stage.program.files[stage.job.script].nodes
    definition = next(node for node in nodes if isinstance(node, ast.ClassDef) and node.name == scope[0])
    skipped = ("__init__", "setup", "configure_model", "forward", *scope[1:2])
    for method in (node for node in definition.body if isinstance(node, ast.FunctionDef) and node.name not in skipped):
        for node in ast.walk(method):
            adds = (
                isinstance(node, ast.Assign)
                and isinstance(node.value, ast.Call)
                and ast.unparse(node.targets[0]).startswith("self.")
            )
            if (adds and not hasattr(model, getattr(node.targets[0], "attr", ""))) or (
                isinstance(node, ast.Call) and "peft" in ast.unparse(node.func)
            ):  # type: ignore[attr-defined]
                return f"its method {method.name} may change it first"
    return None
