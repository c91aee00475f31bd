"""Records the flags and keys that a script's parser refuses, so that the rehearsal can go on without them."""

import ast
import os
import sys
from typing import Any

from freezelint.names.suggest import is_slip, nearest
from freezelint.records.fields import BadField, Problem
from freezelint.worker.entry import with_stand_ins
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import doubt_of


def goes_on_after_refusal(rehearsal: Rehearsal) -> bool:
    """A command in a README may be older than the script. Arguments that the user gave are taken at their word."""
    job = rehearsal.job
    return job.is_launched or (bool(job.variant.arguments) and not job.arguments)


def options_of(parser: Any) -> list[str]:
    """The flags of an `ArgumentParser` and of its sub-commands."""
    commands = (
        each for action in parser._actions if isinstance(action.choices, dict) for each in action.choices.values()
    )
    inner = (flag for command in commands if hasattr(command, "_actions") for flag in options_of(command))
    return [*parser._option_string_actions, *inner]


def note_refused_flags(
    rehearsal: Rehearsal, words: list[str], known: list[str], outcome: str, libraries: list[str] | None = None
) -> None:
    """`words` are what the parser had no use for. Some of its options come from the `libraries`."""
    arguments = with_stand_ins(rehearsal.job)
    for word in words:
        name, has_value, _ = word.partition("=")
        is_option = (name.startswith("-") and name.lstrip("-")[:1].isalpha()) or (has_value and len(words) == 1)
        if is_option and word in arguments and not doubt_of(name):
            _note(rehearsal, name, known, outcome, libraries or [], argument=arguments.index(word))


def note_refused_keys(
    rehearsal: Rehearsal, keys: list[str], known: list[str], outcome: str, libraries: list[str]
) -> None:
    for key in keys:
        _note(rehearsal, key, known, outcome, libraries, files=list(rehearsal.program.config_files))


def _note(rehearsal: Rehearsal, name: str, known: list[str], outcome: str, libraries: list[str], **place: Any) -> None:
    if _may_be_defined(rehearsal, name):
        return
    near = nearest(name, known, 1)
    is_certain = bool(near) and is_slip(name.lstrip("-"), near[0].lstrip("-"))
    versions = " and ".join(f"{library} {sys.modules[library].__version__}" for library in libraries)
    script = os.path.relpath(rehearsal.job.script, rehearsal.job.root).replace(os.sep, "/")
    refused = BadField(Problem.OPTION, script, [name], outcome, near, is_certain, **place)
    refused.library = "" if is_certain else versions
    rehearsal.recorder.recording.trace.bad_fields.append(refused)


def _may_be_defined(rehearsal: Rehearsal, name: str) -> bool:
    """Code that failed or was left out may be what adds the option."""
    if rehearsal.options.may_be_incomplete:
        return True
    nodes = (node for file in rehearsal.program.files_with(name) for node in file.nodes)
    return name.startswith("-") and any(isinstance(node, ast.Constant) and node.value == name for node in nodes)
