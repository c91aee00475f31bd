"""The options of a Hydra application's groups: its experiments, and others that may hold patterns."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from freezelint.files.source import has_suffix
from freezelint.records.inputs import HydraApp
from freezelint.scan.cached import Scans
from freezelint.scan.triggers import TRAINING_KEY

_EXPERIMENTS = re.compile(r"exps?|experiments?|\w+_(exp|experiment)s?")
_NO_TRAINING = ("hydra", "debug", "hparams_search", "local", "sweep", "sweeps", "launcher", "machine", "env")


class GroupOption(NamedTuple):
    argument: str
    path: str
    is_experiment: bool


def group_options(app: HydraApp, configs: list[str], with_patterns: set[str], scans: Scans) -> Iterator[GroupOption]:
    """`with_patterns` are the files that patterns are known to come from."""
    inside = [path for path in configs if path.startswith(app.folder + os.sep) and has_suffix(path, ".yaml")]
    named = {path: _group_and_option(app, path) for path in inside if os.path.dirname(path) != app.folder}
    holding = {named[path][0] for path in with_patterns if path in named}
    for path, (group, option) in named.items():
        if group.partition("/")[0] in _NO_TRAINING:
            continue
        argument = f"{'' if group in app.choices else '+'}{group}={option}"
        if _is_experiment(app, group, scans.source(path).text):
            yield GroupOption(argument, path, True)
        elif group in holding or (group.partition("@")[0] in app.choices and may_list_names(scans, path)):
            yield GroupOption(argument, path, False)


def _group_and_option(app: HydraApp, path: str) -> tuple[str, str]:
    """In `experiment/vision/small.yaml`, the group is the deepest folder that the defaults list knows."""
    *folders, name = os.path.splitext(os.path.relpath(path, app.folder))[0].split(os.sep)
    for depth in range(len(folders), 0, -1):
        folder = "/".join(folders[:depth])
        if group := next((each for each in app.choices if each.partition("@")[0] == folder), None):
            return group, "/".join([*folders[depth:], name])
    return folders[0], "/".join([*folders[1:], name])


def _is_experiment(app: HydraApp, group: str, text: str) -> bool:
    """Under another name, it is one if it sets keys anywhere in the config and no default is chosen."""
    from freezelint.configs.hydra import package_header

    is_global = package_header(text) == "_global_"
    return bool(_EXPERIMENTS.fullmatch(group)) or (is_global and not app.choices.get(group))


def may_list_names(scans: Scans, path: str) -> bool:
    if not TRAINING_KEY.search(scans.source(path).text):
        return False
    from freezelint.configs.survey import lists_names

    return lists_names(scans.source(path))
