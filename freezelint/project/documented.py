"""Finds the command lines that a project's own README gives for a script."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from freezelint.files.source import UnreadableError, has_suffix, read_bytes
from freezelint.launches import Project
from freezelint.project.files import list_files
from freezelint.project.settings import Settings
from freezelint.records.launch import Launch, Word

_INCIDENTAL = re.compile(r"\S*\b(lr|learning.rate|seed|batch.size|epochs|(out|output|save|log).?(dir|path))[ =]\S+")
_EVALUATES = re.compile(r"--(eval|evaluate|test|resume|help)(_only|-only)?")


class Command(NamedTuple):
    arguments: list[str]
    path: str
    line: int
    launcher_arguments: list[str]


class Documents:
    def __init__(self, settings: Settings) -> None:
        files = list_files(settings.root, (".md", ".py"), settings)
        self._pages = [path for path in files if has_suffix(path, ".md")]
        self._project = Project(settings.root, set(files).difference(self._pages), _read)
        self._commands: dict[str, list[Command]] = {}

    def commands(self, script: str) -> list[Command]:
        """Those that train come first, and of them those that are written nearest to the script.

        Of those that differ only in rates, seeds and output folders, one is enough.
        """
        if script not in self._commands:
            self._commands[script] = list(filter(None, map(_command, self._launches_of(script))))
        found: dict[tuple[str, ...], Command] = {}
        for command in sorted(self._commands[script], key=lambda each: -len(os.path.commonpath([each.path, script]))):
            found.setdefault(tuple(_INCIDENTAL.sub("", " ".join(command.arguments)).split()), command)
        return sorted(found.values(), key=lambda command: any(map(_EVALUATES.fullmatch, command.arguments)))

    def _launches_of(self, script: str) -> Iterator[Launch]:
        name = os.path.basename(script).removesuffix(".py")
        for page in self._pages:
            if name in (self._project.text(page) or ""):
                from freezelint.launches.markdown import launches_in_markdown  # The parser takes time to load.

                yield from (each for each in launches_in_markdown(page, self._project, name) if each.script == script)


def _read(path: str) -> bytes | None:
    with suppress(UnreadableError):
        return read_bytes(path)
    return None


def _command(launch: Launch) -> Command | None:
    arguments = _known(launch.arguments)
    if not any(word.startswith("-") or "=" in word for word in arguments):
        return None
    return Command(arguments, launch.found_at.path, launch.found_at.span.line, _known(launch.launcher_arguments))


def _known(words: list[Word]) -> list[str]:
    arguments: list[str] = []
    for word in words:
        if word.is_known:
            arguments.append(word.text)
        elif arguments and arguments[-1].startswith("-") and "=" not in arguments[-1] and not word.text.startswith("-"):
            # An option whose value the reader is meant to fill in keeps its default.
            arguments.pop()
    return arguments
