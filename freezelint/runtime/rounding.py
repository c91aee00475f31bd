"""Finds the 16-bit parameters whose updates are too small to change them. It waits for the device once."""

from collections import defaultdict
from typing import Any

import torch

from freezelint.probes.optimizer_groups import groups_of, steps_copies
from freezelint.runtime.checksum import parts_of

_SAMPLE = 4096
"""The most values that are read of one tensor."""
_STEPS = 2
_NEAR_THE_PEAK = 0.9


class Rounding:
    """Waits for the end of any warm-up, and then compares a sample of each tensor across some steps."""

    def __init__(self, group: int, peak: float) -> None:
        self._group, self._peak = group, peak
        self._rate, self._has_peaked = 0.0, False
        self._before: dict[int, Any] | None = None
        self.steps = 0

    @classmethod
    def of(cls, optimizer: Any, written: list[float | None]) -> "Rounding | None":
        """None unless one of torch's own updates works on 16-bit weights: another may make up for rounding."""
        owner = next(base for base in type(optimizer).__mro__ if "step" in vars(base))
        if not owner.__module__.startswith("torch.optim.") or steps_copies(optimizer):
            return None
        for index, (group, rate) in enumerate(zip(groups_of(optimizer), written, strict=False)):
            rates = (rate, group.get("initial_lr"), group.get("max_lr"))
            peak = max((each for each in rates if isinstance(each, int | float)), default=0)
            if peak and any(map(_is_narrow, group["params"])):
                return cls(index, peak)
        return None

    def after_step(self, optimizer: Any, rates: list[float | None]) -> list[Any] | None:
        """The tensors that are stuck, or None while it is too early to say."""
        rate = rates[self._group] if self._group < len(rates) else None
        if rate is None:
            return []
        is_rising, self._rate = 0 < self._rate < rate, rate
        self._has_peaked |= rate >= self._peak * _NEAR_THE_PEAK
        if is_rising or not self._has_peaked:
            self._before = None
            return None
        groups = zip(groups_of(optimizer), rates, strict=True)
        tensors = [tensor for group, own in groups if own for tensor in group["params"] if _is_narrow(tensor)]
        if self._before is None:
            self._before, self.steps = {id(tensor): _sample(tensor) for tensor in tensors}, 0
            return None
        self.steps += 1
        return _stuck(tensors, self._before) if self.steps >= _STEPS else None


def _is_narrow(tensor: Any) -> bool:
    return tensor.requires_grad and tensor.dtype in (torch.bfloat16, torch.float16)


def _sample(tensor: Any) -> Any:
    parts = [] if tensor is None else parts_of(tensor)
    if len(parts) != 1:
        return None
    values = parts[0].detach().reshape(-1)
    # An odd stride does not stay in one column.
    return values[:: (values.numel() // _SAMPLE) | 1].clone()


def _stuck(tensors: list[Any], before: dict[int, Any]) -> list[Any]:
    by_device: dict[Any, list[tuple[Any, Any]]] = defaultdict(list)
    for tensor in tensors:
        old, new, gradient = before.get(id(tensor)), _sample(tensor), _sample(tensor.grad)
        if old is None or new is None or gradient is None or (old.shape, old.device) != (new.shape, new.device):
            continue
        has_gradient = gradient.any() & gradient.isfinite().all()
        by_device[new.device].append((tensor, has_gradient.to(new.device) & (old == new).all()))
    return [
        tensor
        for pairs in by_device.values()
        for (tensor, _), is_stuck in zip(pairs, torch.stack([flag for _, flag in pairs]).tolist(), strict=True)
        if is_stuck
    ]
