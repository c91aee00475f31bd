"""Hydra and OmegaConf: the config is composed for real, and the main function is called without a run folder."""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.inputs import HydraApp
from freezelint.worker.inputs import config_option_of
from freezelint.worker.log import describe
from freezelint.worker.models.hub import shown
from freezelint.worker.options import Option
from freezelint.worker.refusals import goes_on_after_refusal, note_refused_flags
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn, doubt_of

_MOST_REPAIRS = 8


def install(rehearsal: Rehearsal) -> None:
    after_import("hydra._internal.hydra", functools.partial(_patch_main, rehearsal))
    after_import("hydra._internal.instantiate._instantiate2", functools.partial(_patch_instantiate, rehearsal))
    after_import("omegaconf.resolvers.oc", _patch_variables)

    def load(function: Any, file_: Any) -> Any:
        if doubt_of(file_):
            return file_
        config = function(file_)
        path = getattr(file_, "name", file_) if hasattr(file_, "read") else file_
        _settle(rehearsal, config, shown(rehearsal, str(path)))
        return config

    rehearsal.replace_calls("omegaconf.omegaconf.OmegaConf.load", load)


def _patch_variables(module: Any) -> None:
    read = module.env

    @functools.wraps(read)
    def env(key: str, *default: Any) -> Any:
        try:
            return read(key, *default)
        except KeyError:
            return str(StandIn(Doubt(f"it depends on the variable {key}"), False))

    module.env = env
    # If OmegaConf was loaded before the rehearsal, it has registered the original.
    resolvers = getattr(sys.modules["omegaconf"], "OmegaConf", None)
    if resolvers and resolvers.has_resolver("oc.env"):
        resolvers.register_new_resolver("oc.env", env, replace=True)


def _leaves(table: dict[Any, Any], prefix: str = "", every: bool = False) -> Iterator[tuple[str, Any]]:
    """Without `every`, none that is an interpolation."""
    for key, entry in table.items():
        if isinstance(entry, dict):
            yield from _leaves(entry, f"{prefix}{key}.", every)
        elif every or not (isinstance(entry, str) and "${" in entry):
            yield f"{prefix}{key}", entry


def _settle(rehearsal: Rehearsal, config: Any, file: str = "") -> None:
    from omegaconf import OmegaConf

    table = OmegaConf.to_container(config, resolve=False)
    for name, value in _leaves(table if isinstance(table, dict) else {}):
        spelling = f"{name}: {{}}" if file else f"{name}={{}}"
        is_missing = value == "???" and not file
        settled = rehearsal.options.settle(Option(name, value, spelling, is_required=is_missing, file=file))
        if settled is not value:
            # A config holds only plain values, so a stand-in goes in as its marker.
            OmegaConf.update(config, name, str(settled) if type(settled) is StandIn else settled, merge=False)


def _patch_main(rehearsal: Rehearsal, module: Any) -> None:
    def run(self: Any, config_name: Any, task_function: Any, overrides: list[str], *args: Any, **kwargs: Any) -> None:
        from hydra.core.hydra_config import HydraConfig
        from omegaconf import open_dict

        config = _compose(rehearsal, self, module.RunMode.RUN, config_name, _known(self, overrides))
        config.hydra.runtime.output_dir = rehearsal.channel.folder
        HydraConfig.instance().set_config(config)
        task_config = config.copy()
        with open_dict(task_config):
            del task_config["hydra"]
        _settle(rehearsal, task_config)
        task_function(task_config)

    module.Hydra.run = module.Hydra.multirun = run
    module.Hydra.get_mode = lambda *args, **kwargs: module.RunMode.RUN


def _compose(rehearsal: Rehearsal, hydra: Any, mode: Any, name: Any, overrides: list[str]) -> Any:
    """Fills in groups that must be chosen, and stands in for plugins that are not installed."""
    options = rehearsal.job.variant.options
    overrides += [f"{key.removeprefix('group:')}={options[key]}" for key in options if key.startswith("group:")]

    def compose(overrides: list[str]) -> Any:
        return hydra.compose_config(config_name=name, overrides=overrides, run_mode=mode, with_log_configuration=False)

    for _ in range(_MOST_REPAIRS):
        try:
            config = compose(overrides)
        except Exception as error:
            if not _repair(rehearsal, hydra, str(error), overrides) and not _drop(rehearsal, hydra, compose, overrides):
                assumed = rehearsal.recorder.recording.trace.assumed
                _note_app(rehearsal, name, dict.fromkeys(map(_key_of, assumed)))
                rehearsal.finish(Doubt(f"Hydra cannot compose the config: {describe(error)}", Cause.ARGUMENTS))
        else:
            _note_app(rehearsal, name, dict(config.hydra.runtime.choices))
            for group, choice in config.hydra.runtime.choices.items():
                if not group.startswith("hydra/"):
                    choices = _choices(hydra, group)
                    rehearsal.options.settle(Option(f"group:{group}", choice, f"{group}={{}}", choices))
            return config
    return rehearsal.finish(Doubt("Hydra cannot compose the config", Cause.ARGUMENTS))


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _chooses_option(hydra: Any, override: str) -> bool:
    return bool(hydra.config_loader.repository.group_exists(_key_of(override).partition("@")[0]))


def _known(hydra: Any, overrides: list[str]) -> list[str]:
    """Hydra's grammar takes a stand-in only in quotes, and no group has such an option."""
    known = []
    for override in overrides:
        key, _, value = override.partition("=")
        if not doubt_of(override):
            known.append(override)
        elif not doubt_of(key) and not _chooses_option(hydra, override):
            known.append(f"{key}='{StandIn(doubt_of(value) or Doubt(''), False)}'")
    return known


def _drop(rehearsal: Rehearsal, hydra: Any, compose: Callable[[list[str]], Any], overrides: list[str]) -> bool:
    """Takes out the overrides of keys that the config lacks. Returns whether there were any."""
    from omegaconf import OmegaConf

    if not goes_on_after_refusal(rehearsal):
        return False
    accepted, refused = [each for each in overrides if _chooses_option(hydra, each)], []
    try:
        config = compose(accepted)
    except Exception:
        return False
    for override in (each for each in overrides if each not in accepted):
        try:
            config = compose([*accepted, override])
        except Exception:
            keys = [key for key, _ in _leaves(OmegaConf.to_container(config, resolve=False), every=True)]
            if override[0] not in "+~" and _key_of(override) not in keys:
                refused.append(override)
                outcome = f"Hydra stops the job at once; to add a new key, write +{_key_of(override)}"
                note_refused_flags(rehearsal, [override], keys, outcome)
        else:
            accepted.append(override)
    overrides[:] = [each for each in overrides if each not in refused]
    return bool(refused)


def _note_app(rehearsal: Rehearsal, name: Any, choices: dict[str, str | None]) -> None:
    """Its config folder shows in the primary config that it read."""
    inputs = rehearsal.recorder.recording.trace.inputs
    primary = config_option_of(rehearsal, ["--config-name", "{}"], str(name).removesuffix(".yaml"), None)
    if primary.path:
        inputs.hydra = HydraApp(os.path.realpath(primary.folder), choices)
        inputs.config_options.append(primary)


def _repair(rehearsal: Rehearsal, hydra: Any, complaint: str, overrides: list[str]) -> bool:
    """Whether there is something new to try. Hydra names what it lacks only in its message."""
    from hydra.core.config_store import ConfigStore

    if plugin := re.search(r"Could not find '(hydra/\w+)/([\w-]+)'", complaint):
        # An empty table takes whatever settings the project has for the plugin.
        ConfigStore.instance().store(plugin[2], {}, group=plugin[1])
        return True
    # The users of a default that is gone must choose another, so none of the choices is the script's own.
    gone = re.search(r"Could not find '([\w/]+)/[^/']+'", complaint)
    if gone and any(given.startswith(f"{gone[1]}=") for given in overrides):
        return False
    group = re.search(r"You must specify '([\w/@.]+)'", complaint) or gone
    if not group or not (choices := _choices(hydra, group[1])):
        return False
    overrides.append(f"{group[1]}={choices[0]}")
    rehearsal.recorder.recording.trace.assumed.append(overrides[-1])
    return True


def _choices(hydra: Any, group: str) -> list[str]:
    """Those in subfolders too, as in `experiment=vision/small`, if the group's own folder has none."""
    from hydra.core.object_type import ObjectType

    group, listed = group.partition("@")[0], hydra.config_loader.get_group_options
    folders = listed(group, results_filter=ObjectType.GROUP)
    return listed(group) or [f"{name}/{choice}" for name in folders for choice in _choices(hydra, f"{group}/{name}")]


def _patch_instantiate(rehearsal: Rehearsal, module: Any) -> None:
    resolve, call = module._resolve_target, module._call_target

    def resolve_target(target: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return resolve(target, *args, **kwargs)
        except Exception as error:
            reason = f"the target {target} cannot be imported: {describe(error.__cause__ or error)}"
            return StandIn(Doubt(reason), True, str(target))

    def call_target(_target_: Any, _partial_: bool, args: Any, kwargs: Any, *rest: Any) -> Any:
        if _partial_ and type(_target_) is not StandIn:
            return call(_target_, _partial_, args, kwargs, *rest)
        positional, keywords = module._extract_pos_args(args, kwargs)
        doubts = {key: doubt_of(value) for key, value in keywords.items() if type(value) is str}
        unknown = {key: StandIn(doubt, False) for key, doubt in doubts.items() if doubt}
        return rehearsal.invoke(_target_, tuple(positional), {**keywords, **unknown})

    module._resolve_target, module._call_target = resolve_target, call_target
