"""Builds a class, or calls a function, that no script reaches, from the defaults in its signature."""

import ast
import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from freezelint.names.words import words_in
from freezelint.probes.program import File, called_name
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import PathSite
from freezelint.worker.models.written_paths import root_of, steps_of, walk_path
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import doubt_model

_ADDING_PARTS = ("add_module", "add_adapter", "register_module", "register_parameter")


def rehearse_alone(rehearsal: Rehearsal, module: ModuleType, scope: list[str]) -> None:
    target: Any = getattr(module, scope[0], None) if scope[0] else None
    if not inspect.isclass(target):
        _call(rehearsal, target)
        return
    instance = _call(rehearsal, target)
    if is_model(instance):
        if reason := _why_unfinished(rehearsal, target, instance, scope):
            doubt_model(instance, Doubt(f"no script builds {scope[0]}, and {reason}"))
        if hasattr(instance, "configure_optimizers"):
            rehearsal.run_fit_hooks(instance)
    if scope[1:] and scope[1] not in ("__init__", "configure_optimizers", "setup", "forward"):
        _call(rehearsal, getattr(instance, scope[1], None))
    if is_model(instance):
        if scope[1:] == ["forward"]:
            _walk_paths_of_forward(rehearsal, instance, scope)
        _doubt_optional_parts(rehearsal, instance, scope[0])


def _walk_paths_of_forward(rehearsal: Rehearsal, model: Any, scope: list[str]) -> None:
    """There is no input to call it with, but its paths from `self` need none."""
    script, paths = rehearsal.job.script, rehearsal.recorder.recording.trace.paths
    known = len(paths)
    for path, site in rehearsal.recorder.enrolled:
        steps = steps_of(site) if path == script and isinstance(site, PathSite) and site.scope == scope else []
        if steps and _starts_at_self(steps[0]) and hasattr(model, getattr(steps[0], "attr", "")):
            walk_path(rehearsal.recorder, rehearsal.program.files[script], site, model)
    for use in (use for use in paths[known:] if use.failed_step is not None):
        use.doubt = use.doubt or Doubt(
            f"no run calls {scope[0]}.forward, which may change the model first", Cause.BORROWED
        )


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
    name = called_name(node)
    uses_peft = "peft" in name or getattr(root_of(node.func), "id", "") == "peft"
    return uses_peft or name == "setattr" or (name in _ADDING_PARTS and _starts_at_self(node.func))


def _starts_at_self(node: ast.expr) -> bool:
    return getattr(root_of(node), "id", "") == "self"


def _doubt_optional_parts(rehearsal: Rehearsal, model: Any, name: str) -> None:
    """A pattern for a part that other arguments would build is not dead."""
    methods = _methods(rehearsal.program.files[rehearsal.job.script], name)
    built = {part for method in methods for part in _parts_built(method)}
    trace = rehearsal.recorder.recording.trace
    for part in sorted(part for part in built if getattr(model, part, None) is None):
        doubt = Doubt(f"no script builds {name}, and its defaults leave out {part}")
        for use in trace.uses:
            words = {word for pattern in use.patterns for word in words_in(pattern.text) if len(word) > 1}
            if any(word in part for word in words):
                use.doubt = use.doubt or doubt
        for path in trace.paths:
            if path.failed_step is not None:
                path.doubt = path.doubt or (doubt if path.missing == part or path.owner == "NoneType" else None)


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
