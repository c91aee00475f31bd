"""Finds a model's config files: on disk, among the rehearsal's own saves, or on the hub by way of the linter."""

import os
from typing import Any

from freezelint.files.source import has_suffix
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import UnknownError, doubt_of


def config_file(stage: Stage, name: Any, filename: str, options: dict[str, Any]) -> str:
    """A path from which the config can be read. Raises UnknownError with the reason when there is none."""
    try:
        return _config_file(stage, name, filename, options)
    except UnknownError:
        hint = stage.job.hint
        if not hint or ":" in hint or name == hint or filename == "adapter_config.json":
            raise
    return _config_file(stage, hint, filename, {"subfolder": options.get("subfolder")})


def shown(stage: Stage, name: str) -> str:
    return name.removeprefix(stage.job.root + os.sep)


def _config_file(stage: Stage, name: Any, filename: str, options: dict[str, Any]) -> str:
    if doubt := doubt_of(name) or (doubt_of(str(name)) if name is not None else None):
        raise UnknownError(doubt)
    if not name:
        raise UnknownError(
            Doubt(f"{stage.program.here()} is given no model name under the default options", Cause.ARGUMENTS)
        )
    name = os.fspath(name)
    inner = "/".join(part for part in (options.get("subfolder"), filename) if part and isinstance(part, str))
    for local in (name, os.path.join(name, inner)):
        if os.path.isfile(local) and has_suffix(local, ".json"):
            return str(stage.disk.resolve(local))
    if os.path.isdir(name):
        raise UnknownError(Doubt(f"the folder {name} holds no {inner}"))
    revision = options.get("revision")
    cache = options.get("cache_dir")
    answer = stage.channel.ask(
        "hub",
        name,
        inner,
        revision if isinstance(revision, str) and not doubt_of(revision) else "main",
        os.path.abspath(cache) if isinstance(cache, str) and not doubt_of(cache) else "",
    )
    if isinstance(answer, Doubt):
        raise UnknownError(answer)
    folder = os.path.join(stage.channel.folder, "hub", name, os.path.dirname(inner))
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, filename), "w", encoding="utf-8") as file:
        file.write(answer)
    return file.name
