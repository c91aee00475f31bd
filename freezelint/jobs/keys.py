"""The keys that a config has and the words that code could read them by. Both are kept until the file changes."""

import ast
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from freezelint.files.source import UnreadableError, has_suffix
from freezelint.files.store import digest
from freezelint.files.syntax_tree import SyntaxTree
from freezelint.scan.cached import Scans

_MOST_BYTES = 2**20
"""A larger file is data."""
_LONGEST_KEY = 80
_OF_LAUNCHERS = {"zero_optimization", "train_micro_batch_size_per_gpu", "distributed_type", "compute_environment"}


class Keys(NamedTuple):
    top: frozenset[str]
    every: frozenset[str]
    """At any depth."""


class KeyIndex:
    def __init__(self, scans: Scans) -> None:
        self._scans = scans
        self._known: dict[tuple[str, str], Any] = {}
        self._keys: dict[str, Keys] = {}

    def keys_of(self, config: str) -> Keys:
        """Empty for a file that is no table of settings, or that is DeepSpeed's or accelerate's."""
        if config not in self._keys:
            self._keys[config] = Keys(*map(frozenset, self._kept("keys", config, self._read_keys) or ((), ())))
        return self._keys[config]

    def is_broken(self, config: str) -> bool:
        return self._kept("keys", config, self._read_keys) == [[], []]

    def words_of(self, code: str) -> list[str]:
        return self._kept("words", code, self._read_words) or []

    def _kept(self, kind: str, path: str, read: Callable[[str], Any]) -> Any:
        if (kind, path) not in self._known:
            self._known[kind, path] = None
            with suppress(UnreadableError, OSError):
                if os.path.getsize(path) <= _MOST_BYTES:
                    secret = digest(self._scans.reader.data(path))
                    if (found := self._scans.store.load(kind, path, secret)) is None:
                        found = read(path)
                        self._scans.store.save(kind, path, found, secret)
                    self._known[kind, path] = found
        return self._known[kind, path]

    def _read_keys(self, path: str) -> list[list[str]]:
        source = self._scans.source(path)
        if has_suffix(path, ".py"):
            tree = SyntaxTree(source.text)
            assigned = (each for node in tree.module.body for each in getattr(node, "targets", ()))
            top = [each.id for each in assigned if isinstance(each, ast.Name)]
            return [top, [*top, *(each.arg for each in tree.all(ast.keyword) if each.arg)]]
        from freezelint.configs.reading import read_config

        try:
            root = read_config(source)
        except UnreadableError:
            return [[], []]
        if not isinstance(root.value, dict) or not root.value or not _OF_LAUNCHERS.isdisjoint(root.value):
            return []
        every = {keys[-1] for keys, _ in root.select("**.*") if not keys[-1].isdigit()}
        return [[_as_name(key) for key in keys] for keys in (root.value, sorted(every))]

    def _read_words(self, path: str) -> list[str]:
        tree = SyntaxTree(self._scans.source(path).text)
        words = {node.attr for node in tree.all(ast.Attribute)} | {node.arg for node in tree.all(ast.arg)}
        words |= {node.target.id for node in tree.all(ast.AnnAssign) if isinstance(node.target, ast.Name)}
        keys = (text for text in tree.strings if len(text) <= _LONGEST_KEY and " " not in text)
        return sorted(words.union(*(re.findall(r"\w+", _as_name(text)) for text in keys)))


def _as_name(key: str) -> str:
    return str(key).lstrip("-").replace("-", "_")
