"""Finds the command lines that a project's own README and shell scripts give for a script."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from freezelint.files.source import UnreadableError, read_source
from freezelint.project.files import list_files
from freezelint.project.settings import Settings

_ASSIGNMENT = re.compile(r"^[ \t]*(?:export\s+)?(\w+)=(\"[^\"\n]*\"|'[^'\n]*'|\S*)", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
_WORKING_FOLDER = re.compile(r"`pwd`|\$\(pwd\)|\$PWD\b|\$\{PWD\}")
_PLACEHOLDER = re.compile(r"[$<>]|^\[.*\]$|^\{.*\}$")
_OPTIONAL = re.compile(r"\[--?\w[^\[\]]*\]")
_ONE_OF = re.compile(r"(?<=\s)[{<]\s*([\w./-]+)(?:\s*\|\s*[\w./-]+)+\s*[}>]")
_TO_FILL_IN = re.compile(r"\$\(\(.*?\)\)|(?<=\s)(\{[A-Za-z][\w ]*\}|<[A-Za-z][\w ]*>)")
_INCIDENTAL = re.compile(r"\S*\b(lr|learning.rate|seed|batch.size|epochs|(out|output|save|log).?(dir|path))[ =]\S+")
_EVALUATES = re.compile(r"--(eval|evaluate|test|resume|help)(_only|-only)?")


class Command(NamedTuple):
    arguments: list[str]
    path: str
    line: int


class Documents:
    def __init__(self, settings: Settings) -> None:
        self.texts = {}
        for path in list_files(settings.root, (".md", ".sh", ".slurm", ".sbatch"), settings):
            try:
                self.texts[path] = _WORKING_FOLDER.sub(".", read_source(path).text)
            except UnreadableError:
                continue

    def commands(self, script: str, root: str) -> list[Command]:
        """Those that train come first, and of them those that are written nearest to the script.

        Of those that differ only in rates, seeds and output folders, one is enough.
        """
        found: dict[tuple[str, ...], Command] = {}
        for command in sorted(self._all(script, root), key=lambda each: -len(os.path.commonpath([each.path, script]))):
            found.setdefault(tuple(_INCIDENTAL.sub("", " ".join(command.arguments)).split()), command)
        return sorted(found.values(), key=lambda command: any(map(_EVALUATES.fullmatch, command.arguments)))

    def _all(self, script: str, root: str) -> Iterator[Command]:
        name, module = os.path.basename(script), os.path.relpath(script, root).removesuffix(".py").replace(os.sep, ".")
        call = re.compile(
            rf"(?<![\w.-])(?:([\w./-]*/)?{re.escape(name)}|-m\s+{re.escape(module)})[ \t]+((?:\\[ \t]*\n|[^\n`])+)"
        )
        for path, text in self.texts.items():
            for found in call.finditer(text) if name.removesuffix(".py") in text else ():
                folder = os.path.normpath(found[1] or ".").strip("./")
                start = text.rfind("\n", 0, max(0, found.start() - 200))
                is_launched = re.search(r"python|torchrun|launch|deepspeed", text[max(0, start) : found.start()])
                beside = os.path.normpath(os.path.join(os.path.dirname(path), found[1] or "", name))
                is_for_another = beside != script and os.path.isfile(beside)
                if is_launched and os.path.dirname(script).endswith(folder) and not is_for_another:
                    variables = {key: value.strip("\"'") for key, value in _ASSIGNMENT.findall(text[: found.start()])}
                    if arguments := _arguments(found[2], variables):
                        yield Command(arguments, path, text.count("\n", 0, found.start()) + 1)


def _arguments(text: str, variables: dict[str, str]) -> list[str]:
    for _ in range(3):
        text = _VARIABLE.sub(lambda found: variables.get(found[1] or found[3], found[2] or found[0]), text)
    text = _TO_FILL_IN.sub("$_", _ONE_OF.sub(r"\1", _OPTIONAL.sub("", text)))
    try:
        words = shlex.split(re.split(r"\s(?:\d?>|\||&|;)", re.sub(r"\\[ \t]*\n", " ", text))[0], comments=True)
    except ValueError:
        return []
    arguments: list[str] = []
    for word in words:
        if not _PLACEHOLDER.search(word) or re.fullmatch(r"\[['\"].*\]", word):
            arguments.append(word)
        elif arguments and arguments[-1].startswith("-") and "=" not in arguments[-1] and not word.startswith("-"):
            # An option whose value the reader is meant to fill in keeps its default.
            arguments.pop()
    return arguments if any(word.startswith("-") or "=" in word for word in arguments) else []
