"""sacred: the keys of its config count as options, and its named configs show the values that they can take."""

import functools
import sys
from contextlib import suppress
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.options import Option
from freezelint.worker.rehearsal import Rehearsal


def install(rehearsal: Rehearsal) -> None:
    after_import("sacred", functools.partial(_patch, rehearsal))


def _patch(rehearsal: Rehearsal, module: Any) -> None:
    # sacred calls the main function by itself, after starting processes to learn about the machine.
    module.dependencies.get_commit_if_possible = lambda *args, **kwargs: (None, None, None)
    module.initialize.get_host_info = lambda *args, **kwargs: {}
    module.SETTINGS.CAPTURE_MODE = "no"
    scaffold = module.initialize.Scaffold
    set_up = scaffold.set_up_config

    def set_up_config(self: Any) -> None:
        set_up(self)
        if not self.path:
            _settle(rehearsal, self.config, _named_values(self.named_configs))

    scaffold.set_up_config = set_up_config


def _named_values(named_configs: dict[str, Any]) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for named in named_configs.values():
        # One that reads another key cannot be evaluated alone.
        with suppress(Exception):
            for key, value in named().items():
                values.setdefault(key, []).append(value)
    return values


def _settle(rehearsal: Rehearsal, config: dict[str, Any], named: dict[str, list[Any]]) -> None:
    start = "" if "with" in sys.argv else "with "
    for key, value in config.items():
        if isinstance(value, str | int | float | None):
            others = [other for other in named.get(key, ()) if type(other) is str]
            choices = list(dict.fromkeys([value, *others])) if others and type(value) is str else []
            config[key] = rehearsal.options.settle(Option(key, value, f"{start}{key}={{}}", choices))
