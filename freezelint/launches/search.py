"""Reads a launch file in each of the ways that lead to another launch."""

import os
from collections import deque
from contextlib import suppress
from dataclasses import replace

from freezelint.files.source import is_makefile
from freezelint.launches.commands import Jump
from freezelint.launches.make import recipes_in
from freezelint.launches.project import Project
from freezelint.launches.shell import Shell
from freezelint.launches.state import Answers, Budget, LimitError, Reading, State
from freezelint.launches.syntax import Script, read_script
from freezelint.launches.text import computed
from freezelint.project.settings import ancestors
from freezelint.records.launch import Launch, Word

MAX_READINGS = 48
MAX_LAUNCHES = 256

_Questions = frozenset[tuple[str, str]]


def launches_in_file(path: str, project: Project) -> list[Launch]:
    launches: list[Launch] = []
    with suppress(RecursionError):  # From brackets or quotes that nest without end.
        if is_makefile(path):
            budget, folder = Budget(), os.path.dirname(path)
            for script, state in recipes_in(path, project, budget):
                launches += _search(script, state, Reading(project, folder, budget, {}))[0]
        elif whole := read_script(path, project):
            state = State(project.root, computed(path), computed(path))
            launches = launches_in_script(whole, state, [project.root, *ancestors(os.path.dirname(path))], project)
    if len(launches) >= MAX_LAUNCHES:
        project.read_in_part.add(path)
    return launches[:MAX_LAUNCHES]


def launches_in_script(script: Script, state: State, folders: list[str], project: Project) -> list[Launch]:
    """It starts from the first of the folders, unless it finds more of its files from another."""
    results = []
    for start in dict.fromkeys([folders[0], *filter(project.holds, folders)]):
        launches, missing = _search(script, replace(state, cwd=start), Reading(project, start, Budget(), {}))
        is_outside = any(not project.holds(launch.cwd) for launch in launches)
        misses = (missing + is_outside, sum(_missing_configs(launch, project) for launch in launches))
        results.append(((not launches, *misses), launches))
        if not any(misses):
            break
    return min(results, key=lambda result: result[0])[1]


def _missing_configs(launch: Launch, project: Project) -> int:
    names = (word.text.rpartition("=")[2] for word in launch.arguments if word.is_known)
    paths = (os.path.join(launch.cwd, name) for name in names if name.endswith((".yaml", ".yml", ".toml")))
    return sum(project.text(os.path.normpath(path)) is None for path in paths)


def _search(script: Script, state: State, first: Reading) -> tuple[list[Launch], int]:
    """The launches, and how many files were missing.

    Each question is answered otherwise once, not in every combination with the others.
    """
    launches: list[Launch] = []
    missing = 0
    waiting: deque[tuple[Answers, _Questions]] = deque([({}, frozenset())])
    for _ in range(MAX_READINGS):
        if not waiting or len(launches) >= MAX_LAUNCHES:
            break
        answers, asked = waiting.popleft()
        reading = replace(first, answers=answers, other_answers={}, launches=[], missing_files=0)
        has_stopped = _has_stopped_early(script, Shell(state.copy(), reading))
        missing += reading.missing_files
        _add_new(launches, reading.launches)
        others = [other for other in reading.other_answers if other not in asked]
        if has_stopped and reading.other_answers:
            # It failed a check of its inputs, most likely the last one.
            last = list(reading.other_answers)[-1][0]
            passing = [other for other in reading.other_answers if other[0] == last]
            waiting.extendleft((answers | dict([other]), asked) for other in reversed(passing))
            others = [other for other in others if other not in passing]
        waiting.extend((answers | dict([other]), asked.union(reading.other_answers)) for other in others)
    if waiting:
        first.project.read_in_part.update(launch.found_at.path for launch in launches)
    return launches, missing


def _has_stopped_early(script: Script, shell: Shell) -> bool:
    try:
        shell.run_script(script)
    except Jump:
        return not shell.reading.launches
    except LimitError:
        pass
    return False


def _add_new(launches: list[Launch], found: list[Launch]) -> None:
    """Leaves out a launch that differs from an earlier reading's only in what cannot be known."""
    earlier, seen = list(launches), {_identity(launch, set()) for launch in launches}
    for launch in found:
        identity, open_options = _identity(launch, set()), _open_options(launch)
        if identity in seen or len(launches) >= MAX_LAUNCHES:
            continue
        seen.add(identity)
        rivals = (_identity(other, open_options) for other in earlier if other.found_at == launch.found_at)
        if not open_options or _identity(launch, open_options) not in rivals:
            launches.append(launch)


def _named_arguments(launch: Launch) -> list[tuple[str, Word]]:
    """Each with the option or the key that it belongs to."""
    named, option = [], ""
    for word in launch.arguments:
        if word.text.startswith("-") or "=" in word.text:
            option = word.text.partition("=")[0]
        named.append((option, word))
    return named


def _open_options(launch: Launch) -> set[str]:
    variables = {f"${name}" for name, word in launch.environment.items() if not word.is_known}
    return variables | {option for option, word in _named_arguments(launch) if not word.is_known}


def _identity(launch: Launch, left_out: set[str]) -> tuple[object, ...]:
    arguments = tuple(word.text for option, word in _named_arguments(launch) if option not in left_out)
    variables = tuple((name, word.text) for name, word in launch.environment.items() if f"${name}" not in left_out)
    target = launch.script, launch.function, launch.code and launch.code.text, *launch.framework
    return launch.found_at, launch.cwd, target, launch.launcher, launch.processes, arguments, variables
