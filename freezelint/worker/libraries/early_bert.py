"""Copies of the loaders that came before transformers, which fetch a model by its address and not by its hub id."""

import os
import re
import shutil
import tempfile
from typing import Any

from freezelint.worker.models.hub import config_file
from freezelint.worker.rehearsal import Rehearsal

_ADDRESS = re.compile(r"https?://.+/bert/(?P<name>[\w.-]+?)(?P<kind>\.tar\.gz|-config\.json|-pytorch_model\.bin)")


def install(rehearsal: Rehearsal) -> None:
    def cached_path(function: Any, *args: Any, **kwargs: Any) -> Any:
        address = _ADDRESS.fullmatch(args[0]) if args and type(args[0]) is str else None
        if address is None:
            return function(*args, **kwargs)
        folder = tempfile.mkdtemp()
        if address["kind"].endswith(".bin"):
            return os.path.join(folder, "pytorch_model.bin")
        config = config_file(rehearsal, address["name"], "config.json", {})
        if address["kind"].endswith(".json"):
            return config
        # The loaders take a folder in place of the archive, and differ in what they call the config.
        for name in ("bert_config.json", "config.json"):
            shutil.copyfile(config, os.path.join(folder, name))
        return folder

    rehearsal.replace_calls("*.cached_path", cached_path)
