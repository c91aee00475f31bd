"""Settings that a script reads from YAML, JSON or TOML count as its options."""

import importlib
from typing import Any

from freezelint.worker.libraries.hub import shown
from freezelint.worker.options import Option
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import doubt_of

_MOST_KEYS = 300
"""A larger table is data, such as a vocabulary."""
_MOST_DEPTH = 6


def install(stage: Stage) -> None:
    def load(function: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        if doubt_of(file):
            return file
        loaded = function(file, *args, **kwargs)
        _settle(stage, loaded, "", shown(stage, str(getattr(file, "name", "the config"))))
        return loaded

    def merge(function: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        """yacs, and fvcore on top of it, change a table of defaults in place."""
        try:
            if not doubt_of(filename):
                function(filename, *args, **kwargs)
        finally:
            _settle(
                stage,
                function.__self__,
                "",
                "the config" if doubt_of(filename) else shown(stage, str(filename)) or "the config",
            )

    def load_as_once(function: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        """ruamel.yaml has dropped the functions that it shared with PyYAML."""
        return load(importlib.import_module("ruamel.yaml").YAML(typ="safe", pure=True).load, file)

    stage.replace_calls("ruamel.yaml.main.load ruamel.yaml.main.safe_load", load_as_once)
    stage.replace_calls("*.CfgNode.merge_from_file", merge)
    stage.replace_calls(
        "yaml.safe_load yaml.load yaml.full_load json.load tomllib.*.load tomli.*.load toml.*.load", load
    )


def _settle(stage: Stage, table: Any, prefix: str, filename: str) -> None:
    if isinstance(table, dict) and len(table) <= _MOST_KEYS and prefix.count(".") < _MOST_DEPTH:
        for key, value in table.items():
            if isinstance(value, dict):
                _settle(stage, value, f"{prefix}{key}.", filename)
            elif isinstance(key, str):
                table[key] = stage.options.settle(Option(prefix + key, value, f"{prefix}{key}: {{}}", file=filename))
