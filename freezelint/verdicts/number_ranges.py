"""What a pattern with `[0-15]` was meant to select, and how to write that."""

import re
from typing import NamedTuple

from freezelint.names.folding import spoken_ranges
from freezelint.names.number_ranges import NumberRange, choices_for, ranges_in, spellings_of
from freezelint.records.findings import listed, quoted
from freezelint.verdicts.match import Match

_NUMBER = re.compile(r"\d+")


class MisreadRange(NamedTuple):
    written: str
    meant: dict[int, list[str]]
    """For each of its numbers that the model has, the names."""
    corrections: list[str]
    """Patterns that together take the place of the alternative's text."""

    @property
    def advice(self) -> str:
        layers = spoken_ranges(self.meant)
        problem = f"{self.written} stands for one character, not for a range of numbers"
        if not self.corrections:
            return problem
        return f"{problem}: for {layers}, write {listed([quoted(each) for each in self.corrections], 10)}"


def misread_range(match: Match) -> MisreadRange | None:
    for found in ranges_in(match.use.dialect, match.text):
        meant = _names_meant(match, found)
        names = {name for group in meant.values() for name in group}
        # On a model with six layers, `[0-35]` is a fair way to write 0 to 3 and 5.
        reaches_tens = max(meant, default=0) >= 10
        if names and names != set(match.hits) and (reaches_tens or not match.hits or _repeats_a_digit(found)):
            return MisreadRange(found.written, meant, _corrections(match, found, names))
    return None


def _repeats_a_digit(found: NumberRange) -> bool:
    """Nobody writes `[0-11]` for the digits 0 and 1."""
    if not re.fullmatch(r"\[\d-\d\d\]", found.written):
        return True
    end, extra = found.written[3], found.written[4]
    return extra <= end


def _hits_with(match: Match, found: NumberRange, text: str) -> list[str]:
    return match.pairing.try_hits(match.alternative.pattern.replace(found.written, text))


def _names_meant(match: Match, found: NumberRange) -> dict[int, list[str]]:
    present = {number for name in match.pairing.names for number in _NUMBER.findall(name)}
    meant = {}
    for number in (number for number in found.numbers if str(number) in present):
        hits = _hits_with(match, found, str(number))
        if names := [name for name in hits if str(number) in _NUMBER.findall(name)]:
            meant[number] = names
    return meant


def _corrections(match: Match, found: NumberRange, names: set[str]) -> list[str]:
    groups = [[spelling] for spelling in spellings_of(match.use.dialect, found.numbers)]
    for texts in (*groups, choices_for(found.numbers)):
        if {name for text in texts for name in _hits_with(match, found, text)} == names:
            return [match.text.replace(found.written, text) for text in texts]
    return []
