"""Writes down which options a script has, which of them name configs, and which it cannot do without."""

import ast
import os
from collections.abc import Iterator
from typing import Any

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.probes.program import called_name
from freezelint.records.inputs import ConfigOption
from freezelint.worker.entry import with_stand_ins
from freezelint.worker.leads.option_values import lacks_config, names_config, picks_model
from freezelint.worker.lists import is_listed
from freezelint.worker.options import Option
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import doubt_of

_YAML = [".yaml", ".yml"]
_FILE_PARSERS = {"parse_json_file": [".json"], "parse_yaml_file": _YAML}


def note_inputs(rehearsal: Rehearsal) -> None:
    inputs = rehearsal.recorder.recording.trace.inputs
    options = [option for option in rehearsal.options.known.values() if not option.file]
    inputs.files = [os.path.realpath(path) for path in rehearsal.program.config_files]
    inputs.options = [option.identifier for option in options]
    inputs.lacking = [option.name for option in options if option.is_required]
    arguments = with_stand_ins(rehearsal.job)
    for option in options:
        position = _position_of(option, arguments)
        is_given = position is not None
        if is_given and option.default in (None, "") and is_listed(option.identifier, "needed_to_train"):
            inputs.supplied.append(option.name)
        if _names_model(option) and not is_given:
            inputs.model_options.append(option.identifier)
        elif _names_model(option) and (doubt_of(option.value) or option.value != option.default):
            inputs.chooses_model = True
        if found := _as_config_option(rehearsal, option, position):
            inputs.config_options.append(found)
    taken = {each.position for each in inputs.config_options}
    inputs.config_options += [each for each in _bare_arguments(rehearsal) if each.position not in taken]
    if not inputs.config_options:
        inputs.config_options += _first_argument(rehearsal)


def config_option_of(rehearsal: Rehearsal, words: list[str], value: Any, position: int | None) -> ConfigOption:
    """With the file that the value led to, if one was read."""
    found = ConfigOption(words, rehearsal.job.cwd, position=position, suffixes=[*_YAML, ".json", ".toml"])
    name = os.fspath(value) if isinstance(value, str | os.PathLike) and not doubt_of(value) else ""
    read = rehearsal.disk.reads().contents if has_suffix(name, ".py") else list(rehearsal.program.config_files)
    for path in read if name else ():
        stem, suffix = os.path.splitext(path)
        tail = os.sep + os.path.normpath(name)
        if path == os.path.abspath(name):
            found.path = path
        elif path.endswith(tail):
            found.path, found.folder = path, path.removesuffix(tail)
        elif stem.endswith(tail):
            found.path, found.folder, found.added_suffix = path, stem.removesuffix(tail), suffix
        if found.path:
            found.path = os.path.realpath(found.path)
            found.suffixes = _YAML if suffix.lower() in _YAML and not found.added_suffix else [suffix.lower()]
            break
    return found


def _names_model(option: Option) -> bool:
    is_text = isinstance(option.value, str | os.PathLike) or bool(doubt_of(option.value))
    is_named_so = picks_model(option) or is_listed(option.identifier, "path_of_a_model")
    return is_text and is_named_so and option.spelling.startswith("-")


def _as_config_option(rehearsal: Rehearsal, option: Option, position: int | None) -> ConfigOption | None:
    if "{}" not in option.spelling or option.name.startswith(("group:", "command")):
        return None
    words = [*option.implied, *option.spelling.split()]
    found = config_option_of(rehearsal, words, option.value, position)
    # Under any other name, a JSON file is more often data.
    if has_suffix(found.path, (*_YAML, ".toml")) or (found.path and names_config(option)):
        return found
    if found.path or not lacks_config(option):
        return None
    found.is_needed = option.is_required or bool(doubt_of(option.value))
    if _loads_python_configs(rehearsal):
        found.suffixes = [".py"]
    return found


def _position_of(option: Option, arguments: list[str]) -> int | None:
    """Of the last argument that gives the option a value."""
    flags = {flag.replace("-", "_") for flag in (*option.flags, option.spelling.replace("{}", "").strip(" =")) if flag}
    for position, word in reversed(list(enumerate(arguments))):
        name, has_value, _ = word.lstrip("+").partition("=")
        if name.replace("-", "_") in flags:
            return position if has_value else min(position + 1, len(arguments) - 1)
    if option.spelling == "{}":
        return next((position for position, word in enumerate(arguments) if word == str(option.value)), None)
    return None


def _bare_arguments(rehearsal: Rehearsal) -> Iterator[ConfigOption]:
    """Those that the script reads from `sys.argv` itself."""
    arguments = rehearsal.job.arguments
    for position, word in enumerate(arguments):
        flag, _, value = word.rpartition("=")
        before = arguments[position - 1] if position and not flag else ""
        names = (flag or before).lstrip("-").replace("-", "_")
        if has_suffix(value, CONFIG_SUFFIXES) and names not in rehearsal.options.known:
            words = [f"{flag}={{}}"] if flag else [before, "{}"] if before.startswith("-") else ["{}"]
            found = config_option_of(rehearsal, words, value, position)
            if found.path and (len(arguments) == 1 or not has_suffix(value, ".json")):
                found.is_strict = bool(_file_parsers(rehearsal))
                yield found


def _first_argument(rehearsal: Rehearsal) -> Iterator[ConfigOption]:
    """A script that can take a config as `sys.argv[1]`, and was given none."""
    job = rehearsal.job
    nodes = (node for file in rehearsal.program.files_with("argv") for node in file.nodes)
    if any(isinstance(node, ast.Subscript) and ast.unparse(node).endswith("argv[1]") for node in nodes):
        suffixes = _file_parsers(rehearsal)
        if suffixes or not any(not option.file for option in rehearsal.options.known.values()):
            position = 0 if job.arguments and job.arguments[0] in job.unknown else None
            yield ConfigOption(["{}"], job.cwd, position=position, suffixes=suffixes or _YAML, is_strict=bool(suffixes))


def _called_names(rehearsal: Rehearsal, word: str) -> set[str]:
    nodes = (node for file in rehearsal.program.files_with(word) for node in file.nodes)
    return {called_name(node) for node in nodes if isinstance(node, ast.Call)}


def _file_parsers(rehearsal: Rehearsal) -> list[str]:
    """The suffixes of the files that the script can hand to `HfArgumentParser`."""
    called = _called_names(rehearsal, "parse_")
    return [suffix for name, suffixes in _FILE_PARSERS.items() if name in called for suffix in suffixes]


def _loads_python_configs(rehearsal: Rehearsal) -> bool:
    return "fromfile" in _called_names(rehearsal, "Config.fromfile")
