"""Inert values that take the place of whatever a rehearsal cannot or must not compute."""

import dis
import re
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from freezelint.records.certainty import Doubt

SIZE = 8
"""What a stand-in is worth where a size is wanted."""
UNKNOWN_KEYWORDS = "_freezelint_keywords"
"""The one keyword that `**stand_in` passes."""
_MARKER = re.compile("\u2e28(\\d+)\u2e29")
_ANY_MARKER = re.compile(r"(?:\u2e28|\\u2e28)\d+(?:\u2e29|\\u2e29)")
"""In JSON too."""

_UNPACK = dis.opmap["UNPACK_SEQUENCE"]
_UNPACK_STARRED = dis.opmap["UNPACK_EX"]


class UnknownError(Exception):
    """Something that a rehearsal cannot know, raised by an adapter. No handler in the script takes it."""

    def __init__(self, doubt: Doubt) -> None:
        super().__init__(doubt.reason)
        self.doubt = doubt


class Guesses:
    """Counts the decisions that stand-ins make, so that a branch can tell whether it rests on one."""

    def __init__(self) -> None:
        self.count = 0
        self.last = Doubt("")
        self.open_loops: list[tuple[int, Doubt]] = []
        self.doubts: list[Doubt] = []
        self.wants_more = False
        """Set while a loop that holds a schedule asks for its next item."""
        self.on_decision: Callable[[Doubt], None] = lambda doubt: None

    def note(self, doubt: Doubt) -> None:
        self.count += 1
        self.last = doubt

    def once(self, doubt: Doubt, item: Any) -> Iterator[Any]:
        """One turn of a loop whose real length is unknown. A schedule may ask for more, and a number then counts on."""
        self.note(doubt)
        self.on_decision(doubt)
        entry = (self.count, doubt)
        self.open_loops.append(entry)
        try:
            yield item
            while self.wants_more:
                item = item + 1 if type(item) is int else item
                yield item
        finally:
            self.open_loops.remove(entry)

    def marker(self, doubt: Doubt) -> str:
        """Text by which a stand-in can be recognised inside a formatted string."""
        if doubt not in self.doubts:
            self.doubts.append(doubt)
        return f"\u2e28{self.doubts.index(doubt)}\u2e29"


guesses = Guesses()


def doubt_of(value: object) -> Doubt | None:
    kind = type(value)
    if kind is StandIn or kind is UnknownSize:
        return value.__dict__["__doubt__"]
    if kind is str and "\u2e28" in value and (found := _MARKER.search(value)):  # type: ignore[operator,call-overload]
        return guesses.doubts[int(found[1])]
    return None


def first_doubt(values: Iterable[object]) -> Doubt | None:
    return next(filter(None, map(doubt_of, values)), None)


def require_known(*values: object) -> None:
    if doubt := first_doubt(values):
        raise UnknownError(doubt)


def without_markers(text: str) -> str:
    return _ANY_MARKER.sub("...", text)


def may_be_model(value: object) -> bool:
    return type(value) is StandIn and value.__dict__["__may_be_model__"]


def name_of(value: "StandIn") -> str:
    return value.__dict__["__path__name__"]


def data(reason: str, name: str = "") -> "StandIn":
    """A stand-in for something that is known not to be a model."""
    return StandIn(Doubt(reason), False, name)


class StandIn:
    base_for: Callable[["StandIn"], type]

    def __init__(self, doubt: Doubt, may_be_model: bool = True, name: str = "") -> None:
        self.__dict__.update(__doubt__=doubt, __may_be_model__=may_be_model, __path__name__=name)

    def _another(self, *_: Any, **__: Any) -> "StandIn":
        return StandIn(self.__doubt__, self.__may_be_model__)

    def _itself(self, *_: Any) -> "StandIn":
        return self

    def _nothing(self, *_: Any) -> None:
        return None

    def _text(self, *_: Any) -> str:
        return guesses.marker(self.__doubt__)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__version__", "__name__", "__file__"):
            raise AttributeError(name)
        return StandIn(self.__doubt__, self.__may_be_model__, f"{name_of(self)}.{name}".lstrip("."))

    def __setattr__(self, name: str, value: Any) -> None:
        # A mixin that is put in by `model.__class__ = ...` would make it a module that was never built.
        if name != "__class__":
            super().__setattr__(name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        decorates = len(args) == 1 and not kwargs and isinstance(args[0], type | FunctionType)
        adds_options = len(args) == 1 and isinstance(args[0], ArgumentParser)
        return args[0] if decorates or adds_options else self._another()

    def __bool__(self) -> bool:
        guesses.note(self.__doubt__)
        guesses.on_decision(self.__doubt__)
        return not name_of(self).startswith("==")

    def __eq__(self, other: object) -> Any:
        return StandIn(self.__doubt__, False, "==")

    def __hash__(self) -> int:
        guesses.note(self.__doubt__)
        return id(self) >> 4

    def __contains__(self, item: object) -> bool:
        guesses.note(self.__doubt__)
        return False

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe(1)
        operation, argument = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        if operation in (_UNPACK, _UNPACK_STARRED):
            return iter([self._another() for _ in range(argument + 4 * (operation == _UNPACK_STARRED))])
        return guesses.once(self.__doubt__, self._another())

    def __len__(self) -> int:
        guesses.note(self.__doubt__)
        return 1

    def __index__(self) -> int:
        guesses.note(self.__doubt__)
        guesses.on_decision(self.__doubt__)
        return SIZE

    def __float__(self) -> float:
        return 0.1

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (StandIn.base_for(self),)

    def __instancecheck__(self, instance: object) -> bool:
        guesses.note(self.__doubt__)
        return False

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> "StandIn":
        found = next((value for value in args if type(value) is StandIn), None)
        return StandIn(found.__doubt__ if found is not None else guesses.last, False)

    __str__ = __repr__ = __format__ = __fspath__ = _text
    __getitem__ = __enter__ = __next__ = __round__ = __ceil__ = __floor__ = __reversed__ = _another
    __copy__ = __deepcopy__ = _itself
    __exit__ = __setitem__ = __delitem__ = _nothing
    __subclasscheck__ = __instancecheck__


class UnknownSize(int):
    """A small integer that remembers it is made up. Sizes do not change names, but counts of layers do."""

    def __new__(cls, doubt: Doubt, value: int = SIZE) -> "UnknownSize":
        size = super().__new__(cls, value)
        size.__dict__["__doubt__"] = doubt
        return size

    def __getnewargs__(self) -> tuple[Any, ...]:
        return doubt_of(self), int(self)

    def __format__(self, specification: str) -> str:
        return guesses.marker(self.__dict__["__doubt__"])

    __hash__ = int.__hash__


def _arithmetic(name: str) -> Callable[[UnknownSize, Any], Any]:
    def operate(size: UnknownSize, other: Any) -> Any:
        result = getattr(int, name)(size, other)
        return UnknownSize(size.__dict__["__doubt__"], result) if type(result) is int else result

    return operate


def _comparison(name: str) -> Callable[[UnknownSize, Any], Any]:
    def compare(size: UnknownSize, other: Any) -> Any:
        # Whatever the real size is, it is above zero.
        if type(other) is not int or other > 0:
            guesses.note(size.__dict__["__doubt__"])
        return getattr(int, name)(size, other)

    return compare


for _name in "add sub mul floordiv mod truediv pow matmul and or xor lshift rshift".split():
    for _dunder in (f"__{_name}__", f"__r{_name}__"):
        setattr(StandIn, _dunder, StandIn._another)
        if _name in ("add", "sub", "mul", "floordiv", "mod"):
            setattr(UnknownSize, _dunder, _arithmetic(_dunder))
for _name in ("neg", "pos", "abs", "invert", "ne", "gt", "ge", "lt", "le"):
    setattr(StandIn, f"__{_name}__", StandIn._another)
for _name in ("eq", "ne", "gt", "ge", "lt", "le"):
    setattr(UnknownSize, f"__{_name}__", _comparison(f"__{_name}__"))
