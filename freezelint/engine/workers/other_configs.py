"""Answers what rehearsals ask about configs that their scripts did not read.

A trace then depends on the answers and not on those files, so an edit of one config leaves the other jobs in the cache.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from freezelint.files.source import UnreadableError, has_suffix
from freezelint.files.store import digest
from freezelint.records.job import Reads
from freezelint.scan.cached import Scans

_MOST_SIBLINGS = 200


class OtherConfigs:
    def __init__(self, scans: Scans) -> None:
        self._scans = scans
        self._texts: dict[str, list[list[Any]]] = {}
        self._siblings: dict[tuple[str, str], dict[tuple[str, str], str]] = {}
        self.reads = Reads()

    def sibling_with(self, path: str, key: str, value: str) -> str | None:
        """The name of the first file of the same kind in its folder that has this setting, at any depth."""
        folder, suffix = os.path.dirname(path), os.path.splitext(path)[1].lower()
        if (folder, suffix) not in self._siblings:
            first = self._siblings[folder, suffix] = {}
            self.reads.listings.append(folder)
            with suppress(OSError):
                for name in [name for name in sorted(os.listdir(folder)) if has_suffix(name, suffix)][:_MOST_SIBLINGS]:
                    for own_key, text, is_in_list in self._texts_in(os.path.join(folder, name)):
                        if not is_in_list:
                            first.setdefault((own_key, text), name)
        return self._siblings[folder, suffix].get((key, value))

    def targets_in(self, path: str) -> list[str]:
        """Its `_target_`s."""
        return [text for key, text, _ in self._texts_in(path) if key == "_target_"]

    def _texts_in(self, path: str) -> list[list[Any]]:
        """Each key whose value is a string, with that, and with whether a list lies above it."""
        if path not in self._texts:
            self._texts[path] = []
            self.reads.contents.append(path)
            with suppress(UnreadableError):
                secret = digest(self._scans.reader.data(path))
                if (texts := self._scans.store.load("texts", path, secret)) is None:
                    texts = _read_texts(path, self._scans.source(path).text)
                    self._scans.store.save("texts", path, texts, secret)
                self._texts[path] = texts
        return self._texts[path]


def _read_texts(path: str, text: str) -> list[list[Any]]:
    import yaml

    try:
        settings = json.loads(text) if has_suffix(path, ".json") else yaml.safe_load(text)
        return list(_texts_under(settings, False, set()))
    except Exception:  # One that does not parse is no candidate.
        return []


def _texts_under(value: Any, is_in_list: bool, seen: set[tuple[int, bool]]) -> Iterator[list[Any]]:
    # YAML's aliases can repeat a table billions of times.
    if not isinstance(value, dict | list) or (id(value), is_in_list) in seen:
        return
    seen.add((id(value), is_in_list))
    if isinstance(value, dict):
        yield from ([key, text, is_in_list] for key, text in value.items() if type(key) is type(text) is str)
    for inner in value.values() if isinstance(value, dict) else value:
        yield from _texts_under(inner, is_in_list or isinstance(value, list), seen)
