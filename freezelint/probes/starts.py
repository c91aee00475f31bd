"""Takes the state of live models and optimizers as plain data."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from freezelint.locations import Location
from freezelint.probes.history import History
from freezelint.probes.optimizer_groups import groups_of
from freezelint.probes.snapshot import (
    Identities,
    children_of,
    is_model,
    own_tensors,
    parameters_of,
    size_of,
    take_tree,
    walk,
)
from freezelint.records.state import Group, Model, Optimizer, Parameter, Removal, State, Statistics, Wrapper


def outermost(models: Iterable[Any]) -> list[Any]:
    """Those with parameters that are not part of another one."""
    # A model that may be in DDP has a twin with the same attributes.
    distinct = list({id(vars(model)): model for model in models}.values())
    given, inner = set(map(id, distinct)), set[int]()
    for model in distinct:
        pending = [model]
        while pending:
            for part in children_of(pending.pop()).values():
                if part is not model and id(part) not in inner and is_model(part):
                    inner.add(id(part))
                    # One that is given has a turn of its own.
                    if id(part) not in given:
                        pending.append(part)
    return [model for model in distinct if id(model) not in inner and next(model.parameters(), None) is not None]


def updates_statistics(module: Any) -> bool:
    state = vars(module)
    keeps_them = state.get("track_running_stats") and state.get("_buffers", {}).get("running_mean") is not None
    return bool(keeps_them and module.training and state.get("momentum") != 0)


@dataclass
class Observer:
    identities: Identities
    history: History | None = None
    added: dict[int, tuple[Location, str]] = field(default_factory=dict)
    """For each parameter that was put into a finished model: where, and by which library function."""
    wrappers: dict[int, Wrapper] = field(default_factory=dict)
    """By the `id` of the wrapping module."""

    def wrapped(
        self, wrapper: Any, kind: str, place: Location | None, freezing: bool = False, unfreezing: bool = False
    ) -> None:
        flags = [(self.identities.of(parameter), parameter.requires_grad) for parameter in wrapper.parameters()]
        trainable, frozen = ([identity for identity, flag in flags if flag == wanted] for wanted in (True, False))
        self.wrappers[id(wrapper)] = Wrapper(kind, place, trainable, frozen, freezing, unfreezing)

    def note_replacement(self, state: State, place: Location, name: str, old: Any, new: Any) -> list[int]:
        """Records the parameters that an assignment takes out of a model, and returns those that it puts in."""
        before, after = ({self.identities.of(each): each for each in parameters_of(part)} for part in (old, new))
        if self.history:
            self.history.on_tensor((before, after))
        added = [identity for identity in after if identity not in before]
        if gone := {identity: size_of(tensor)[0] for identity, tensor in before.items() if identity not in after}:
            state.removals.append(Removal(place, name, list(gone), sum(gone.values()), added))
        return added

    def model(self, model: Any) -> Model:
        state = Model(take_tree(model, self.identities), {})
        names = Counter(row.identity for row in state.tree.parameters)
        modes: dict[str, bool] = {}
        for name, module in walk(model):
            modes[name] = bool(vars(module).get("training"))
            if not name or modes[name] != modes.get(name.rpartition(".")[0]):
                state.modes[name] = modes[name]
            for _, kind, tensor in own_tensors(name, module):
                if kind == "parameter":
                    identity = self.identities.of(tensor)
                    state.parameters[str(identity)] = self._parameter(tensor, identity, is_tied=names[identity] > 1)
            if updates_statistics(module):
                state.updating.append(self.statistics(name, module))
            if id(module) in self.wrappers:
                state.wrappers.append(replace(self.wrappers[id(module)], name=name))
        return state

    def statistics(self, name: str, module: Any) -> Statistics:
        """For a module in training mode: the line that put it there, and the `eval()` that this undid."""
        found = Statistics(name, None)
        changes = self.history.modes.get(id(module), []) if self.history else []
        for change in reversed(changes):
            if not change.training:
                found.was_in_eval_at = change.place if change.is_direct and found.set_at else None
                break
            found.set_at = change.place
        return found

    def _parameter(self, tensor: Any, identity: int, is_tied: bool) -> Parameter:
        changes = self.history.changes.get(identity, []) if self.history else []
        routes = [self.identities.get(route, -1) for _, route in changes] if is_tied else []
        added_at, added_by = self.added.get(identity, (None, ""))
        # Code that writes into `_parameters` itself may have left a stand-in there.
        state = Parameter(bool(tensor.requires_grad), [change for change, _ in changes], routes, added_at, added_by)
        if self.history and identity in self.history.freezing_routes:
            state.frozen_through = self.identities.get(self.history.freezing_routes[identity])
        return state

    def optimizer(self, optimizer: Any, place: Location | None, models: list[Model]) -> Optimizer:
        groups, trains_others = [], False
        for group in groups_of(optimizer):
            identities = [self.identities.of(tensor) for tensor in group["params"]]
            held = zip(identities, group["params"], strict=True)
            trainable = (str(identity) for identity, tensor in held if tensor.requires_grad)
            trains_others |= any(all(each not in model.parameters for model in models) for each in trainable)
            rate = group.get("initial_lr", group.get("lr"))
            groups.append(Group(identities, _number(rate), _number(group.get("weight_decay"))))
        return Optimizer(type(optimizer).__name__, place, groups, trains_others)


def _number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) else None
