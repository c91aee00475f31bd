"""Builds the model that a config file names: from the hub, or from a Hydra `_target_`."""

import functools
import importlib
from contextlib import suppress
from typing import Any

from freezelint.probes.adapters import fused_names
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.job import TARGET_KEYS, UNKNOWN_VALUE, Recipe
from freezelint.records.trace import Built
from freezelint.worker.log import describe
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn, UnknownError, doubt_of

RESERVED_KEYS = (*TARGET_KEYS, "_partial_", "_recursive_", "_convert_", "_args_")


class _Table(dict[str, Any]):
    """Takes the place of a `DictConfig` where OmegaConf is not installed."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def build(rehearsal: Rehearsal, recipe: Recipe) -> Any:
    if recipe.target is not None:
        return _instantiate(rehearsal, recipe.target, is_recursive=True)
    return rehearsal.invoke(rehearsal.build_from_hub, (recipe,), {})


def as_built(rehearsal: Rehearsal, model: Any) -> Built:
    if not is_model(model):
        return Built(None, doubt_of(model) or Doubt(f"the config gives a {type(model).__name__}, not a model"))
    recording = rehearsal.recorder.recording
    tree = recording.trace.trees[recording.tree_of(model)]
    tree.fused = fused_names(model, tree)
    tree.is_multimodal = any(
        hasattr(getattr(model, "config", None), part) for part in ("vision_config", "audio_config")
    )
    model_type = getattr(getattr(model, "config", None), "model_type", "")
    tree.model_type = model_type if type(model_type) is str else ""
    return Built(tree, rehearsal.doubts.of_model(model))


def locate(dotted: str) -> Any:
    """What `package.module.name` or `package.module:name` names. Raises UnknownError."""
    parts = dotted.replace(":", ".").split(".")
    found: Any = None
    try:
        found = importlib.import_module(parts[0])
        for depth, part in enumerate(parts[1:], 2):
            found = getattr(found, part) if hasattr(found, part) else importlib.import_module(".".join(parts[:depth]))
    except Exception as error:
        missing = getattr(error, "name", None) if isinstance(error, ModuleNotFoundError) else None
        owner, _, name = (missing or "").rpartition(".")
        if owner and owner == getattr(found, "__name__", None):
            raise UnknownError(Doubt(f"{dotted} cannot be imported: {owner} has no {name}")) from error
        needs = (Cause.PACKAGE, missing) if missing and "." not in missing else ()
        raise UnknownError(Doubt(f"{dotted} cannot be imported: {describe(error)}", *needs)) from error
    return found


def _instantiate(rehearsal: Rehearsal, table: dict[str, Any], is_recursive: bool) -> Any:
    try:
        target = locate(next(table[key] for key in TARGET_KEYS if key in table))
    except UnknownError as error:
        return StandIn(error.doubt)
    # torchtune hands nested components over unbuilt.
    is_recursive = bool(table.get("_recursive_", is_recursive and "_target_" in table))
    is_plain = table.get("_convert_") in ("all", "partial", "object")
    given = {
        key: _argument(rehearsal, value, is_recursive, is_plain)
        for key, value in table.items()
        if key not in RESERVED_KEYS
    }
    positional = tuple(_argument(rehearsal, value, is_recursive, is_plain) for value in table.get("_args_") or ())
    if table.get("_partial_") is True:
        return functools.partial(target, *positional, **given)
    supplied = given if positional else {**rehearsal.options.for_parameters(target, given), **given}
    return rehearsal.invoke(target, positional, supplied)


def _argument(rehearsal: Rehearsal, value: Any, is_recursive: bool, is_plain: bool) -> Any:
    if isinstance(value, str) and value.startswith(UNKNOWN_VALUE):
        return StandIn(Doubt(f"the config's value {value.removeprefix(UNKNOWN_VALUE)} is known only in a run"), False)
    if isinstance(value, list):
        return [_argument(rehearsal, entry, is_recursive, is_plain) for entry in value]
    if not isinstance(value, dict):
        return value
    if is_recursive and isinstance(value.get("_target_"), str):
        return _instantiate(rehearsal, value, is_recursive)
    entries = {key: _argument(rehearsal, entry, is_recursive, is_plain) for key, entry in value.items()}
    if not is_plain:
        with suppress(Exception):
            return importlib.import_module("omegaconf").OmegaConf.create(entries)
    return entries if is_plain else _Table(entries)
