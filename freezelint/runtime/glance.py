"""Reads the cheap signals of many frozen tensors at once."""

from operator import getitem
from typing import Any

import torch

from freezelint.runtime.inventory import Slot


def _any_requires_grad(tensors: list[Any]) -> bool:
    return any(tensor.requires_grad for tensor in tensors)


# torch's own does the same without a Python call for each tensor.
_any_requires_grad = getattr(torch._C, "_any_requires_grad", _any_requires_grad)


class Glance:
    """It tells only whether any of them has stirred, one signal at a time, so that the loops run in C."""

    def __init__(self, signals: dict[Slot, tuple[int, int, int]]) -> None:
        """Each slot holds a plain tensor, with this `id`, version and address."""
        self._stores, self._keys = [slot.store for slot in signals], [slot.key for slot in signals]
        self._ids, self._versions, self._addresses = ([each[index] for each in signals.values()] for index in range(3))

    def is_unchanged(self) -> bool:
        try:
            tensors = list(map(getitem, self._stores, self._keys))
            return (
                list(map(id, tensors)) == self._ids
                and not _any_requires_grad(tensors)
                and [tensor._version for tensor in tensors] == self._versions
                and list(map(torch.Tensor.data_ptr, tensors)) == self._addresses
            )
        except (KeyError, RuntimeError, TypeError):  # One has gone, or was swapped for a kind without these signals.
            return False
