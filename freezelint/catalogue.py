"""Reads the catalogue: rule pages, library descriptions and role spellings."""

import os
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGED = os.path.join(_HERE, "_catalogue")
FOLDER = _PACKAGED if os.path.isdir(_PACKAGED) else os.path.join(os.path.dirname(_HERE), "rules")


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def read_text(*parts: str) -> str:
    with open(os.path.join(FOLDER, *parts), encoding="utf-8") as file:
        return file.read()


@dataclass(frozen=True)
class Argument:
    """An argument or key that holds patterns."""

    name: str
    dialect: str
    names: str
    """The view of the model that the patterns are matched against."""
    noun: str = "pattern"
    position: int | None = None
    string_dialect: str | None = None
    """The dialect of a bare string, where it differs from that of a list's entries."""
    special: list[str] = field(default_factory=list)
    """Keywords that are not patterns."""
    freezes: bool = False
    """What it selects gets frozen or unfrozen."""
    on_one_miss: str = ""
    on_all_miss: str = ""


@dataclass(frozen=True)
class Consumer:
    """A function, method or config class that takes patterns."""

    key: str
    callees: list[str]
    """Globs on the callee's qualified name."""
    arguments: list[Argument]
    model: list[str] = field(default_factory=list)
    """The model's keyword and position, or `self` for a method. Empty for a config that meets its model later."""
    requires: str | None = None
    """A module that the callee must use, for a function that projects copy rather than import."""
    code: str = "FZ101"

    def argument(self, name: str) -> Argument:
        return next(argument for argument in self.arguments if argument.name == name)


@cache
def libraries() -> dict[str, dict[str, Any]]:
    files = sorted(name for name in os.listdir(os.path.join(FOLDER, "libraries")) if name.endswith(".toml"))
    return {name.removesuffix(".toml"): parse_toml(read_text("libraries", name)) for name in files}


@cache
def consumers() -> dict[str, Consumer]:
    found = {}
    for library, description in libraries().items():
        for name, entry in description.get("calls", {}).items():
            arguments = [Argument(argument, **fields) for argument, fields in entry["arguments"].items()]
            found[f"{library}.{name}"] = Consumer(f"{library}.{name}", **{**entry, "arguments": arguments})
    return found


@cache
def role_spellings() -> dict[str, dict[str, list[str]]]:
    return parse_toml(read_text("roles.toml"))
