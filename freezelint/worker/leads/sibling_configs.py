"""Finds the project's own config for a value, since the other keys of a config are tuned to the values it has."""

import importlib
import json
import os
from contextlib import suppress
from functools import cache
from typing import Any

from freezelint.files.source import has_suffix, read_source
from freezelint.worker.leads.option_solver import NewValues
from freezelint.worker.options import Option
from freezelint.worker.rehearsal import Rehearsal

_MOST_SIBLINGS = 200


def by_other_config(rehearsal: Rehearsal, changes: NewValues) -> NewValues | None:
    """The same change, made by naming a file beside the one that the script was given."""
    if len(changes) != 1:
        return None
    [(key, value)] = changes.values()
    if not key.file or type(value) is not str:
        return None
    options = (option for option in rehearsal.options.known.values() if _names_file(option, key.file))
    if chooser := next(options, None):
        for path, settings in _siblings(chooser.value):
            if _holds(settings, key.identifier, value):
                return {chooser.name: (chooser, path)}
    return None


def _holds(table: Any, key: str, value: str) -> bool:
    """At any depth."""
    if not isinstance(table, dict):
        return False
    return table.get(key) == value or any(_holds(each, key, value) for each in table.values())


def _names_file(option: Option, file: str) -> bool:
    value = option.value
    is_path = not option.file and type(value) is str and os.path.isfile(value)
    return is_path and os.path.normpath(value) == os.path.normpath(file)


@cache
def _siblings(path: str) -> list[tuple[str, Any]]:
    """The files of the same kind in its folder, parsed."""
    folder, suffix, found = os.path.dirname(path), os.path.splitext(path)[1].lower(), []
    names = [name for name in sorted(os.listdir(folder or ".")) if has_suffix(name, suffix)]
    for other in (os.path.join(folder, name) for name in names[:_MOST_SIBLINGS]):
        with suppress(Exception):  # One that does not parse is no candidate.
            parse = json.loads if suffix == ".json" else importlib.import_module("yaml").safe_load
            found.append((other, parse(read_source(os.path.abspath(other)).text)))
    return found
