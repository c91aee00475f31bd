"""Makes the calls of the project's code: replaced by an adapter, skipped for want of real arguments, or for real."""

import functools
import inspect
import math
import re
import sys
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, cast

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Doubt
from freezelint.worker.lists import DISPENSABLE_KEYWORDS, is_listed, keeps_names
from freezelint.worker.rehearsal import FORWARD, Rehearsal, Watcher
from freezelint.worker.tolerance.arguments import fitted_keywords, fitted_positional, with_entries
from freezelint.worker.tolerance.failures import Failures
from freezelint.worker.unknowns.doubts import BUILT_AT, doubt_model, doubt_result, doubt_setting, mend_construction
from freezelint.worker.unknowns.sizes import GUESSED, layer_with_other_sizes
from freezelint.worker.unknowns.standin import (
    UNKNOWN_KEYWORDS,
    StandIn,
    UnknownError,
    UnknownSize,
    data,
    first_doubt,
    may_be_model,
    name_of,
)

_UNEXPECTED = re.compile(r"unexpected keyword argument '(\w+)'")
_LONG = 1000
"""A list of more entries holds data, not patterns."""


def _qualified_name(function: Any) -> str:
    if type(function) is StandIn:
        return name_of(function)
    owner = getattr(function, "__self__", None)
    if is_model(function) or (is_model(owner) and function.__name__ == "forward"):
        return FORWARD
    if not isinstance(function, type) and not hasattr(function, "__qualname__"):
        return _qualified_name(type(function)) + ".__call__"
    module = getattr(function, "__module__", None) or type(owner).__module__
    return f"{module}.{function.__qualname__}"


class Call:
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.name = _qualified_name(function)
        self.leaf = self.name.rpartition(".")[2]
        self.owner = getattr(function, "__self__", None)
        self.values = [*args, *kwargs.values()]

    @property
    def shown_name(self) -> str:
        """What a message calls the callee. One of freezelint's own has no such name."""
        names = self.name.removesuffix(".__init__").removesuffix(".__call__").split(".")
        return "" if names[0] in ("freezelint", "functools") else names[-1]


class Calls:
    def __init__(self, rehearsal: Rehearsal, failures: Failures) -> None:
        self._rehearsal = rehearsal
        self._failures = failures
        self._files = rehearsal.program.files
        self._replacement = functools.cache(rehearsal.replacement_for)

    def callee(self, function: Any) -> Any:
        code = getattr(function, "__code__", None) if type(function) in (FunctionType, MethodType) else None
        if code and code.co_filename in self._files and not is_listed(code.co_name, "intercepted_in_project"):
            return function
        return lambda *args, **kwargs: self.invoke(function, args, kwargs)

    def invoke(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not kwargs and _is_plain_call(function, args):
            with suppress(Exception):
                return function(*args)
        call, flow = Call(function, args, kwargs), self._rehearsal.flow
        flow.before_call(call)
        return flow.tracer.call(call, self._make) if flow.tracer else self._make(call)

    def _make(self, call: Call) -> Any:
        rehearsal = self._rehearsal
        followers = [] if rehearsal.is_strict else self._tell_watchers(call)
        try:
            result = self._dispatch(call)
        except Exception as error:
            if self._failures.must_raise(error):
                raise
            result = self._recover(call, error)
        self._note_result(result)
        for follow in followers:
            rehearsal.recorder.observe(follow, result)
        return result

    def _tell_watchers(self, call: Call) -> list[Any]:
        """Returns the functions that want to see the result."""
        followers: list[Any] = []

        def tell(watch: Watcher) -> None:
            followers.append(watch(call.function, call.name, call.args, call.kwargs))

        for watch in self._rehearsal.watchers:
            self._rehearsal.recorder.observe(tell, watch)
        return list(filter(None, followers))

    def _dispatch(self, call: Call) -> Any:
        function = call.function
        if UNKNOWN_KEYWORDS in call.kwargs and call.name != FORWARD:
            raise UnknownError(call.kwargs[UNKNOWN_KEYWORDS].__doubt__)
        if replacement := self._replacement(call.name):
            return replacement(function, *call.args, **call.kwargs)
        if type(function) is StandIn:
            self._rehearsal.options.note_skipped(call.values)
            decorated = function(*call.args, **call.kwargs)
            return self._unknown_result(call, function.__doubt__) if type(decorated) is StandIn else decorated
        if isinstance(function, type) and issubclass(function, Dataset | Sampler | DataLoader):
            return self._rehearsal.left_out("the dataset")
        if isinstance(call.owner, torch.optim.Optimizer) and call.leaf == "step":
            return self._step(call.kwargs.get("closure", call.args[0] if call.args else None))
        return self._call_project(call) if self._is_own(function) else self._call_library(call)

    def _step(self, closure: Any) -> StandIn:
        if self._rehearsal.is_own_code(closure):
            closure()
        self._rehearsal.training_begins()
        return data("it depends on a training step")

    def _call_project(self, call: Call) -> Any:
        function = call.function
        constructor = _qualified_name(function.__init__) if inspect.isclass(function) else ""
        if constructor.startswith("torch.nn.modules.") and first_doubt(with_entries(call.values)):
            return self._build(call, constructor)
        if type(function) is type and call.name.endswith("Tokenizer") and not call.values:
            return _shared(cast(Any, function))
        return function(*call.args, **call.kwargs)

    def _call_library(self, call: Call) -> Any:
        unknown = [value for value in with_entries(call.values) if type(value) is StandIn]
        builds_model = is_listed(call.name, "builds_models")
        if builds_model and (unknown or first_doubt(call.kwargs.values())):
            return self._build(call, call.name)
        if not unknown or is_listed(call.name, "keeps_stand_ins") or hasattr(call.function, "__dataclass_fields__"):
            return self._call_with_known_keywords(call.function, call.args, call.kwargs)
        if any(map(is_model, (call.owner, *call.values))):
            return self._build(call, call.name)
        self._rehearsal.training.unknown_call(call.leaf, call.values, unknown[0].__doubt__)
        return StandIn(unknown[0].__doubt__, any(map(may_be_model, unknown)))

    def _is_own(self, function: Any) -> bool:
        module = sys.modules.get(getattr(function, "__module__", None) or "")
        inner = getattr(function, "__wrapped__", function)
        return getattr(module, "__file__", "") in self._files or self._rehearsal.is_own_code(inner)

    def _build(self, call: Call, callee: str) -> Any:
        """Makes a call that builds or changes a model, though some of its arguments are unknown."""
        own: set[str] = set()
        if inspect.isclass(call.owner) and self._rehearsal.is_own_code(call.owner.__init__):
            # `from_pretrained` hands these on to a constructor of the project, which can take stand-ins.
            own = set(inspect.signature(call.owner.__init__).parameters) - {"config"}
        keywords, doubt = fitted_keywords(call.kwargs, own)
        positional = fitted_positional(callee, call.args)
        try:
            result = self._call_with_known_keywords(call.function, positional, keywords)
        except (ValueError, AssertionError):
            # A made-up width may not divide by the number of heads, where the default does.
            if not (doubt := first_doubt(value for value in keywords.values() if type(value) is UnknownSize)):
                raise
            keywords = {key: value for key, value in keywords.items() if type(value) is not UnknownSize}
            result = self._call_with_known_keywords(call.function, positional, keywords)
        if isinstance(result, torch.optim.Optimizer):
            vars(result)[GUESSED] = call.kwargs.keys() - keywords.keys()
        return doubt_result(result, doubt)

    def _call_with_known_keywords(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls again without a keyword that this version of the library does not have."""
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            found = _UNEXPECTED.search(str(error))
            if not found or found[1] not in kwargs or self._rehearsal.program.handles(error):
                raise
            doubt = self._failures.doubt_for(error)
            known = {key: value for key, value in kwargs.items() if key != found[1]}
            result = self._call_with_known_keywords(function, args, known)
            return result if found[1] in DISPENSABLE_KEYWORDS else doubt_result(result, doubt)

    def _recover(self, call: Call, error: Exception) -> Any:
        doubt = self._failures.doubt_for(error, first_doubt(with_entries(call.values)))
        if call.leaf == "__init__":
            mend_construction(call.owner, doubt)
        elif call.function is setattr and len(call.args) == 3:
            doubt_setting(call.args[0], str(call.args[1]), doubt)
        layer = layer_with_other_sizes(call.function, call.args, call.kwargs, doubt)
        return self._unknown_result(call, doubt) if layer is None else layer

    def _note_result(self, result: Any) -> None:
        rehearsal = self._rehearsal
        if isinstance(result, torch.nn.Module) and "_modules" not in vars(result):
            mend_construction(result, Doubt(f"the base class of {type(result).__name__} could not be set up"))
        if chosen_by := rehearsal.doubts.classes.get(type(result)):
            doubt_model(result, chosen_by)
        if is_model(result) and BUILT_AT not in vars(result):
            vars(result)[BUILT_AT] = rehearsal.program.here()
            for listener in rehearsal.on_built:
                rehearsal.recorder.observe(listener, result)

    def _unknown_result(self, call: Call, doubt: Doubt) -> StandIn:
        """For a call that could not be made. The models that it was given may have changed."""
        function, given = call.function, [call.owner, *call.values]
        self._rehearsal.options.note_skipped(given)
        if is_listed(call.name, "loads_a_model"):
            self._failures.note_unknown(doubt)
        models = [value for value in given if is_model(value)]
        adapters = self._rehearsal.recorder.adapters
        for config in filter(adapters.is_config, given):
            if models:
                adapters.meet(config, models[0])
            elif unknown := [value for value in given if type(value) is StandIn and value is not config]:
                adapters.missed(config, unknown[0].__doubt__)
        self._rehearsal.training.unknown_call(call.leaf, given, doubt)
        if call.leaf == "backward":
            self._rehearsal.training_begins()
        if is_model(function) or (type(function) is StandIn and not may_be_model(function)):
            return StandIn(doubt, False)
        if not keeps_names(call.leaf):
            for model in models:
                doubt_model(model, doubt)
        return StandIn(doubt, not is_listed(call.name, "returns_data"))


@functools.cache
def _shared(tokenizer: Any) -> Any:
    """Some scripts read the vocabulary anew for each of a thousand class names."""
    return tokenizer()


def _is_plain_call(function: Any, args: tuple[Any, ...]) -> bool:
    """A tokenizer's vocabulary or a table of sines takes a million of these, and none concerns a probe."""
    if type(function).__name__ == "ufunc" or (type(function) is BuiltinMethodType and function.__self__ is math):
        return all(type(value) in (int, float) for value in args)
    if function is tuple:
        return len(args) == 1 and type(args[0]) is list
    owner = type(function.__self__) if type(function) is BuiltinMethodType else None
    texts = args[0] if owner is str and len(args) == 1 and type(args[0]) in (list, tuple) else args
    is_of_text = owner is str or (owner is list and function.__name__ == "append" and len(function.__self__) > _LONG)
    return is_of_text and all(type(value) is str for value in texts)
