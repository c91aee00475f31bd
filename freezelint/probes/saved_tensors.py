"""Tells which parameters an object holds that is about to be saved. It reads no value.

A tensor that shares a parameter's storage is that parameter. A copy is known by its key, or else by its size, and
counts for every parameter that fits: to take a tensor for saved can only keep a finding back.
"""

import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from freezelint.probes.save_calls import is_bookkeeping
from freezelint.probes.snapshot import is_model, own_tensors, size_of, walk
from freezelint.records.certainty import Cause, Doubt

_WRAPPERS = {"module", "_orig_mod", "_forward_module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_PEFT_WRAPPERS = {"base_layer", "modules_to_save", "default"}
_AVERAGE = re.compile(r"(?i)(^|[._])(ema|swa|avg|average|averaged|shadow|teacher|momentum|target)")
_PLAIN = (str, bytes, int, float, bool, type(None))
_MOST_DEPTH = 8


class _Known(NamedTuple):
    tensor: Any
    path: tuple[str, ...]
    size: int
    model: int
    is_parameter: bool


class Contents(NamedTuple):
    parameters: list[Any]
    doubt: str | None


class TensorIndex:
    """Of the job's models as they are now. It must not outlive the save, since it refers to their tensors."""

    def __init__(self, models: Iterable[Any], optimized: Collection[int]) -> None:
        self._optimized = optimized
        self._by_storage: dict[int, list[_Known]] = defaultdict(list)
        self._by_ending: dict[tuple[str, ...], list[_Known]] = defaultdict(list)
        self._by_path: dict[tuple[str, ...], list[_Known]] = defaultdict(list)
        self._optimized_by_size: dict[int, list[_Known]] = defaultdict(list)
        self._sizes: set[int] = set()
        self._paths: dict[int, list[tuple[str, ...]]] = defaultdict(list)
        for model in models:
            for name, kind, tensor in _tensors_of(model):
                self._add(_Known(tensor, _path_of(name), size_of(tensor)[0], id(model), kind == "parameter"))

    @property
    def has_all_optimized(self) -> bool:
        return all(tensor_id in self._paths for tensor_id in self._optimized)

    def add_if_loose(self, variable: str, value: Any) -> bool:
        is_loose = id(value) in self._optimized and id(value) not in self._paths and isinstance(value, torch.Tensor)
        if is_loose:
            self._add(_Known(value, (variable,), size_of(value)[0], id(value), True))
        return is_loose

    def _add(self, known: _Known) -> None:
        self._by_storage[_storage_of(known.tensor)].append(known)
        self._by_path[known.path].append(known)
        self._sizes.add(known.size)
        self._paths[id(known.tensor)].append(known.path)
        for start in range(len(known.path)):
            self._by_ending[known.path[start:]].append(known)
        if id(known.tensor) in self._optimized:
            self._optimized_by_size[known.size].append(known)

    def contents(self, saved: Any, doubt_of: Callable[[Any], Doubt | None]) -> Contents:
        held: dict[int, Any] = {}
        doubt = None
        for key, value in _entries(saved, "", doubt_of, set()):
            if unknown := doubt_of(value):
                if unknown.cause is not Cause.FORWARD_PASS and not is_bookkeeping(key):
                    doubt = doubt or unknown.reason
                continue
            size = math.prod(value.shape)
            found = self._by_storage.get(_storage_of(value)) or self._sources_of_copy(key, size)
            # The state of a random generator is made of integers.
            may_be_weights = size > 1 and "float" in str(value.dtype) and not is_bookkeeping(key)
            if not found and may_be_weights and size not in self._sizes:
                doubt = doubt or "it holds a tensor that may be computed from parameters"
            for known in (*found, *(original for each in found for original in self._originals_of(each))):
                if known.is_parameter:
                    held[id(known.tensor)] = known.tensor
        return Contents(list(held.values()), doubt)

    def is_in_place(self, tensor_id: int, name: str) -> bool:
        """Whether the tensor is still where it had this name."""
        path = _path_of(name)
        return any(now[-len(path) :] == path for now in self._paths.get(tensor_id, ()))

    def sharing(self, state: Any) -> set[int]:
        """The `id` of each trainable parameter that an entry is a view of."""
        storages = (_storage_of(value) for _, value in _entries(state, "", lambda value: None, set()))
        found = (known for storage in storages for known in self._by_storage.get(storage, ()))
        return {id(known.tensor) for known in found if known.tensor.requires_grad}

    def _sources_of_copy(self, key: str, size: int) -> list[_Known]:
        path = _path_of(key)
        endings = [path[start:] for start in range(len(path))]
        # A key may have gained a prefix, and lacks one if only a part of the model is saved.
        for ending in endings:
            named = self._by_ending.get(ending, []) if len(ending) > 1 or len(path) == 1 else []
            if fitting := [known for known in named if known.size == size]:
                shorter = (known for other in endings for known in self._by_path.get(other, ()))
                return fitting + [known for known in shorter if known.size == size]
        # It has been renamed, or is a slice or a shard of the parameter that its key names.
        named = self._by_ending.get(path, []) if len(path) > 1 else []
        return [*self._optimized_by_size.get(size, ()), *named]

    def _originals_of(self, known: _Known) -> Iterator[_Known]:
        """A moving average, or a copy in another model, is saved in place of the parameter that it follows."""
        if id(known.tensor) in self._optimized:
            return
        is_average = _AVERAGE.search(".".join(known.path))
        for other in self._optimized_by_size.get(known.size, ()):
            shared = min(len(known.path), len(other.path))
            is_twin = other.model != known.model and known.path[-shared:] == other.path[-shared:]
            if is_twin or (is_average and known.path[-1:] == other.path[-1:]):
                yield other


def _tensors_of(model: Any) -> Iterator[tuple[str, str, Any]]:
    return (entry for name, module in walk(model) for entry in own_tensors(name, module))


def _path_of(key: str) -> tuple[str, ...]:
    return tuple(part for part in key.split(".") if part and part not in _WRAPPERS and part not in _PEFT_WRAPPERS)


def _storage_of(tensor: Any) -> int:
    """A subclass, such as a sharded or quantized tensor, may have no storage of its own."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if is_plain else id(tensor)


def _entries(value: Any, key: str, doubt_of: Callable[[Any], Doubt | None], above: set[int]) -> Iterator[Any]:
    """The tensors, arrays and unknown values in an object, each with the keys that lead to it."""
    if issubclass(type(value), _PLAIN):
        return
    if doubt_of(value) or isinstance(value, torch.Tensor) or type(value).__name__ == "ndarray":
        yield key, value
    elif is_model(value):
        yield from ((name, tensor) for name, _, tensor in _tensors_of(value))
    elif id(value) not in above and len(above) < _MOST_DEPTH:
        for name, member in _members(value):
            yield from _entries(member, f"{key}.{name}".strip("."), doubt_of, above | {id(value)})


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        # An optimizer's moments have the sizes of the parameters, and not their values.
        return () if "param_groups" in value else value.items()
    if isinstance(value, list | tuple):
        is_data = len(value) > 100 and type(value[0]) in _PLAIN
        return () if is_data else (("", member) for member in value)
    is_code = inspect.isclass(value) or inspect.ismodule(value) or inspect.isroutine(value)
    return vars(value).items() if type(value).__dictoffset__ and not is_code else ()
