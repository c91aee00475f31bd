"""click, typer, fire and absl: each calls the main function, with stand-ins for required options."""

import functools
import inspect
import sys
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.options import Option, training_first
from freezelint.worker.stage import Stage


def install(stage: Stage) -> None:
    for core in ("click.core", "typer._click.core"):
        after_import(core, functools.partial(_patch_click, stage))
    stage.replace_calls("fire.core.Fire fire.Fire", functools.partial(_fire, stage))
    stage.replace_calls("absl.app.run", functools.partial(_absl, stage))


def _type_of(parameter: Any) -> Any:
    """Recent versions of typer describe a type in their own way."""
    return getattr(parameter, "type_descriptor", None) or parameter.type


def _patch_click(stage: Stage, module: Any) -> None:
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
        rest = parse(self, context, args)
        for parameter in (found for found in self.params if found.name in context.params):
            value, flag = context.params[parameter.name], max(parameter.opts, key=len)
            switch = parameter.secondary_opts[0] if value is True and parameter.secondary_opts else flag
            spelling = switch if getattr(parameter, "is_flag", False) else f"{flag} {{}}" if flag[0] == "-" else "{}"
            choices = list(getattr(_type_of(parameter), "choices", None) or ())
            is_missing = parameter in required and (value in (None, (), []) or type(value).__name__ == "Sentinel")
            context.params[parameter.name] = stage.options.settle(
                Option(parameter.name, value, spelling, choices, is_missing)
            )
        return rest

    def with_command(self: Any, info_name: Any, args: list[str], *more: Any, **options: Any) -> Any:
        names = training_first(getattr(self, "commands", ()))
        if names and not set(names) & set(args) and not getattr(self, "invoke_without_command", False):
            args.append(stage.options.settle(Option(f"command:{self.name}", names[0], "{}", names)))
        self.no_args_is_help = False
        return make_context(self, info_name, args, *more, **options)

    command.parse_args, command.make_context = parse_args, with_command


def _fire(stage: Stage, original: Any, component: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Fire's own parser reads the values that are given."""
    words = sys.argv[1:]
    component = vars(sys.modules["__main__"]) if component is None else component
    positional, keywords = _fire_arguments(words)
    while not inspect.isroutine(component):
        if inspect.isclass(component):
            own = {key: keywords.pop(key) for key in list(keywords) if key in inspect.signature(component).parameters}
            component = stage.invoke(component, (), stage.options.for_parameters(component, own, "--NAME {}"))
        members = (
            component
            if isinstance(component, dict)
            else {name: getattr(component, name, None) for name in dir(component)}
        )
        names = training_first(name for name, member in members.items() if stage.is_own_code(member) and name[0] != "_")
        if positional and str(positional[0]).replace("-", "_") in members:
            component = members[str(positional.pop(0)).replace("-", "_")]
        elif names:
            component = members[stage.options.settle(Option("command", names[0], "{}", names))]
        else:
            return None
    keywords.update(zip(inspect.signature(component).parameters, positional, strict=False))
    return component(**stage.options.for_parameters(component, keywords, "--NAME {}"))


def _fire_arguments(words: list[str]) -> tuple[list[Any], dict[str, Any]]:
    if not words:
        return [], {}
    from fire.parser import DefaultParseValue

    positional, keywords, pending = [], {}, words[::-1]
    while pending:
        word = pending.pop()
        name, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("--"):
            positional.append(DefaultParseValue(word))
        elif equals or (pending and not pending[-1].startswith("--")):
            keywords[name.replace("-", "_")] = DefaultParseValue(value if equals else pending.pop())
        else:
            keywords[name.replace("-", "_")] = True
    return positional, keywords


def _absl(stage: Stage, original: Any, main: Any, *args: Any, **kwargs: Any) -> Any:
    from absl import flags

    values = flags.FLAGS
    required = {name for name in values if any("other than None" in check.message for check in values[name].validators)}
    for name in values:
        values[name].validators.clear()
    rest = values(sys.argv, known_only=True)
    for name in values:
        flag = values[name]
        spelling = f"--{'no' if flag.value else ''}{name}" if flag.boolean else f"--{name} {{}}"
        choices = list(getattr(flag.parser, "enum_values", ()))
        flag.value = stage.options.settle(
            Option(name, flag.value, spelling, choices, name in required and flag.value is None)
        )
    return main(rest)
