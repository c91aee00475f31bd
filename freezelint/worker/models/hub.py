"""Finds a model's config files: on disk, among the rehearsal's own saves, or on the hub by way of the linter."""

import os
from typing import Any

from freezelint.files.source import has_suffix
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import UnknownError, doubt_of, require_known


def config_file(rehearsal: Rehearsal, name: Any, filename: str, options: dict[str, Any]) -> str:
    """A path from which the config can be read. Raises UnknownError with the reason when there is none."""
    try:
        return _config_file(rehearsal, name, filename, options)
    except UnknownError:
        hint = rehearsal.job.hint
        if not hint or ":" in hint or name == hint or filename == "adapter_config.json":
            raise
    return _config_file(rehearsal, hint, filename, {"subfolder": options.get("subfolder")})


def shown(rehearsal: Rehearsal, name: str) -> str:
    return name.removeprefix(rehearsal.job.root + os.sep)


def _config_file(rehearsal: Rehearsal, name: Any, filename: str, options: dict[str, Any]) -> str:
    require_known(name, str(name))
    if not name:
        reason = f"{rehearsal.program.here()} is given no model name under the default options"
        raise UnknownError(Doubt(reason, Cause.ARGUMENTS))
    name = os.fspath(name)
    inner = "/".join(part for part in (options.get("subfolder"), filename) if part and isinstance(part, str))
    for local in (name, os.path.join(name, inner)):
        if os.path.isfile(local) and has_suffix(local, ".json"):
            return str(rehearsal.disk.resolve(local))
    if os.path.isdir(name):
        raise UnknownError(Doubt(f"the folder {name} holds no {inner}", Cause.NO_FOLDER, name))
    revision, cache = _known_text(options.get("revision")), _known_text(options.get("cache_dir"))
    answer = rehearsal.channel.ask("hub", name, inner, revision or "main", cache and os.path.abspath(cache))
    if isinstance(answer, Doubt):
        raise UnknownError(answer)
    folder = os.path.join(rehearsal.channel.folder, "hub", name, os.path.dirname(inner))
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, filename), "w", encoding="utf-8") as file:
        file.write(answer)
    return file.name


def _known_text(value: Any) -> str:
    return value if isinstance(value, str) and not doubt_of(value) else ""
