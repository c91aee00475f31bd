"""Parses a config file into nodes. Nothing is constructed, so no YAML tag runs."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from freezelint.configs.nodes import Node, Unknown
from freezelint.files.catalogue import parse_toml
from freezelint.files.source import Source, UnreadableError, has_suffix
from freezelint.locations import Location, Span

MOST_VALUES = 500_000
MOST_DEPTH = 100
_TOO_DEEP = f"nested more than {MOST_DEPTH} levels deep"
# OmegaConf reads 1e-4 as a number, though YAML 1.1 does not.
_EXPONENT = re.compile(r"[-+]?\d[\d_]*(\.\d*)?[eE][-+]?\d+")
_STANDARD_TAG = "tag:yaml.org,2002:"
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{}]|[^\s,:\[\]{}"]+', re.DOTALL)
_TOML_TOKEN = re.compile(
    r'#.*|"""(?:[^\\]|\\[\s\S])*?"{3,5}|\'\'\'[\s\S]*?\'{3,5}|"(?:[^"\\\n]|\\.)*"|\'[^\'\n]*\'|[\w+-]+|='
)


class InvalidSyntaxError(UnreadableError):
    pass


def read_config(source: Source) -> Node:
    """Raises UnreadableError."""
    try:
        if has_suffix(source.path, ".json"):
            return _read_json(source)
        return _read_toml(source) if has_suffix(source.path, ".toml") else _Yaml(source).read()
    except RecursionError as error:
        raise UnreadableError(_TOO_DEEP) from error


class _Offsets:
    def __init__(self, source: Source) -> None:
        self._path = source.path
        self._starts = [0, *(found.end() for found in re.finditer("\n", source.text))]

    def location(self, start: int, end: int) -> Location:
        first, last = bisect_right(self._starts, start), bisect_right(self._starts, end)
        span = Span(first, start - self._starts[first - 1] + 1, last, end - self._starts[last - 1] + 1)
        return Location(self._path, span)


def _read_json(source: Source) -> Node:
    try:
        json.loads(source.text)
    except json.JSONDecodeError as error:
        raise InvalidSyntaxError(f"not valid JSON: {error.msg}", error.lineno, error.colno) from error
    except ValueError as error:
        raise InvalidSyntaxError(f"not valid JSON: {error}") from error
    offsets, tokens = _Offsets(source), _JSON_TOKEN.finditer(source.text)

    def until_closed() -> Iterator[re.Match[str]]:
        while (token := next(tokens))[0] not in ("]", "}"):
            yield token

    def read(token: re.Match[str], depth: int) -> Node:
        place = offsets.location(*token.span())
        if depth > MOST_DEPTH:
            raise UnreadableError(_TOO_DEEP, place.span.line, place.span.column)
        if token[0] == "[":
            return Node([read(entry, depth + 1) for entry in until_closed()], place)
        if token[0] != "{":
            return Node(json.loads(token[0]), place)
        entries = ((key, read(next(tokens), depth + 1)) for key in until_closed())
        return Node(
            {json.loads(key[0]): replace(node, key_location=offsets.location(*key.span())) for key, node in entries},
            place,
        )

    return read(next(tokens), 0)


def _read_toml(source: Source) -> Node:
    """The parser gives no positions, so each key and string is the first such token after its parent's key."""
    try:
        data = parse_toml(source.text)
    except ValueError as error:
        at = re.search(r"line (\d+), column (\d+)", str(error))
        raise InvalidSyntaxError(f"not valid TOML: {error}", *(map(int, at.groups()) if at else ())) from error
    offsets = _Offsets(source)
    headers = {number for number, line in enumerate(source.lines, 1) if re.fullmatch(r"\s*\[[^=,]*\]\s*(#.*)?", line)}
    unused: dict[tuple[str, bool], list[re.Match[str]]] = {}
    for token in _TOML_TOKEN.finditer(source.text):
        if token[0][0] not in "#=":
            text = parse_toml(f"text = {token[0]}")["text"] if token[0][0] in "\"'" else token[0]
            is_header = offsets.location(*token.span()).span.line in headers
            is_key = bool(is_header or re.compile(r"[ \t]*[=.]").match(source.text, token.end()))
            unused.setdefault((text, is_key), []).append(token)

    def take(text: str, is_key: bool, after: tuple[int, int]) -> tuple[int, int]:
        tokens = unused.get((text, is_key), [])
        index = bisect_right(tokens, after[0] - 1, key=lambda token: token.start())
        return tokens.pop(index).span() if index < len(tokens) else after

    def read(value: Any, key: tuple[int, int], depth: int) -> Node:
        if depth > MOST_DEPTH:
            raise UnreadableError(_TOO_DEEP)
        place = offsets.location(*key)
        if isinstance(value, dict):
            # Plain keys come before sub-tables in the file, so they take their tokens first.
            return Node(
                {name: read(entry, take(name, True, key), depth + 1) for name, entry in value.items()}, place, place
            )
        if isinstance(value, list):
            return Node([read(entry, key, depth + 1) for entry in value], place, place)
        if not isinstance(value, str | int | float):
            return Node(Unknown(str(value)), place, place)
        written = str(value).lower() if isinstance(value, bool) else str(value)
        return Node(value, place if isinstance(value, float) else offsets.location(*take(written, False, key)), place)

    return read(data, (0, 0), 0)


class _Yaml:
    def __init__(self, source: Source) -> None:
        import yaml

        self._yaml, self._path = yaml, source.path
        self._events = yaml.parse(source.text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._scalars = yaml.SafeLoader("")
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._count = self._deepest = 0

    def read(self) -> Node:
        """The first document."""
        try:
            event = next((event for event in self._events if isinstance(event, self._yaml.NodeEvent)), None)
            root = self._node(event, 0) if event else Node(None, Location.of_line(self._path, 1))
            # A slip can end the root early. The parser objects to the rest only on its way to the next document.
            next((event for event in self._events if isinstance(event, self._yaml.DocumentStartEvent)), None)
            return root
        except self._yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            place = (mark.line + 1, mark.column + 1) if mark else ()
            raise InvalidSyntaxError(f"not valid YAML: {error.problem}", *place) from error
        except (self._yaml.YAMLError, UnicodeError) as error:
            raise InvalidSyntaxError(f"not valid YAML: {str(error).splitlines()[0]}") from error

    def _node(self, event: Any, depth: int) -> Node:
        start, end = event.start_mark, event.end_mark
        place = Location(self._path, Span(start.line + 1, start.column + 1, end.line + 1, end.column + 1))
        if isinstance(event, self._yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(f"the alias *{event.anchor} is undefined, or holds itself", place)
            node, size, height = self._anchors[event.anchor]
            self._spend(size, depth + height, place)
            return node
        before, outer_deepest, self._deepest = self._count, self._deepest, 0
        self._spend(1, depth, place)
        if isinstance(event, self._yaml.ScalarEvent):
            node = Node(self._scalar(event), place)
        elif isinstance(event, self._yaml.SequenceStartEvent):
            node = Node(list(self._entries(depth)), place)
        else:
            node = Node(self._mapping(list(self._entries(depth))), place)
        if event.tag and event.tag != "!" and not re.fullmatch(rf"{_STANDARD_TAG}(\w+|python/tuple)", event.tag):
            node = Node(Unknown(event.tag.replace(_STANDARD_TAG, "!!")), place)
        if event.anchor:
            self._anchors[event.anchor] = (node, self._count - before, self._deepest - depth)
        self._deepest = max(self._deepest, outer_deepest)
        return node

    def _spend(self, size: int, depth: int, place: Location) -> None:
        self._count += size
        self._deepest = max(self._deepest, depth)
        if self._count > MOST_VALUES:
            raise self._refusal(f"with its aliases expanded, it holds more than {MOST_VALUES:,} values", place)
        if depth > MOST_DEPTH:
            raise self._refusal(_TOO_DEEP, place)

    def _refusal(self, message: str, place: Location) -> UnreadableError:
        return UnreadableError(message, place.span.line, place.span.column)

    def _entries(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), self._yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, nodes: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        for key, node in zip(nodes[::2], nodes[1::2], strict=True):
            if key.value == "<<":
                for table in node.value if isinstance(node.value, list) else [node]:
                    inherited = {**table.children, **inherited}
            elif not isinstance(key.value, list | dict):
                own[str(key.value)] = replace(node, key_location=key.location)
        return {**inherited, **own}

    def _scalar(self, event: Any) -> Any:
        tag = event.tag or self._scalars.resolve(self._yaml.ScalarNode, event.value, event.implicit)
        kind = tag.removeprefix(_STANDARD_TAG)
        with suppress(ValueError, KeyError, IndexError):
            if kind in ("null", "bool", "int", "float"):
                return getattr(self._scalars, f"construct_yaml_{kind}")(self._yaml.ScalarNode(tag, event.value))
            if event.implicit[0] and _EXPONENT.fullmatch(event.value):
                return float(event.value)
        return event.value
