"""A config as a tree of values that remember where they are written."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from freezelint.locations import Location
from freezelint.records.job import UNKNOWN_VALUE

Path = tuple[str, ...]


@dataclass(frozen=True)
class Unknown:
    """A value that only a run can give, such as that of a tag or a resolver."""

    text: str


@dataclass(eq=False)
class Node:
    value: Any
    """A scalar, an Unknown, a list of nodes or a dict of nodes."""
    location: Location
    key_location: Location | None = None

    @property
    def children(self) -> "dict[str, Node]":
        if isinstance(self.value, list):
            return {str(index): child for index, child in enumerate(self.value)}
        return self.value if isinstance(self.value, dict) else {}

    def at(self, path: Path | list[str]) -> "Node | None":
        node: Node | None = self
        for key in path:
            node = node and node.children.get(key)
        return node

    def select(self, keys: str) -> "Iterator[tuple[Path, Node]]":
        """The nodes under a dotted key, in which `*` is any text within one key and `**` any number of keys."""
        return iter(dict(self._select(keys.split("."), ())).items())

    def _select(self, keys: list[str], path: Path) -> "Iterator[tuple[Path, Node]]":
        if not keys:
            yield path, self
        elif keys[0] == "**":
            yield from self._select(keys[1:], path)
            for key, child in self.children.items():
                yield from child._select(keys, (*path, key))
        elif "*" in keys[0]:
            for key, child in self.children.items():
                if fnmatchcase(key, keys[0]):
                    yield from child._select(keys[1:], (*path, key))
        elif found := self.children.get(keys[0]):
            yield from found._select(keys[1:], (*path, keys[0]))

    def holds(self, condition: str) -> bool:
        """`key` is set to something true, `key=value` to that value, and `a|b` is either."""
        for alternative in condition.split("|"):
            keys, has_value, wanted = alternative.partition("=")
            for _, node in self.select(keys):
                if str(node.value).lower() == wanted.lower() if has_value else node.value:
                    return True
        return False

    def text(self, keys: str) -> str:
        return next((node.value for _, node in self.select(keys) if isinstance(node.value, str)), "")

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return UNKNOWN_VALUE + self.value.text if isinstance(self.value, Unknown) else self.value


def merged(base: Node | None, over: Node) -> Node:
    """As OmegaConf merges: tables key by key, while anything else is replaced."""
    if base is not None and over.value == "???":
        return base
    if base is None or not isinstance(base.value, dict) or not isinstance(over.value, dict):
        return over
    entries = {**base.value, **{key: merged(base.value.get(key), child) for key, child in over.value.items()}}
    return Node(entries, base.location, base.key_location or over.key_location)
