"""Finds the parts that a load skipped though its checkpoint has them, with the same shapes, under another name."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from freezelint.records.births import PartialLoad
from freezelint.records.tree import leaf_of

_MOST_PAIRS = 500_000
_MOST_CANDIDATES = 200
_MOST_LAYERS_IN_A_HEAD = 3
_ALIKE = 0.6


class Rename(NamedTuple):
    old: str
    """What the checkpoint's keys have where the model's have `new`. Either may be empty."""
    new: str
    keys: dict[str, str]
    """For each weight of the model, the checkpoint's key."""


def renames_in(load: PartialLoad) -> Iterator[Rename]:
    """Only matrices count: any two norm layers have the same shape."""
    settled: set[str] = set()
    for rename in sorted(_candidates(load), key=lambda each: -len(each.keys))[:_MOST_CANDIDATES]:
        names = {*rename.keys, *rename.keys.values()}
        if settled.isdisjoint(names) and _is_whole(load, rename) and _is_no_coincidence(load, rename):
            settled |= names
            yield rename


def _matrices(shapes: dict[str, list[int]]) -> list[str]:
    return [name for name, shape in shapes.items() if len(shape) > 1]


def _candidates(load: PartialLoad) -> list[Rename]:
    spare: dict[tuple[str | int, ...], list[str]] = defaultdict(list)
    for key in _matrices(load.keys):
        if key not in load.shapes:
            spare[(leaf_of(key), *load.keys[key])].append(key)
    skipped = [name for name in _matrices(load.shapes) if name in load.skipped]
    alike = {name: spare[(leaf_of(name), *load.shapes[name])] for name in skipped}
    if sum(map(len, alike.values())) > _MOST_PAIRS:
        return []
    pairs: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name, keys in alike.items():
        for key in keys:
            pairs[_difference(key, name)[1:]][name] = key
    return [Rename(old, new, keys) for (old, new), keys in pairs.items()]


def _difference(key: str, name: str) -> tuple[list[str], str, str]:
    """The start that two names share, and what each has between that and the end that they share."""
    old, new, start = key.split("."), name.split("."), []
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    while old and new and old[0] == new[0]:
        start.append(old.pop(0))
        del new[0]
    return start, ".".join(old), ".".join(new)


def _is_whole(load: PartialLoad, rename: Rename) -> bool:
    """Neither of the two parts has a matrix that the other lacks."""
    starts = {"".join(f"{part}." for part in _difference(key, name)[0]) for name, key in rename.keys.items()}
    sides = ((rename.new, load.shapes, set(rename.keys)), (rename.old, load.keys, set(rename.keys.values())))
    for part, shapes, paired in sides:
        prefixes = tuple(f"{start}{part}." for start in starts)
        if part and any(name.startswith(prefixes) and name not in paired for name in _matrices(shapes)):
            return False
    return True


def _is_no_coincidence(load: PartialLoad, rename: Rename) -> bool:
    own, theirs = _matrices(load.shapes), _matrices(load.keys)
    name, key = next(iter(rename.keys.items()))
    is_in_its_place = own[: own.index(name)][-1:] == theirs[: theirs.index(key)][-1:]
    is_last = all(later in load.skipped for later in own[own.index(name) :])
    if is_last and len(rename.keys) <= _MOST_LAYERS_IN_A_HEAD:
        # To start a head afresh, scripts drop its keys, or call it `fc_new`.
        is_variant = bool(rename.old) and rename.old in rename.new
        return is_in_its_place and key not in load.dropped and not is_variant
    is_alike = SequenceMatcher(None, rename.old, rename.new).ratio() >= _ALIKE
    return is_in_its_place or is_alike or len(rename.keys) > _MOST_LAYERS_IN_A_HEAD or not (rename.old and rename.new)
