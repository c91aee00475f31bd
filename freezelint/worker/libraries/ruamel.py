"""ruamel.yaml has dropped the functions that it shared with PyYAML."""

import importlib
from typing import Any

from freezelint.worker.models.hub import shown
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import doubt_of


def install(rehearsal: Rehearsal) -> None:
    def load(function: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        if doubt_of(file):
            return file
        loaded = importlib.import_module("ruamel.yaml").YAML(typ="safe", pure=True).load(file)
        rehearsal.options.settle_table(loaded, shown(rehearsal, str(getattr(file, "name", "the config"))))
        return loaded

    rehearsal.replace_calls("ruamel.yaml.main.load ruamel.yaml.main.safe_load", load)
