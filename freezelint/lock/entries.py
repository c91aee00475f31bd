"""What a lock holds, in a form that is the same on every machine."""

import os
import re
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

from freezelint.credentials import MASK, masked_arguments
from freezelint.files.source import PYTHON_SUFFIXES, has_suffix

ELSEWHERE = "/.../"
"""Stands for the folders above a path outside the project."""
_LONGEST_LABEL = 160
_ABSOLUTE_PATH = re.compile(r"""(?<![^=,\["'])(?:/|[A-Za-z]:[\\/])[^,\]"']+""")


class Size(NamedTuple):
    tensors: int
    parameters: int | None
    """None where it rests on a stand-in."""


@dataclass
class LockedModel:
    """Each parameter lies in exactly one part, which is a module or the parameter itself."""

    name: str
    trainable: dict[str, Size]
    frozen: dict[str, Size]
    libraries: dict[str, str] = field(default_factory=dict, compare=False)
    """Their versions when it last changed. They only explain a mismatch."""


@dataclass
class LockedRecipe:
    model: str
    selects: dict[str, list[str]]
    """The modules or parameters that each key names."""
    settings: dict[str, str]
    """The other keys that decide what trains."""
    libraries: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass
class Entry:
    script: str
    """From the lock's folder, as is `folder`."""
    arguments: list[str] = field(default_factory=list)
    folder: str = "."
    """The working folder."""
    name: str = ""
    """For arguments that come from the settings, the name of their set."""
    models: list[LockedModel] = field(default_factory=list)
    hint: str = ""
    """The model hint that gave the model, where the job's own could not be built."""
    found_in: str = ""
    """The launch script or config that shows it to be a job. Its arguments may change there."""
    variables: list[str] = field(default_factory=list)
    """`NAME=value`, for those that set it apart from jobs with the same arguments."""
    recipe: LockedRecipe | None = None
    """In place of models, for a job that a training framework runs."""
    line: int = field(default=1, compare=False)

    @property
    def command(self) -> str:
        # The arguments of a framework's job are its whole command.
        script = [self.script] if has_suffix(self.script, PYTHON_SUFFIXES) or not self.found_in else []
        return shlex.join([*self.variables, *script, *masked_arguments(self.arguments)] or [self.script])

    @property
    def label(self) -> str:
        """For messages. A launch line may have dozens of options, and its file says more than they do."""
        command = self.command
        if not self.found_in or len(command) <= _LONGEST_LABEL:
            return command
        return f"{command[: _LONGEST_LABEL // 2].rpartition(' ')[0]} ... in {self.found_in}"

    @property
    def names_outside_path(self) -> bool:
        return any(ELSEWHERE in argument for argument in self.arguments)

    def is_for_same_job(self, other: "Entry") -> bool:
        """A named set stays the same job when its arguments are edited."""
        if self.name and other.name:
            return (self.script, self.name) == (other.script, other.name)
        if self.found_in or other.found_in:
            return (self.script, self.arguments, self.variables) == (other.script, other.arguments, other.variables)
        return self.script == other.script and self.has_same_arguments(other)

    def has_same_arguments(self, other: "Entry") -> bool:
        """Credentials do not count, so a job keeps its entry when a token is rotated."""
        ours, theirs = masked_arguments(self.arguments), masked_arguments(other.arguments)
        return len(ours) == len(theirs) and all(
            _stands_for(one, another) or _stands_for(another, one) for one, another in zip(ours, theirs, strict=True)
        )


def _stands_for(masked: str, word: str) -> bool:
    """Only a rehearsal can tell that `-t` takes a token, so one side may be masked where the other is not."""
    return bool(re.fullmatch(".*".join(map(re.escape, masked.split(MASK))), word, re.DOTALL))


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def path_from(folder: str, path: str) -> str:
    return os.path.relpath(path, folder).replace(os.sep, "/")


def entry_for(root: str, script: str, arguments: list[str], cwd: str, name: str = "") -> Entry:
    """An entry without models. `root` is the lock's folder."""
    if not is_inside(cwd, root):
        paths = (os.path.normpath(os.path.join(cwd, word)) for word in arguments)
        arguments = [
            path if word and os.path.exists(path) else word for word, path in zip(arguments, paths, strict=True)
        ]
        cwd = root

    def portable(found: re.Match[str]) -> str:
        spellings = (os.path.normpath(found[0]), os.path.realpath(found[0]))
        if inside := next((path for path in spellings if is_inside(path, root)), None):
            return path_from(cwd, inside) + "/" * found[0].endswith("/")
        return ELSEWHERE + os.path.basename(spellings[0])

    words = [_ABSOLUTE_PATH.sub(portable, word) for word in masked_arguments(arguments)]
    return Entry(path_from(root, script), words, path_from(root, cwd), name)
