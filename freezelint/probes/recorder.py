"""The object that taps call. Each method hands its value back unchanged."""

import builtins
import functools
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

from freezelint.probes.adapters import Adapters, watch_injection
from freezelint.probes.births import Births
from freezelint.probes.calls import given_as, listed_arguments, record_call
from freezelint.probes.deferred import DeferredPatterns
from freezelint.probes.imports import after_import
from freezelint.probes.loads import Loads
from freezelint.probes.new_tokens import NewTokens
from freezelint.probes.paths import Paths
from freezelint.probes.recording import Recording
from freezelint.probes.selections import Selections
from freezelint.probes.snapshot import is_model
from freezelint.probes.taps import RECORDER
from freezelint.probes.values.indexes import Indexes
from freezelint.probes.values.router import Values
from freezelint.records.sites import NameSource, NameTest, Site


class Recorder:
    slice_of = slice

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.enrolled: list[tuple[str, Any]] = []
        self.adapters = Adapters(recording)
        self.deferred = DeferredPatterns(recording)
        self.births = Births(recording, self.observe)
        self.new_tokens = NewTokens(recording, self.births, self.observe)
        self.loads = Loads(recording)
        self.selections = Selections(recording)
        self._paths = Paths(recording)
        self._assigned: dict[int, Any] = {}
        values = Values(recording, self.observe)
        self.first_value, self.second_value, self.selected = values.first, values.second, values.selected
        self.collected, self._collections = values.collected, values.collections
        indexes = Indexes(recording, self.observe)
        self.numbered_loop, self.index_operand, self.index_outcome = indexes.loop, indexes.operand, indexes.outcome

    def install(self) -> None:
        setattr(builtins, RECORDER, self)
        meet = functools.partial(self.observe, self.adapters.meet)
        refused = functools.partial(self.observe, self.adapters.refused)
        injected = functools.partial(self.observe, self._collections.injected)
        after_import("peft.tuners.tuners_utils", lambda tuners: watch_injection(tuners, meet, refused, injected))

    def enrol(self, path: str, site: Site | NameSource) -> int:
        self.enrolled.append((path, site))
        return len(self.enrolled) - 1

    def observe(self, probe: Callable[..., Any], *arguments: Any) -> None:
        """Runs a probe. Each mode decides what a fault in one means."""
        probe(*arguments)

    def invoke(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return callee(*args, **kwargs)

    def source(self, number: int, method: Any) -> Any:
        path, source = self.enrolled[number]
        if self.recording.certainty.of_value(method):
            for site in self.tests_of(path, source):
                method = self.recording.certainty.hinted(path, site, method)

        def offer(*args: Any, **kwargs: Any) -> Any:
            result = self.invoke(method, args, kwargs)
            self.observe(self.selections.offered, path, source, method, result, lambda: method(*args, **kwargs))
            if self.recording.certainty.of_value(method):
                self.selections.note_unanswered(path, source, self.tests_of(path, source))
            return result

        return offer

    def tests_of(self, path: str, source: NameSource) -> list[NameTest]:
        return [
            site
            for at, site in self.enrolled
            if at == path and isinstance(site, NameTest) and source.span in site.sources
        ]

    def pattern(self, number: int, value: Any) -> Any:
        self.observe(self.selections.pattern, number, *self.enrolled[number], value)
        return value

    def pool(self, number: int, value: Any) -> Any:
        self.observe(self.selections.pool, number, *self.enrolled[number], value)
        return value

    def subject(self, number: int, value: Any) -> Any:
        self.observe(self.selections.subject, number, *self.enrolled[number], value)
        return value

    def flags(self, number: int, value: Any) -> Any:
        self.observe(self.selections.flags, number, value)
        return value

    def before_item(self, number: int, index: int, owner: Any) -> Any:
        self.observe(self._paths.before, number, index, owner)
        return owner

    def before_attribute(self, number: int, index: int, owner: Any, name: str) -> Any:
        owner = self.before_item(number, index, owner)
        self.attribute_name(number, index, name)
        return owner

    def attribute_name(self, number: int, index: int, name: Any) -> Any:
        self.observe(self._paths.attribute, number, *self.enrolled[number], index, name)
        return name

    def item(self, number: int, index: int, key: Any) -> Any:
        self.observe(self._paths.item, number, *self.enrolled[number], index, key)
        return key

    def after_step(self, number: int, index: int, value: Any) -> Any:
        self.observe(self._paths.after, number, *self.enrolled[number], index, value)
        return value

    def callee(self, number: int, callee: Any) -> Any:
        return lambda *args, **kwargs: self._call(number, callee, args, kwargs)

    def _call(self, number: int, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path, site = self.enrolled[number]
        consumer = site.consumer
        makes_config = consumer.meets == "adapter" and not consumer.model
        if consumer.meets == "adapter" and consumer.model:
            self.observe(self._adapted, path, site, args, kwargs)
        elif consumer.meets in ("now", "name"):
            self.observe(record_call, self.recording, path, site, callee, args, kwargs)
        result = self.invoke(callee, args, kwargs)
        if consumer.settings:
            self.observe(self._created_from_settings, path, site, result, args, kwargs)
        elif makes_config:
            self.observe(self._created, path, site, callee, result, args, kwargs)
        elif consumer.meets == "later":
            holder = result if (owner := self._self()) is None else owner
            for argument in consumer.arguments:
                if (value := given_as(args, kwargs, argument.name, argument.position)) is not None:
                    self.observe(self.deferred.add, path, replace(site, assigned=argument.name), value, holder)
        return result

    def defer(self, number: int, value: Any) -> Any:
        path, site = self.enrolled[number]
        self.observe(self.deferred.add, path, site, value, self._self() if site.form == "return" else value)
        return value

    def _self(self) -> Any:
        """The model whose method is running, or None."""
        owners = (frame.f_locals.get("self") for frame in islice(self.recording.program.frames(), 2))
        return next(filter(is_model, owners), None)

    def built(self, model: Any) -> None:
        """A model of the project's own meets the lists that its class declares."""
        self.deferred.built(model)
        for path, site in self.enrolled:
            method = getattr(type(model), site.assigned, None) if getattr(site, "form", "") == "return" else None
            if getattr(getattr(method, "__code__", None), "co_filename", "") == path:
                self.invoke(method, (model,), {})

    def assigned(self, number: int, value: Any) -> Any:
        self._assigned[number] = value
        return value

    def assigned_to(self, number: int, owner: Any) -> Any:
        (path, site), value = self.enrolled[number], self._assigned.pop(number, None)
        if site.consumer.meets == "adapter":
            self.observe(self.adapters.assigned, path, site, owner, value)
        else:
            self.observe(self.deferred.add, path, site, value, owner)
        return owner

    def _adapted(self, path: str, site: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """A call that takes the model beside the fields of a LoRA config."""
        keyword, position = site.consumer.model
        model = self.recording.certainty.hinted(path, site, given_as(args, kwargs, keyword, int(position)))
        config = object()
        listed = listed_arguments(self.recording, path, site, args, kwargs)
        self.adapters.created(path, site, config, "LoraConfig", listed)
        if is_model(model):
            self.adapters.meet(config, model)
        elif doubt := self.recording.certainty.of_value(model):
            self.adapters.missed(config, doubt)

    def _created_from_settings(
        self, path: str, site: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """A call that makes a LoRA config of the fields of its argument, or None if they switch LoRA off."""
        keyword, position = site.consumer.settings
        settings = given_as(args, kwargs, keyword, int(position))
        values = {argument.name: getattr(settings, argument.keys[0], None) for argument in site.consumer.arguments}
        listed = listed_arguments(self.recording, path, site, (), values)
        if config is not None:
            return self.adapters.created(path, site, config, "LoraConfig", listed)
        for each in listed:
            self.deferred.add_idle(each, f"`{each.argument.idle_unless[0]}` is not set")
        return None if listed else self.recording.dismiss(path, site)

    def _created(
        self, path: str, site: Any, callee: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if not hasattr(callee, "peft_type") and not self.recording.certainty.of_value(callee):
            return self.recording.dismiss(path, site)
        name = self.recording.program.files[path].source.segment(site.callee).rpartition(".")[2]
        listed = listed_arguments(self.recording, path, site, args, kwargs)
        return self.adapters.created(path, site, config, callee.__name__ if isinstance(callee, type) else name, listed)
