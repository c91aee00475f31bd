"""Decides `test`, `[`, `[[` and `case`. What cannot be decided becomes a question of the reading."""

import operator
import os
import re
import warnings
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from freezelint.launches.state import Reading, State
from freezelint.launches.text import UNKNOWN, Text, computed, input_in, is_known, joined, plain, shown

_NUMERIC = {name: getattr(operator, name[1:]) for name in ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")}
_EQUALITY = ("=", "==", "!=")


class Operand(NamedTuple):
    text: Text
    glob: str
    """What it matches on the right of `==`."""


@dataclass
class Conditions:
    state: State
    reading: Reading
    is_in_loop: bool = False
    """A loop over the script's inputs has nothing to go through, and any other that cannot be known runs once."""
    has_guessed: bool = False

    def guess(self, question: str, likelier: bool) -> bool:
        self.has_guessed = True
        answers = ["yes", "no"] if likelier else ["no", "yes"]
        return self.reading.choose(question, answers[:1] if self.is_in_loop else answers) == "yes"

    def holds(self, operands: list[Operand]) -> bool:
        signs = [plain(operand.text) for operand in operands]
        if len(signs) == 3 and signs[1] in (*_EQUALITY, "=~", *_NUMERIC):
            return self._compares(operands[0].text, signs[1], operands[2])
        for joiners, combine in ((("||", "-o"), any), (("&&", "-a"), all)):
            if at := _first_outside_brackets(signs, joiners):
                return combine(map(self.holds, (operands[:at], operands[at + 1 :])))
        match signs:
            case []:
                return False
            case [_] | ["-n", _]:
                return self._is_given(operands[-1].text)
            case ["-z", _]:
                return not self._is_given(operands[-1].text)
            case ["!", *_]:
                return not self.holds(operands[1:])
            case ["(", *_, ")"]:
                return self.holds(operands[1:-1])
            case ["-f" | "-e" | "-r" | "-s" | "-d", path] if self._exists(path, signs[0]):
                return True
        return self.guess(shown(joined(operand.text for operand in operands)), likelier=False)

    def _exists(self, written: str, sign: str) -> bool:
        project, path = self.reading.project, os.path.normpath(os.path.join(self.state.cwd, written))
        if UNKNOWN in written or "\0" in written or not project.holds(path):
            return False
        if sign == "-d":
            return project.has_code_in(path)
        is_source = path.endswith((".sh", ".yaml", ".yml", ".toml"))  # A data set is not worth reading for this.
        return path in project.python_files or (is_source and project.read(path) is not None)

    def _is_given(self, text: Text) -> bool:
        if plain(text).strip(UNKNOWN) or not text:
            return bool(text)
        is_input = all(character.input for character in text)
        return not (is_input and self.is_in_loop) and self.guess(f"-n {shown(text)}", likelier=not is_input)

    def _compares(self, left: Text, sign: str, right: Operand) -> bool:
        if sign in _EQUALITY:
            if input_in(right.text) and is_known(left):
                left, right = right.text, Operand(left, plain(left))
            return self.matches(left, right) != (sign == "!=")
        question = f"{shown(left)} {sign} {shown(right.text)}"
        first, second = plain(computed("0") if input_in(left) == "#" else left), plain(right.text)
        if UNKNOWN in first + second:
            return self.guess(question, likelier=self.is_in_loop)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                result = re.search(second, first) if sign == "=~" else _NUMERIC[sign](int(first), int(second))
        except (ValueError, re.error):
            return False
        is_open = (input_in(left) and not self.is_in_loop) or "[:" in second  # Python lacks POSIX's classes.
        return self.guess(question, bool(result)) if is_open else bool(result)

    def matches(self, text: Text, pattern: Operand) -> bool:
        if pattern.glob == "*":
            return True
        if not pattern.text:
            return not self._is_given(text)
        if is_known(text) and is_known(pattern.text):
            return fnmatchcase(plain(text), pattern.glob)
        name = input_in(text)
        if (
            name not in ("", "#")
            and pattern.glob == plain(pattern.text)
            and not set("*?[" + UNKNOWN) & set(pattern.glob)
        ):
            # Another reading starts the script with this value, so that all its tests agree.
            self.reading.choose(f"${name}", [""] if self.is_in_loop else ["", pattern.glob])
            return False
        return self.guess(f"{shown(text)} == {shown(pattern.text)}", likelier=name == "#" and pattern.glob == "0")


def _first_outside_brackets(signs: list[str], wanted: tuple[str, ...]) -> int:
    """0 if there is none."""
    depth = 0
    for at, sign in enumerate(signs[:-1]):
        depth += (sign == "(") - (sign == ")")
        if at and not depth and sign in wanted:
            return at
    return 0
