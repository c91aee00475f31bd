"""What lies upstream of a value: the parameters that its gradient would reach, and those that were cut off."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from freezelint.probes.cuts import gradients_turned_off_at, is_in_function_without_gradients, leaves_of
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import is_model
from freezelint.probes.steps import StepLog, Use
from freezelint.records.steps import Cut
from freezelint.worker.unknowns.standin import StandIn

_Item = TypeVar("_Item")
_FLOW = "__flow__"
_MOST_ENTRIES, _MOST_DEPTH = 512, 3


class Flow(NamedTuple):
    """Each field is a set, held as the bits of a number."""

    live: int = 0
    possible: int = 0
    """Tensors that code which was not followed may have used."""
    cuts: int = 0
    uses: int = 0

    def __or__(self, other: "Flow") -> "Flow":
        if other is NOTHING or other is self:
            return self
        return Flow(
            self.live | other.live, self.possible | other.possible, self.cuts | other.cuts, self.uses | other.uses
        )

    @property
    def needs_gradient(self) -> bool:
        return bool(self.live or self.possible)

    @property
    def without_gradient(self) -> "Flow":
        return Flow(0, 0, self.cuts, self.uses)

    @property
    def in_doubt(self) -> "Flow":
        return Flow(0, self.live | self.possible, self.cuts, self.uses)


NOTHING = Flow()
INPUT_WITH_GRADIENT = Flow(possible=1)
"""Of a value that requires a gradient, or may, though no parameter is known to lie behind it."""


class Numbered(Generic[_Item]):
    """Gives each item a bit. The lowest is for none of them."""

    def __init__(self) -> None:
        self._items: list[_Item] = []
        self._bits: dict[int, int] = {}

    def bits(self, items: Iterable[_Item]) -> int:
        found = 0
        for item in items:
            if id(item) not in self._bits:
                self._items.append(item)
                self._bits[id(item)] = 1 << len(self._items)
            found |= self._bits[id(item)]
        return found

    def items(self, bits: int) -> Iterator[_Item]:
        return (self._items[index] for index, digit in enumerate(reversed(bin(bits >> 1))) if digit == "1")


class Flows:
    def __init__(self, log: StepLog, recording: Recording) -> None:
        self.log, self._program, self._identify = log, recording.program, recording.identities.of
        self.tensors: Numbered[Any] = Numbered()
        self._cuts: Numbered[Cut] = Numbered()
        self._uses: Numbered[Use] = Numbered()
        self._fed = 0
        self._escaped = 0
        self.bypasses: dict[int, list[Any]] = {}
        """For the `id` of each weight under an adapter, the adapter's trainable tensors."""

    def of(self, value: Any, depth: int = _MOST_DEPTH) -> Flow:
        kind = type(value)
        if kind is StandIn:
            return vars(value).get(_FLOW, NOTHING)
        if issubclass(kind, torch.Tensor):
            return self._of_tensor(value)
        flow = NOTHING
        for entry in _entries(value) if depth else ():
            flow |= self.of(entry, depth - 1)
        return flow

    def _of_tensor(self, tensor: Any) -> Flow:
        if id(tensor) in self.bypasses:
            return self.cut(Flow(self.tensors.bits(self.bypasses[id(tensor)])), "bypass") | self._of_leaves(tensor)
        return self._of_leaves(tensor)

    def _of_leaves(self, tensor: Any) -> Flow:
        return Flow(self.tensors.bits(leaves_of(tensor))) if tensor.requires_grad else NOTHING

    def trainable(self, module: Any) -> int:
        return self.tensors.bits(tensor for tensor in module.parameters() if tensor.requires_grad)

    def computed_from(self, values: list[Any]) -> Flow:
        """Of the result of an operation on these."""
        flow = self.of(values, _MOST_DEPTH + 1)
        if any(issubclass(type(value), torch.Tensor) and value.requires_grad for value in values):
            self.feeds_trained(flow)
        return self.under_grad_mode(flow)

    def under_grad_mode(self, flow: Flow) -> Flow:
        return flow if not flow.needs_gradient or torch.is_grad_enabled() else self.cut(flow, "no_grad")

    def of_called_part(self, tensors: int) -> Flow:
        """Of its own parameters. Where a function never has gradients, it does not matter which branch led to it."""
        is_always_off = tensors and not torch.is_grad_enabled() and is_in_function_without_gradients(self._program)
        if is_always_off and (switch := gradients_turned_off_at(self._program)):
            found = Cut("no_grad", switch[0], list(map(self._identify, self.tensors.items(tensors))), switch[1])
            return Flow(cuts=self._cuts.bits([found]))
        return self.under_grad_mode(Flow(tensors))

    def cut(self, flow: Flow, kind: str, written: str = "") -> Flow:
        if not flow.live:
            return flow.without_gradient
        found = self.log.cut(kind, self.tensors.items(flow.live), written)
        if found is None:
            return flow.in_doubt
        return Flow(0, 0, flow.cuts | self._cuts.bits([found]), flow.uses)

    def used(self, use: Use) -> Flow:
        return Flow(uses=self._uses.bits([use]))

    def feeds_trained(self, flow: Flow) -> None:
        for use in self._uses.items(flow.uses & ~self._fed):
            use.feeds_trained = True
        self._fed |= flow.uses

    def escape(self, flow: Flow) -> None:
        """It has gone where it cannot be followed, and may come back into this step's loss."""
        self._escaped |= flow.live | flow.possible
        self.feeds_trained(flow)

    def forget_escapes(self) -> None:
        self._escaped = 0

    def backward(self, flow: Flow) -> None:
        self.log.may_reach(self.tensors.items(flow.possible | self._escaped))
        self.log.backward(self.tensors.items(flow.live), self._cuts.items(flow.cuts), self._uses.items(flow.uses))
        self._escaped = 0


def carrying(value: StandIn, flow: Flow) -> StandIn:
    vars(value)[_FLOW] = flow
    return value


def has_flow(value: StandIn) -> bool:
    return _FLOW in vars(value)


def _entries(value: Any) -> Iterable[Any]:
    """Of a list, a table or a plain record of outputs."""
    kind = type(value)
    if issubclass(kind, list | tuple):
        return value if len(value) <= _MOST_ENTRIES else ()
    if issubclass(kind, dict):
        return dict.values(value) if dict.__len__(value) <= _MOST_ENTRIES else ()
    if kind.__name__ in ("dict_values", "odict_values", "deque"):
        return value
    is_record = hasattr(kind, "__dataclass_fields__") or kind.__name__ == "SimpleNamespace"
    return getattr(value, "__dict__", {}).values() if is_record and not is_model(value) else ()
