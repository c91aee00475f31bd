"""Puts the patterns and refused flags of a launched job at the places where its launch script writes them."""

import re
from dataclasses import replace
from typing import Any

from freezelint.locations import Location
from freezelint.records.fields import BadField
from freezelint.records.launch import Launch, Word
from freezelint.records.trace import Pattern, Trace


def placed_in(launch: Launch, trace: Trace) -> Trace:
    def placed(met: Any) -> Any:
        if not any(pattern.given for pattern in getattr(met, "patterns", ())):
            return met
        return replace(met, patterns=[_placed_pattern(launch, pattern) for pattern in met.patterns])

    return replace(
        trace,
        uses=list(map(placed, trace.uses)),
        waiting=list(map(placed, trace.waiting)),
        borrowed=list(map(placed, trace.borrowed)),
        bad_fields=[_placed_flag(launch, bad) for bad in trace.bad_fields],
    )


def _placed_pattern(launch: Launch, pattern: Pattern) -> Pattern:
    word: Word | None = None
    if isinstance(pattern.given_in, int):
        word = launch.arguments[pattern.given_in] if pattern.given_in < len(launch.arguments) else None
    elif pattern.given_in:
        word = launch.code if pattern.given_in == "-c" else launch.environment.get(pattern.given_in)
    return replace(pattern, origin=_place_of(word, pattern.text)) if word else pattern


def _placed_flag(launch: Launch, bad: BadField) -> BadField:
    if bad.argument is None:
        return bad
    word = launch.arguments[bad.argument]
    return replace(bad, written_at=word.place_of(0, len(bad.path[0])) or word.written_at)


def _place_of(word: Word, text: str) -> Location:
    """In `--targets=k_proj,proj` it is the last whole entry with this text."""
    entries = list(re.finditer(rf"(?<![\w.-]){re.escape(text)}(?![\w.-])", word.text))
    start = entries[-1].start() if entries else word.text.rfind(text)
    return (word.place_of(start, start + len(text)) if start >= 0 else None) or word.written_at
