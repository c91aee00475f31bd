"""Searches the text of a project's code, for the few questions that a trace cannot answer."""

import re
from contextlib import suppress
from functools import cache, cached_property

from freezelint.files.source import UnreadableError, read_source


class Mentions:
    def __init__(self, files: list[str]) -> None:
        self._files = files
        # A project with hundreds of configs asks about the same keys again and again.
        self.reads, self.removes, self.may_supply = cache(self._reads), cache(self._removes), cache(self._may_supply)

    @cached_property
    def texts(self) -> dict[str, str]:
        texts = {}
        for path in self._files:
            with suppress(UnreadableError):
                texts[path] = read_source(path).text
        return texts

    def has(self, word: str) -> bool:
        return any(word in text for text in self.texts.values())

    def imports(self, package: str) -> bool:
        statement = re.compile(rf"\b(?:import|from) {re.escape(package)}\b")
        return any(package in text and statement.search(text) for text in self.texts.values())

    @cached_property
    def hydra_scripts(self) -> list[str]:
        return [path for path, text in self.texts.items() if "@hydra.main" in text]

    @cached_property
    def stored_schemas(self) -> dict[str, tuple[str, str]]:
        """The file and class of each `group/name` in Hydra's ConfigStore."""
        found = {}
        for path, text in self.texts.items():
            for call in re.findall(r"\.store\(((?:[^()]|\(\))*)\)", text) if "ConfigStore" in text else ():
                given = dict(re.findall(r"""(\w+)\s*=\s*["']?([\w/.-]+)""", call))
                if {"name", "node"} <= given.keys() and "package" not in given:
                    found[f"{given.get('group', '')}/{given['name']}".lstrip("/")] = path, given["node"]
        return found

    def _reads(self, key: str) -> bool:
        """Whether some code takes this key or attribute from a config."""
        word = re.escape(key)
        quoted = rf"""["']{word}["']"""
        read = re.compile(
            rf"\.{word}\b(?!\s*=[^=])|\[{quoted}\](?!\s*=[^=])|(?:get|pop|setdefault)\({quoted}"
            rf"|(?:get|has)attr\([^()]*{quoted}|{quoted}\s+(?:not\s+)?in\b"
        )
        return any(key in text and read.search(text) for text in self.texts.values())

    def _removes(self, key: str) -> bool:
        word = re.escape(key)
        removal = re.compile(rf"""pop\(["']{word}["']|\bdel\b.*\b{word}\b|(?:!=|not in).*["']{word}["']""")
        lines = (line for text in self.texts.values() if key in text for line in text.split("\n") if key in line)
        return any(map(removal.search, lines))

    def _may_supply(self, table: str, argument: str) -> bool:
        """Whether a call of `instantiate` may add this argument to those of a table."""
        calls = [
            call for text in self.texts.values() for call in re.findall(r"instantiate\(((?:[^()]|\([^()]*\))*)", text)
        ]
        extended = [call.partition(",") for call in calls]
        is_named = any(re.search(rf"\b{re.escape(table)}\b", first) for first, _, _ in extended)
        for first, _, rest in extended:
            is_about_it = not is_named or re.search(rf"\b{re.escape(table)}\b", first)
            if is_about_it and re.search(rf"\b{re.escape(argument)}\s*=|\*|_partial_|^\s*(?!\w+\s*=)\w", rest):
                return True
        is_set = re.compile(rf"""(?:cfg|conf|config)\b[\w.\[\]"']*(?:\.{argument}|\[["']{argument}["']\])\s*=[^=]""")
        return any(argument in text and is_set.search(text) for text in self.texts.values())
