"""Resolves OmegaConf's `${key}` references. A resolver's value, as in `${oc.env:HOME}`, stays unknown."""

import re
from dataclasses import replace

from freezelint.configs.nodes import Node, Path, Unknown
from freezelint.configs.reading import MOST_VALUES
from freezelint.files.source import UnreadableError

_LEFT_OPEN = ("???", "??", "?")
"""OmegaConf's mark, and what people write for a value that their code fills in."""
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*([^${}]*?)\s*\}")
_LONGEST_TEXT = 10_000


def interpolated(root: Node) -> Node:
    """A whole reference becomes the node that it names, so a pattern is reported where it is written."""
    try:
        return _Resolver(root).resolve((), root)[0]
    except RecursionError as error:
        raise UnreadableError("its interpolations are chained too deeply") from error


class _Resolver:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._done: dict[Path, tuple[Node, int]] = {}

    def resolve(self, path: Path, node: Node) -> tuple[Node, int]:
        """The node, and how many values it holds."""
        if path not in self._done:
            # What a reference finds when it leads back here.
            self._done[path] = (replace(node, value=Unknown("a reference to itself")), 1)
            self._done[path] = self._resolved(path, node)
            if self._done[path][1] > MOST_VALUES:
                raise UnreadableError(f"with its interpolations expanded, it holds more than {MOST_VALUES:,} values")
        return self._done[path]

    def _resolved(self, path: Path, node: Node) -> tuple[Node, int]:
        if isinstance(node.value, list | dict):
            parts = {key: self.resolve((*path, key), child) for key, child in node.children.items()}
            children = {key: child for key, (child, _) in parts.items()}
            value = list(children.values()) if isinstance(node.value, list) else children
            return replace(node, value=value), 1 + sum(size for _, size in parts.values())
        text = node.value
        if not isinstance(text, str) or not (text in _LEFT_OPEN or "${" in text):
            return node, 1
        unknown = replace(node, value=Unknown(text)), 1
        for _ in range(100):
            if not (reference := _REFERENCE.search(text)):
                return unknown if text in _LEFT_OPEN else (replace(node, value=text.replace("\\${", "${")), 1)
            found = self._find(path, reference[1])
            if found and reference[0] == text:
                return replace(found[0], key_location=node.key_location), found[1]
            if not found or not isinstance(found[0].value, str | int | float) or len(text) > _LONGEST_TEXT:
                break
            text = text[: reference.start()] + str(found[0].value) + text[reference.end() :]
        return unknown

    def _find(self, origin: Path, reference: str) -> tuple[Node, int] | None:
        if ":" in reference:
            return None
        dots = len(reference) - len(reference.lstrip("."))
        keys = (*(origin[:-dots] if dots else ()), *re.findall(r"[^.\[\]]+", reference))
        node = self._root
        for depth, key in enumerate(keys):
            if isinstance(node.value, str):
                rest = self.resolve(keys[:depth], node)
                return (found, rest[1]) if (found := rest[0].at(keys[depth:])) else None
            if key not in node.children:
                return None
            node = node.children[key]
        return self.resolve(keys, node)
