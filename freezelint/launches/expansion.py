"""Expands a word as the shell does: braces, variables, commands, arithmetic, then splitting."""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from freezelint.files.shell_tokens import Arithmetic, DoubleQuoted, Literal, Parameter, Part, Substitution
from freezelint.launches.arithmetic import calculated
from freezelint.launches.state import Reading, State
from freezelint.launches.syntax import Script
from freezelint.launches.text import Text, computed, input_in, is_known, joined, plain, shown, unknown

MAX_BRACE_WORDS = 256
_MAX_MATCHED_LENGTH = 2000
_RANGE = re.compile(r"(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.-?(\d{1,9}))?")
_CASES = {"^^": str.upper, ",,": str.lower, "^": str.upper, ",": str.lower}


class Chunk(NamedTuple):
    text: Text
    kind: str
    """`bare` as written, `quoted`, the `result` of an expansion outside quotes, or a `gap` between an array's items."""


_GAP = Chunk(computed(" "), "gap")


@dataclass
class Expander:
    script: Script
    state: State
    reading: Reading
    output_of: Callable[[Text], Text | None]
    """Runs the commands of a `$(...)`."""

    def value(self, parts: list[Part]) -> Text:
        """Without splitting, as in an assignment."""
        return tuple(character for chunk in self._chunks(parts) for character in chunk.text)

    def glob(self, parts: list[Part]) -> str:
        """For `fnmatch`."""
        chunks = self._chunks(parts)
        return "".join(glob.escape(plain(text)) if kind == "quoted" else plain(text) for text, kind in chunks)

    def fields(self, parts: list[Part]) -> list[Text]:
        separators = plain(self.state.items("IFS", self.reading).get("0", computed(" \t\n")))
        return [field for chunks in _without_braces(self._chunks(parts)) for field in split(chunks, separators)]

    def number(self, parts: list[Part]) -> int | None:
        return calculated(plain(self.value(parts)), self.state, self.reading)

    def _chunks(self, parts: list[Part], is_quoted: bool = False) -> list[Chunk]:
        chunks = [chunk for part in parts for chunk in self._expanded(part, is_quoted)]
        self.reading.budget.spend(sum(len(chunk.text) + 10 for chunk in chunks) // 100)
        return chunks

    def _expanded(self, part: Part, is_quoted: bool) -> list[Chunk]:
        kind = "quoted" if is_quoted else "result"
        match part:
            case Literal():
                text = computed(part.meaning) or self.script.text[part.start : part.end]
                return [Chunk(text, "quoted" if part.is_quoted or is_quoted else "bare")]
            case DoubleQuoted():
                return self._chunks(part.parts, is_quoted=True) if part.parts else [Chunk((), "quoted")]
            case Parameter():
                return self._parameter(part, kind)
            case Substitution():
                commands = self.script.text[part.commands]
                output = self.output_of(commands) if commands else None
                return [Chunk(self._unknown(part) if output is None else output, kind)]
            case Arithmetic():
                number = calculated(plain(self.value(part.parts))[2:-2], self.state, self.reading)
                return [Chunk(self._unknown(part) if number is None else computed(str(number)), kind)]
        return []

    def _unknown(self, part: Parameter | Substitution | Arithmetic) -> Text:
        return unknown(shown(self.script.text[part.start : part.end]))

    def _parameter(self, part: Parameter, kind: str) -> list[Chunk]:
        every = part.name if part.name in ("@", "*") else self._star_in(part.index)
        values = self._values(part, every)
        if values is not None and part.operator.endswith(("-", "=", "+")):
            if (chunks := self._default(part, values, kind)) is not None:
                return chunks
        elif values is not None and part.operator:
            values = self._edited(part, values, bool(every))
        if values is None:
            return [Chunk(self._unknown(part), kind)]
        if every == "@" or (every and kind != "quoted"):
            return [chunk for value in values for chunk in (_GAP, Chunk(value, kind))][1:]
        separator = self.state.items("IFS", self.reading).get("0", computed(" "))[:1]
        return [Chunk(joined(values, separator), kind)]

    def _star_in(self, index: list[Part] | None) -> str:
        match index:
            case [Literal(start, end)] if self.script.tokens.source[start:end] in ("@", "*"):
                return self.script.tokens.source[start:end]
        return ""

    def _values(self, part: Parameter, every: str) -> list[Text] | None:
        """Empty if it is unset, and None if that cannot be known."""
        items = self.state.items(part.name, self.reading)
        is_input = bool(input_in(items.get("0", ())))
        if every and part.prefix:
            if not all(map(is_known, items.values())) and len(items) == 1:
                return None  # It may be the lines of a command's output.
            return [computed(str(len(items)))] if part.prefix == "#" else list(map(computed, items))
        if every:
            return [] if is_input and part.name not in self.state.variables else list(items.values())
        key = "0" if part.index is None else self.key(part.name, part.index, list(items))
        if key is None or not part.name or (key not in items and not is_known(items.get("0", ())) and len(items) == 1):
            return None
        value = items.get(key, ())
        if part.prefix and not is_known(value):
            return None
        if part.prefix == "!":
            return list(self.state.items(plain(value), self.reading).values())[:1]
        return [computed(str(len(value)))] if part.prefix else [value] if key in items else []

    def key(self, name: str, index: list[Part], keys: list[str]) -> str | None:
        """An index that cannot be known, such as the task of a Slurm array, takes each of `keys` in turn."""
        written = self.value(index)
        if name in self.state.associative:
            if is_known(written):
                return plain(written)
        elif (number := calculated(plain(written), self.state, self.reading)) is not None:
            return str(number + len(keys) if number < 0 else number)
        return self.reading.choose(f"[{shown(written)}]", keys) if keys else None

    def _default(self, part: Parameter, values: list[Text], kind: str) -> list[Chunk] | None:
        """None if the variable's own value stands."""
        is_set = any((value or ":" not in part.operator) and not input_in(value) for value in values)
        if is_set != part.operator.endswith("+"):
            return None if is_set else [Chunk((), kind)]
        chunks = self._chunks(part.operands[0], kind == "quoted") or [Chunk((), kind)]
        if part.operator.endswith("="):
            self.state.assign(part.name, joined((chunk.text for chunk in chunks), ()))
        return [Chunk(chunk.text, "result") if chunk.kind == "bare" else chunk for chunk in chunks]

    def _edited(self, part: Parameter, values: list[Text], is_list: bool) -> list[Text] | None:
        if part.operator.endswith("?"):
            return values
        if part.operator == ":" and is_list:
            span = self._slice(part)
            return span and ([self.state.name] * (part.index is None) + values)[span]
        if not all(is_known(value) and len(value) < _MAX_MATCHED_LENGTH for value in values):
            return None
        if part.operator == ":":
            span = self._slice(part)
            return span and [value[span] for value in values]
        if part.operator in _CASES:
            return [_in_other_case(value, part.operator) for value in values]
        if part.operator == "@" or not is_known(self.value(part.operands[0])):
            return None
        pattern, new = self.glob(part.operands[0]), joined(map(self.value, part.operands[1:]))
        self.reading.budget.spend(sum(len(value) ** 2 for value in values) // 1000)
        return [_replaced(value, part.operator, pattern, new) for value in values]

    def _slice(self, part: Parameter) -> slice | None:
        start, *rest = map(self.number, part.operands)
        if start is None or None in rest:
            return None
        length = rest[0] if rest else None
        if length is None or length < 0:
            return slice(start, length)
        return slice(start, None if start < 0 <= start + length else start + length)


def _in_other_case(value: Text, operator: str) -> Text:
    end = len(value) if len(operator) == 2 else 1
    return computed(_CASES[operator](plain(value[:end]))) + value[end:]


def _replaced(value: Text, operator: str, pattern: str, new: Text) -> Text:
    """For `#`, `%` and `/`, and their longer forms."""
    content, matches = plain(value), re.compile(fnmatch.translate(pattern)).match
    lengths = range(len(value) + 1)[:: 1 if operator in ("#", "%") else -1]
    if operator.endswith("#"):
        return next((new + value[length:] for length in lengths if matches(content[:length])), value)
    if operator.endswith("%"):
        starts = (len(value) - length for length in lengths)
        return next((value[:start] + new for start in starts if matches(content[start:])), value)
    result: Text = ()
    at = 0
    while at < len(value):
        end = next((end for end in range(len(value), at, -1) if matches(content[at:end])), None)
        if end and operator == "/":
            return result + new + value[end:]
        result, at = (result + new, end) if end else (result + value[at : at + 1], at + 1)
    return result


def split(chunks: list[Chunk], separators: str) -> Iterator[Text]:
    current: Text | None = None
    for text, kind in chunks:
        if kind == "quoted" or (kind == "bare" and text):
            current = (current or ()) + text
            continue
        for character in text:
            if kind != "gap" and character.text not in separators:
                current = (*(current or ()), character)
            elif current is not None or not character.text.isspace():
                yield current or ()
                current = None
    if current is not None:
        yield current


def _without_braces(chunks: list[Chunk]) -> list[list[Chunk]]:
    if not any(kind == "bare" and "{" in plain(text) for text, kind in chunks):
        return [chunks]
    letters = [
        each
        for chunk in chunks
        for each in ([Chunk((letter,), "bare") for letter in chunk.text] if chunk.kind == "bare" else [chunk])
    ]
    words = [letters]
    done: list[list[Chunk]] = []
    while words and len(done) < MAX_BRACE_WORDS:
        word = words.pop(0)
        if expanded := _with_first_braces_expanded(word):
            words[:0] = expanded
        else:
            done.append(word)
    return done


def _with_first_braces_expanded(word: list[Chunk]) -> list[list[Chunk]]:
    signs = "".join(text[0].text if kind == "bare" else " " for text, kind in word)
    for start in (at for at, sign in enumerate(signs) if sign == "{"):
        depth, cuts = 0, [start]
        for at in range(start, len(signs)):
            depth += (signs[at] == "{") - (signs[at] == "}")
            if not depth or (depth == 1 and signs[at] == ","):
                cuts.append(at)
            if not depth:
                break
        options = [word[cut + 1 : end] for cut, end in pairwise(cuts)]
        if numbers := _RANGE.fullmatch(signs, start + 1, cuts[-1]):
            options = [[Chunk(computed(number), "quoted")] for number in _numbers_in(numbers)]
        if not depth and (numbers or len(options) > 1):
            return [word[:start] + option + word[cuts[-1] + 1 :] for option in options]
    return []


def _numbers_in(found: re.Match[str]) -> list[str]:
    first, last, step = int(found[1]), int(found[2]), int(found[3] or 1) or 1
    width = max(len(end) if re.match(r"-?0\d", end) else 0 for end in found.group(1, 2))
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    return [str(number).zfill(width) for number in numbers[:MAX_BRACE_WORDS]]
