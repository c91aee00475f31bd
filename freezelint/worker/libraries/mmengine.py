"""mmengine and mmcv: the model of an OpenMMLab config file is built as its runner would."""

import glob
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

from freezelint.records.certainty import Doubt
from freezelint.worker.models.recipes import locate
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import UnknownError

_TOOLBOXES = ("mmdet", "mmseg", "mmcls", "mmaction", "mmpose", "mmdet3d")


def install(rehearsal: Rehearsal) -> None:
    def registry(function: Any, *args: Any, **kwargs: Any) -> Any:
        """An OpenMMLab registry is named after the package that makes it."""
        caller = next(iter(rehearsal.program.frames()), None)
        if caller and len(args) < 4 and "scope" in inspect.signature(function).parameters:
            kwargs["scope"] = kwargs.get("scope") or caller.f_globals["__name__"].partition(".")[0]
        return function(*args, **kwargs)

    rehearsal.replace_calls("mmengine.registry.registry.Registry", registry)
    rehearsal.build_from_registry = lambda path: rehearsal.invoke(_from_registry, (path, rehearsal.job.root), {})


def _from_registry(path: str, root: str) -> Any:
    has_engine = importlib.util.find_spec("mmengine") or not importlib.util.find_spec("mmcv")
    config = locate("mmengine.config.Config" if has_engine else "mmcv.Config").fromfile(path)
    if "model" not in config:
        raise UnknownError(Doubt("the config names no model"))
    if scope := config.get("default_scope"):
        locate(scope)
        locate("mmengine.registry.init_default_scope")(scope)
    kind = config.model.get("type")
    if scope or not isinstance(kind, str) or (has_engine and locate("mmengine.registry.MODELS").get(kind)):
        return locate("mmengine.registry.MODELS").build(config.model)
    for toolbox in _toolboxes(path, root):
        if cls := _registered(toolbox, kind):
            return cls(**{key: value for key, value in config.model.items() if key != "type"})
    raise UnknownError(Doubt(f"no toolbox in the project or its environment registers the model {kind}"))


def _toolboxes(path: str, root: str) -> Iterator[str]:
    """A config from before mmengine names no scope. Its toolbox lies beside the configs, or is installed."""
    while (path := os.path.dirname(path)).startswith(root) and path != os.path.dirname(path):
        for builder in sorted(glob.glob(os.path.join(glob.escape(path), "*", "models", "builder.py"))):
            sys.path.insert(0, path)
            yield os.path.relpath(builder, path).split(os.sep)[0]
    yield from filter(importlib.util.find_spec, _TOOLBOXES)


def _registered(toolbox: str, kind: str) -> Any:
    registries = (
        value for value in vars(locate(f"{toolbox}.models.builder")).values() if type(value).__name__ == "Registry"
    )
    return next(filter(None, (registry.get(kind) for registry in registries)), None)
