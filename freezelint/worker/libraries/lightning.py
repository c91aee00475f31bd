"""Lightning: a `Trainer` needs no hardware and no data, and its `fit` only calls hooks."""

import argparse
import functools
import inspect
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model, unwrapped
from freezelint.records.certainty import Doubt
from freezelint.worker.lists import is_listed
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.trainers.lightning import Fit
from freezelint.worker.trainers.lightning_saves import save_checkpoint, save_during_fit
from freezelint.worker.training.starts import tensors_of
from freezelint.worker.unknowns.doubts import doubt_model
from freezelint.worker.unknowns.standin import UnknownError, UnknownSize, data, doubt_of

_PASSED_ON = ("max_epochs", "max_steps", "min_epochs", "accumulate_grad_batches")
_QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
_RESULTS = "it depends on the results of training"
_HAS_CHECKPOINTS = "_freezelint_has_checkpoints"
_OF_THE_LOAD = ("map_location", "hparams_file", "strict", "weights_only")
_TAKES_ALL_SETTINGS = ("hparams", "args", "opt", "opts")


def install(rehearsal: Rehearsal) -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.trainer.trainer", functools.partial(_patch_trainer, rehearsal))
        after_import(f"{package}.core.module", functools.partial(_patch_module, rehearsal))
        after_import(f"{package}.callbacks.finetuning", _patch_finetuning)
        after_import(f"{package}.cli", functools.partial(_patch_command_line, rehearsal))
    after_import("jsonargparse._typehints", _let_linked_values_pass)
    after_import("typeshed_client", _search_own_path)
    rehearsal.run_fit_hooks = lambda model: Fit(rehearsal, model).run_to_first_step()


def _patch_module(rehearsal: Rehearsal, module: Any) -> None:
    base = module.LightningModule
    # Before Lightning 1.3, `self.hparams = hparams` was the usual way.
    base.hparams = base.hparams.setter(lambda self, value: object.__setattr__(self, "_hparams", value))
    base.log = base.log_dict = lambda *args, **kwargs: None

    def manual_backward(self: Any, *args: Any, **kwargs: Any) -> None:
        """Its name tells the tracer what it is."""

    base.manual_backward = manual_backward
    original = inspect.getattr_static(base, "load_from_checkpoint")

    @functools.wraps(base.load_from_checkpoint)
    def load(cls: Any, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Without the checkpoint, the class is built from the project's defaults, in doubt."""
        if not (doubt := doubt_of(checkpoint_path)):
            try:
                return original.__get__(None, cls)(checkpoint_path, *args, **kwargs)
            except UnknownError as error:
                doubt = error.doubt
            except OSError as error:
                if rehearsal.program.handles(error):
                    raise
                missing = f"the settings of {cls.__name__} are in the checkpoint {checkpoint_path}"
                doubt = Doubt(f"{missing}, which is not there")
        given = {key: value for key, value in kwargs.items() if key not in _OF_THE_LOAD}
        model = rehearsal.invoke(cls, (), _arguments(rehearsal, cls, given))
        if not is_model(model):
            raise UnknownError(doubt)
        doubt_model(model, replace(doubt, assumes_depth=True))
        return model

    base.load_from_checkpoint = classmethod(load)


def _arguments(rehearsal: Rehearsal, cls: Any, given: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    declared = _declared_defaults(rehearsal, cls)
    known = {**{option.identifier: option.value for option in rehearsal.options.known.values()}, **declared}
    found = dict(declared) if takes_any else {}
    for name in (name for name, each in parameters.items() if each.default is each.empty):
        if name in _TAKES_ALL_SETTINGS and parameters[name].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD:
            found[name] = argparse.Namespace(**known)
        elif name in known:
            found[name] = known[name]
    found.update({key: value for key, value in given.items() if takes_any or key in parameters})
    return rehearsal.options.for_parameters(cls, found)


def _declared_defaults(rehearsal: Rehearsal, cls: Any) -> dict[str, Any]:
    """By Lightning's convention, a class lists its own options in this method."""
    if not rehearsal.is_own_code(declare := getattr(cls, "add_model_specific_args", None)):
        return {}
    parser = argparse.ArgumentParser(add_help=False)
    extended = rehearsal.invoke(declare, (parser,), {})
    parser = extended if isinstance(extended, argparse.ArgumentParser) else parser
    return {action.dest: action.default for action in parser._actions if action.default is not argparse.SUPPRESS}


def _patch_trainer(rehearsal: Rehearsal, module: Any) -> None:
    trainer = module.Trainer
    initialise = trainer.__init__

    @functools.wraps(initialise)
    def initialise_quietly(self: Any, *args: Any, **kwargs: Any) -> None:
        limits = {key: kwargs[key] for key in _PASSED_ON if type(kwargs.get(key)) is int}
        initialise(self, accelerator="cpu", devices=1, **_QUIET, **limits)
        vars(self)[_HAS_CHECKPOINTS] = kwargs.get("enable_checkpointing") is not False
        given = kwargs.get("callbacks") or []
        self.callbacks = [found for found in (given if isinstance(given, list) else [given]) if not doubt_of(found)]

    @functools.wraps(trainer.fit)
    def fit(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        model = unwrapped(model) if type(model).__name__ == "OptimizedModule" else model
        if not is_model(model):
            rehearsal.training_begins(model)
            return
        self.strategy.connect(model)
        model.trainer = self
        self.datamodule = kwargs.get("datamodule") or rehearsal.left_out("the data module")
        Fit(rehearsal, model, self).run()
        save_during_fit(rehearsal, self, vars(self).get(_HAS_CHECKPOINTS, True))

    trainer.__init__, trainer.fit = initialise_quietly, fit
    trainer.save_checkpoint = functools.wraps(trainer.save_checkpoint)(
        lambda self, *args, **kwargs: save_checkpoint(rehearsal, self)
    )
    trainer.from_argparse_args = classmethod(lambda cls, args, **kwargs: cls(**kwargs))
    trainer.add_argparse_args = staticmethod(lambda parser: parser)
    for name in ("validate", "test", "predict"):
        setattr(trainer, name, functools.wraps(getattr(trainer, name))(lambda *args, **kwargs: data(_RESULTS)))
    for name in ("estimated_stepping_batches", "num_training_batches"):
        setattr(trainer, name, UnknownSize(Doubt("it depends on the length of the dataset")))


def _patch_finetuning(module: Any) -> None:
    def not_yet_held(optimizer: Any, params: Any) -> list[Any]:
        """Lightning compares values, which a rehearsal's parameters do not have."""
        held = set(map(id, tensors_of(optimizer)))
        return [parameter for parameter in params if id(parameter) not in held]

    module.BaseFinetuning.filter_on_optimizer = staticmethod(not_yet_held)


def _patch_command_line(rehearsal: Rehearsal, module: Any) -> None:
    """`LightningCLI` builds the model, whatever is missing or outdated about the trainer and the data."""
    command_line = module.LightningCLI
    initialise, parse, build = command_line.__init__, command_line.parse_arguments, command_line.instantiate_classes

    @functools.wraps(initialise)
    def start(self: Any, *args: Any, **options: Any) -> None:
        options = {key: value for key, value in options.items() if not is_listed(key, "dropped_from_lightning_cli")}
        (options.get("parser_kwargs") or {}).pop("error_handler", None)
        if doubt_of(options.get("datamodule_class")):
            del options["datamodule_class"]
        initialise(self, *args, **options)

    def parse_arguments(self: Any, parser: Any, args: Any) -> None:
        commands = list(self._subcommand_parsers) if hasattr(self, "_subcommand_parsers") else []
        if args is None and "fit" in commands and not set(commands) & set(sys.argv[1:]):
            sys.argv.insert(1, "fit")
        for owner in (parser, *getattr(self, "_subcommand_parsers", {}).values()):
            _require_nothing(owner)
        try:
            parse(self, parser, args)
        except (SystemExit, Exception):
            if args is not None:
                raise
            for arguments in _without_sections(sys.argv[1:]):
                sys.argv[1:] = arguments
                with suppress(SystemExit, Exception):
                    parse(self, parser, args)
                    rehearsal.recorder.recording.trace.refused = None
                    return
            raise

    def instantiate_classes(self: Any) -> None:
        self.parser.add_instantiator(functools.partial(_instantiate, rehearsal), object, prepend=True)
        build(self)

    command_line.__init__ = start
    command_line.parse_arguments, command_line.instantiate_classes = parse_arguments, instantiate_classes


def _require_nothing(parser: Any) -> None:
    """What is missing becomes a stand-in when its class is built."""
    getattr(parser, "required_args", set()).clear()
    for action in parser._actions:
        action.required = False


def _search_own_path(module: Any) -> None:
    """Asked for the type of a parameter that has none, it would start a process to learn `sys.path`."""
    module.get_search_context = functools.partial(module.get_search_context, search_path=list(map(Path, sys.path)))


def _let_linked_values_pass(module: Any) -> None:
    """`link_arguments` hands the model a size from the data module, which would fail the check of its type."""
    action = module.ActionTypeHint
    instantiate = action.instantiate_classes
    action.instantiate_classes = lambda self, value: value if doubt_of(value) else instantiate(self, value)


def _instantiate(rehearsal: Rehearsal, cls: type, *args: Any, **kwargs: Any) -> Any:
    if any(base.__name__ == "LightningDataModule" for base in cls.__mro__):
        return rehearsal.left_out("the data module")
    given = {key: value for key, value in kwargs.items() if value is not None}
    return rehearsal.invoke(cls, args, {**kwargs, **rehearsal.options.for_parameters(cls, given, "--model.NAME {}")})


def _without_sections(arguments: list[str]) -> Iterator[list[str]]:
    """The command line again, with config files that lack the trainer's section, and then the data's too."""
    words = [piece for word in arguments for piece in (word.split("=", 1) if word[:2] == "--" else [word])]
    for sections in (("trainer",), ("trainer", "data")):
        kept: list[str] = []
        for before, word in zip(["", *words], words, strict=False):
            if before in ("--config", "-c"):
                kept.append(_copy_without(word, sections))
            elif "data" not in sections or not (word if word[:2] == "--" else before).startswith("--data."):
                kept.append(word)
        yield kept


def _copy_without(path: str, sections: tuple[str, ...]) -> str:
    import yaml

    with suppress(OSError, yaml.YAMLError, AttributeError), open(path, encoding="utf-8") as file:
        config = {key: value for key, value in yaml.safe_load(file).items() if key not in sections}
        with tempfile.NamedTemporaryFile("w", suffix=".yaml", delete=False) as copy:
            yaml.safe_dump(config, copy, sort_keys=False)
            return copy.name
    return path
