"""JSON for the plain data that crosses processes and sits in the cache."""

import json
from typing import Any, TypeVar

from freezelint.locations import Location, Span

_CLASSES: dict[str, Any] = {"Location": Location, "Span": Span}
_T = TypeVar("_T", bound=type)


def stored(cls: _T) -> _T:
    """Let `dumps` and `loads` carry a dataclass."""
    _CLASSES[cls.__name__] = cls
    return cls


def dumps(value: object) -> str:
    return json.dumps(value, default=_encode, separators=(",", ":"))


def loads(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_decode)


def _encode(value: Any) -> dict[str, Any]:
    name = type(value).__name__
    if _CLASSES.get(name) is not type(value):
        raise TypeError(f"{name} is not plain data")
    return {"$class": name, **{field: getattr(value, field) for field in _CLASSES[name].__dataclass_fields__}}


def _decode(fields: dict[str, Any]) -> Any:
    name = fields.pop("$class", None)
    return fields if name is None else _CLASSES[name](**fields)
