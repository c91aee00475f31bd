"""Tells what a function or an attribute does from its name, by the lists in `rules/rehearsal/names.toml`."""

import re
from fnmatch import translate
from functools import cache

from freezelint.files import catalogue

_NAMES = catalogue.parse_toml(catalogue.read_text("rehearsal", "names.toml"))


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
