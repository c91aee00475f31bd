"""Builds models without their weights: large tensors go to the meta device, small ones stay real.

Plain `torch.device("meta")` breaks every constructor that reads a value, such as a list of drop-path rates.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_map

from freezelint.worker.lists import is_listed

MOST_REAL_ELEMENTS = 65_536

_SHAPE_POSITION = {"empty": 0, "zeros": 0, "ones": 0, "rand": 0, "randn": 0, "full": 0, "randint": -1, "normal": 2}


OnOperation = Callable[[str, Any, tuple[Any, ...]], None]
"""Sees the name, the tensor and the other arguments of each operation."""


class WeightlessMode(TorchFunctionMode):
    def __init__(self, on_operation: OnOperation) -> None:
        super().__init__()
        self._on_operation = on_operation

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__":  # Most calls only read a shape or a flag.
            return function(*args)
        return self._operate(function, name, args, kwargs or {})

    def _operate(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        first: Any = args[0] if args else kwargs.get("tensor")
        self._on_operation(name, first, args[1:])
        on_meta = isinstance(first, torch.Tensor) and first.is_meta
        if is_listed(name, "fills_or_moves") or (on_meta and is_listed(name, "changes_values")):
            return first
        if name == "to" and isinstance(first, torch.Tensor):
            dtypes = [getattr(value, "dtype", value) for value in (*args[1:], *kwargs.values())]
            return next((first.to(dtype) for dtype in dtypes if isinstance(dtype, torch.dtype)), first)
        if name in _SHAPE_POSITION and _elements(name, args, kwargs) > MOST_REAL_ELEMENTS:
            dtype = kwargs.get("dtype") or (torch.int64 if name == "randint" else None)
            is_trainable = kwargs.get("requires_grad", False)
            return torch.empty(_shape(name, args, kwargs), dtype=dtype, device="meta", requires_grad=is_trainable)
        if is_listed(name, "multiplies_matrices") and _is_large_product(args):
            args = tuple(value.to("meta") for value in args)
        if kwargs.get("device") is not None and "meta" not in str(kwargs["device"]):
            kwargs = {**kwargs, "device": "cpu"}
        if name == "empty" and not kwargs.keys() - {"device", "dtype", "requires_grad", "size"}:
            # Initialisation is skipped, and leftover memory would make runs differ.
            function = torch.zeros
        if on_meta and is_listed(name, "reads_values") and first.numel() <= 2**26:
            args = (torch.zeros(first.shape, dtype=first.dtype), *args[1:])
        try:
            return function(*args, **kwargs)
        except (RuntimeError, TypeError):
            tensors = [value for value in tree_flatten((args, kwargs))[0] if isinstance(value, torch.Tensor)]
            if len({tensor.is_meta for tensor in tensors}) < 2:
                raise
        return _retry_on_meta(function, name, args, kwargs)


def _retry_on_meta(function: Any, name: str, args: Any, kwargs: Any) -> Any:
    if name == "__set__":
        args[0].data = torch.empty_like(args[1], device=args[0].device)
        return None
    if is_listed(name, "changes_values"):
        return args[0]
    args, kwargs = tree_map(
        lambda value: value.to("meta") if isinstance(value, torch.Tensor) else value, (args, kwargs)
    )
    return function(*args, **kwargs)


def _is_large_product(args: Any) -> bool:
    """Two thin matrices, such as LoRA's, give one of the size of a weight."""
    are_matrices = len(args) == 2 and all(isinstance(value, torch.Tensor) and value.dim() == 2 for value in args)
    return are_matrices and args[0].shape[0] * args[1].shape[1] > MOST_REAL_ELEMENTS


def _shape(name: str, args: Any, kwargs: Any) -> Any:
    if "size" in kwargs:
        return kwargs["size"]
    position = _SHAPE_POSITION[name]
    if -len(args) <= position < len(args) and isinstance(args[position], list | tuple):
        return args[position]
    return args if position == 0 and name != "full" else ()


def _elements(name: str, args: Any, kwargs: Any) -> int:
    shape = _shape(name, args, kwargs)
    return math.prod(map(int, shape)) if all(isinstance(size, int) for size in shape) else 0


def build_without_weights(on_operation: OnOperation) -> None:
    create = nn.Parameter.__new__

    # `torch.Tensor(n)` and `from_numpy` pass the mode by.
    def create_parameter(cls: type, data: Any = None, *args: Any, **kwargs: Any) -> Any:
        if type(data) is torch.Tensor and not data.is_meta and data.numel() > MOST_REAL_ELEMENTS:
            data = torch.empty(data.shape, dtype=data.dtype, device="meta")
        return create(cls, data, *args, **kwargs)

    nn.Parameter.__new__ = staticmethod(create_parameter)
    WeightlessMode(on_operation).__enter__()
