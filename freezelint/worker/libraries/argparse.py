"""argparse, and `HfArgumentParser` on top of it: required options become stand-ins, and variants change defaults."""

import argparse
import functools
from typing import Any

from freezelint.worker.lists import is_listed
from freezelint.worker.options import Option, training_first
from freezelint.worker.refusals import goes_on_after_refusal, note_refused_flags, options_of
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn, doubt_of

_FLAGS = (argparse._StoreConstAction, argparse.BooleanOptionalAction, argparse._CountAction)


class _SharedFields(argparse.Namespace):
    """`HfArgumentParser` removes the fields of each dataclass in turn, and the library's may have gained a script's."""

    def __delattr__(self, name: str) -> None:
        vars(self).pop(name, None)


def install(rehearsal: Rehearsal) -> None:
    parser = argparse.ArgumentParser
    inner = "_parse_known_args2" if hasattr(parser, "_parse_known_args2") else "parse_known_args"
    parse = getattr(parser, inner)
    parse_strictly = parser.parse_args
    goes_on = goes_on_after_refusal(rehearsal)

    @functools.wraps(parse)
    def parse_known_args(self: Any, args: Any = None, namespace: Any = None, *more: Any, **options: Any) -> Any:
        if is_listed(type(self).__module__, "own_parser") or "--hydra-help" in self._option_string_actions:
            return parse(self, args, namespace, *more, **options)
        required = [action for action in self._actions if action.required]
        for holder in (*required, *self._mutually_exclusive_groups):
            holder.required = False
        try:
            result, rest = parse(self, args, namespace, *more, **options)
        finally:
            for action in required:
                action.required = True
        _settle(rehearsal, self, result)
        if not hasattr(self, "parse_args_into_dataclasses"):
            return result, rest
        return _SharedFields(**vars(result)), rest

    @functools.wraps(parse_strictly)
    def parse_args(self: Any, args: Any = None, namespace: Any = None) -> Any:
        if not goes_on or is_listed(type(self).__module__, "own_parser"):
            return parse_strictly(self, args, namespace)
        result, rest = self.parse_known_args(args, namespace)
        note_refused_flags(rehearsal, rest, options_of(self), "argparse stops the job at once")
        return result

    def error(self: Any, message: str) -> None:
        rehearsal.recorder.recording.trace.refused = message
        raise SystemExit(message)

    # A library's newer version may define an option that the script adds too.
    container: Any = argparse._ActionsContainer
    container._handle_conflict_error = container._handle_conflict_resolve
    for name, patch in {inner: parse_known_args, "error": error, "parse_args": parse_args}.items():
        setattr(parser, name, patch)
    _accept_stand_ins(parser)


def _accept_stand_ins(parser: Any) -> None:
    """A launch line may leave a value open, and that is of any type and any choice."""
    convert, check = parser._get_value, parser._check_value

    def value_of(self: Any, action: Any, word: str) -> Any:
        doubt = doubt_of(word)
        is_text = action.type in (None, str) and not action.choices
        return StandIn(doubt, False) if doubt and not is_text else convert(self, action, word)

    def check_value(self: Any, action: Any, value: Any) -> None:
        if not doubt_of(value):
            check(self, action, value)

    parser._get_value, parser._check_value = value_of, check_value


def _settle(rehearsal: Rehearsal, parser: Any, namespace: Any) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            _enter_command(rehearsal, action, namespace)
        elif hasattr(namespace, action.dest):
            value = getattr(namespace, action.dest)
            spelling = _spelling(parser, action, value)
            choices = [choice for choice in action.choices or () if isinstance(choice, str | int | float)]
            is_missing = action.required and value is action.default and action.nargs not in ("*", "...")
            option = Option(action.dest, value, spelling, choices, is_missing, is_number=action.type in (int, float))
            option.default, option.flags = action.default, list(action.option_strings)
            settled = rehearsal.options.settle(option)
            is_list = action.nargs in ("+", "*") and isinstance(settled, str | int) and settled is not value
            setattr(namespace, action.dest, [settled] if is_list else settled)


def _spelling(parser: Any, action: Any, value: Any) -> str:
    """How a user changes the option. Of several flags for one option, it is the one that gives another value."""
    if not isinstance(action, _FLAGS):
        return f"{max(action.option_strings, key=len, default='')} {{}}".strip()
    for other in parser._actions:
        if other.dest == action.dest and getattr(other, "const", value) != value:
            return max(other.option_strings, key=len)
    return action.option_strings[-1 if value else 0]


def _enter_command(rehearsal: Rehearsal, action: Any, namespace: Any) -> None:
    """With no sub-command given, the one that trains is taken; the others are variants."""
    if not action.choices or any(argument in action.choices for argument in rehearsal.program.arguments):
        return
    names = training_first(action.choices)
    key = "command" if action.dest is argparse.SUPPRESS else action.dest
    name = rehearsal.options.settle(Option(f"command:{key}", names[0], "{}", names))
    vars(namespace).update(vars(action.choices[name].parse_known_args([])[0]), **{key: name})
