"""Counts what the guard could check and what it could not, so that "guarded" is said only of the first."""

import torch
from torch import nn

from freezelint.records.findings import counted
from freezelint.runtime.checksum import parts_of
from freezelint.runtime.inventory import Inventory, Slot
from freezelint.runtime.violations import brief_list


class Coverage:
    def __init__(self) -> None:
        self.guarded = 0
        """The most frozen parameters that were under guard at one time."""
        self.has_found_a_model = False
        self._was_read: dict[Slot, bool] = {}
        self._unchecked_and_gone: list[str] = []

    @property
    def unchecked(self) -> list[str]:
        """The frozen parameters whose values could never be read."""
        return self._unchecked_and_gone + [slot.name for slot, was_read in self._was_read.items() if not was_read]

    def note(self, inventory: Inventory) -> None:
        self.has_found_a_model |= bool(inventory.models)
        frozen = [slot for slot in inventory.slots if slot.is_parameter and not slot.trainable]
        earlier = self._was_read
        self._was_read = {slot: earlier.pop(slot, False) or _is_checkable(slot.tensor()) for slot in frozen}
        self._unchecked_and_gone += [slot.name for slot, was_read in earlier.items() if not was_read]
        self.guarded = max(self.guarded, sum(self._was_read.values()))


def could_not_check(names: list[str]) -> str:
    tensors = counted(len(names), "frozen tensor")
    return f"could not check {tensors}, whose values are sparse or offloaded: {brief_list(names)}"


def _is_checkable(tensor: torch.Tensor) -> bool:
    """An empty one has nothing to change, unless DeepSpeed keeps its values elsewhere."""
    if nn.parameter.is_lazy(tensor) or parts_of(tensor):
        return True
    return tensor.numel() == 0 and not hasattr(tensor, "ds_id")
