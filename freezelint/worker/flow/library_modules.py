"""A library's module is not run. Its output depends on all its trainable parameters, with two known exceptions."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from freezelint.probes.snapshot import children_of, walk
from freezelint.worker.lists import is_listed


def adapters_by_weight(modules: Iterable[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each weight that a PEFT layer hands out as its own, with the adapters that only a call of the layer applies."""
    for module in modules:
        base = children_of(module).get("base_layer")
        if isinstance(base, nn.Module) and (weight := base._parameters.get("weight")) is not None:
            own = set(map(id, base.parameters()))
            yield weight, [tensor for tensor in module.parameters() if id(tensor) not in own and tensor.requires_grad]


def bypassed_adapters(parts: list[Any]) -> list[Any]:
    """`nn.MultiheadAttention` reads `out_proj.weight`. PEFT's wrapper of the whole layer merges the adapters first."""
    wrapped = {id(children_of(part).get("base_layer")) for part in parts}
    attentions = (part for part in parts if type(part).forward is nn.MultiheadAttention.forward)
    projections = (children_of(part).get("out_proj") for part in attentions if id(part) not in wrapped)
    return [tensor for _, tensors in adapters_by_weight(filter(_is_module, projections)) for tensor in tensors]


def _is_module(value: Any) -> bool:
    return isinstance(value, nn.Module)


def behind_reentrant_checkpoints(module: Any, parts: list[Any]) -> list[Any]:
    """For a model of transformers whose inputs need no gradient: the trainable tensors that then get none."""
    layers = [part for part in parts if _is_reentrant_layer(part)]
    inside = {id(tensor): tensor for layer in layers for tensor in layer.parameters() if tensor.requires_grad}
    heads = (part for name, part in walk(module) if is_listed(name.rpartition(".")[2], "head")) if inside else ()
    after = {id(tensor) for head in heads for tensor in head.parameters()}
    # Any other trainable tensor may come before the layers, and give their input a gradient.
    others = (tensor for tensor in module.parameters() if id(tensor) not in inside and id(tensor) not in after)
    return [] if not inside or any(tensor.requires_grad for tensor in others) else list(inside.values())


def _is_reentrant_layer(part: Any) -> bool:
    state = vars(part)
    options = getattr(state.get("_gradient_checkpointing_func"), "keywords", {})
    is_layer = any(base.__name__ == "GradientCheckpointingLayer" for base in type(part).__mro__)
    return is_layer and part.training and bool(state.get("gradient_checkpointing") and options.get("use_reentrant"))
