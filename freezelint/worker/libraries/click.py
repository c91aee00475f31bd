"""click, and typer on top of it: required options become stand-ins, and variants change defaults."""

import functools
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.options import Option, training_first
from freezelint.worker.refusals import goes_on_after_refusal, note_refused_flags
from freezelint.worker.rehearsal import Rehearsal


def install(rehearsal: Rehearsal) -> None:
    for core in ("click.core", "typer._click.core"):
        after_import(core, functools.partial(_patch_click, rehearsal))


def _type_of(parameter: Any) -> Any:
    """Recent versions of typer describe a type in their own way."""
    return getattr(parameter, "type_descriptor", None) or parameter.type


def _without_refused(rehearsal: Rehearsal, parameters: list[Any], words: list[str]) -> list[str]:
    """Leaves out each long flag that the command lacks, with the values after it."""
    known = [flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)]
    kept: list[str] = []
    refused: list[str] = []
    is_refused = False
    for word in words:
        if word.startswith("-"):
            is_refused = word.startswith("--") and word.partition("=")[0] not in ("--", *known)
        (refused if is_refused else kept).append(word)
    note_refused_flags(rehearsal, refused, known, "click stops the job at once")
    return kept


def _patch_click(rehearsal: Rehearsal, module: Any) -> None:
    command = module.Command
    parse, make_context = command.parse_args, command.make_context

    def parse_args(self: Any, context: Any, args: list[str]) -> Any:
        required = [parameter for parameter in self.params if parameter.required or getattr(parameter, "prompt", None)]
        for parameter in required:
            parameter.required, parameter.prompt = False, None
        for parameter in self.params:
            limits = getattr(_type_of(parameter), "parameter_info", _type_of(parameter))
            if hasattr(limits, "exists"):
                limits.exists = False
        is_strict = not (context.ignore_unknown_options or hasattr(self, "commands"))
        if is_strict and goes_on_after_refusal(rehearsal):
            args = _without_refused(rehearsal, self.get_params(context), args)
        rest = parse(self, context, args)
        for parameter in (found for found in self.params if found.name in context.params):
            value, flag = context.params[parameter.name], max(parameter.opts, key=len)
            switch = parameter.secondary_opts[0] if value is True and parameter.secondary_opts else flag
            spelling = switch if getattr(parameter, "is_flag", False) else f"{flag} {{}}" if flag[0] == "-" else "{}"
            choices = list(getattr(_type_of(parameter), "choices", None) or ())
            is_missing = parameter in required and (value in (None, (), []) or type(value).__name__ == "Sentinel")
            option = Option(parameter.name, value, spelling, choices, is_missing, flags=list(parameter.opts))
            context.params[parameter.name] = rehearsal.options.settle(option)
        return rest

    def with_command(self: Any, info_name: Any, args: list[str], *more: Any, **options: Any) -> Any:
        names = training_first(getattr(self, "commands", ()))
        if names and not set(names) & set(args) and not getattr(self, "invoke_without_command", False):
            args.append(rehearsal.options.settle(Option(f"command:{self.name}", names[0], "{}", names)))
        self.no_args_is_help = False
        return make_context(self, info_name, args, *more, **options)

    command.parse_args, command.make_context = parse_args, with_command
