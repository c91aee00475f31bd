"""What a config class or function takes: its fields, which are required, and whether a literal fits one's type."""

import collections.abc
import dataclasses
import enum
import inspect
import re
import sys
import types
import typing
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from freezelint.names.suggest import gap, is_slip

NO_DEFAULT = inspect.Parameter.empty
_SCALARS = (str, int, float, bool)
_FRACTIONAL = """lr rate ratio alpha beta gamma lambda eps decay drop dropout prob scale factor weight momentum
    temperature norm clip smoothing warmup""".split()
_EITHER_TYPE = "device devices gpu gpus precision".split()
_COLLECTIONS = (
    list,
    tuple,
    set,
    frozenset,
    collections.abc.Sequence,
    collections.abc.Iterable,
    collections.abc.Collection,
)


@dataclass
class Field:
    """Without a docstring, Python 3.10 writes one from the signature, and fails on this default."""

    annotation: Any = Any
    default: Any = NO_DEFAULT


@dataclass
class Schema:
    name: str
    fields: dict[str, Field]
    takes_any: bool = False
    positional: tuple[str, ...] = ()

    @property
    def required(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.default is NO_DEFAULT]


def is_config_base(cls: Any) -> bool:
    """PyText's `ConfigBase` and its copies, whose fields are annotations that one `__init__(**kwargs)` checks."""
    if not isinstance(cls, type) or dataclasses.is_dataclass(cls) or hasattr(cls, "model_fields"):
        return False
    names = [base.__name__ for base in (*cls.__mro__, *type(cls).__mro__)]
    return any("ConfigBase" in name for name in names) or (
        hasattr(cls, "_field_defaults") and not issubclass(cls, tuple)
    )


def is_model_config(cls: Any) -> bool:
    return isinstance(cls, type) and any(base.__name__.lower() == "pretrainedconfig" for base in cls.__mro__)


def has_unknown_base(callee: Any) -> bool:
    return isinstance(callee, type) and any(base.__module__.startswith("freezelint") for base in callee.__mro__)


def schema_of(callee: Any) -> Schema | None:
    """None where part of it comes from a library that is missing."""
    bases = callee.__mro__[:-1] if isinstance(callee, type) else ()
    if has_unknown_base(callee) or not hasattr(callee, "__qualname__"):
        return None
    name = callee.__qualname__.rpartition("<locals>.")[2]
    if is_config_base(callee):
        annotated = {key: value for base in reversed(bases) for key, value in _annotations(base).items()}
        own = {key: value for key, value in annotated.items() if "ClassVar" not in str(value)}
        return Schema(name, {key: Field(value, _class_default(bases, key)) for key, value in own.items()})
    schema = _signature(callee, name)
    if schema and schema.takes_any:
        for inherited in filter(None, (_signature(base, name) for base in bases[1:])):
            for key, field in inherited.fields.items():
                schema.fields.setdefault(key, Field(field.annotation, None))
    return schema


def _class_default(bases: tuple[type, ...], name: str) -> Any:
    values = (vars(base)[name] for base in bases if name in vars(base))
    return next(values, NO_DEFAULT)


def _annotations(owner: Any) -> dict[str, Any]:
    written = vars(owner).get("__annotations__") if isinstance(owner, type) else None
    if not isinstance(written, dict):
        written = {}
        with suppress(Exception):
            written = inspect.get_annotations(owner)
    return {name: _evaluated(annotation, owner) for name, annotation in written.items()}


def _evaluated(annotation: Any, owner: Any) -> Any:
    if not isinstance(annotation, str):
        return annotation
    with suppress(Exception):
        return eval(annotation, vars(sys.modules[owner.__module__]))
    return annotation if "ClassVar" in annotation else Any


def _signature(callee: Any, name: str) -> Schema | None:
    function = callee.__init__ if inspect.isclass(callee) else callee
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None
    parameters = parameters[isinstance(callee, type) :]
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    fields = {each.name: Field(_evaluated(each.annotation, callee), each.default) for each in named}
    positional = tuple(each.name for each in named if each.kind is each.POSITIONAL_OR_KEYWORD)
    return Schema(name, fields, any(each.kind is each.VAR_KEYWORD for each in parameters), positional)


def alternatives_of(annotation: Any) -> list[Any]:
    if typing.get_origin(annotation) is typing.Annotated:
        return alternatives_of(typing.get_args(annotation)[0])
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return (
        [part for each in typing.get_args(annotation) for part in alternatives_of(each)] if is_union else [annotation]
    )


def is_loosely_typed(name: str, value: Any) -> bool:
    """With `weight_decay: int = 0` or `device: str`, it is the annotation that is off, and the value works."""
    words = set(name.lower().split("_"))
    is_identifier = type(value) in (int, str, list, tuple) and not words.isdisjoint(_EITHER_TYPE)
    return is_identifier or (type(value) is float and not words.isdisjoint(_FRACTIONAL))


def misfits(value: Any, field: Field, is_converted: bool) -> bool:
    """Annotations are often loose, so one that the field's own default breaks says nothing."""
    has_default = type(field.default) in (*_SCALARS, list, tuple, dict)
    if has_default and not _fits(field.default, field.annotation, is_converted):
        return False
    return not _fits(value, field.annotation, is_converted)


def means_true(value: Any, field: Field) -> bool:
    """A number or a word that a flag takes for True, as its writer does. The string "false" is true as well."""
    is_affirmative = type(value) in (int, float) or str(value).lower() in ("true", "yes", "on", "1")
    return is_affirmative and bool in alternatives_of(field.annotation)


def _fits(value: Any, annotation: Any, is_converted: bool) -> bool:
    if type(value) not in (*_SCALARS, list, tuple, set, dict):
        return True
    return any(_fits_one(value, option, is_converted) for option in alternatives_of(annotation))


def _fits_one(value: Any, annotation: Any, is_converted: bool) -> bool:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is typing.Literal:
        # A library's list of choices may lag behind what it accepts, so only a slip counts.
        words = [part for part in parts if isinstance(part, str) and isinstance(value, str)]
        is_near = any(is_slip(value, word) and not re.search(r"\d", value) for word in words)
        return value in parts or (type(value) in map(type, parts) and not is_near)
    if kind in _SCALARS:
        return _fits_scalar(value, kind, is_converted)
    if kind in _COLLECTIONS:
        is_uniform = len(parts) == 1 or parts[1:] == (...,)
        if isinstance(value, str):
            return kind not in (list, tuple, set, frozenset)
        is_collection = isinstance(value, list | tuple | set)
        return is_collection and (not is_uniform or all(_fits(entry, parts[0], is_converted) for entry in value))
    if kind in (dict, collections.abc.Mapping):
        return isinstance(value, dict)
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        return type(value) in _SCALARS
    if is_config_base(kind) or (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        return isinstance(value, dict)
    return kind is not type(None) and kind is not None


def _fits_scalar(value: Any, kind: type, is_converted: bool) -> bool:
    if type(value) not in _SCALARS:
        return False
    if is_converted and kind is not bool:
        with suppress(ValueError, OverflowError):
            converted = kind(value)
            loses_a_fraction = kind is int and isinstance(value, float) and converted != value
            return not loses_a_fraction
        return False
    if isinstance(value, str) or kind is str:
        return isinstance(value, str) and kind is str
    return value in (0, 1) if kind is bool else kind is float or float(value).is_integer()


def shown(annotation: Any) -> str:
    text = annotation.__qualname__ if type(annotation) is type or is_config_base(annotation) else str(annotation)
    return re.sub(r"\b(?:[a-z_]\w*\.)+", "", text).replace("NoneType", "None")


def is_near_miss(written: str, real: str) -> bool:
    """Stricter than a slip, for owners that accept any keyword: `eoi_token_id` is not `eos_token_id`."""
    if gap(written, real) <= 0.5:
        return True
    left, right = written.split("_"), real.split("_")
    differing = [(ours, theirs) for ours, theirs in zip(left, right, strict=False) if ours != theirs]
    if len(left) != len(right) or len(differing) != 1:
        return False
    ours, theirs = differing[0]
    is_plural = theirs + "s" == ours or ours + "s" == theirs
    is_swap = len(ours) > 2 and sorted(ours) == sorted(theirs) and gap(ours, theirs) == 1
    return (is_plural or is_swap or (is_slip(ours, theirs) and len(theirs) > 3)) and not re.search(r"\d", ours + theirs)
