"""Infers the tags of a live model's tensors from the modules that own them."""

import re
from collections import defaultdict
from typing import Any

from torch import nn

from freezelint.names.tags import INFERRED, Tags
from freezelint.probes.snapshot import kind_of, own_tensors, walk
from freezelint.records.tree import parent_of

OWN_TAGS = "_freezelint_tags"
"""The attribute in which a module keeps the tags that users gave to its tensors, by attribute name."""

_LINEAR_MAPS = (nn.Linear, nn.Bilinear, nn.modules.conv._ConvNd, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_EPSILONS = ("eps", "epsilon", "variance_epsilon")
_STATISTIC = re.compile(r"(running|moving)_\w+|num_batches_tracked")
_POWER_ITERATION = re.compile(r"(weight)?_[uv]")
_SHIFTS = ("beta", "b", "shift", "offset")


def tags_of(model: Any) -> Tags:
    """Every inferred tag is a key, even if nothing carries it. A tied tensor has its tags under all its names."""
    modules = dict(walk(model))
    carried: dict[int, list[str]] = defaultdict(list)
    names = []
    for path, module in modules.items():
        given = vars(module).get(OWN_TAGS, {})
        for key, kind, tensor in own_tensors("", module):
            owner, role = module, key
            if isinstance(module, nn.utils.parametrize.ParametrizationList) and path.count(".") >= 1:
                # `layer.parametrizations.weight.original` is still the layer's weight.
                owner, role = modules[parent_of(parent_of(path))], path.rpartition(".")[2]
            inferred = _of_parameter(owner, role, tensor) if kind == "parameter" else _of_buffer(owner, role)
            carried[id(tensor)] += [*inferred, *given.get(key, ())]
            names.append((f"{path}.{key}" if path else key, id(tensor)))
    tags: Tags = {tag: [] for tag in INFERRED}
    for name, identity in names:
        for tag in dict.fromkeys(carried[identity]):
            tags.setdefault(tag, []).append(name)
    return tags


def _of_parameter(owner: Any, key: str, tensor: Any) -> list[str]:
    if _is_norm(owner):
        if _STATISTIC.fullmatch(key):
            return ["norm", "computed"]
        return ["norm", "bias" if key in _SHIFTS or "bias" in key.split("_") else "weight"]
    if _is_bias(owner, key, tensor):
        return ["bias"]
    return ["weight", "embedding"] if kind_of(owner.__class__) == "embedding" else ["weight"]


def _of_buffer(owner: Any, key: str) -> list[str]:
    is_computed = _STATISTIC.fullmatch(key) or _POWER_ITERATION.fullmatch(key)
    return ["norm"] * _is_norm(owner) + ["computed"] * bool(is_computed)


def _parameters(owner: Any) -> list[Any]:
    return [tensor for _, kind, tensor in own_tensors("", owner) if kind == "parameter"]


def _extent(tensor: Any) -> int:
    """Dimensions, not counting those that only serve broadcasting."""
    return 1 if nn.parameter.is_lazy(tensor) else sum(size != 1 for size in tensor.shape)


def _is_norm(owner: Any) -> bool:
    if isinstance(owner, _LINEAR_MAPS):
        return False
    if isinstance(owner, nn.LayerNorm | nn.RMSNorm | nn.GroupNorm | nn.modules.batchnorm._NormBase):
        return True
    state = vars(owner)
    if kind_of(owner.__class__) == "norm" and not state["_modules"]:
        return True
    # Whatever its class is called, a layer that holds an epsilon and nothing but vectors normalises.
    has_epsilon = any(name in state for name in _EPSILONS) and not state["_modules"]
    is_named_so = re.search(r"Norm(?![a-z])", type(owner).__name__)
    return bool(has_epsilon or is_named_so) and all(_extent(tensor) <= 1 for tensor in _parameters(owner))


def _is_bias(owner: Any, key: str, tensor: Any) -> bool:
    others = [other for other in _parameters(owner) if other is not tensor]
    if "bias" in key.split("_"):
        # A table of attention biases is a weight. Fused experts hold one bias each, beside one matrix each.
        is_stacked = key.endswith("bias") and any(_extent(other) == _extent(tensor) + 1 == 3 for other in others)
        return _extent(tensor) <= 1 or is_stacked
    if isinstance(owner, _LINEAR_MAPS) or vars(owner)["_modules"] or len(others) != 1:
        return False
    # A home-made affine layer: one matrix, and one vector as long as a side of it.
    return _extent(tensor) == 1 and _extent(others[0]) > 1 and tensor.numel() in others[0].shape[:2]
