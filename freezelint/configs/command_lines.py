"""Reads a training framework's command line as its own parser does: the recipe that it names, and what it overrides."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from freezelint.configs.nodes import Node, Unknown
from freezelint.configs.reading import read_config
from freezelint.files.source import Source, UnreadableError, has_suffix
from freezelint.locations import Location
from freezelint.records.consumers import Argument, Consumer
from freezelint.records.launch import Launch, Word

_YAML = (".yaml", ".yml")
_CONSTANTS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
    **dict.fromkeys(("none", "null"), None),
}


class Part(NamedTuple):
    """Some of the characters of a word."""

    word: Word
    start: int
    end: int

    @classmethod
    def whole(cls, word: Word) -> "Part":
        return cls(word, 0, len(word.text))

    @property
    def text(self) -> str:
        return self.word.text[self.start : self.end]

    @property
    def is_known(self) -> bool:
        offset = 0
        for piece in self.word.pieces:
            if not piece.is_known and offset < self.end and self.start < offset + len(piece.text):
                return False
            offset += len(piece.text)
        return True

    @property
    def location(self) -> Location:
        return self.word.place_of(self.start, self.end) or self.word.written_at

    def within(self, start: int, end: int) -> "Part":
        return Part(self.word, self.start + start, self.start + end)

    def node(self, value: Any) -> Node:
        return Node(value if self.is_known else Unknown(self.text), self.location)


class Override(NamedTuple):
    key: Part
    """As it is written, without the dashes in front."""
    keys: list[str]
    value: Node | None
    """None removes the key."""


@dataclass
class CommandLine:
    recipe: Part | None = None
    overrides: list[Override] = field(default_factory=list)
    takes_any_key: bool = False
    """The parser has been told to let unknown keys pass, or another parser is in use."""


class _Flag(NamedTuple):
    name: Part
    values: list[Part]


def read_command_line(launch: Launch, consumer: Consumer) -> CommandLine:
    return _READERS[consumer.requires or ""](launch, consumer)


def _trl(launch: Launch, consumer: Consumer) -> CommandLine:
    flags = _flags(launch.arguments)
    return CommandLine(_value_of(flags, "config"), _argparse_overrides(flags, consumer))


def _swift(launch: Launch, consumer: Consumer) -> CommandLine:
    """The recipe comes first, or after `--config` in ms-swift 3."""
    flags = _flags(launch.arguments)
    recipe = _leading_file(launch.arguments) or _value_of(flags, "config")
    return CommandLine(recipe, _argparse_overrides(flags, consumer))


def _llamafactory(launch: Launch, consumer: Consumer) -> CommandLine:
    line = CommandLine(_leading_file(launch.arguments))
    line.takes_any_key = any(name in launch.environment for name in ("ALLOW_EXTRA_ARGS", "USE_MCA", "USE_V1"))
    if line.recipe:
        line.overrides = list(_assignments(launch.arguments[1:], consumer))
    else:
        line.overrides = _argparse_overrides(_flags(launch.arguments), consumer)
    return line


def _axolotl(launch: Launch, consumer: Consumer) -> CommandLine:
    """click hands each flag on to Fire, which reads `[a,b]` and `a,b` as lists. What follows `--` is the launcher's."""
    texts = [word.text for word in launch.arguments]
    words = launch.arguments[: texts.index("--")] if "--" in texts else launch.arguments
    files = [
        Part.whole(word)
        for before, word in zip(["", *texts], words, strict=False)
        if has_suffix(word.text, _YAML) and not word.text.startswith("-") and before not in ("--sweep", "--cloud")
    ]
    line = CommandLine(_leading_file(words) or next(iter(files), None))
    for flag in _flags([word for word in words if not line.recipe or word is not line.recipe.word]):
        if not flag.values:
            line.overrides.append(_switch(flag))
            continue
        value = flag.values[0]
        if value.text.startswith("["):
            node = _parsed(value)
        else:
            node = _pieces(value, ",") if re.fullmatch(r"\w+(,\w+)+", value.text) else _constant(value)
        line.overrides.append(Override(flag.name, _key(flag).split("."), node))
    return line


def _torchtune(launch: Launch, consumer: Consumer) -> CommandLine:
    line = CommandLine(_value_of(_flags(launch.arguments), "config"))
    # The options of torchrun stand before the recipe, and may hold a `=` too.
    texts = [word.text for word in launch.arguments]
    words = launch.arguments[texts.index("--config") + 2 :] if "--config" in texts else []
    for word in words:
        if word.text.startswith("~") and word.is_known:
            key = Part(word, 1, len(word.text.partition("=")[0]))
            line.overrides.append(Override(key, key.text.split("."), None))
        else:
            line.overrides += _assignments([word], consumer)
    return line


_READERS: dict[str, Callable[[Launch, Consumer], CommandLine]] = {
    "trl": _trl,
    "swift": _swift,
    "llamafactory": _llamafactory,
    "axolotl": _axolotl,
    "torchtune": _torchtune,
}


def _leading_file(words: list[Word]) -> Part | None:
    return Part.whole(words[0]) if words and not words[0].text.startswith("-") else None


def _flags(words: list[Word]) -> list[_Flag]:
    """Each `--name value ...` and `--name=value`."""
    flags = []
    values: list[Part] = []
    for whole in map(Part.whole, words):
        if not whole.text.startswith("--"):
            values.append(whole)
            continue
        name, has_value, _ = whole.text.partition("=")
        values = []
        own = [whole.within(len(name) + 1, whole.end)] if has_value else values
        flags.append(_Flag(whole.within(2, len(name)), own))
    return [flag for flag in flags if flag.name.text and flag.name.is_known]


def _value_of(flags: list[_Flag], name: str) -> Part | None:
    return next((flag.values[0] for flag in flags if flag.name.text == name and flag.values), None)


def _key(flag: _Flag) -> str:
    return flag.name.text.replace("-", "_")


def _switch(flag: _Flag) -> Override:
    key = _key(flag)
    return Override(flag.name, key.removeprefix("no_").split("."), flag.name.node(not key.startswith("no_")))


def _argparse_overrides(flags: list[_Flag], consumer: Consumer) -> list[Override]:
    """As `HfArgumentParser` reads them."""
    overrides = []
    for flag in (flag for flag in flags if flag.name.text != "config"):
        if not flag.values:
            overrides.append(_switch(flag))
            continue
        # argparse takes `--model_name` for `--model_name_or_path`.
        key = next((hub for hub in consumer.hub if hub.startswith(_key(flag))), _key(flag))
        first, argument = flag.values[0], _argument_at(key, consumer)
        if argument is None:
            node = _parsed(first) if first.text.startswith("{") else _constant(first)
        elif argument.split:
            node = _pieces(first, argument.split)
        elif argument.dialect.startswith("regex"):
            node = first.node(first.text)
        else:
            node = Node([value.node(value.text) for value in flag.values], first.location)
        overrides.append(Override(flag.name, [key], node))
    return overrides


def _assignments(words: list[Word], consumer: Consumer) -> Iterator[Override]:
    """As OmegaConf reads `a.b=value`."""
    for whole in map(Part.whole, words):
        name, has_value, _ = whole.text.partition("=")
        key, value = whole.within(0, len(name)), whole.within(len(name) + 1, whole.end)
        if has_value and key.is_known:
            node, argument = _parsed(value), _argument_at(name, consumer)
            if argument and argument.split and node.value == value.text:
                node = _pieces(value, argument.split)
            yield Override(key, name.split("."), node)


def _argument_at(key: str, consumer: Consumer) -> Argument | None:
    return next((each for each in consumer.arguments if key in (each.keys or [each.name])), None)


def _constant(part: Part) -> Node:
    return part.node(_CONSTANTS.get(part.text.lower(), part.text))


def _pieces(part: Part, separator: str) -> Node:
    """Each piece may come from another variable."""
    if not part.is_known:
        return part.node(None)
    pieces = [part.within(*found.span()) for found in re.finditer(rf"[^{re.escape(separator)}\s]+", part.text)]
    return Node([piece.node(piece.text) for piece in pieces], part.location)


def _parsed(part: Part) -> Node:
    """A value in YAML's syntax, with each entry at its own place."""

    def placed(location: Location) -> Location:
        span = location.span
        is_on_one_line = span.line == span.end_line == 1
        return (part.within(span.column - 1, span.end_column - 1) if is_on_one_line else part).location

    def moved(node: Node) -> Node:
        value = node.value
        if isinstance(value, list):
            value = list(map(moved, value))
        elif isinstance(value, dict):
            value = {key: moved(child) for key, child in value.items()}
        return Node(value, placed(node.location), node.key_location and placed(node.key_location))

    if not part.is_known or part.text in ("", "None"):
        return part.node(None)
    try:
        return moved(read_config(Source("value.yaml", part.text)))
    except UnreadableError:
        return part.node(Unknown(part.text))
