"""Notes which line sets each parameter's `requires_grad` and each module's mode."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import nn

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.conditions import conditions_on
from freezelint.probes.patches import Patches
from freezelint.probes.program import Program
from freezelint.probes.snapshot import Identities, has_dropout, modules_being_built
from freezelint.records.state import Change, State


class ModeChange(NamedTuple):
    training: bool
    place: Location
    loops: tuple[int, ...]
    via: str
    """The library function that did it on the project's behalf."""
    called_on: int
    """The `id` of the `vars` of the module whose `train` or `eval` was called, which may be one further out."""

    @property
    def is_direct(self) -> bool:
        """The project called `train` or `eval` itself."""
        return not self.via


class History:
    def __init__(self, program: Program, state: State, identities: Identities) -> None:
        self._program, self._state, self._identities = program, state, identities
        self._known: dict[tuple[Any, ...], int] = {}
        self._routes: dict[int, int] = {}
        self.changes: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """For each tensor, its changes and the module through which each got to it."""
        self.freezing_routes: dict[int, int] = {}
        """For each tensor, the `id` of the module through which it was last frozen."""
        self.modes: dict[int, list[ModeChange]] = defaultdict(list)
        """By the `id` of each module that keeps running statistics or has dropout."""
        self.mode_changes = 0
        self._setting_mode: ModeChange | None = None
        self.phase = 0
        self.loops: list[int] = []
        self.on_tensor: Callable[[Any], None] = lambda tensor: None
        self.on_change: Callable[[Change, Any], Any] = lambda change, tensor: None
        self.watch_iterator: Callable[[Iterator[Any]], Iterator[Any]] | None = None
        """Wraps what the project's own calls of `parameters()` give."""
        self.patches = Patches()
        flags.start()

    def install(self) -> None:
        self.patches.put(flags, "note", self._note)
        self.patches.wrap(nn.Module, "train", self._train)
        self.patches.wrap(nn.Module, "named_parameters", self._named_parameters)
        self.patches.put(nn.Module, "__getattr__", self._noting_routes(nn.Module.__getattr__))
        if self.watch_iterator:
            self.patches.wrap(nn.Module, "parameters", self._parameters)

    def _train(self, train: Any, module: Any, mode: bool = True) -> Any:
        outer, caller = self._setting_mode, sys._getframe(2)
        # torch hands the mode down to thousands of modules, all for one line.
        is_handed_down = caller.f_globals.get("__name__") == nn.Module.__module__ and caller.f_code.co_name == "train"
        place = outer.place if outer and is_handed_down else self._program.here()
        if place is None:
            return train(module, mode)
        change = outer
        if change is None or change[:2] != (mode, place):
            _, via = flags.callers(self._program.files.__contains__)
            # A library's model may override the method.
            via = "" if via == "eval" or (via == "train" and not mode) else via
            change = ModeChange(mode, place, tuple(self.loops), via, id(vars(module)))
        if "track_running_stats" in vars(module) or has_dropout(module):
            changes = self.modes[id(module)]
            if not changes or changes[-1][:3] != change[:3]:
                changes.append(change)
                self.mode_changes += 1
        self._setting_mode = change
        try:
            return train(module, mode)
        finally:
            self._setting_mode = outer

    def _named_parameters(self, listed: Any, module: Any, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        by_alias = kwargs.get("remove_duplicate") is False and not args and "prefix" not in kwargs
        route = id(module)
        for name, parameter in listed(module, *args, **kwargs):
            self._routes[id(parameter)] = id(module.get_submodule(name.rpartition(".")[0])) if by_alias else route
            yield name, parameter

    def _noting_routes(self, attribute: Any) -> Callable[[Any, str], Any]:
        """Without the further call of `Patches.wrap`, since nothing is called more often."""

        @functools.wraps(attribute)
        def get_attribute(module: Any, name: str) -> Any:
            value = attribute(module, name)
            if name == "weight":
                self._routes[id(value)] = id(module)
            return value

        return get_attribute

    def _parameters(self, listed: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        iterator, caller = listed(*args, **kwargs), sys._getframe(2)
        while caller.f_back and caller.f_globals.get("__name__") == "freezelint.worker.tolerance.calls":
            caller = caller.f_back
        is_own = caller.f_code.co_filename in self._program.files
        return self.watch_iterator(iterator) if self.watch_iterator and is_own else iterator

    def _note(self, parameter: Any, value: bool, before: bool) -> None:
        files = self._program.files
        lines, via = flags.callers(files.__contains__)
        if not lines:
            return
        key = (lines, value, via, len(self._state.starts), self.phase, *self.loops[:-2])
        if key not in self._known:
            self._known[key] = len(self._state.changes)
            stack = [Location.of_line(*line) for line in lines]
            in_constructor = next(modules_being_built(), None) is not None
            change = Change(stack, value, via, in_constructor, loops=list(self.loops), phase=self.phase)
            change.conditions = list(conditions_on((files[path], line) for path, line in reversed(lines)))
            self._state.changes.append(change)
        change, identity = self._state.changes[self._known[key]], self._identities.of(parameter)
        self.on_tensor(parameter)
        self.on_change(change, parameter)
        self.changes[identity].append((self._known[key], self._routes.get(id(parameter), 0)))
        change.tensors.append(identity)
        if before != value:
            change.flipped.append(identity)
        if before and not value:
            self.freezing_routes[identity] = self._routes.get(id(parameter), 0)
