"""The lists under `rules/rehearsal/`. They are read on import, before a rehearsal changes how files are opened."""

import re
from fnmatch import translate
from functools import cache
from typing import Any

from freezelint.files import catalogue


def _read(name: str, folder: str = "rehearsal") -> dict[str, Any]:
    return catalogue.parse_toml(catalogue.read_text(folder, f"{name}.toml"))


IMPORTS, CALLS, SYSCALLS, _KEYWORDS, _NAMES = map(_read, ("imports", "calls", "syscalls", "keywords", "names"))
NATIVE_CLIENTS = [module for modules in _read("clients", "").values() for module in modules]
SIZE_KEYWORDS = frozenset(_KEYWORDS["sizes"])
LOADING_KEYWORDS = frozenset(_KEYWORDS["loading"])
DISPENSABLE_KEYWORDS = LOADING_KEYWORDS.union(*_KEYWORDS["other"].values())
"""Leaving one of these out changes no name."""
NAMELESS_KEYWORDS = SIZE_KEYWORDS | DISPENSABLE_KEYWORDS
"""No name depends on the value of these."""


def any_of(globs: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)) or "(?!)")


_GLOBS = {kind: (any_of(entry.get("globs", [])), any_of(entry.get("unless", []))) for kind, entry in _NAMES.items()}


@cache
def is_listed(name: str, kind: str) -> bool:
    """Whether a name is on the list `kind` of `names.toml`."""
    entry, (globs, exceptions) = _NAMES[kind], _GLOBS[kind]
    if exceptions.match(name):
        return False
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    has_word = not {name.lower(), *words}.isdisjoint(entry.get("words", ()))
    return has_word or bool(globs.match(name)) or any(piece in name.lower() for piece in entry.get("pieces", ()))


def lies_in(module: str, packages: list[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def keeps_names(function: str) -> bool:
    """Whether a function of this name can be trusted to leave a model's names as they are."""
    return is_listed(function, "keeps_names") and not is_listed(function, "changes_names")
