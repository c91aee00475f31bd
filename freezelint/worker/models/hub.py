"""Finds a model's config files: on disk, among the rehearsal's own saves, or by way of the linter's pins and hub."""

import os
from typing import Any

from freezelint.files.source import has_suffix
from freezelint.files.store import digest
from freezelint.names.stand_ins import stand_in_doubt
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.trace import ConfigRequest
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import UnknownError, doubt_of, require_known


def config_file(rehearsal: Rehearsal, name: Any, filename: str, options: dict[str, Any]) -> str:
    """A path from which the config can be read. Raises UnknownError with the reason when there is none."""
    try:
        return _config_file(rehearsal, name, filename, options)
    except UnknownError as error:
        hint, doubt = rehearsal.job.hint, error.doubt
        if not hint or ":" in hint or name == hint or filename == "adapter_config.json":
            raise
    path = _config_file(rehearsal, hint, filename, {"subfolder": options.get("subfolder")})
    if doubt.lacks_config:
        trace = rehearsal.recorder.recording.trace
        trace.stand_in = trace.stand_in or stand_in_doubt(hint, doubt)
        rehearsal.replaced_models.add(str(name))
    return path


def local_config_file(rehearsal: Rehearsal, path: Any) -> str:
    """As `config_file`, for a call that takes the path of the file itself and knows no hub."""
    require_known(path)
    name = str(os.fspath(path))
    if os.path.isfile(name):
        _note(rehearsal, ConfigRequest(name, "config.json", path=os.path.abspath(rehearsal.disk.resolve(name))))
        return name
    answer = rehearsal.channel.ask("pin", name, "config.json")
    answer = answer or Doubt(f"there is no file {name}", Cause.NO_FOLDER, name)
    return _written(rehearsal, ConfigRequest(name, "config.json"), answer)


def shown(rehearsal: Rehearsal, name: str) -> str:
    short = name.removeprefix(rehearsal.job.root + os.sep)
    return f"{rehearsal.job.hint} in place of {short}" if name in rehearsal.replaced_models else short


def _config_file(rehearsal: Rehearsal, name: Any, filename: str, options: dict[str, Any]) -> str:
    require_known(name, str(name))
    if not name:
        reason = f"{rehearsal.program.here()} is given no model name under the default options"
        raise UnknownError(Doubt(reason, Cause.ARGUMENTS))
    name = os.fspath(name)
    inner = "/".join(part for part in (options.get("subfolder"), filename) if part and isinstance(part, str))
    for local in (name, os.path.join(name, inner)):
        if os.path.isfile(local) and has_suffix(local, ".json"):
            path = str(rehearsal.disk.resolve(local))
            _note(rehearsal, ConfigRequest(name, inner, path=os.path.abspath(path)))
            return path
    if os.path.isdir(name):
        request = ConfigRequest(name, inner)
        answer = rehearsal.channel.ask("pin", name, inner)
        answer = answer or Doubt(f"the folder {name} holds no {inner}", Cause.NO_FOLDER, name)
    else:
        revision, cache = _known_text(options.get("revision")) or "main", _known_text(options.get("cache_dir"))
        cache = cache and os.path.abspath(os.path.expanduser(cache))
        token = options.get("token") or options.get("use_auth_token")
        request = ConfigRequest(name, inner, revision, cache)
        answer = rehearsal.channel.ask("hub", name, inner, revision, cache, token is True or _known_text(token))
    return _written(rehearsal, request, answer)


def _written(rehearsal: Rehearsal, request: ConfigRequest, answer: str | Doubt) -> str:
    """Puts the linter's answer where the library can read it."""
    name, inner = request.name, request.filename
    request.doubt = answer if isinstance(answer, Doubt) else None
    _note(rehearsal, request)
    if isinstance(answer, Doubt):
        raise UnknownError(answer)
    # Older transformers tell the family from the folder's name, where the config does not say it.
    folder = os.path.join(rehearsal.channel.folder, "hub", digest(f"{name} {inner}"), os.path.basename(name))
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, os.path.basename(inner)), "w", encoding="utf-8") as file:
        file.write(answer)
    return file.name


def _note(rehearsal: Rehearsal, request: ConfigRequest) -> None:
    requests = rehearsal.recorder.recording.trace.config_requests
    if request not in requests:
        requests.append(request)


def _known_text(value: Any) -> str:
    text = os.fspath(value) if isinstance(value, str | os.PathLike) and not doubt_of(value) else ""
    return "" if doubt_of(text) else text
