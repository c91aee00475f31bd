"""ruamel.yaml has dropped the functions that it shared with PyYAML."""

import importlib
from typing import Any

from freezelint.worker.models.hub import shown
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import doubt_of


def install(stage: Stage) -> None:
    def load(function: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        if doubt_of(file):
            return file
        loaded = importlib.import_module("ruamel.yaml").YAML(typ="safe", pure=True).load(file)
        stage.options.settle_table(loaded, shown(stage, str(getattr(file, "name", "the config"))))
        return loaded

    stage.replace_calls("ruamel.yaml.main.load ruamel.yaml.main.safe_load", load)
