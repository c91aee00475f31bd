"""Reads the catalogue: rule pages, library descriptions and role spellings."""

import os
import sys
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from freezelint.records.consumers import Argument, Consumer

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_PACKAGED = os.path.join(PACKAGE_FOLDER, "_catalogue")
FOLDER = _PACKAGED if os.path.isdir(_PACKAGED) else os.path.join(os.path.dirname(PACKAGE_FOLDER), "rules")
SECTIONS = ("calls", "keywords", "attributes", "configs")
PROJECT = "project"
"""The library under which a project's own declarations go."""


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def read_text(*parts: str) -> str:
    with open(os.path.join(FOLDER, *parts), encoding="utf-8") as file:
        return file.read()


@cache
def libraries() -> dict[str, dict[str, Any]]:
    files = sorted(name for name in os.listdir(os.path.join(FOLDER, "libraries")) if name.endswith(".toml"))
    return {name.removesuffix(".toml"): parse_toml(read_text("libraries", name)) for name in files}


class Catalogue:
    """All that takes patterns, in the libraries and in one project."""

    def __init__(self, declared: dict[str, Any] | None = None) -> None:
        """`declared` has the project's own functions and config keys, in the shape of a library's description."""
        self.declared = declared or {}

    @cached_property
    def consumers(self) -> dict[str, Consumer]:
        """A project's own come first, so that they win over a library's."""
        return _consumers({PROJECT: self.declared, **libraries()})

    def consumers_in(self, *sections: str) -> list[Consumer]:
        return [consumer for consumer in self.consumers.values() if consumer.section in sections]


def _consumers(descriptions: dict[str, dict[str, Any]]) -> dict[str, Consumer]:
    entries = {
        f"{library}.{name}": (section, entry)
        for library, description in descriptions.items()
        for section in SECTIONS
        for name, entry in description.get(section, {}).items()
    }

    def argument(name: str, fields: dict[str, Any]) -> Argument:
        own = {key: value for key, value in fields.items() if key != "like"}
        if "like" not in fields:
            return Argument(name, **own)
        consumer, _, other = fields["like"].rpartition(".")
        inherited = argument(other, entries[consumer][1]["arguments"][other])
        # A position belongs to one name.
        return replace(inherited, **{"name": name, "position": inherited.position if name == other else None, **own})

    return {
        key: Consumer(
            key, section, **{**entry, "arguments": [argument(*each) for each in entry.get("arguments", {}).items()]}
        )
        for key, (section, entry) in entries.items()
    }


@cache
def role_spellings() -> dict[str, dict[str, list[str]]]:
    return parse_toml(read_text("roles.toml"))


@cache
def part_spellings() -> dict[str, dict[str, Any]]:
    return parse_toml(read_text("parts.toml"))


@cache
def wrapper_names() -> frozenset[str]:
    return frozenset(libraries()["torch"]["wrappers"])


@cache
def model_methods() -> list[str]:
    """Those by which a model gives patterns for itself."""
    return [consumer.method for consumer in Catalogue().consumers_in("calls") if consumer.method]
