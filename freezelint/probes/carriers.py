"""Follows patterns that are written in one place and meet their model in another, such as a sharding plan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from freezelint.probes.calls import Listed
from freezelint.probes.snapshot import innermost, is_model, walk
from freezelint.probes.witness import Witness
from freezelint.records.certainty import Doubt
from freezelint.records.sites import CallSite

_UNMET = Doubt("it never met a model")
_MOST_DEPTH = 4


@dataclass(eq=False)
class _Carried:
    listed: Listed
    holders: list[Any]
    """The value itself, and the objects that were made from it."""
    is_of_class: bool = False
    is_settled: bool = False
    met: set[int] = field(default_factory=set)


class Carriers:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._carried: list[_Carried] = []

    def carry(self, path: str, site: CallSite, value: Any, holder: Any) -> None:
        """`holder` is the model itself, a class, or anything that may be handed to a call later."""
        witness, consumer = self._witness, site.consumer
        listed = Listed(witness, path, site, consumer.argument(site.assigned or consumer.arguments[0].name), value)
        # The rest come from the library: a stock model's own entries are not the user's.
        listed.patterns = [pattern for pattern in listed.patterns if pattern.origin or pattern.given]
        if listed.is_special or not (listed.patterns or listed.doubt):
            return witness.dismiss(path, site)
        is_of_class = site.form == "class" or isinstance(holder, type)
        carried = _Carried(listed, [value] if is_of_class else [value, holder], is_of_class)
        holder = witness.certainty.hinted(path, site, holder) if site.form in ("assignment", "return") else holder
        if is_model(holder):
            return self._meet(carried, holder)
        if not is_of_class:
            is_for_model = site.form in ("assignment", "return") and witness.certainty.of_value(holder)
            witness.stall(path, site, listed.doubt or is_for_model or _UNMET, listed.patterns, listed.argument.name)
            carried.is_settled = bool(is_for_model)
        return self._carried.append(carried)

    def before_call(self, given: list[Any]) -> list[_Carried]:
        """Returns those that went into the call without a model, and so pass to its result."""
        waiting = [carried for carried in self._carried if not carried.is_of_class]
        held = {id(value) for value in _nested(given, _MOST_DEPTH)} if waiting else set()
        involved = [carried for carried in waiting if not held.isdisjoint(map(id, carried.holders))]
        model = next(filter(is_model, given), None) if involved else None
        if model is None:
            return involved
        for carried in involved:
            if not carried.met:
                self._meet(carried, model)
        return []

    def after_call(self, involved: list[_Carried], result: Any, lost: Doubt | None) -> None:
        """`lost` is why the call, which takes or gives a model, did not have a real one."""
        for carried in involved:
            if is_model(result):
                self._meet(carried, result)
            elif lost and not carried.met:
                carried.is_settled = True
                for stall in self._witness.trace.stalls:
                    if (stall.path, stall.site) == (carried.listed.path, carried.listed.site.key):
                        stall.doubt = lost
            elif not isinstance(result, str | int | float | None):
                carried.holders.append(result)

    def built(self, model: Any) -> None:
        """A class's own lists apply to each of its instances."""
        for carried in self._carried:
            name = carried.listed.argument.name
            if carried.is_of_class and getattr(type(model), name, None) is carried.holders[0]:
                self._meet(carried, model)

    def conclude(self, models: list[Any]) -> None:
        """What no call brought to a model is meant for the script's own."""
        doubt = Doubt("it never met a model, and the script has several") if models[1:] else None
        for carried in self._carried:
            if models and not carried.is_settled and not carried.is_of_class:
                model = innermost(max(models, key=lambda each: sum(1 for _ in walk(each))))
                self._meet(carried, model, doubt)

    def conclude_registries(self, build: Callable[[str], Any]) -> None:
        """What is left in one of mmengine's config files is meant for the model that `build` makes of the file."""
        for carried in self._carried:
            listed = carried.listed
            if not carried.is_settled and listed.site.consumer.meets == "registry":
                model = build(listed.path)
                if is_model(model):
                    self._meet(carried, model)
                elif lost := self._witness.certainty.of_value(model):
                    self.after_call([carried], model, lost)

    def _meet(self, carried: _Carried, model: Any, doubt: Doubt | None = None) -> None:
        carried.is_settled = True
        if id(model) not in carried.met:
            carried.met.add(id(model))
            witness = self._witness
            use = carried.listed.use(witness, witness.tree_of(model), witness.certainty.of_model(model) or doubt)
            use.met_at = witness.program.here()
            use.is_of_class = carried.is_of_class or carried.listed.site.form == "return"


def _nested(values: Any, depth: int) -> Iterator[Any]:
    for value in values:
        yield value
        if depth and type(value) in (list, tuple, dict) and len(value) <= 64:
            yield from _nested(value.values() if type(value) is dict else value, depth - 1)
