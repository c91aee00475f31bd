"""Settings that a script reads from YAML, JSON or TOML count as its options."""

from typing import Any

from freezelint.worker.adapters.hub import shown
from freezelint.worker.options import Option
from freezelint.worker.stage import Stage
from freezelint.worker.standin import doubt_of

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
