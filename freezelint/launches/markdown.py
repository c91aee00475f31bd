"""Reads the commands in a README's code, which is written for people: with prompts, and blanks to fill in."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from freezelint.launches.commands import Jump
from freezelint.launches.project import Project
from freezelint.launches.search import launches_in_script
from freezelint.launches.shell import Shell
from freezelint.launches.state import Budget, LimitError, Reading, State
from freezelint.launches.syntax import Script
from freezelint.launches.text import computed, text_of_file
from freezelint.records.launch import Launch

_CODE = re.compile(
    r"^[ \t>]*(?P<fence>```|~~~)[^`\n]*\n(?P<fenced>(?s:.*?))(?:(?P=fence)|\Z)"
    r"|`(?P<inline>[^`\n]+)`"
    r"|^(?P<line>(?:\\[ \t]*\n|[^\n`])+)$",
    re.MULTILINE,
)
"""Outside a fence, any line may be a command: one that is indented, or one that its author did not mark."""
_FOR_PEOPLE = [
    (re.compile(r"^[ \t]*(?:\(\w+\) *)?(?:[$%>*-] +|>>> |!(?=\w))", re.MULTILINE), ""),  # A prompt or a bullet.
    (re.compile(r"\\[ \t]+(?:#.*)?$", re.MULTILINE), r"\\"),
    (re.compile(r"(?<=\\\n)[ \t]*#.*"), r"\\"),  # A comment between continued lines.
    (re.compile(r"\[--?\w[^\[\]\n]*\]"), ""),  # `[--optional VALUE]`
    (re.compile(r"(?<=\s)[{<] *([\w./-]+)(?: *\| *[\w./-]+)+ *[}>]"), r"\1"),  # `{small | large}`
    (
        re.compile(r"(?<=[\s=/])(\{[A-Za-z][\w ,/.-]*\}|\$?<[A-Za-z][^<>\n]*>)|(?<=\s)\[[A-Za-z][\w ]*\]"),
        "${TO_FILL_IN}",
    ),
]


@dataclass
class _ProjectOfReadme(Project):
    def script(self, written: str, cwd: str) -> str | None:
        """The text around a command may tell the reader which folder to go to."""
        ending = os.sep + os.path.normpath(written).lstrip("./")
        named = sorted(path for path in self.python_files if path.endswith(ending))
        nearest = max(named, key=lambda path: len(os.path.commonpath([path, cwd])), default=None)
        return super().script(written, cwd) or nearest


def launches_in_markdown(path: str, project: Project, mentioning: str) -> Iterator[Launch]:
    """Those of the pieces of code that hold this word. A variable lasts from one piece to the next."""
    project = _ProjectOfReadme(project.root, project.python_files, project.read)
    text, folder = project.text(path) or "", os.path.dirname(path)
    state = State(folder, computed(path), arguments=None)
    for found in _CODE.finditer(text) if mentioning in text else ():
        kind = found.lastgroup or ""
        assigns = re.search(r"(?m)^\W*(export )?\w+=", found[kind])
        if mentioning not in found[kind] and not assigns:
            continue
        script = Script(text_of_file(path, _as_shell(found[kind]), text.count("\n", 0, found.start(kind)) + 1))
        with suppress(RecursionError, LimitError, Jump):
            if mentioning in found[kind]:
                launches = launches_in_script(script, state, [folder, project.root], project)
                yield from (launch for launch in launches if launch.found_at.path == path)
            Shell(state, Reading(project, folder, Budget(), {})).run_script(script)


def _as_shell(code: str) -> str:
    for pattern, replacement in _FOR_PEOPLE:
        code = pattern.sub(replacement, code)
    return code
