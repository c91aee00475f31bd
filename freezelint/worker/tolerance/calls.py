"""Makes the calls of the project's code: replaced by an adapter, skipped for want of real arguments, or for real."""

import functools
import inspect
import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, cast

import torch

from freezelint.fields.worker.constructions import LOADER
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Doubt
from freezelint.worker.models.doubts import BUILT_AT, BUILT_FROM, doubt_config, doubt_model, mend_construction
from freezelint.worker.models.sizes import GUESSED, layer_with_other_sizes
from freezelint.worker.stage import FORWARD, Replacement, Stage
from freezelint.worker.tolerance.effects import keeps_names
from freezelint.worker.tolerance.failures import Failures
from freezelint.worker.tolerance.standin import (
    UNKNOWN_KEYWORDS,
    Size,
    StandIn,
    UnknownError,
    data,
    doubt_of,
    may_be_model,
    name_of,
)

_BUILDS_MODELS = re.compile(
    r".*\.from_(pretrained|config)$|"
    r"torch\.nn\.(modules|parameter)\.|torchvision\.(models|ops)\.|timm\.(models|layers)\.|peft\.|(transformers|diffusers)\.(models|modeling|configuration)|torch\.optim\.|torch\.(\w+\.)*(zeros|ones|empty|randn?|full|eye|arange|linspace)$"
)
_SIZES = re.compile(
    r"class|label|size|dim|feature|chan|width|length|len$|vocab|embed|heads?$|^r$|rank|alpha|tokens$|outputs?$"
)
_COUNTS = re.compile(r"layers|depth|blocks|stages|experts")
_IRRELEVANT = re.compile(
    r"drop|rate|_ids?$|_idx$|2id|id2|2label|dtype|device|cache|dir$|token$|revision|lr$|eps|decay|beta|momentum|pretrained$|weights$|seed|attn_impl|attention_impl|quantiz|_bit$|load_in|memory|output_|trust|task|from_tf|use_|checkpoint|max_|ignore|qk_scale"
)
_WATCHED = re.compile(rf"^(?:step|forward|_replace|apply|merge_from_file|cached_path)$|{LOADER.pattern}")
"""The project's own functions whose calls matter to an adapter or a watcher."""
_UNEXPECTED = re.compile(r"unexpected keyword argument '(\w+)'")
_KEEPS_STAND_INS = re.compile(
    r"(argparse|dataclasses|functools|copy|types|collections|itertools|contextlib|importlib|tqdm)\.|builtins\.(setattr|getattr|print|next|dict$|SimpleNamespace|\w+\.(append|extend|add|update|insert|setdefault|format|pop)$)"
)
_LONG = 1000
"""A list of more entries holds data, not patterns."""


def qualified_name(function: Any) -> str:
    if type(function) is StandIn:
        return name_of(function)
    if is_model(function) or (is_model(getattr(function, "__self__", None)) and function.__name__ == "forward"):
        return FORWARD
    owner = getattr(function, "__self__", None)
    if not isinstance(function, type) and not hasattr(function, "__qualname__"):
        return qualified_name(type(function)) + ".__call__"
    module = getattr(function, "__module__", None) or type(owner).__module__
    return f"{module}.{function.__qualname__}"


class Calls:
    def __init__(self, stage: Stage, failures: Failures) -> None:
        self._stage = stage
        self._failures = failures
        self._files = stage.program.files
        self._replacement = functools.cache(stage.replacement_for)

    def callee(self, function: Any) -> Any:
        code = getattr(function, "__code__", None) if type(function) in (FunctionType, MethodType) else None
        if code is not None and code.co_filename in self._files and not _WATCHED.search(code.co_name):
            return function
        return lambda *args, **kwargs: self.invoke(function, args, kwargs)

    def invoke(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not kwargs and _is_plain_call(function, args):
            with suppress(Exception):
                return function(*args)
        name, stage = qualified_name(function), self._stage
        followers: list[Any] = []
        for watch in () if stage.is_strict else stage.watchers:
            stage.recorder.observe(lambda watch: followers.append(watch(function, name, args, kwargs)), watch)
        result = self._result(function, name, args, kwargs)
        for follow in filter(None, followers):
            stage.recorder.observe(follow, result)
        return result

    def _result(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            result = self._call(function, name, self._replacement(name), args, kwargs)
        except Exception as error:
            if self._failures.must_raise(error):
                raise
            doubt = self._failures.doubt_for(error, next(filter(None, map(doubt_of, _shallow(args, kwargs))), None))
            if name.endswith(".__init__"):
                mend_construction(getattr(function, "__self__", None), doubt)
            if (result := layer_with_other_sizes(function, args, kwargs, doubt)) is None:
                return self._unknown(function, name, doubt, args, kwargs)
        if isinstance(result, torch.nn.Module) and "_modules" not in vars(result):
            mend_construction(result, Doubt(f"the base class of {type(result).__name__} could not be set up"))
        if chosen_by := self._stage.doubts.classes.get(type(result)):
            doubt_model(result, chosen_by)
        if is_model(result) and BUILT_AT not in vars(result):
            vars(result)[BUILT_AT] = self._stage.program.here()
            if name.startswith("torchvision.models."):
                vars(result)[BUILT_FROM] = (
                    f"{name.rpartition('.')[2]} (torchvision {sys.modules['torchvision'].__version__})"
                )
            for listener in self._stage.on_built:
                self._stage.recorder.observe(listener, result)
        return result

    def _call(
        self, function: Any, name: str, replacement: Replacement | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if UNKNOWN_KEYWORDS in kwargs and name != FORWARD:
            raise UnknownError(kwargs[UNKNOWN_KEYWORDS].__doubt__)
        if replacement:
            return replacement(function, *args, **kwargs)
        if type(function) is StandIn:
            decorated = function(*args, **kwargs)
            return (
                self._unknown(function, name, doubt_of(function), args, kwargs)
                if type(decorated) is StandIn
                else decorated
            )
        if isinstance(function, type) and issubclass(
            function, torch.utils.data.Dataset | torch.utils.data.Sampler | torch.utils.data.DataLoader
        ):
            return StandIn(self._stage.skipped("the dataset"), False)
        if isinstance(getattr(function, "__self__", None), torch.optim.Optimizer) and name.endswith(".step"):
            closure: Any = kwargs.get("closure", args[0] if args else None)
            if self._stage.is_own_code(closure):
                closure()
            self._stage.training_begins()
            return data("it depends on a training step")
        if self._is_own(function):
            maker = qualified_name(function.__init__) if inspect.isclass(function) else ""
            if maker.startswith("torch.nn.modules.") and any(map(doubt_of, _shallow(args, kwargs))):
                return self._with_sizes(function, maker, args, kwargs)
            if type(function) is type and name.endswith("Tokenizer") and not args and not kwargs:
                return _shared(cast(Any, function))
            return function(*args, **kwargs)
        unknown = [value for value in _shallow(args, kwargs) if type(value) is StandIn]
        if _BUILDS_MODELS.match(name) and any(map(doubt_of, kwargs.values())):
            return self._with_sizes(function, name, args, kwargs)
        if (
            not unknown
            or _KEEPS_STAND_INS.match(name)
            or (hasattr(function, "__dataclass_fields__") and not _BUILDS_MODELS.match(name))
        ):
            return self._forgiving(function, name, args, kwargs)
        if _BUILDS_MODELS.match(name) or any(
            map(is_model, (getattr(function, "__self__", None), *args, *kwargs.values()))
        ):
            return self._with_sizes(function, name, args, kwargs)
        self._stage.training.unknown_call(name.rpartition(".")[2], [*args, *kwargs.values()], unknown[0].__doubt__)
        return StandIn(unknown[0].__doubt__, any(map(may_be_model, unknown)))

    def _is_own(self, function: Any) -> bool:
        module = sys.modules.get(getattr(function, "__module__", None) or "")
        inner = getattr(function, "__wrapped__", function)
        return getattr(module, "__file__", "") in self._files or self._stage.is_own_code(inner)

    def _own_parameters(self, cls: Any) -> list[str]:
        """`from_pretrained` hands these on to a constructor of the project, which can take stand-ins."""
        is_own = inspect.isclass(cls) and self._stage.is_own_code(cls.__init__)
        return list(inspect.signature(cls.__init__).parameters) if is_own else []

    def _forgiving(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls again without a keyword that this version of the library does not have."""
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            found = _UNEXPECTED.search(str(error))
            if not found or found[1] not in kwargs or self._stage.program.handles(error):
                raise
            doubt = self._failures.doubt_for(error)
            result = self._forgiving(
                function, name, args, {key: value for key, value in kwargs.items() if key != found[1]}
            )
            return result if _IRRELEVANT.search(found[1]) else _doubted(result, doubt)

    def _with_sizes(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Sizes become small integers and settings that change no name are left out. Anything else is a doubt."""
        takes_sizes = name.startswith("torch.") or "resize_token" in name
        doubts: list[Doubt] = []
        real: dict[str, Any] = {}
        own = self._own_parameters(getattr(function, "__self__", None))
        for key, value in kwargs.items():
            doubt = next(filter(None, map(doubt_of, _shallow((value,), {}))), None)
            if key in own and key != "config":
                real[key] = value
            elif doubt and _COUNTS.search(key):
                doubts.append(doubt)
            elif doubt is None or type(value) is Size or (name.startswith("peft.") and key.endswith("config")):
                real[key] = value
            elif _SIZES.search(key) and not _IRRELEVANT.search(key) and (takes_sizes or not may_be_model(value)):
                real[key] = _sized(value)
            elif key == "id2label":
                real.setdefault("num_labels", Size(doubt))
            elif key in ("pretrained_model_name_or_path", "model_name", "params", "model", "module"):
                real[key] = value
            elif not _IRRELEVANT.search(key) and not name.startswith(("torch.optim", "peft.tuners")):
                doubts.append(doubt)
        is_container = re.search(r"\.(Sequential|Module(List|Dict)|Module)\b", name)
        positional = [
            _sized(value) if takes_sizes and not is_container and not name.startswith("torch.optim") else value
            for value in args
        ]
        result = self._forgiving(function, name, tuple(positional), real)
        if isinstance(result, torch.optim.Optimizer):
            vars(result)[GUESSED] = kwargs.keys() - real.keys()
        return _doubted(result, doubts[0]) if doubts else result

    def _unknown(self, function: Any, name: str, doubt: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StandIn:
        """The result of a call that could not be made. The models that it was given may have changed."""
        given = [getattr(function, "__self__", None), *args, *kwargs.values()]
        models = [value for value in given if is_model(value)]
        adapters = self._stage.recorder.adapters
        for config in filter(adapters.is_config, given):
            if models:
                adapters.meet(config, models[0])
            elif unknown := [value for value in given if type(value) is StandIn and value is not config]:
                adapters.missed(config, unknown[0].__doubt__)
        leaf = name.rpartition(".")[2]
        self._stage.training.unknown_call(leaf, given, doubt)
        if leaf == "backward":
            self._stage.training_begins()
        is_data = type(function) is StandIn and not may_be_model(function)
        if not is_data and not is_model(function) and not keeps_names(leaf):
            for model in models:
                doubt_model(model, doubt)
        returns_data = (
            is_data
            or is_model(function)
            or name.startswith(
                (
                    "builtins.",
                    "posix",
                    "os.",
                    "io.",
                    "_io.",
                    "json.",
                    "numpy.",
                    "pathlib.",
                    "yaml.",
                    "torch._",
                    "genericpath.",
                )
            )
        )
        return StandIn(doubt, not returns_data or (name == "builtins.getattr" and not is_data))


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


def _doubted(result: Any, doubt: Doubt) -> Any:
    if is_model(result):
        doubt_model(result, doubt)
    elif hasattr(type(result), "model_type"):
        doubt_config(result, doubt)
    return result


def _sized(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_sized, value))
    return Size(value.__doubt__) if type(value) is StandIn else value


def _shallow(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    """The arguments, and the entries of those that are short lists or dicts."""
    for value in (*args, *kwargs.values()):
        yield value
        if type(value) in (list, tuple, dict) and len(value) <= 64:
            yield from (*value.values(), *value) if type(value) is dict else value
