"""Takes the name tree of a live model."""

import math
import re
import sys
from collections.abc import Iterator
from functools import cache
from itertools import count
from types import FrameType
from typing import Any

from torch import nn

from freezelint.records.tree import ModuleRow, TensorRow, Tree

_WRAPPED = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "OptimizedModule": "_orig_mod",
    "_FabricModule": "_forward_module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
}
_MODEL_ZOOS = ("diffusers", "peft", "timm", "torchvision", "transformers")
_DROPOUT_RATES = ("dropout", "attention_dropout", "drop_prob")
_NORM_CLASS = re.compile(r"Norm([123]d|Act2d|Act|Fp32|2dFp32|Gated|32)?$")


def is_model(value: object) -> bool:
    return issubclass(type(value), nn.Module) or is_foreign(value)


def is_foreign(value: object) -> bool:
    """A module of another library, such as Hidet, that keeps `_parameters` and `_submodules`."""
    if not type(value).__dictoffset__ or issubclass(type(value), type):
        return False
    state = object.__getattribute__(value, "__dict__")
    return "_submodules" in state and "_parameters" in state


def modules_being_built() -> Iterator[Any]:
    """Those whose `__init__` is running, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_name == "__init__" and is_model(owner := frame.f_locals.get("self")):
            yield owner
        frame = frame.f_back


def children_of(module: Any) -> dict[str, Any]:
    state = vars(module)
    return state.get("_modules") or state.get("_submodules") or {}


def size_of(tensor: Any) -> tuple[int, int]:
    """Its elements and dimensions."""
    if type(tensor) is not nn.Parameter and nn.parameter.is_lazy(tensor):
        return 0, 0
    # A weight in 4 bits is stored packed, and ZeRO 3 empties a parameter between its uses.
    whole = getattr(getattr(tensor, "quant_state", None), "shape", None) or getattr(tensor, "ds_shape", None)
    shape = whole or getattr(tensor, "shape", ())
    return math.prod(size for size in shape if isinstance(size, int)), len(shape)


@cache
def kind_of(cls: type) -> str:
    names = [base.__name__ for base in cls.__mro__]
    if any(_NORM_CLASS.search(name) for name in names) or "_NormBase" in names:
        return "norm"
    if "Embedding" in names or "EmbeddingBag" in names:
        return "embedding"
    if "Linear" in names or "Conv1D" in names:
        return "linear"
    return "conv" if "_ConvNd" in names else ""


def has_dropout(module: Any) -> bool:
    """As a layer of its own, or as a rate that its `forward` applies."""
    state = vars(module)
    rates = ("p",) if "Dropout" in type(module).__name__ else _DROPOUT_RATES
    return any(type(state.get(name)) is float and state[name] > 0 for name in rates)


def has_modes(module: Any) -> bool:
    """Whether it computes something else in eval mode."""
    return bool(vars(module).get("track_running_stats")) or has_dropout(module)


def walk(model: Any) -> Iterator[tuple[str, Any]]:
    """As `named_modules(remove_duplicate=False)`, but safe against a module that holds its own ancestor."""
    pending: list[tuple[str, Any, tuple[int, ...]]] = [("", model, ())]
    while pending:
        name, module, above = pending.pop()
        yield name, module
        if children := children_of(module):
            above = (*above, id(module))
            for key, child in reversed(children.items()):
                if is_model(child) and id(child) not in above:
                    pending.append((f"{name}.{key}" if name else key, child, above))


def own_tensors(name: str, module: Any) -> Iterator[tuple[str, str, Any]]:
    """The full name, kind and value of each parameter and buffer that a module holds itself."""
    state = vars(module)
    prefix = name + "." if name else ""
    for key, tensor in state.get("_parameters", {}).items():
        if tensor is not None:
            yield prefix + key, "parameter", tensor
    for key, tensor in state.get("_buffers", {}).items():
        if tensor is not None:
            yield prefix + key, "transient" if key in state["_non_persistent_buffers_set"] else "buffer", tensor


def plainly_has(model: Any, name: str) -> bool:
    """Not `hasattr`, which runs a property, and which a wrapper may pass on to its model."""
    state = vars(model)
    stores = (state, state.get("_modules", ()), state.get("_parameters", ()), state.get("_buffers", ()))
    return any(name in store for store in stores) or hasattr(type(model), name)


def parameters_of(part: Any) -> list[Any]:
    return list(part.parameters()) if is_model(part) else [part] if isinstance(part, nn.Parameter) else []


def unwrapped(model: Any) -> Any:
    """What a wrapper for devices, compilation or adapters holds, or None."""
    children = vars(model).get("_modules", {})
    names = [base.__name__ for base in type(model).__mro__]
    if "PeftModel" in names:
        return children.get("base_model")
    if "BaseTuner" in names:
        return children.get("model")
    return next((children.get(_WRAPPED[name]) for name in names if name in _WRAPPED), None)


def innermost(model: Any) -> Any:
    """The model without any of its wrappers."""
    while (inner := unwrapped(model)) is not None:
        model = inner
    return model


def describe(model: Any) -> str:
    inner = unwrapped(model)
    if inner is None:
        return type(model).__name__
    is_tuner = any(base.__name__ == "BaseTuner" for base in type(model).__mro__)
    return describe(inner) if is_tuner else f"{type(model).__name__}({describe(inner)})"


class Identities(dict[int, int]):
    """Small numbers for live objects. It holds no reference, since torch refuses to swap a tensor that has one."""

    count = 0
    """How many numbers it has given out."""

    def of(self, value: object) -> int:
        """A real job drops the entry of a tensor that it has freed, so the length would give a number twice."""
        if id(value) not in self:
            self[id(value)], self.count = self.count, self.count + 1
        return self[id(value)]


def take_tree(model: Any, identities: Identities) -> Tree:
    modules, tensors, classes = [], [], set()
    # Another library lists a shared part under each of its names.
    numbers = count(2**32)
    identity = (lambda part: next(numbers)) if is_foreign(model) else identities.of
    for name, module in walk(model):
        modules.append(ModuleRow(name, type(module).__name__, kind_of(module.__class__), identity(module)))
        classes.add(type(module))
        for full_name, kind, tensor in own_tensors(name, module):
            tensors.append(TensorRow(full_name, kind, identity(tensor), *size_of(tensor)))
    return Tree(describe(model), modules, tensors, libraries=_versions_behind(classes))


def _versions_behind(classes: set[type]) -> dict[str, str]:
    packages = {str(base.__module__).partition(".")[0] for cls in classes for base in cls.__mro__}
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _MODEL_ZOOS if name in packages}
    return {name: version.partition("+")[0] for name, version in versions.items() if type(version) is str}
