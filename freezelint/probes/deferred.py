"""Follows patterns that are written in one place and meet their model in another, such as a sharding plan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from freezelint.probes.calls import PatternArgument
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import innermost, is_model, walk
from freezelint.records.certainty import Doubt
from freezelint.records.sites import CallSite

_UNMET = Doubt("it never met a model")
_MOST_DEPTH = 4


@dataclass(eq=False)
class _Deferred:
    listed: PatternArgument
    holders: list[Any]
    """The value itself, and the objects that were made from it."""
    is_of_class: bool = False
    is_settled: bool = False
    idle: str = ""
    """Why the patterns have no effect in this run."""
    met: set[int] = field(default_factory=set)


class DeferredPatterns:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._entries: list[_Deferred] = []

    def add(self, path: str, site: CallSite, value: Any, holder: Any) -> None:
        """`holder` is the model itself, a class, or anything that may be handed to a call later."""
        recording, consumer = self._recording, site.consumer
        listed = PatternArgument(
            recording, path, site, consumer.argument(site.assigned or consumer.arguments[0].name), value
        )
        # The rest come from the library: a stock model's own entries are not the user's.
        listed.patterns = [pattern for pattern in listed.patterns if pattern.origin or pattern.given]
        if listed.is_special or not (listed.patterns or listed.doubt):
            return recording.dismiss(path, site)
        is_of_class = site.form == "class" or isinstance(holder, type)
        entry = _Deferred(listed, [value] if is_of_class else [value, holder], is_of_class)
        holder = recording.certainty.hinted(path, site, holder) if site.form in ("assignment", "return") else holder
        if is_model(holder):
            return self._meet(entry, holder)
        if not is_of_class:
            is_for_model = site.form in ("assignment", "return") and recording.certainty.of_value(holder)
            recording.note_waiting(
                path, site, listed.doubt or is_for_model or _UNMET, listed.patterns, listed.argument.name
            )
            entry.is_settled = bool(is_for_model)
        return self._entries.append(entry)

    def add_idle(self, listed: PatternArgument, reason: str) -> None:
        """No call will take these patterns, so they meet the script's model at the end."""
        if not listed.patterns:
            return self._recording.dismiss(listed.path, listed.site)
        self._recording.note_waiting(listed.path, listed.site, _UNMET, listed.patterns, listed.argument.name)
        return self._entries.append(_Deferred(listed, [], idle=reason))

    def before_call(self, given: list[Any]) -> list[_Deferred]:
        """Returns those that went into the call without a model, and so pass to its result."""
        waiting = [entry for entry in self._entries if not entry.is_of_class]
        held = {id(value) for value in _nested(given, _MOST_DEPTH)} if waiting else set()
        involved = [entry for entry in waiting if not held.isdisjoint(map(id, entry.holders))]
        model = next(filter(is_model, given), None) if involved else None
        if model is None:
            return involved
        for entry in involved:
            if not entry.met:
                self._meet(entry, model)
        return []

    def after_call(self, involved: list[_Deferred], result: Any, lost: Doubt | None) -> None:
        """`lost` is why the call, which takes or gives a model, did not have a real one."""
        for entry in involved:
            if is_model(result):
                self._meet(entry, result)
            elif lost and not entry.met:
                entry.is_settled = True
                for unpaired in self._recording.trace.waiting:
                    if (unpaired.path, unpaired.site) == (entry.listed.path, entry.listed.site.key):
                        unpaired.doubt = lost
            elif not isinstance(result, str | int | float | None):
                entry.holders.append(result)

    def built(self, model: Any) -> None:
        """A class's own lists apply to each of its instances."""
        for entry in self._entries:
            name = entry.listed.argument.name
            if entry.is_of_class and getattr(type(model), name, None) is entry.holders[0]:
                self._meet(entry, model)

    def conclude(self, models: list[Any]) -> None:
        """What no call brought to a model is meant for the script's own."""
        doubt = Doubt("it never met a model, and the script has several") if models[1:] else None
        for entry in self._entries:
            if models and not entry.is_settled and not entry.is_of_class:
                model = innermost(max(models, key=lambda each: sum(1 for _ in walk(each))))
                self._meet(entry, model, doubt)

    def conclude_registries(self, build: Callable[[str], Any]) -> None:
        """What is left in one of mmengine's config files is meant for the model that `build` makes of the file."""
        for entry in self._entries:
            listed = entry.listed
            if not entry.is_settled and listed.site.consumer.meets == "registry":
                model = build(listed.path)
                if is_model(model):
                    self._meet(entry, model)
                elif lost := self._recording.certainty.of_value(model):
                    self.after_call([entry], model, lost)

    def _meet(self, entry: _Deferred, model: Any, doubt: Doubt | None = None) -> None:
        entry.is_settled = True
        if id(model) not in entry.met:
            entry.met.add(id(model))
            recording = self._recording
            use = entry.listed.use(recording, recording.tree_of(model), recording.certainty.of_model(model) or doubt)
            use.met_at, use.idle = recording.program.here(), entry.idle
            use.dropped = {"": entry.idle} if entry.idle else {}
            use.is_of_class = entry.is_of_class or entry.listed.site.form == "return"


def _nested(values: Any, depth: int) -> Iterator[Any]:
    for value in values:
        yield value
        if depth and type(value) in (list, tuple, dict) and len(value) <= 64:
            yield from _nested(value.values() if type(value) is dict else value, depth - 1)
