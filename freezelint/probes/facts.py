"""Keeps what is derived from a file's text alone, once for all the rehearsals that a worker forks.

Without it each rehearsal of a large package would parse and walk every file again.
"""

import ast
import functools
import marshal
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from freezelint.files.store import digest
from freezelint.probes.program import File

_Fact = TypeVar("_Fact")
_folder: str | None = None


def keep_in(folder: str) -> None:
    global _folder
    _folder = folder


def load(key: str) -> Any:
    """None if nothing is kept under the key."""
    if _folder:
        with suppress(OSError, EOFError, ValueError), open(os.path.join(_folder, digest(key)), "rb") as file:
            return marshal.loads(file.read())
    return None


def keep(key: str, value: Any) -> None:
    if _folder:
        path = os.path.join(_folder, digest(key))
        with suppress(OSError, ValueError):
            with open(part := f"{path}.{os.getpid()}", "wb") as file:
                marshal.dump(value, file)
            os.replace(part, path)


def per_file(derive: Callable[[File], _Fact]) -> Callable[[File], _Fact]:
    """The fact must be made of built-in types alone."""

    @functools.cache
    def fact(file: File) -> _Fact:
        key = f"{derive.__module__}.{derive.__name__}\n{file.source.text}"
        found: _Fact | None = load(key)
        if found is None:
            keep(key, found := derive(file))
        return found

    return fact


@per_file
def callees(file: File) -> set[tuple[str, ...]]:
    """What the file calls, as in `("nn", "Linear")`. An owner that is no name is the empty string."""
    return {_chain(node.func) for node in file.nodes if isinstance(node, ast.Call)}


def _chain(node: ast.expr) -> tuple[str, ...]:
    return (*_chain(node.value), node.attr) if isinstance(node, ast.Attribute) else (getattr(node, "id", ""),)
