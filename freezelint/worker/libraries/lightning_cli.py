"""`LightningCLI` builds the model from its options, whatever is missing or outdated about the trainer and the data."""

import functools
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.stage import Stage, as_given
from freezelint.worker.tolerance.standin import StandIn, doubt_of

_REMOVED = re.compile(r"auto_registry|description|env_(parse|prefix)|save_config_(filename|multifile|overwrite)")
"""The parameters that Lightning 2 has dropped."""


def install(stage: Stage) -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.cli", functools.partial(_patch_command_line, stage))
    after_import("jsonargparse._typehints", _let_linked_values_pass)
    after_import("typeshed_client", _search_own_path)
    stage.replace_calls("*lightning*.cli.LightningCLI", as_given)


def _patch_command_line(stage: Stage, module: Any) -> None:
    command_line = module.LightningCLI
    initialise, parse, build = command_line.__init__, command_line.parse_arguments, command_line.instantiate_classes

    @functools.wraps(initialise)
    def start(self: Any, *args: Any, **options: Any) -> None:
        options = {key: value for key, value in options.items() if not _REMOVED.fullmatch(key)}
        (options.get("parser_kwargs") or {}).pop("error_handler", None)
        if doubt_of(options.get("datamodule_class")):
            del options["datamodule_class"]
        initialise(self, *args, **options)

    def parse_arguments(self: Any, parser: Any, args: Any) -> None:
        commands = list(self._subcommand_parsers) if hasattr(self, "_subcommand_parsers") else []
        if args is None and "fit" in commands and not set(commands) & set(sys.argv[1:]):
            sys.argv.insert(1, "fit")
        # What is missing becomes a stand-in when its class is built.
        for owner in (parser, *getattr(self, "_subcommand_parsers", {}).values()):
            getattr(owner, "required_args", set()).clear()
            for action in owner._actions:
                action.required = False
        try:
            parse(self, parser, args)
        except (SystemExit, Exception):
            for arguments in _without_sections(sys.argv[1:]) if args is None else ():
                sys.argv[1:] = arguments
                with suppress(SystemExit, Exception):
                    parse(self, parser, args)
                    stage.recorder.witness.trace.refused = None
                    return
            raise

    def instantiate_classes(self: Any) -> None:
        self.parser.add_instantiator(functools.partial(_instantiate, stage), object, prepend=True)
        build(self)

    command_line.__init__ = start
    command_line.parse_arguments, command_line.instantiate_classes = parse_arguments, instantiate_classes


def _search_own_path(module: Any) -> None:
    """Asked for the type of a parameter that has none, it would start a process to learn `sys.path`."""
    module.get_search_context = functools.partial(module.get_search_context, search_path=list(map(Path, sys.path)))


def _let_linked_values_pass(module: Any) -> None:
    """`link_arguments` hands the model a size from the data module, which would fail the check of its type."""
    action = module.ActionTypeHint
    instantiate = action.instantiate_classes
    action.instantiate_classes = lambda self, value: value if doubt_of(value) else instantiate(self, value)


def _instantiate(stage: Stage, cls: type, *args: Any, **kwargs: Any) -> Any:
    if any(base.__name__ == "LightningDataModule" for base in cls.__mro__):
        return StandIn(stage.skipped("the data module"), False)
    given = {key: value for key, value in kwargs.items() if value is not None}
    return stage.invoke(cls, args, {**kwargs, **stage.options.for_parameters(cls, given, "--model.NAME {}")})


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
