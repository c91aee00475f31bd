"""Finds the project's own config for a value, since the other keys of a config are tuned to the values it has."""

import os

from freezelint.worker.leads.option_solver import NewValues
from freezelint.worker.options import Option
from freezelint.worker.rehearsal import Rehearsal


def by_other_config(rehearsal: Rehearsal, changes: NewValues) -> NewValues | None:
    """The same change, made by naming a file beside the one that the script was given."""
    if len(changes) != 1:
        return None
    [(key, value)] = changes.values()
    if not key.file or type(value) is not str:
        return None
    options = (option for option in rehearsal.options.known.values() if _names_file(option, key.file))
    chooser = next(options, None)
    name = chooser and rehearsal.channel.ask("sibling", os.path.abspath(chooser.value), key.identifier, value)
    return {chooser.name: (chooser, os.path.join(os.path.dirname(chooser.value), name))} if chooser and name else None


def _names_file(option: Option, file: str) -> bool:
    value = option.value
    is_path = not option.file and type(value) is str and os.path.isfile(value)
    return is_path and os.path.normpath(value) == os.path.normpath(file)
