"""The lists under `rules/rehearsal/`. They are read on import, before a rehearsal changes how files are opened."""

from typing import Any

from freezelint.files import catalogue
from freezelint.names.listed import any_of as any_of
from freezelint.names.listed import is_listed as is_listed


def _read(name: str, folder: str = "rehearsal") -> dict[str, Any]:
    return catalogue.parse_toml(catalogue.read_text(folder, f"{name}.toml"))


IMPORTS, CALLS, SYSCALLS, _KEYWORDS = map(_read, ("imports", "calls", "syscalls", "keywords"))
NATIVE_CLIENTS = [module for modules in _read("clients", "").values() for module in modules]
SIZE_KEYWORDS = frozenset(_KEYWORDS["sizes"])
LOADING_KEYWORDS = frozenset(_KEYWORDS["loading"])
DISPENSABLE_KEYWORDS = LOADING_KEYWORDS.union(*_KEYWORDS["other"].values())
"""Leaving one of these out changes no name."""
NAMELESS_KEYWORDS = SIZE_KEYWORDS | DISPENSABLE_KEYWORDS
"""No name depends on the value of these."""


def lies_in(module: str, packages: list[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def keeps_names(function: str) -> bool:
    """Whether a function of this name can be trusted to leave a model's names as they are."""
    return is_listed(function, "keeps_names") and not is_listed(function, "changes_names")
