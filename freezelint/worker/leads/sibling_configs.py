"""Finds the project's own config for a value, since the other keys of a config are tuned to the values it has."""

import os
import re
from contextlib import suppress
from functools import cache
from typing import Any

from freezelint.files.source import UnreadableError, has_suffix, read_source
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
        setting = re.compile(
            rf"""\b{re.escape(key.identifier)}["']?\s*[:=]\s*["']?{re.escape(value)}["']?\s*([,#}}]|$)""", re.M
        )
        if path := next((path for path, text in _siblings(chooser.value) if setting.search(text)), None):
            return {chooser.name: (chooser, path)}
    return None


def _names_file(option: Option, file: str) -> bool:
    value: Any = option.value
    return not option.file and type(value) is str and os.path.normpath(value) == os.path.normpath(file)


@cache
def _siblings(path: str) -> list[tuple[str, str]]:
    folder, found = os.path.dirname(path), []
    with suppress(OSError):
        names = (name for name in os.listdir(folder or ".") if has_suffix(name, os.path.splitext(path)[1].lower()))
        for name in sorted(names)[:_MOST_SIBLINGS]:
            with suppress(UnreadableError):
                found.append(
                    (os.path.join(folder, name), read_source(os.path.abspath(os.path.join(folder, name))).text)
                )
    return found
