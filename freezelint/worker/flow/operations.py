"""Makes stand-ins hand their flow on through operators, attributes and torch's functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from freezelint.worker.flow.flows import INPUT_WITH_GRADIENT, NOTHING, Flow, Flows, carrying
from freezelint.worker.lists import is_listed
from freezelint.worker.unknowns.standin import StandIn, guesses

_OPERATORS = "add sub mul floordiv mod truediv pow matmul".split()
_COMPUTING = (*(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")), "__neg__", "__pos__", "__abs__")
_COMPARING = ("__gt__", "__ge__", "__lt__", "__le__", "__ne__", "__invert__", "__and__", "__or__")


def after_operation(flows: Flows, name: str, values: list[Any], written: str) -> Flow:
    """Of the result of a tensor's method or of a function, by its name."""
    if is_listed(name, "describes_a_tensor"):
        return NOTHING
    if is_listed(name, "has_no_derivative"):
        return flows.of(values).without_gradient
    if is_listed(name, "detaches"):
        return flows.cut(flows.of(values), "detach", written)
    return flows.computed_from(values)


def follow_stand_ins(flows: Flows) -> None:
    """For good, so only in a fork."""
    another, get_attribute, set_attribute = StandIn._another, StandIn.__getattr__, StandIn.__setattr__

    def derived(flow_of: Callable[[list[Any]], Flow]) -> Any:
        return lambda self, *operands, **_: carrying(another(self), flow_of([self, *operands]))

    def attribute(self: StandIn, name: str) -> StandIn:
        value, flow = get_attribute(self, name), flows.of(self)
        if name == "data":
            return carrying(value, flows.cut(flow, "detach", ".data"))
        # A method's own name decides, once it is called.
        return carrying(value, NOTHING if name == "grad" or is_listed(name, "describes_a_tensor") else flow)

    def assign(self: StandIn, name: str, value: Any) -> None:
        set_attribute(self, name, value)
        is_flag = name == "requires_grad" and value is not False
        carrying(self, flows.of([self, value]) | (INPUT_WITH_GRADIENT if is_flag else NOTHING))

    def assign_item(self: StandIn, key: Any, value: Any) -> None:
        # It may be a view of a tensor that the loss is computed from.
        flows.escape(flow := flows.computed_from([value]))
        carrying(self, flows.of(self) | flow)

    replacements = {
        **dict.fromkeys(("_another", "__getitem__", "__next__", "__enter__", "__reversed__"), derived(flows.of)),
        **dict.fromkeys(_COMPUTING, derived(flows.computed_from)),
        **dict.fromkeys(_COMPARING, derived(lambda values: flows.of(values).without_gradient)),
        "__getattr__": attribute,
        "__setattr__": assign,
        "__setitem__": assign_item,
    }
    for name, replacement in replacements.items():
        setattr(StandIn, name, replacement)
    _RealTensors(flows).__enter__()


class _RealTensors(TorchFunctionMode):
    """Autograd follows real tensors, until one meets a stand-in or is detached."""

    def __init__(self, flows: Flows) -> None:
        super().__init__()
        self._flows = flows

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        values = [*args, *kwargs.values()]
        if StandIn in types or any(type(value) is StandIn for value in values):
            flow = after_operation(self._flows, name, values, f".{name}()")
            if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
                self._flows.escape(flow)
            return carrying(StandIn(guesses.last, False), flow)
        return function(*args, **kwargs)


def is_tensor(value: Any) -> bool:
    return type(value) is StandIn or issubclass(type(value), torch.Tensor)
