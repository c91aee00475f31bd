"""Writes many names and large counts briefly."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
_FOLDED = re.compile(r"(?<![^.])\{(\d+(?:\.\.\d+)?(?:,\d+(?:\.\.\d+)?)*)\}(?![^.])")


def ranges(numbers: Iterable[int]) -> str:
    """`0..3,7,10,11`."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(_run(low, high) for low, high in runs)


def spoken_ranges(numbers: Iterable[int]) -> str:
    """`0 to 3, 7`."""
    return ranges(numbers).replace("..", " to ").replace(",", ", ")


def _run(low: int, high: int) -> str:
    if high == low:
        return str(low)
    return f"{low},{high}" if high == low + 1 else f"{low}..{high}"


def _indexes(numbers: list[int]) -> str:
    return str(numbers[0]) if len(numbers) == 1 else "{" + ranges(numbers) + "}"


def fold(names: Iterable[str]) -> list[str]:
    """`layers.0.mlp` and `layers.1.mlp` become `layers.{0,1}.mlp`. Inner indexes fold first; the order is kept."""
    folded = list(dict.fromkeys(names))
    deepest = max((len(_INDEX.findall(name)) for name in folded), default=0)
    for depth in reversed(range(deepest)):
        groups: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for name in folded:
            index = next(iter(list(_INDEX.finditer(name))[depth:]), None)
            if index is None or index[0] != str(int(index[0])):
                groups[name, None] = []
            else:
                groups[name[: index.start()], name[index.end() :]].append(int(index[0]))
        folded = [
            before if after is None else before + _indexes(numbers) + after
            for (before, after), numbers in groups.items()
        ]
    return folded


def without_indexes(name: str) -> str:
    """What is the same for a module in every layer."""
    return _INDEX.sub("*", name)


def _runs(written: str) -> list[tuple[int, int]]:
    bounds = (run.split("..") for run in written.split(","))
    return [(int(run[0]), int(run[-1]) + 1) for run in bounds]


def unfold(name: str) -> list[str]:
    """The inverse of `fold`, for one entry."""
    found = _FOLDED.search(name)
    if found is None:
        return [name]
    tails = unfold(name[found.end() :])
    return [
        f"{name[: found.start()]}{number}{tail}" for run in _runs(found[1]) for number in range(*run) for tail in tails
    ]


def unfolded_count(name: str) -> int:
    """How many names `unfold` would give, without making them."""
    return math.prod(sum(max(0, stop - low) for low, stop in _runs(written)) for written in _FOLDED.findall(name))


def brief(count: int) -> str:
    """`14.2M`."""
    for size, unit in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "K")):
        if count >= size * 0.99995 and count >= 10**4:
            return f"{count / size:.1f}{unit}"
    return f"{count:,}"


def amount(count: int) -> str:
    return f"{brief(count)} parameter{'' if count == 1 else 's'}"
