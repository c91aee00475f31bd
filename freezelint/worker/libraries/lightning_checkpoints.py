"""`load_from_checkpoint`: without the checkpoint, the class is built from the project's defaults, in doubt."""

import argparse
import functools
import inspect
from dataclasses import replace
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Doubt
from freezelint.worker.models.doubts import doubt_model
from freezelint.worker.stage import Stage, as_given
from freezelint.worker.tolerance.standin import UnknownError, doubt_of

_OF_THE_LOAD = ("map_location", "hparams_file", "strict", "weights_only")
_TAKES_ALL_SETTINGS = ("hparams", "args", "opt", "opts")


def install(stage: Stage) -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.core.module", functools.partial(_patch, stage))
    stage.replace_calls("*lightning*.load_from_checkpoint", as_given)


def _patch(stage: Stage, module: Any) -> None:
    base = module.LightningModule
    original = inspect.getattr_static(base, "load_from_checkpoint")

    @functools.wraps(base.load_from_checkpoint)
    def load(cls: Any, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        if not (doubt := doubt_of(checkpoint_path)):
            try:
                return original.__get__(None, cls)(checkpoint_path, *args, **kwargs)
            except UnknownError as error:
                doubt = error.doubt
            except OSError as error:
                if stage.program.handles(error):
                    raise
                doubt = Doubt(
                    f"the settings of {cls.__name__} are in the checkpoint {checkpoint_path}, which is not there"
                )
        given = {key: value for key, value in kwargs.items() if key not in _OF_THE_LOAD}
        model = stage.invoke(cls, (), _arguments(stage, cls, given))
        if not is_model(model):
            raise UnknownError(doubt)
        doubt_model(model, replace(doubt, assumes_depth=True))
        return model

    base.load_from_checkpoint = classmethod(load)


def _arguments(stage: Stage, cls: Any, given: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    declared = _declared_defaults(stage, cls)
    known = {**{option.identifier: option.value for option in stage.options.known.values()}, **declared}
    found = dict(declared) if takes_any else {}
    for name in (name for name, each in parameters.items() if each.default is each.empty):
        if name in _TAKES_ALL_SETTINGS and parameters[name].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD:
            found[name] = argparse.Namespace(**known)
        elif name in known:
            found[name] = known[name]
    found.update({key: value for key, value in given.items() if takes_any or key in parameters})
    return stage.options.for_parameters(cls, found)


def _declared_defaults(stage: Stage, cls: Any) -> dict[str, Any]:
    """By Lightning's convention, a class lists its own options in this method."""
    if not stage.is_own_code(declare := getattr(cls, "add_model_specific_args", None)):
        return {}
    parser = argparse.ArgumentParser(add_help=False)
    extended = stage.invoke(declare, (parser,), {})
    parser = extended if isinstance(extended, argparse.ArgumentParser) else parser
    return {action.dest: action.default for action in parser._actions if action.default is not argparse.SUPPRESS}
