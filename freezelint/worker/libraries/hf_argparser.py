"""`HfArgumentParser` and `TrlParser`: what they refuse is recorded, and the rehearsal goes on without it."""

import functools
import inspect
import sys
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.inputs import config_option_of
from freezelint.worker.refusals import goes_on_after_refusal, note_refused_flags, note_refused_keys, options_of
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import ABSENT_BASE


def install(rehearsal: Rehearsal) -> None:
    # TRL has a copy of its own.
    for module in ("transformers.hf_argparser", "trl.scripts._hf_argparser"):
        after_import(module, functools.partial(_patch_parser, rehearsal))
    after_import("trl.scripts.utils", functools.partial(_patch_trl_parser, rehearsal))


def _libraries_behind(rehearsal: Rehearsal, parser: Any) -> list[str]:
    """Those whose classes give the parser options, and whose other versions may give it others."""
    bases = [base for cls in parser.dataclass_types for base in cls.__mro__[:-1]]
    if any(ABSENT_BASE in vars(base) for base in bases):
        rehearsal.options.may_be_incomplete = True
    packages = dict.fromkeys(base.__module__.partition(".")[0] for base in bases)
    loaded = {name: sys.modules.get(name) for name in packages}
    installed = (
        name for name, module in loaded.items() if getattr(module, "__file__", "") not in rehearsal.program.files
    )
    return [name for name in installed if hasattr(loaded[name], "__version__")]


def _patch_parser(rehearsal: Rehearsal, module: Any) -> None:
    parser = module.HfArgumentParser
    parse_line, parse_table = parser.parse_args_into_dataclasses, parser.parse_dict

    @functools.wraps(parse_line)
    def parse_args(self: Any, args: Any = None, return_remaining_strings: bool = False, *more: Any, **rest: Any) -> Any:
        if return_remaining_strings or not goes_on_after_refusal(rehearsal):
            return parse_line(self, args, return_remaining_strings, *more, **rest)
        *parsed, remaining = parse_line(self, args, True, *more, **rest)
        outcome = "HfArgumentParser stops the job at once"
        note_refused_flags(rehearsal, remaining, options_of(self), outcome, _libraries_behind(rehearsal, self))
        return tuple(parsed)

    @functools.wraps(parse_table)
    def parse_dict(self: Any, args: Any, allow_extra_keys: bool = False) -> Any:
        # `fields` reports the keys that it would refuse.
        return parse_table(self, args, allow_extra_keys or not rehearsal.program.handles(ValueError()))

    parser.parse_args_into_dataclasses, parser.parse_dict = parse_args, parse_dict


def _patch_trl_parser(rehearsal: Rehearsal, module: Any) -> None:
    parse = module.TrlParser.parse_args_and_config

    @functools.wraps(parse)
    def parse_args_and_config(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(parse).bind(self, *args, **kwargs)
        given.apply_defaults()
        is_strict = given.arguments.get("fail_with_unknown_args") and not given.arguments["return_remaining_strings"]
        if is_strict:
            self.set_defaults_with_config = functools.partial(_set_defaults, rehearsal, self)
        words = sys.argv[1:]
        position = words.index("--config") + 1 if "--config" in words[:-1] else None
        try:
            return parse(self, *args, **kwargs)
        finally:
            option = config_option_of(rehearsal, ["--config", "{}"], position and words[position], position)
            option.suffixes, option.is_needed, option.is_strict = [".yaml", ".yml"], True, True
            inputs = rehearsal.recorder.recording.trace.inputs
            inputs.config_options.append(option)

    module.TrlParser.parse_args_and_config = parse_args_and_config


def _set_defaults(rehearsal: Rehearsal, parser: Any, /, **config: Any) -> list[str]:
    remaining = type(parser).set_defaults_with_config(parser, **config)
    keys = [flag.removeprefix("--") for flag in remaining[::2]]
    known = [action.dest for action in parser._actions]
    note_refused_keys(rehearsal, keys, known, "TrlParser stops the job at once", _libraries_behind(rehearsal, parser))
    return []
