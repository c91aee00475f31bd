"""Calls the methods and functions that hold sites and that no run gets to, on what the script has built."""

import ast
import inspect
import sys
from typing import Any

from freezelint.probes.snapshot import walk
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.forcing import IDLE_METHODS
from freezelint.records.sites import Site
from freezelint.worker.options import HOLDS_MODEL
from freezelint.worker.stage import Stage

_NOT_IDLE = ("__init__", "forward")


def idle_holder_of(stage: Stage, path: str, site: Site) -> list[str] | None:
    """The class and method, if the script built that class; or the file and function, if that takes a model."""
    if len(site.scope) > 1 and site.scope[0] in stage.instances and site.scope[1] not in _NOT_IDLE:
        return site.scope[:2]
    for node in stage.program.files[path].tree.body if site.scope else ():
        if isinstance(node, ast.FunctionDef) and node.name == site.scope[0]:
            takes_model = any(HOLDS_MODEL.fullmatch(each.arg) for each in node.args.args)
            return [path, node.name] if takes_model and stage.models_built else None
    return None


def call_idle_methods(stage: Stage) -> None:
    for owner, name in stage.job.variant.overrides.get(IDLE_METHODS, ()):
        is_function = owner in stage.program.files
        # It may be meant for an object that was built in another way.
        built = "model" if is_function else owner
        stage.doubts.everything = Doubt(
            f"it matches nothing in the {built} that is built, and no run gets to it in {name}", Cause.BORROWED
        )
        if is_function:
            _call_with_model(stage, _function(owner, name))
        elif inspect.isroutine(getattr(type(instance := stage.instances.get(owner)), name, None)):
            _call_with_model(stage, getattr(instance, name))


def _model(stage: Stage) -> Any:
    """The one that was trained, else the largest that was built."""
    trained = stage.training.model
    return (
        max(stage.kept_models, key=lambda model: len(list(walk(model))), default=None) if trained is None else trained
    )


def _function(path: str, name: str) -> Any:
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((names.get(name) for names in modules if names.get("__file__") == path), None)


def _call_with_model(stage: Stage, function: Any) -> None:
    if inspect.isroutine(function):
        first = next(filter(HOLDS_MODEL.fullmatch, inspect.signature(function).parameters), None)
        given = {first: model} if first and (model := _model(stage)) is not None else {}
        stage.invoke(function, (), stage.options.for_parameters(function, given))
