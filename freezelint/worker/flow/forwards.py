"""Makes a call of a module: the project's own `forward` runs, and a library's is summed up."""

import inspect
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from freezelint.probes.snapshot import children_of, unwrapped, walk
from freezelint.records.certainty import Cause
from freezelint.worker.flow import library_modules
from freezelint.worker.flow.flows import INPUT_WITH_GRADIENT, Flow, Flows, carrying
from freezelint.worker.lists import is_listed
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import UNKNOWN_KEYWORDS, StandIn

_MOST_OWN_CALLS = 3000
"""Past this many, the project's modules are summed up too."""
_MOST_DEPTH = 40


class Forwards:
    def __init__(self, rehearsal: Rehearsal, flows: Flows) -> None:
        self._rehearsal, self._flows = rehearsal, flows
        self._own_calls = 0
        self.depth = 0
        self.called: dict[int, Any] = {}
        self.is_following = True
        self._doubt = replace(rehearsal.skipped("the forward pass"), cause=Cause.FORWARD_PASS)

    def result(self, flow: Flow) -> StandIn:
        return carrying(StandIn(self._doubt, False), flow)

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A model that may be in DDP has a twin, which no other module knows.
        _, module = self._rehearsal.doubts.twins.get(id(module), (None, module))
        self.called[id(module)] = module
        inner = children_of(module).get("module") if type(module).__name__ == "DeepSpeedEngine" else unwrapped(module)
        if self._is_followed(module.forward):
            return self.run(module, module, args, kwargs)
        if inner is not None and self._holds_own_code(inner) and not self._has_parameters_beside(module, inner):
            return self.call(inner, args, kwargs)
        if type(module).forward is nn.Sequential.forward and len(args) == 1 and not module._forward_hooks:
            value = args[0]
            for layer in module:
                value = self.call(layer, (value,), {})
            return value
        return self.sum_up(module, [*args, *kwargs.values()])

    def call_method(self, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Such as `model.forward`, `super().forward` or `model.get_image_features`."""
        module = method.__self__
        if self._is_followed(method):
            return self.run(module, method, args, kwargs)
        if method.__name__ == "forward" and not self.is_own(module.forward):
            return self.call(module, args, kwargs)
        return self.sum_up(module, [*args, *kwargs.values()])

    def run(self, module: Any, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if UNKNOWN_KEYWORDS in kwargs:
            kwargs = _with_batch(module.forward if callee is module else callee, len(args), dict(kwargs))
        use = self._flows.log.use(module, [module], self._flows.of([args, kwargs], 4).needs_gradient)
        self._own_calls += 1
        self.depth += 1
        try:
            result = callee(*args, **kwargs)
        except Exception:
            return self.result(self._flows.of(self.sum_up(module, [*args, *kwargs.values()])).in_doubt)
        finally:
            self.depth -= 1
        return self.result(self._flows.of(result) | self._flows.used(use)) if type(result) is StandIn else result

    def sum_up(self, module: Any, inputs: list[Any]) -> StandIn:
        flows, parts = self._flows, self._parts_left_to(module)
        given = flows.of(inputs, 4)
        own = flows.tensors.bits(each for part in parts for each in part.parameters(False) if each.requires_grad)
        if own:
            flows.feeds_trained(given)
        flow = given | flows.used(flows.log.use(module, parts, given.needs_gradient))
        if any(part._forward_hooks or part._forward_pre_hooks for part in parts):
            # A hook may keep a part's output for the loss, or make it require a gradient.
            flow |= INPUT_WITH_GRADIENT
            flows.escape(flow | Flow(own) if torch.is_grad_enabled() else flow.without_gradient)
        elif own and not given.needs_gradient:
            cut = flows.tensors.bits(library_modules.behind_reentrant_checkpoints(module, parts))
            own &= ~cut
            flow |= flows.cut(Flow(cut), "checkpoint", "gradient checkpointing")
        if own and (cut := flows.tensors.bits(library_modules.bypassed_adapters(parts))):
            own &= ~cut
            flow |= flows.cut(Flow(cut), "bypass", "nn.MultiheadAttention")
        return self.result(flows.under_grad_mode(flow) | flows.of_called_part(own))

    def _parts_left_to(self, module: Any) -> list[Any]:
        """A subclass calls its own parts before `super().forward`, which does not know them."""
        parts = [part for _, part in walk(module) if isinstance(part, nn.Module)]
        if not self.depth:
            return parts
        done = (part for part in parts[1:] if id(part) in self.called and self.is_own(part.forward))
        left_out = {id(inner) for part in done for _, inner in walk(part)} if self.is_own(module.forward) else ()
        return [part for part in parts if id(part) not in left_out]

    def is_own(self, function: Any) -> bool:
        return self._rehearsal.is_own_code(inspect.unwrap(getattr(function, "func", function)))

    def _is_followed(self, function: Any) -> bool:
        has_room = self.is_following and self._own_calls < _MOST_OWN_CALLS and self.depth < _MOST_DEPTH
        return has_room and self.is_own(function)

    def _holds_own_code(self, module: Any) -> bool:
        while not self.is_own(module.forward) and (inner := unwrapped(module)) is not None:
            module = inner
        return self.is_own(module.forward) or isinstance(module, nn.Sequential)

    def _has_parameters_beside(self, wrapper: Any, inner: Any) -> bool:
        """As PEFT's wrapper has for a prompt."""
        others = (child for child in children_of(wrapper).values() if child is not inner and child is not None)
        return any(next(child.parameters(), None) is not None for child in others)


def _with_batch(forward: Any, positional: int, kwargs: dict[str, Any]) -> dict[str, Any]:
    """In `model(**batch)`, the batch is taken to hold each input that the model may be given."""
    batch = kwargs.pop(UNKNOWN_KEYWORDS)
    for name, parameter in list(inspect.signature(forward).parameters.items())[positional:]:
        is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        is_input = parameter.default is None and not is_listed(name, "not_in_a_batch")
        if is_named and (is_input or parameter.default is parameter.empty):
            kwargs.setdefault(name, batch[name])
    return kwargs
