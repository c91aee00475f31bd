"""Text in which each character knows where it is written, however often it is cut, joined or read again."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from freezelint.locations import Location, Span
from freezelint.records.launch import Piece, Word

UNKNOWN = "\ufffc"
"""Stands for a value that only running the script could tell."""


class Character(NamedTuple):
    text: str
    path: str = ""
    line: int = 0
    column: int = 0
    expression: str = ""
    """What an unknown value comes from, such as `$(date)`."""
    input: str = ""
    """If it comes from whoever starts the script: the variable's name, or the argument's number."""


Text = tuple[Character, ...]
_SPACE = (Character(" "),)


class Argument(NamedTuple):
    text: Text
    written_at: Location

    @property
    def plain(self) -> str:
        return plain(self.text)

    def word(self) -> Word:
        return Word(pieces_of(self.text), self.written_at)


def text_of_file(path: str, content: str, first_line: int = 1) -> Text:
    return tuple(
        Character(letter, path, number, column)
        for number, line in enumerate(content.split("\n"), first_line)
        for column, letter in enumerate(line + "\n", 1)
    )


def computed(content: str) -> Text:
    """Text that is written nowhere."""
    return tuple(map(Character, content))


def unknown(expression: str, input: str = "") -> Text:
    return (Character(UNKNOWN, expression=expression, input=input),)


def plain(text: Iterable[Character]) -> str:
    return "".join([character.text for character in text])


def shown(text: Text) -> str:
    return "".join([character.expression or character.text for character in text])


def is_known(text: Text) -> bool:
    return not any(character.expression for character in text)


def input_in(text: Text) -> str:
    """The input's name, if the text is nothing else."""
    return text[0].input if len(text) == 1 else ""


def joined(texts: Iterable[Text], separator: Text = _SPACE) -> Text:
    return tuple(character for text in texts for character in (*separator, *text))[len(separator) :]


def stripped(text: Text, letters: str = " \t\n") -> Text:
    content = plain(text)
    return text[len(content) - len(content.lstrip(letters)) : len(content.rstrip(letters))]


def location_of(text: Sequence[Character]) -> Location | None:
    """None unless its first and last characters are written in one file, in that order."""
    if not text or not text[0].path:
        return None
    first, last = text[0], text[-1]
    if first.path != last.path or (last.line, last.column) < (first.line, first.column):
        return None
    return Location(first.path, Span(first.line, first.column, last.line, last.column + 1))


def pieces_of(text: Text) -> list[Piece]:
    runs: list[list[Character]] = []
    for character in text:
        if runs and _follows(character, runs[-1][-1]):
            runs[-1].append(character)
        else:
            runs.append([character])
    return [Piece(shown(tuple(run)), location_of(run), not run[0].expression) for run in runs]


def _follows(character: Character, last: Character) -> bool:
    if character.expression or last.expression or character.path != last.path:
        return False
    return not character.path or (character.line, character.column) == (last.line, last.column + 1)
