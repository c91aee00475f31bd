"""Gives back the real parameters that FSDP1 has merged into flat ones, and their names without its wrappers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from freezelint.probes.snapshot import Identities, walk
from freezelint.records.state import Model, Start, State
from freezelint.records.tree import TensorRow, parent_of

_WRAPPED = "_fsdp_wrapped_module"
_MOST_MEMBERS = 2**20


def real_names(name: str, tensor: Any) -> list[str]:
    inner = [each for each, _ in _members(tensor)]
    return [_unwrapped(f"{parent_of(name)}.{each}") for each in inner] or [_unwrapped(name)]


def _members(tensor: Any) -> list[tuple[str, Any]]:
    """The name and shape of each, from the module that holds the flat parameter."""
    infos, shapes = getattr(tensor, "_param_infos", ()), getattr(tensor, "_shapes", ())
    return [(f"{info.module_name}.{info.param_name}", shape) for info, shape in zip(infos, shapes, strict=False)]


def _unwrapped(name: str) -> str:
    return ".".join(word for word in name.split(".") if word not in (_WRAPPED, ""))


def unflattened(state: State, start: Start, models: list[Any], identities: Identities) -> tuple[State, Start]:
    """The records of these live models, as they would be without FSDP1. Each member has an identity of its own."""
    if not any(row.name.endswith(_WRAPPED) for model in start.models for row in model.tree.modules):
        return state, start
    tensors = (tensor for model in models for tensor in model.parameters())
    members = {identities.of(tensor): found for tensor in tensors if (found := _members(tensor))}

    def spread(held: list[int]) -> list[int]:
        return [each for identity in held for each in _identities(identity, members)]

    optimizers = [
        replace(optimizer, groups=[replace(group, tensors=spread(group.tensors)) for group in optimizer.groups])
        for optimizer in start.optimizers
    ]
    shapes = {name: shape for model in models for name, shape in _whole_shapes(model)}
    start = replace(start, models=[_real_model(each, members, shapes) for each in start.models], optimizers=optimizers)
    changes = [replace(each, tensors=spread(each.tensors), flipped=spread(each.flipped)) for each in state.changes]
    return replace(state, changes=changes, starts=[start]), start


def _whole_shapes(model: Any) -> Iterator[tuple[str, Any]]:
    """With `use_orig_params`, a parameter keeps its name, and has the size of this rank's shard."""
    for path, module in walk(model):
        for name, shape in _members(getattr(vars(module).get("_handle"), "flat_param", None)):
            yield _unwrapped(f"{path}.{name}"), shape


def _identities(identity: int, members: dict[int, list[tuple[str, Any]]]) -> list[int]:
    count = len(members.get(identity, ()))
    return [-1 - identity * _MOST_MEMBERS - index for index in range(count)] or [identity]


def _real_model(model: Model, members: dict[int, list[tuple[str, Any]]], shapes: dict[str, Any]) -> Model:
    rows, parameters = [], dict(model.parameters)
    for row in model.tree.tensors:
        if row.identity not in members:
            shape = shapes.get(_unwrapped(row.name))
            size, dimensions = (row.size, row.dimensions) if shape is None else (shape.numel(), len(shape))
            rows.append(TensorRow(_unwrapped(row.name), row.kind, row.identity, size, dimensions))
            continue
        flat = parameters.pop(str(row.identity))
        for identity, (name, shape) in zip(_identities(row.identity, members), members[row.identity], strict=True):
            real_name = _unwrapped(f"{parent_of(row.name)}.{name}")
            rows.append(TensorRow(real_name, "parameter", identity, shape.numel(), len(shape)))
            parameters[str(identity)] = flat
    # A wrapper and its module now have one name, and the module comes later.
    modules = {_unwrapped(row.name): row._replace(name=_unwrapped(row.name)) for row in model.tree.modules}
    tree = replace(model.tree, modules=list(modules.values()), tensors=rows)
    updating = [replace(norm, name=_unwrapped(norm.name)) for norm in model.updating]
    return replace(model, tree=tree, parameters=parameters, updating=updating)
