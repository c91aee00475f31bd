"""Tells the probe of births what a rehearsal does to values, and what a real run might do where a rehearsal cannot."""

import ast
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch

from freezelint.probes.new_tokens import ADDING_METHODS
from freezelint.probes.program import called_name, peek
from freezelint.probes.recorder import Recorder
from freezelint.probes.snapshot import is_model
from freezelint.probes.static_effects import with_callees
from freezelint.records.births import LOADED
from freezelint.worker.lists import is_listed
from freezelint.worker.syntax import has_listed
from freezelint.worker.unknowns.standin import StandIn, first_doubt

_MOST_ENTRIES = 10_000
"""A longer list holds data."""


class Values:
    def __init__(self, recorder: Recorder) -> None:
        self._births, self._observe, self._program = recorder.births, recorder.observe, recorder.recording.program
        self._new_tokens = recorder.new_tokens
        self._identities = recorder.recording.identities
        self._seen: dict[int, tuple[Any, tuple[int, int, int]]] = {}
        self._may_load = functools.cache(self._loads_in)

    def loaded(self, model: Any, **details: Any) -> None:
        """An adapter has left out a library's load of the whole model."""
        self._births.note(self._births.identities_in(model).values(), LOADED, **details)

    def operation(self, name: str, tensor: Any, others: tuple[Any, ...]) -> None:
        """Call before any operation on a tensor."""
        if not name.endswith("_") or name == "__get__":
            return
        if is_listed(name, "fills_at_random") or is_listed(name, "fills_with_a_constant"):
            self._observe(self._births.filled, tensor, is_listed(name, "fills_at_random"))
        elif name == "copy_" or (name == "__set__" and others and isinstance(others[0], torch.Tensor)):
            self._observe(self._births.written, tensor, others[0] if others else None)
        elif is_listed(name, "mixes_values_in") and others and isinstance(others[-1], torch.Tensor | StandIn):
            self._observe(self._births.may_have_changed, [self._births.owner_of(tensor, whole=False)])

    def watch(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Sees each call that the project makes of a library."""
        owner, leaf = getattr(function, "__self__", None), name.rpartition(".")[2]
        given = [owner, *args, *kwargs.values()]
        if leaf in ADDING_METHODS and given[1:]:
            # The keys of an unknown table may all be roles, such as `pad_token`.
            self._new_tokens.added({} if leaf == "add_special_tokens" and first_doubt(given[1:2]) else given[1])
        is_opaque = type(function) is StandIn and not is_listed(leaf, "keeps_names")
        is_load = is_listed(leaf, "loads_values") and not name.startswith("torch.nn.")
        if is_opaque or is_load or (leaf == "copy_" and first_doubt(args)):
            self._may_have_loaded(given)
        asks_for_weights = first_doubt(value for key, value in kwargs.items() if is_listed(key, "names_weights"))
        if asks_for_weights or not (self._is_own(function) or is_listed(name, "builds_with_known_values")):
            return functools.partial(self._built_by_a_stranger, self._identities.count)
        return None

    def skipped(self, statement: ast.stmt) -> None:
        """A statement has failed, or a stand-in has chosen one of its arms."""
        if self._may_load(statement) and (frame := next(self._program.frames(), None)):
            self._may_have_loaded(_named_in([statement], frame))

    def passed_over(self, test: ast.expr, arm: list[ast.stmt], frame: FrameType) -> None:
        """An arm that loads may be taken once the checkpoint is there, or is named. To resume is no first load."""
        if not has_listed(test, "resumes"):
            loads = (node for statement in arm for node in ast.walk(statement) if isinstance(node, ast.stmt))
            simple = [statement for statement in loads if not hasattr(statement, "body") and self._may_load(statement)]
            self._may_have_loaded(_named_in(simple, frame))

    def _loads_in(self, statement: ast.stmt) -> bool:
        return any(map(_is_load, with_callees(list(ast.walk(statement)), self._program)))

    def _is_own(self, function: Any) -> bool:
        code = getattr(
            inspect.getattr_static(function, "__init__") if inspect.isclass(function) else function, "__code__", None
        )
        return type(function) is not StandIn and getattr(code, "co_filename", "") in self._program.files

    def _built_by_a_stranger(self, first_identity: int, result: Any) -> None:
        """Such as `YOLO("yolo11n.pt")`, for which an adapter builds the layers and leaves out the load."""
        made = self._identities_in([result], self._of_model)
        self._births.may_have_changed(
            identity for identity in made if identity is not None and identity >= first_identity
        )

    def _may_have_loaded(self, values: Iterable[Any]) -> None:
        self._births.may_have_loaded(self._identities_in(filter(self._is_news, values), self._of_model_or_tensor))

    def _is_news(self, value: Any) -> bool:
        """A loop that loads key by key names the whole state dict in each turn."""
        if not isinstance(value, dict) and not is_model(value):
            return True
        state = self._births.fills, self._identities.count, len(value) if isinstance(value, dict) else 0
        is_news = id(value) not in self._seen or self._seen[id(value)][1] != state
        self._seen[id(value)] = value, state
        return is_news

    def _identities_in(self, values: Iterable[Any], of: Callable[[Any], Iterable[int | None]]) -> Iterator[int | None]:
        for value in values:
            is_container = isinstance(value, dict | list | tuple) and len(value) < _MOST_ENTRIES
            for entry in (value.values() if isinstance(value, dict) else value) if is_container else [value]:
                yield from of(entry)

    def _of_model(self, value: Any) -> Iterable[int]:
        return self._births.identities_in(value).values() if is_model(value) else ()

    def _of_model_or_tensor(self, value: Any) -> Iterable[int | None]:
        return [self._births.owner_of(value, whole=False), *self._of_model(value)]


def _is_load(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return called_name(node) == "copy_" or is_listed(called_name(node), "loads_values")
    target = node.value if isinstance(node, ast.Subscript) else node
    return isinstance(getattr(node, "ctx", None), ast.Store) and getattr(target, "attr", "") in ("data", "weight")


def _named_in(statements: Iterable[ast.AST], frame: FrameType) -> Iterator[Any]:
    """For `self.encoder.load_state_dict(...)` the encoder, and not all of `self`."""
    for node in statements:
        value = peek(node, frame) if isinstance(node, ast.Name | ast.Attribute) else None
        if is_model(value) or isinstance(value, torch.Tensor | dict | list | tuple):
            yield value
        elif not isinstance(node, ast.Attribute) or not isinstance(value, str | int | None):
            yield from _named_in(ast.iter_child_nodes(node), frame)
