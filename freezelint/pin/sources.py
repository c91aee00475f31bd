"""Reads the configs of a model from a folder, a config file or the hub, without the credentials in them."""

import json
import os
import re
from typing import Any

from freezelint.credentials import MASK, is_credential, without_credentials
from freezelint.engine.workers.hub import Hub, is_hub_id
from freezelint.engine.workers.hub_setup import MOST_CONFIG_BYTES
from freezelint.errors import UsageError
from freezelint.files.source import UnreadableError, decode, read_bytes
from freezelint.project.pins import MAIN_FILES, is_config
from freezelint.records.certainty import Cause, Doubt

Configs = dict[str, Any]
"""By their paths in the model's folder."""

_MARKS = ("model_type", "architectures", "architecture", "_class_name", "peft_type", "hidden_size")
"""A model's config has one of these keys."""
_CHECKPOINT = re.compile(r"checkpoint-\d+")


def configs_of(source: str, hub: Hub, cache: str = "") -> Configs | Doubt:
    """`cache` is a script's `cache_dir`. Raises UsageError for a local file that is no config."""
    path = os.path.expanduser(source)
    if os.path.isdir(path):
        return _from_folder(path, source)
    if os.path.isfile(path):
        return _from_file(path)
    repository, revision = split_revision(source)
    if not is_hub_id(repository) or source.endswith(".json"):
        return Doubt(f"{source} is neither a folder or file on this machine nor a hub id", Cause.NO_FOLDER, source)
    answers = {name: hub.config(repository, name, revision, cache) for name in MAIN_FILES}
    index = answers["model_index.json"]
    for name in _parts_of_pipeline(json.loads(index)) if isinstance(index, str) else ():
        answers[name] = hub.config(repository, name, revision, cache)
    doubts = [answer for answer in answers.values() if isinstance(answer, Doubt)]
    configs = {name: parsed(answer, f"{source}/{name}") for name, answer in answers.items() if isinstance(answer, str)}
    # A file that is missing from a pin counts as one that the model does not have.
    fault = next((doubt for doubt in doubts if doubt.cause is Cause.HUB_FAULT), None)
    return fault or configs or doubts[0]


def split_revision(name: str) -> tuple[str, str]:
    repository, _, revision = name.partition("@")
    return (repository, revision) if revision and is_hub_id(repository) else (name, "main")


def _parts_of_pipeline(index: Any) -> list[str]:
    parts = index.items() if isinstance(index, dict) else ()
    return [f"{part}/config.json" for part, loader in parts if isinstance(loader, list) and all(loader)]


def _from_folder(folder: str, source: str) -> Configs | Doubt:
    parts = (name for name in sorted(os.listdir(folder)) if not _CHECKPOINT.fullmatch(name))
    names = [*MAIN_FILES, *(f"{part}/config.json" for part in parts)]
    configs = {name: read_config(path) for name in names if os.path.isfile(path := os.path.join(folder, name))}
    return configs or Doubt(f"the folder {source} holds no config.json", Cause.NO_FOLDER, source)


def _from_file(path: str) -> Configs:
    config, name = read_config(path), os.path.basename(path)
    if name in MAIN_FILES:
        return {name: config}
    if not any(mark in config for mark in _MARKS):
        raise UsageError(f"{path} is not a model's config: it has none of the keys {', '.join(_MARKS)}")
    return {"adapter_config.json" if "peft_type" in config else "config.json": config}


def read_config(path: str) -> dict[str, Any]:
    if os.path.getsize(path) > MOST_CONFIG_BYTES:
        raise UsageError(f"{path} is too large for a config; name the model's config.json, not its weights")
    try:
        text, _ = decode(read_bytes(path))
    except UnreadableError as error:
        raise UsageError(f"{path} is not a config in JSON: {error}") from error
    return parsed(text, path)


def parsed(text: str, origin: str) -> Any:
    try:
        config = _masked("", json.loads(text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin} is not a config in JSON: {error}") from error
    if not is_config(origin, config):
        raise UsageError(f"{origin} is not a config: it holds no JSON object")
    return config


def _masked(key: str, value: Any) -> Any:
    """Keywords of `from_pretrained`, the token among them, can end up in a saved config."""
    if isinstance(value, dict):
        return {name: _masked(name, entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_masked(key, entry) for entry in value]
    if isinstance(value, str) and value:
        return MASK if is_credential(key, value) else without_credentials(value)
    return value
