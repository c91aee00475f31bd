"""Fits unknown arguments to a call that builds a model, and says whether its names stay certain."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from freezelint.records.certainty import Doubt
from freezelint.worker.lists import DISPENSABLE_KEYWORDS, SIZE_KEYWORDS, is_listed
from freezelint.worker.unknowns.standin import StandIn, UnknownSize, first_doubt

_MOST_ENTRIES = 64


def with_entries(values: Iterable[Any]) -> Iterator[Any]:
    """The values, and the entries of those that are short lists or dicts."""
    for value in values:
        yield value
        if type(value) in (list, tuple, dict) and len(value) <= _MOST_ENTRIES:
            yield from (*value.values(), *value) if type(value) is dict else value


def fitted_positional(callee: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    takes_sizes = callee.startswith("torch.") and not is_listed(callee, "takes_no_sizes")
    return _as_size(args) if takes_sizes else args


def fitted_keywords(kwargs: dict[str, Any], own: Container[str]) -> tuple[dict[str, Any], Doubt | None]:
    """Unknown sizes become small integers, and other unknown values are left out. `own` keywords stay as they are.

    The doubt is that of the first keyword which may change a name, going by `rules/rehearsal/keywords.toml`.
    """
    fitted: dict[str, Any] = {}
    doubts = []
    for key, value in kwargs.items():
        doubt = first_doubt(with_entries([value]))
        is_number = type(value) is UnknownSize and not is_listed(key, "counts_parts")
        if doubt is None or is_number or key in own or is_listed(key, "passed_on_unknown"):
            fitted[key] = value
        elif key in SIZE_KEYWORDS:
            fitted[key] = _as_size(value)
        elif key == "id2label":
            fitted.setdefault("num_labels", UnknownSize(doubt))
        elif key not in DISPENSABLE_KEYWORDS:
            doubts.append(doubt)
    return fitted, next(iter(doubts), None)


def _as_size(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_size, value))
    return UnknownSize(value.__doubt__) if type(value) is StandIn else value
