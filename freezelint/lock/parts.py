"""Reduces a model to the few parts that a lock lists."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from freezelint.lock.entries import LockedModel, Size
from freezelint.records.state import Model
from freezelint.records.tree import TensorRow, Tree, leaf_of, lineage, parent_of

_WRAPPER_ATTRIBUTES = frozenset(("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"))
_WRAPPER_CLASS = re.compile(r"^(?:\w*DataParallel|OptimizedModule)\((.*)\)$")
_FIRST_LIST = re.compile(r"(.*?)\.\d+\.")


class Tensor(NamedTuple):
    name: str
    """As it would be without DDP, FSDP, `torch.compile` and activation checkpointing."""
    trainable: bool
    size: int
    is_guessed_size: bool
    identity: int


def has_unknown_size(model: Model, row: TensorRow) -> bool:
    """A lazy module's parameter is empty until real data has passed through it."""
    return model.of(row).is_guessed_size or not row.size


def tensors_of(model: Model) -> list[Tensor]:
    plain = _plain_module_names(model.tree)
    return [
        Tensor(
            _joined(plain.get(parent_of(row.name), parent_of(row.name)), leaf_of(row.name)),
            model.of(row).trainable,
            row.size,
            has_unknown_size(model, row),
            row.identity,
        )
        for row in model.rows
    ]


def _joined(parent: str, leaf: str) -> str:
    return f"{parent}.{leaf}" if parent else leaf


def _plain_module_names(tree: Tree) -> dict[str, str]:
    members = Counter(parent_of(name) for name in (*tree.module, *tree.names("parameters+")) if name)
    plain = {"": ""}
    for name in filter(None, tree.module):
        parent, leaf = parent_of(name), leaf_of(name)
        # DDP, DataParallel, DeepSpeed and their subclasses hold the model as `module`, and nothing else.
        is_wrapped = leaf in _WRAPPER_ATTRIBUTES or (leaf == "module" and members[parent] == 1)
        above = plain.get(parent, parent)
        plain[name] = above if is_wrapped else _joined(above, leaf)
    return plain


def class_of(model: Model) -> str:
    name = model.tree.model
    while wrapped := _WRAPPER_CLASS.match(name):
        name = wrapped[1]
    # `fully_shard` gives a module a new class.
    return re.sub(r"\bFSDP(?=\w)", "", name)


def size_of(tensors: list[Tensor]) -> Size:
    is_guessed = any(tensor.is_guessed_size for tensor in tensors)
    return Size(len(tensors), None if is_guessed else sum(tensor.size for tensor in tensors))


def cover(chosen: Iterable[Tensor], every: list[Tensor]) -> dict[str, list[Tensor]]:
    """The largest parts that hold only chosen tensors.

    Layers are always listed by index, so that one more frozen layer changes a range and not the shape of the list.
    """
    chosen = list(chosen)
    names = {tensor.name for tensor in chosen}
    lists = {found[1] for tensor in chosen if (found := _FIRST_LIST.match(tensor.name))}
    others = {parent_of(tensor.name) for tensor in every if tensor.name not in names}
    too_wide = {above for name in ("", *lists, *others) for above in lineage(name)}
    parts = defaultdict(list)
    for tensor in chosen:
        parts[next((name for name in reversed(lineage(tensor.name)) if name not in too_wide), tensor.name)].append(
            tensor
        )
    return parts


def lock_model(model: Model) -> LockedModel:
    every = tensors_of(model)
    trainable, frozen = (
        {
            part: size_of(tensors)
            for part, tensors in cover((tensor for tensor in every if tensor.trainable == flag), every).items()
        }
        for flag in (True, False)
    )
    return LockedModel(class_of(model), trainable, frozen, model.tree.libraries)
