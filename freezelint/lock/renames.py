"""Finds the parts of a lock that a model still has, under other names."""

from collections import defaultdict
from dataclasses import replace
from itertools import takewhile

from freezelint.lock.entries import LockedModel, Size
from freezelint.lock.parts import Tensor, size_of
from freezelint.names.folding import fold
from freezelint.records.findings import listed
from freezelint.records.tree import leaf_of, lineage, parent_of


def renames_of(locked: LockedModel, tensors: list[Tensor], is_live: bool) -> dict[str, str]:
    """For each locked part that is gone, a new part of the same size and the same layer numbers, if there is one."""
    parts = {**locked.trainable, **locked.frozen}
    present = {name for tensor in tensors for name in lineage(tensor.name)}
    # A layer that loses its adapter is `base_layer` no more, which the adapter's loss says already.
    gone = [part for part in parts if part not in present and not _is_unwrapped(part, present)]
    if not gone:
        return {}
    new = _new_parts(parts, tensors)
    alike = defaultdict(list)
    for name, inside in new.items():
        alike[len(inside), _numbers(name)].append(name)
    pairs = []
    for part in gone:
        for name in alike[parts[part].tensors, _numbers(part)]:
            if _may_be_same(part, parts[part], part in locked.trainable, name, new[name], is_live):
                shared_words = len({*part.split(".")} & {*name.split(".")})
                pairs.append((-_shared_ending(part, name), -shared_words, name.count("."), part, name))
    renames: dict[str, str] = {}
    taken: set[str] = set()
    for *_, part, name in sorted(pairs):
        inside_names = {tensor.name for tensor in new[name]}
        if part not in renames and taken.isdisjoint(inside_names):
            renames[part] = name
            taken |= inside_names
    return {part: renames[part] for part in gone if part in renames}


def _is_unwrapped(part: str, present: set[str]) -> bool:
    return leaf_of(part) == "base_layer" and parent_of(part) in present


def _new_parts(parts: dict[str, Size], tensors: list[Tensor]) -> dict[str, list[Tensor]]:
    """The modules and parameters that hold nothing of a locked part."""
    inside = defaultdict(list)
    known = {""}
    for tensor in tensors:
        names = lineage(tensor.name)
        if any(name in parts for name in names):
            known.update(names)
        for name in names:
            inside[name].append(tensor)
    return {name: held for name, held in inside.items() if name not in known}


def _may_be_same(part: str, size: Size, trains: bool, name: str, inside: list[Tensor], is_live: bool) -> bool:
    now = size_of(inside)
    if _shared_ending(part, name):
        # Quantisation and real data change sizes in a live job.
        return is_live or now == size or None in (now.parameters, size.parameters)
    return now == size and size.parameters is not None and all(tensor.trainable == trains for tensor in inside)


def _numbers(name: str) -> tuple[str, ...]:
    return tuple(filter(str.isdigit, name.split(".")))


def _shared_ending(old: str, new: str) -> int:
    """How many dotted words they end in alike."""
    pairs = zip(reversed(old.split(".")), reversed(new.split(".")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def under_new_names(locked: LockedModel, renames: dict[str, str]) -> LockedModel:
    def renamed(parts: dict[str, Size]) -> dict[str, Size]:
        return {renames.get(part, part): size for part, size in parts.items()}

    return replace(locked, trainable=renamed(locked.trainable), frozen=renamed(locked.frozen))


def in_words(renames: dict[str, str]) -> str:
    """`visual to model.visual`, for all the parts below these."""
    beginnings: dict[tuple[str, str], None] = {}
    for old, new in renames.items():
        before, after = old.split("."), new.split(".")
        cut = min(_shared_ending(old, new), len(before) - 1, len(after) - 1)
        beginnings[".".join(before[: len(before) - cut]), ".".join(after[: len(after) - cut])] = None
    by_shape = defaultdict(list)
    for old, new in beginnings:
        by_shape[_without_numbers(old), _without_numbers(new)].append((old, new))
    phrases = [
        f"{listed(fold(old for old, _ in pairs), 2)} to {listed(fold(new for _, new in pairs), 2)}"
        for pairs in by_shape.values()
    ]
    return listed(phrases, 3)


def _without_numbers(name: str) -> tuple[str, ...]:
    return tuple(word for word in name.split(".") if not word.isdigit())
