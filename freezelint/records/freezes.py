"""Freezes that were asked for, and may not have reached the model that trains: plain data."""

from dataclasses import dataclass, field

from freezelint.locations import Location
from freezelint.records.codec import stored


@stored
@dataclass
class AbandonedFreeze:
    """A freeze of tensors that nothing uses, while a model of the same class trains others in their place."""

    change: int
    model: str
    successors: list[int]


@stored
@dataclass
class IdleOption:
    """An option that calls for a freeze when training begins, and did not when the freeze's line read it."""

    name: str
    value: str
    holder: str
    """The variable that has it now, as in `args.freeze_encoder`."""
    place: Location
    last_line: int
    """Of the statement that reads it."""


@stored
@dataclass
class MisreadOption:
    """An option for what trains, whose `type=bool` made True of a word for no."""

    flag: str
    word: str
    place: Location


@stored
@dataclass
class IgnoredSetting:
    """A callback that made tensors trainable which its own setting says to freeze."""

    callback: str
    place: Location
    tensors: list[int]


@stored
@dataclass
class Freezes:
    abandoned: list[AbandonedFreeze] = field(default_factory=list)
    idle_options: list[IdleOption] = field(default_factory=list)
    misread_options: list[MisreadOption] = field(default_factory=list)
    ignored_settings: list[IgnoredSetting] = field(default_factory=list)
