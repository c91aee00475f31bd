"""sentence-transformers builds its models itself, from their JSON files alone."""

import functools
import importlib
import os
import tempfile
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.records.certainty import Cause
from freezelint.worker.libraries.transformers_trainer import RESULTS
from freezelint.worker.models.hub import config_file
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import UnknownError, data

_NEEDING_DATA = "encode encode_query encode_document predict rank evaluate save save_pretrained push_to_hub".split()


def install(rehearsal: Rehearsal) -> None:
    def fit(function: Any, *args: Any, **kwargs: Any) -> None:
        rehearsal.training_begins(function.__self__.train())

    # The functions that download moved in version 5.
    for name in ("sentence_transformers.util", "sentence_transformers.util.file_io"):
        after_import(name, functools.partial(_patch_downloads, rehearsal))
    for name in ("sentence_transformers.models.Module", "sentence_transformers.base.modules.module"):
        after_import(name, _patch_weights)
    rehearsal.replace_calls("sentence_transformers.*.fit sentence_transformers.*.old_fit", fit)
    skipped = " ".join(f"sentence_transformers.*.{name}" for name in _NEEDING_DATA)
    rehearsal.replace_calls(skipped, lambda *args, **kwargs: data(RESULTS))


def _patch_downloads(rehearsal: Rehearsal, module: Any) -> None:
    def download(repository: str, filename: str, **options: Any) -> str:
        absent = importlib.import_module("huggingface_hub.errors").LocalEntryNotFoundError(filename)
        if not filename.endswith(".json"):
            raise absent
        subfolder = "" if options.get("subfolder") == "." else options.get("subfolder")
        try:
            return config_file(rehearsal, repository, filename, {**options, "subfolder": subfolder})
        except UnknownError as error:
            # Most files are optional. Without the list of modules, though, another model would be built.
            if filename == "modules.json" and error.doubt.cause is not Cause.NOT_ON_HUB:
                raise
            raise absent from error

    def download_folder(allow_patterns: str | None = None, **options: Any) -> str:
        folder = tempfile.mkdtemp()
        os.makedirs(os.path.join(folder, (allow_patterns or "").removesuffix("/**")), exist_ok=True)
        return folder

    module.hf_hub_download, module.snapshot_download = download, download_folder


def _patch_weights(module: Any) -> None:
    module.Module.load_torch_weights = classmethod(lambda cls, *args, model=None, **kwargs: model)
