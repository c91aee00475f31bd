"""Warns when a parameter with plain `requires_grad = False` changes (FZ401), unless it is there to change."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.snapshot import walk
from freezelint.records.tree import leaf_of, lineage, parent_of
from freezelint.runtime.checksum import parts_of
from freezelint.runtime.inventory import Inventory, Slot, names_of
from freezelint.runtime.mode_uses import attributes_written_by
from freezelint.runtime.seals import Drift
from freezelint.runtime.violations import Violation, brief_list

_SAMPLE = 4096


def changed(drift: Drift, inventory: Inventory, frozen_at: Callable[[Slot], Location | None]) -> Iterator[Violation]:
    """Each slot is exempt from then on, with the whole of an averaged copy."""
    groups: dict[Location | None, list[str]] = {}
    for slot in drift.slots:
        if not slot.is_exempt and not _is_meant_to_change(slot, inventory):
            groups.setdefault(frozen_at(slot), []).extend(names_of([slot]))
        slot.is_exempt = True
    for place, names in groups.items():
        notes = [
            f"likely cause: {drift.cause}",
            "requires_grad = False only stops gradients: leave frozen parameters out of whatever writes to the weights",
            "if it is meant to change, put it in `allow`",
        ]
        message = f"{brief_list(names)}, frozen{' here' if place else ''}, changed {drift.moment}"
        yield Violation(
            "FZ401", place or flags.here(), message, notes, severity="warning", names=names, step=drift.step
        )


def _is_meant_to_change(slot: Slot, inventory: Inventory) -> bool:
    owner = slot.owner()
    holders = [(model, name) for model in inventory.models for name, module in walk(model) if module is owner]
    # A codebook or a queue that its own layer keeps up to date is a buffer in all but name.
    # bitsandbytes only repacks its weight, and the seals have allowed for that.
    is_quantized = slot.key == "weight" and hasattr(slot.tensor(), "quant_state")
    if not holders or (slot.key in attributes_written_by(owner) and not is_quantized):
        return True
    model, name = holders[0]
    modules = dict(walk(model))
    if name and leaf_of(name) in attributes_written_by(modules[parent_of(name)]):
        return True
    frozen = [above for above in lineage(name) if not _trains(modules[above], inventory)]
    if not frozen or not _is_averaged_copy(model, frozen[-1], inventory):
        return False
    for tensor in modules[frozen[-1]].parameters():
        if copy := inventory.by_tensor.get(id(tensor)):
            copy.is_exempt = True
    return True


def _trains(module: Any, inventory: Inventory) -> bool:
    slots = (inventory.by_tensor.get(id(tensor)) for tensor in module.parameters())
    return any(slot and (slot.trainable or slot.toggles) for slot in slots)


def _is_averaged_copy(model: Any, name: str, inventory: Inventory) -> bool:
    """Whether this wholly frozen part has the layout, or nearly the values, of one that trains."""
    part = dict(walk(model))[name]
    shapes = [tensor.shape for tensor in part.parameters()]
    for other_model in inventory.models:
        # One layer looks like any other of its size.
        if len(shapes) <= 2 and other_model is model:
            continue
        for other_name, other in walk(other_model):
            if other_model is model and (other_name in lineage(name) or _are_in_one_stack(name, other_name)):
                continue
            # A student may end in a predictor that its teacher lacks.
            other_shapes = [tensor.shape for tensor in other.parameters()]
            if other_shapes[: len(shapes)] == shapes and _trains(other, inventory):
                return True
    largest = max(part.parameters(), key=lambda tensor: tensor.numel())
    trained = (slot.tensor() for slot in inventory.slots if slot.trainable or slot.toggles)
    return any(_is_close(largest, tensor) for tensor in trained if tensor is not None)


def _are_in_one_stack(name: str, other: str) -> bool:
    return parent_of(name) == parent_of(other) and leaf_of(name).isdigit() and leaf_of(other).isdigit()


def _is_close(tensor: Any, other: Any) -> bool:
    """Two layers that were initialised apart lie further from each other than from zero."""
    if tensor.shape != other.shape or not parts_of(tensor) or not parts_of(other):
        return False
    first, second = (parts_of(each)[0].detach().flatten()[:_SAMPLE].float().cpu() for each in (tensor, other))
    return first.shape == second.shape and bool(torch.dist(first, second) <= second.norm() / 2)
