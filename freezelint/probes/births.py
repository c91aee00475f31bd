"""Notes which line gives each parameter its values. Each mode tells it of the writes and loads that it can see."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import nn

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.conditions import is_a_choice
from freezelint.probes.patches import Patches
from freezelint.probes.program import File, called_name
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import own_tensors, walk
from freezelint.records.births import COPIED, LOADED, NEW, UNKNOWN, Birth

_RANDOM_FACTORIES = ("rand", "randn", "rand_like", "randn_like", "normal")
_CONSTANT_FACTORIES = ("zeros", "ones", "full", "zeros_like", "ones_like")
_MOVES = ("to", "cuda", "float", "half", "bfloat16")
_LISTS_PARTS = ("modules", "named_modules", "children", "named_children", "parameters", "named_parameters")
_MOST_NESTING = 3
_MOST_KEYS = 100_000
"""A larger table holds data."""
Shapes = dict[str, list[int]]


class _Owner(NamedTuple):
    identity: int
    size: int


class Births:
    def __init__(self, recording: Recording, observe: Callable[..., None]) -> None:
        self._recording, self._identities, self._observe = recording, recording.identities, observe
        self._latest: dict[int, int] = {}
        """For each parameter, the index of its last birth."""
        self._known: dict[tuple[Any, ...], int] = {}
        self._owners: WeakKeyDictionary[Any, _Owner] = WeakKeyDictionary()
        """By storage, which `weight.data` and the entries of a state dict share with their parameter."""
        self._checkpoints: WeakKeyDictionary[Any, tuple[Shapes, str]] = WeakKeyDictionary()
        self._is_paused = False
        self.fills = 0
        """Goes up whenever a parameter gets new values."""
        self._for_good = Patches()
        """A job may keep a public function, and pickle refuses one that is no longer found under its name."""
        self.on_new: Callable[[int, Any], None] = lambda identity, tensor: None

    def install(self, patches: Patches) -> None:
        create = nn.Parameter.__new__

        def create_parameter(*args: Any, **kwargs: Any) -> Any:
            parameter = create(*args, **kwargs)
            # It may have the `id` of one that has been freed.
            self._identities.pop(id(parameter), None)
            self._observe(self._created, parameter)
            return parameter

        patches.put(nn.Parameter, "__new__", staticmethod(create_parameter))
        patches.wrap(nn.Parameter, "__deepcopy__", self._deepcopy)
        # These fill a tensor in several steps, or not at all on the meta device.
        patches.wrap(nn.init, "_no_grad_trunc_normal_", self.initialise)
        if not self._for_good.are_in_place:
            self._for_good.wrap(nn.init, "orthogonal_", self.initialise)

    def end(self) -> None:
        self._is_paused = True

    def _deepcopy(self, deepcopy: Any, parameter: Any, memo: Any) -> Any:
        copy = deepcopy(parameter, memo)
        self._observe(self._cloned, copy, parameter)
        return copy

    def initialise(self, initialiser: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in for a function that fills its first argument at random."""
        if self._is_paused:
            return initialiser(*args, **kwargs)
        with self.paused():
            result = initialiser(*args, **kwargs)
        self._observe(self.filled, args[0] if args else kwargs.get("tensor"), True)
        return result

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    # What is known so far.

    def latest(self, identity: int) -> Birth:
        index = self._latest.get(identity)
        return Birth(UNKNOWN) if index is None else self._recording.trace.state.births[index]

    def identities_in(self, model: Any) -> dict[str, int]:
        """Of its parameters, under each of their names."""
        return {name: self._identities.of(tensor) for name, tensor in named_parameters(model)}

    def owner_of(self, tensor: Any, whole: bool = True) -> int | None:
        """The parameter whose values a tensor holds: all of them, or without `whole` any."""
        if isinstance(tensor, nn.Parameter):
            return self._identities.of(tensor)
        storage = storage_of(tensor)
        owner = None if storage is None else self._owners.get(storage)
        return owner.identity if owner and (not whole or owner.size == tensor.numel()) else None

    def in_checkpoint(self, tensor: Any) -> tuple[Shapes, str] | None:
        """For a tensor that was read from a file: the state dict that it was in, and its key there."""
        storage = storage_of(tensor)
        return None if storage is None else self._checkpoints.get(storage)

    # What a mode tells it.

    def read(self, checkpoint: Any, depth: int = 0) -> None:
        """What a file holds."""
        if not isinstance(checkpoint, dict) or depth == _MOST_NESTING or len(checkpoint) > _MOST_KEYS:
            return
        shapes: Shapes = {}
        for key, value in checkpoint.items():
            if type(key) is str and (storage := storage_of(value)) is not None and not value.is_nested:
                shapes[key] = list(value.shape)
                self._checkpoints.setdefault(storage, (shapes, key))
            self.read(value, depth + 1)

    def stored(self, parameter: Any) -> None:
        """The parameter has got another storage, as in a move to the GPU."""
        if (storage := storage_of(parameter)) is not None:
            self._owners[storage] = _Owner(self._identities.of(parameter), parameter.numel())

    def filled(self, tensor: Any, is_random: bool) -> None:
        if (identity := self.owner_of(tensor)) is not None and not self._is_paused:
            self.fills += 1
            self.note([identity], NEW, is_random=is_random)
            self.on_new(identity, tensor)

    def written(self, tensor: Any, source: Any = None) -> None:
        """Some or all of its values are replaced by those of `source`."""
        identity, original = self.owner_of(tensor), self.owner_of(source)
        if identity is None:
            self.may_have_changed([self.owner_of(tensor, whole=False)])
        elif original is None:
            self.note([identity], LOADED if self.in_checkpoint(source) else UNKNOWN)
        elif original != identity:
            self.note([identity], COPIED, copy_of=self.latest(original).origin)

    def may_have_changed(self, identities: Iterable[int | None]) -> None:
        """What was loaded stays loaded, but what was new may no longer be."""
        known = (identity for identity in identities if identity is not None)
        self.note([identity for identity in known if self.latest(identity).origin == NEW], UNKNOWN)

    def may_have_loaded(self, identities: Iterable[int | None]) -> None:
        """Then the rows for new tokens may have been trained elsewhere, too."""
        identities = list(identities)
        self.may_have_changed(identities)
        self._forget_rows(identities)

    def _forget_rows(self, identities: Sequence[int | None]) -> None:
        state = self._recording.trace.state
        state.new_rows = [rows for rows in state.new_rows if rows.tensor not in identities]

    def loaded(self, model: Any, given: Mapping[str, Any], missing: Iterable[str]) -> list[int]:
        """A `load_state_dict` with known keys. Returns the parameters that it left as they were."""
        identities, skipped = self.identities_in(model), set(missing)
        sources = {identity: given.get(name) for name, identity in identities.items() if name not in skipped}
        originals = {identity: self.owner_of(source) for identity, source in sources.items()}
        self.note([identity for identity, original in originals.items() if original is None], LOADED)
        for identity, original in originals.items():
            if original is not None and original != identity:
                self.note([identity], COPIED, copy_of=self.latest(original).origin)
        return [identity for identity in identities.values() if originals.get(identity, identity) == identity]

    def note(self, identities: Iterable[int], kind: str, **details: Any) -> None:
        identities = list(dict.fromkeys(identities))
        if self._is_paused or not identities:
            return
        state, files = self._recording.trace.state, self._recording.program.files
        lines, via = flags.callers(files.__contains__)
        via = "" if via == "handle_torch_function" else via
        if kind in (LOADED, COPIED):
            self._forget_rows(identities)
        key = (kind, lines, via, len(state.starts), *details.items())
        for identity in identities:
            last = self._latest.get(identity, -1)
            # The births of one parameter must stay in order.
            if key not in self._known or self._known[key] < last:
                self._known[key] = len(state.births)
                stack = [Location.of_line(*line) for line in lines]
                state.births.append(Birth(kind, stack, via, [], len(state.starts), **details))
            if self._known[key] != last:
                birth = state.births[self._known[key]]
                if kind == LOADED or (kind == NEW and self.latest(identity).origin == LOADED):
                    self._note_surroundings(birth)
                birth.tensors.append(identity)
                self._latest[identity] = self._known[key]

    def _note_surroundings(self, birth: Birth) -> None:
        files, outer = self._recording.program.files, list(birth.stack)
        frame: Any = sys._getframe(1)
        passed = 0
        while frame and birth.kind == NEW:
            if frame.f_code.co_name == "apply" and isinstance(module := frame.f_locals.get("self"), nn.Module):
                outer, birth.applied_to = birth.stack[passed:], self._identities.of(module)
                birth.applied_at = outer[0] if outer else None
            passed += frame.f_code.co_filename in files
            frame = frame.f_back
        birth.conditions = _conditions_at(tuple((files[place.path], place.span.line) for place in reversed(outer)))

    def inherit(self, identity: int, original: int) -> None:
        """Another object takes over the values of a parameter, and with them their history."""
        if identity != original and original in self._latest:
            self._latest[identity] = self._latest[original]
            self.latest(identity).tensors.append(identity)

    def _created(self, parameter: Any) -> None:
        if (storage := storage_of(parameter)) is None:
            return
        earlier, identity = self._owners.get(storage), self._identities.of(parameter)
        self.stored(parameter)
        if earlier:
            self.inherit(identity, earlier.identity)
        elif (is_random := self._written_initialiser()) is not None:
            self.filled(parameter, is_random)

    def _written_initialiser(self) -> bool | None:
        """For the project's own `nn.Parameter(torch.randn(...))`: whether the values are random."""
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("freezelint."):
            frame = frame.f_back
        file = self._recording.program.files.get(frame.f_code.co_filename)
        return _initialiser_at(file, frame.f_lineno) if file else None

    def _cloned(self, copy: Any, parameter: Any) -> None:
        identity, original = self._identities.of(copy), self._identities.of(parameter)
        if identity not in self._latest:
            self.note([identity], COPIED, copy_of=self.latest(original).origin)
            if self.latest(identity).origin == NEW:
                self.on_new(identity, copy)


def named_parameters(model: Any) -> Iterator[tuple[str, Any]]:
    """With aliases, and without running any of the model's own code."""
    for prefix, module in walk(model):
        yield from ((name, tensor) for name, kind, tensor in own_tensors(prefix, module) if kind == "parameter")


def storage_of(tensor: Any) -> Any:
    """None for all but a dense tensor of torch's own classes."""
    if type(tensor) not in (torch.Tensor, nn.Parameter):
        return None
    with torch._C.DisableTorchFunction(), suppress(RuntimeError):
        return tensor.untyped_storage()
    return None


@cache
def _conditions_at(lines: tuple[tuple[File, int], ...]) -> list[Location]:
    """For a stack of lines, outermost first. Inside a loop over a model, a test only chooses among its parts."""
    conditions: list[Location] = []
    for file, line in lines:
        for block in file.statements_around(line):
            if isinstance(block, ast.For) and any(
                getattr(node, "attr", "") in _LISTS_PARTS for node in ast.walk(block.iter)
            ):
                return conditions
            if isinstance(block, ast.If) and is_a_choice(block):
                conditions.append(Location(file.source.path, file.span(block.test)))
    return conditions


@cache
def _initialiser_at(file: File, line: int) -> bool | None:
    statement = file.statement_at(line)
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call)) if statement else ()
    kinds = {_is_drawn_at_random(call.args[0]) for call in calls if called_name(call) == "Parameter" and call.args}
    return kinds.pop() if len(kinds) == 1 else None


def _is_drawn_at_random(value: ast.expr) -> bool | None:
    """False for a constant, and None for values that come from elsewhere."""
    match value:
        case ast.BinOp(op=ast.Mult() | ast.Div()):
            kinds = {_is_drawn_at_random(value.left), _is_drawn_at_random(value.right)} - {None}
            return any(kinds) if kinds else None
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in _MOVES:
            return _is_drawn_at_random(owner)
        case ast.Call() if called_name(value) in _RANDOM_FACTORIES + _CONSTANT_FACTORIES:
            return called_name(value) in _RANDOM_FACTORIES
        case ast.Call(args=[ast.Constant() | ast.List(elts=[ast.Constant(), *_])]) if called_name(value) == "tensor":
            return False
    return None
