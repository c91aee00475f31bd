"""What an option is for, and which of its values would meet a constraint."""

import os
import re
from typing import Any

from freezelint.files.source import has_suffix
from freezelint.worker.constants import Constant
from freezelint.worker.leads.conditions import Constraint
from freezelint.worker.lists import is_listed
from freezelint.worker.options import ANY_VALUE, Option
from freezelint.worker.unknowns.standin import doubt_of

MOST_CHOICES = 6
"""How many other values of one option are tried."""
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_NAMES_MODEL = re.compile(
    r"(^|[_.:/-])(model|arch|architecture|backbone|encoder|net|network|llm|lm|plm|family)"
    r"([._](name|type|kind|arch|class|variant|id|name_or_path))?$",
    re.IGNORECASE,
)
_NAMES_CONFIG = re.compile(r"(\w+_)?(config|cfg|conf|yaml)(_?(file|path))?")
_NAMES_FILE = re.compile(r"pretrained|ckpt|checkpoint|(weights|path|dir)$", re.IGNORECASE)


def picks_model(option: Option) -> bool:
    return not isinstance(option.value, bool) and bool(_NAMES_MODEL.search(option.name))


def names_config(option: Option) -> bool:
    return bool(_NAMES_CONFIG.fullmatch(option.identifier)) and not is_listed(option.identifier, "config_of_a_library")


def lacks_config(option: Option) -> bool:
    value = option.value
    is_absent = type(value) is str and has_suffix(value, CONFIG_SUFFIXES) and not os.path.exists(value)
    # Under any other name, a JSON file is more often data.
    if not names_config(option):
        return is_absent and not has_suffix(value, ".json") and not option.file
    return bool(doubt_of(value)) or ((is_absent or value in ("", None)) and not option.file)


def values_meeting(constraint: Constraint, option: Option, candidates: list[Any]) -> list[Any]:
    """Empty if the option's present value already meets it."""
    values = _wanted_values(constraint, option, candidates)
    choices = [choice for choice in option.choices if isinstance(choice, str | int | float)]
    if not choices or not values:
        return values
    if valid := [value for value in values if value in choices]:
        return valid
    # A value that is none of the choices was meant for something derived from them, which the next choice may give.
    position = choices.index(option.value) + 1 if not doubt_of(option.value) and option.value in choices else 0
    return choices[position:]


def _wanted_values(constraint: Constraint, option: Option, candidates: list[Any]) -> list[Any]:
    current = ... if doubt_of(option.value) else option.value
    is_unknown, wanted = current is ..., constraint.values

    def holds_part(value: Any) -> bool:
        return any(str(part) in str(value) for part in wanted)

    match constraint.relation:
        case "true" if is_unknown or not current:
            return _true_values(option, current, candidates)
        case "false" if is_unknown:
            return [False]
        case "false" if current:
            return [type(current)() if isinstance(current, int | float | str) else None]
        case "is" if is_unknown or current not in wanted:
            return list(wanted)
        case "is-not" if is_unknown or current in wanted:
            others = (*_next_values(option, current), *candidates)
            return [*(value for value in others if value not in wanted), ANY_VALUE]
        case "contains" if not holds_part(current):
            # A part of the name of a model or a file names nothing.
            names_one = option.choices or picks_model(option) or _NAMES_FILE.search(option.identifier)
            is_free = isinstance(current, str) and not names_one
            return list(filter(holds_part, candidates)) or (list(wanted) if is_free else [])
        case "lacks" if holds_part(current):
            return [value for value in candidates if not holds_part(value)]
    return []


def _true_values(option: Option, current: Any, candidates: list[Any]) -> list[Any]:
    is_bare_flag = "{}" not in option.spelling
    if current is ... or current is False or is_bare_flag or (current is None and isinstance(option, Constant)):
        return [True]
    if isinstance(current, int | float) or option.is_number:
        return [1]
    return [*filter(None, candidates), ANY_VALUE]


def _next_values(option: Option, current: Any) -> list[Any]:
    """A real number keeps the run certain, where an unknown one would make each test of it a guess."""
    if isinstance(current, bool):
        return [not current]
    if isinstance(current, int | float):
        return [current + 2]
    return [1] if option.is_number else []
