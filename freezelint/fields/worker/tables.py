"""Judges a table of a config file by the class or function that it fills, or says why it cannot."""

import copy
import pkgutil
from contextlib import suppress
from typing import Any

from freezelint.fields.worker.judging import Fields, Given
from freezelint.fields.worker.schemas import has_unknown_base
from freezelint.names.suggest import is_slip, nearest
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.fields import BadField, Problem
from freezelint.records.job import Construction
from freezelint.worker.log import describe
from freezelint.worker.models.recipes import RESERVED_KEYS, locate
from freezelint.worker.unknowns.standin import UnknownError, doubt_of


def judge_table(fields: Fields, construction: Construction) -> list[BadField]:
    name = construction.callee
    try:
        callee = locate(name)
        upgrade = locate(construction.upgrade) if construction.upgrade else None
    except UnknownError as error:
        return [(construction.is_target and _misspelt_target(name)) or _unjudged(name, error.doubt)]
    if doubt := doubt_of(callee) or doubt_of(upgrade):
        return [_unjudged(name, doubt)]
    if has_unknown_base(callee):
        return [_unjudged(name, Doubt(f"a base class of {name} could not be imported"))]
    values: Any = {key: value for key, value in construction.fields.items() if key not in RESERVED_KEYS}
    if upgrade:
        version, values = values.get("version"), fields.attempt(upgrade, copy.deepcopy(values))
        if type(values) is not dict:
            failure = f"raises {describe(values)}" if isinstance(values, Exception) else "gives no table"
            outcome = f"{upgrade.__name__} {failure}"
            if f"version {version}" in failure:
                return [BadField(Problem.VERSION, callee.__name__, ["version"], outcome)]
            return [_unjudged(name, Doubt(outcome))]
    is_whole = construction.is_whole and not {"_args_", "_component_"} & construction.fields.keys()
    found = fields.judge(callee, Given(values, is_whole, not construction.is_target, construction.is_mixed))
    for bad in found:
        if bad.problem is Problem.UNKNOWN and construction.is_mixed and not construction.is_target:
            bad.outcome = f"the loader drops or refuses it, and {bad.suggestions[0]} keeps its default"
    return found


def _unjudged(name: str, doubt: Doubt) -> BadField:
    if doubt.cause is Cause.PACKAGE:
        reason = f"{doubt.subject} is neither installed nor part of the project"
        return BadField(Problem.UNJUDGED, name, [], reason, library=doubt.subject)
    return BadField(Problem.UNJUDGED, name, [], doubt.reason)


def _misspelt_target(dotted: str) -> BadField | None:
    """Only a slip counts: any other name may be there in another version, or be made as the program starts."""
    parts = dotted.split(".")
    for depth in reversed(range(1, len(parts))):
        owner, word = ".".join(parts[:depth]), parts[depth]
        with suppress(UnknownError):
            found = locate(owner)
            offered = {*dir(found), *(module.name for module in pkgutil.iter_modules(getattr(found, "__path__", [])))}
            slips = [] if word in offered else [near for near in nearest(word, sorted(offered)) if is_slip(word, near)]
            if not slips or _digits(word) != _digits(slips[0]):
                return None
            meant = ".".join([owner, slips[0], *parts[depth + 1 :]])
            if not callable(locate(meant)):
                return None
            return BadField(Problem.TARGET, owner, [dotted], f"{owner} has no {word}", [meant], is_slip=True)
    return None


def _digits(word: str) -> list[str]:
    return [char for char in word if char.isdigit()]
