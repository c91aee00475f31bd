"""Checksums of a tensor's bits, computed and compared on the tensor's own device."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

_BLOCK = 4096
_MOST_MIXED = 1 << 15
"""Up to this many bytes every word is mixed with its position. Above it, only the sum of each block is."""
_MOST_COPIED = 1 << 22
_STEP = 0x2545F4914F6CDD1E
"""Even, so that every weight `1 + i * _STEP` is odd and loses no bit."""
_UNREADABLE = ("meta", "xla", "lazy")


def parts_of(tensor: Any) -> list[Any]:
    """The plain tensors in which a sharded or quantised one keeps its data. Empty if they cannot be read."""
    if (partition := getattr(tensor, "__dict__", {}).get("ds_tensor")) is not None:
        # Under ZeRO 3 this rank's share is what lasts, unless it is swapped out to a disk.
        return [] if getattr(partition, "final_location", None) == "nvme" else parts_of(partition)
    is_subclass = type(tensor) is not nn.Parameter and type(tensor) is not torch.Tensor
    if is_subclass and hasattr(type(tensor), "__tensor_flatten__"):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return [part for each in inner if isinstance(each, torch.Tensor) for part in parts_of(each)]
    if (is_subclass and nn.parameter.is_lazy(tensor)) or tensor.layout != torch.strided or tensor.is_quantized:
        return []
    # FSDP frees a storage and keeps the tensors that view it.
    is_on_hand = tensor.is_cpu or tensor.is_cuda or tensor.device.type not in _UNREADABLE
    is_readable = is_on_hand and tensor.numel() and tensor.untyped_storage().nbytes()
    return [tensor] if is_readable else []


def checksum(tensor: Any) -> Any:
    """One int64, whatever the device and memory format; None if there is nothing to read. It waits for no device."""
    total = None
    with torch._C.DisableTorchFunction():
        for part in parts_of(tensor):
            for value in _checksums_of_pieces(part.detach()):
                total = value if total is None else total * (_STEP + 1) + value.to(total.device)
    return total


def _checksums_of_pieces(tensor: Any) -> list[Any]:
    is_aligned = tensor.nbytes % 8 == 0 and tensor.storage_offset() == 0
    if tensor.nbytes <= _MOST_MIXED and is_aligned and tensor.is_contiguous() and tensor.is_floating_point():
        # For a small tensor, the number of torch calls is all that counts.
        return [_of_words(tensor.resolve_neg().as_strided((tensor.numel(),), (1,)).view(torch.int64))]
    return [_of_bytes(data, mix_all=tensor.element_size() >= 8) for data in _pieces(tensor)]


def _pieces(tensor: Any) -> Iterator[Any]:
    """Its bytes in logical order. Where a copy cannot be avoided, it is a small one."""
    is_plain = tensor.is_contiguous() and tensor.storage_offset() * tensor.element_size() % 8 == 0
    row_bytes = tensor.nbytes // (len(tensor) if tensor.dim() else 1)
    most = _MOST_COPIED * (1 if tensor.element_size() >= 8 else 8)
    for piece in tensor.split(max(1, most // row_bytes)) if tensor.nbytes > most else [tensor]:
        if not is_plain or piece.storage_offset() * piece.element_size() % 8:
            piece = piece.clone(memory_format=torch.contiguous_format)
        yield piece.resolve_conj().resolve_neg().as_strided((piece.numel(),), (1,)).view(torch.uint8)


def _of_bytes(data: Any, mix_all: bool) -> Any:
    """Plain sums lose the top bit of each word, which for 64-bit numbers is the only sign: hence `mix_all`."""
    size = len(data)
    in_blocks = 0 if mix_all or size <= _MOST_MIXED else size - size % _BLOCK
    in_words = size - size % 8
    terms = []
    if in_blocks:
        terms.append(data[:in_blocks].view(torch.int64).view(-1, _BLOCK // 8).sum(1))
    if in_words > in_blocks:
        terms.append(data[in_blocks:in_words].view(torch.int64))
    if size > in_words:
        terms.append(data[in_words:].to(torch.int64))
    return _of_words(terms[0] if len(terms) == 1 else torch.cat(terms))


def _of_words(words: Any) -> Any:
    weights = torch.arange(words.numel(), device=words.device).mul_(_STEP).add_(1)
    return (words >> 31).add_(words).mul_(weights).sum()


def cost_of(tensor: Any) -> int:
    """In bytes read. One that must be copied first counts eightfold."""
    return sum(part.nbytes * (1 if part.is_contiguous() else 8) for part in parts_of(tensor))


class Comparison:
    """Tells which pairs of checksums differ. The answer travels to the host while training goes on."""

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        by_device: dict[Any, list[int]] = {}
        for index, (old, new) in enumerate(pairs):
            if old is not None and new is not None:
                by_device.setdefault(new.device, []).append(index)
        self._answers: list[tuple[list[int], Any]] = []
        self._events = []
        for device, indexes in by_device.items():
            before = torch.stack([pairs[index][0].to(device) for index in indexes])
            differs = before != torch.stack([pairs[index][1] for index in indexes])
            has_events = device.type in ("cuda", "xpu")
            self._answers.append((indexes, differs.to("cpu", non_blocking=has_events)))
            if has_events:
                backend = getattr(torch, device.type)
                self._events.append(backend.current_stream(device).record_event())

    def is_ready(self) -> bool:
        return all(event.query() for event in self._events)

    def differing(self) -> list[int]:
        """Waits for the device, unless `is_ready`."""
        for event in self._events:
            if not event.query():
                event.synchronize()
        return [
            index
            for indexes, answer in self._answers
            for index, differs in zip(indexes, answer.tolist(), strict=True)
            if differs
        ]
