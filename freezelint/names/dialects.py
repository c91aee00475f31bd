"""The ways in which code and libraries match a pattern against a name."""

import fnmatch
import re
from collections.abc import Callable, Mapping
from typing import Any

Matcher = Callable[[Any], object]
Options = Mapping[str, Any]


class BadPatternError(ValueError):
    """The consumer itself would reject the pattern."""


def _regex(method: str, template: str = "{}") -> Callable[[str, Options], Matcher]:
    return lambda pattern, options: getattr(re.compile(template.format(pattern), options.get("flags", 0)), method)


def _wcmatch(pattern: str, options: Options) -> Matcher:
    from wcmatch import fnmatch as wildcard

    return wildcard.compile(pattern, flags=options.get("flags", 0)).match


def _wcmatch_glob(pattern: str, options: Options) -> Matcher:
    from wcmatch import glob

    return glob.compile(pattern, flags=options.get("flags", 0)).match


def _glob(pattern: str, options: Options) -> Matcher:
    from wcmatch import fnmatch as wildcard

    return _wcmatch(pattern, {"flags": wildcard.CASE | wildcard.DOTMATCH | wildcard.EXTMATCH | wildcard.SPLIT})


def peft_layer_index(name: str, lists: list[str]) -> int | None:
    """The layer that PEFT takes a module to be in, given its `layers_pattern`."""
    expressions = [rf"(?:^|.*?\.){layers}\.(?P<index>\d+)\." for layers in lists] or [r".*?\.[^.]*\.(?P<index>\d+)\."]
    return next((int(found["index"]) for expression in expressions if (found := re.match(expression, name))), None)


def _peft_layer_index(pattern: str, options: Options) -> Matcher:
    return lambda name: str(peft_layer_index(name, options.get("layers_pattern", []))) == pattern


DIALECTS: dict[str, Callable[[str, Options], Matcher]] = {
    "substring": lambda pattern, _: lambda name: pattern in name,
    "within": lambda pattern, _: lambda name: name in pattern,
    "equals": lambda pattern, _: lambda name: name == pattern,
    "prefix": lambda pattern, _: lambda name: name.startswith(pattern),
    "suffix": lambda pattern, _: lambda name: name.endswith(pattern),
    "dot-suffix": lambda pattern, _: lambda name: name == pattern or name.endswith("." + pattern),
    "regex-search": _regex("search"),
    "regex-match": _regex("match"),
    "regex-fullmatch": _regex("fullmatch"),
    "regex-dot-suffix": _regex("match", r"(.*\.)?({})$"),
    "fnmatch": lambda pattern, _: re.compile(fnmatch.translate(pattern)).match,
    "wcmatch": _wcmatch,
    "wcmatch-glob": _wcmatch_glob,
    "glob": _glob,
    "peft-layer-index": _peft_layer_index,
    "peft-layer-list": _regex("match", r"(?:^|.*?\.){}\.\d+\."),
}


def matcher(dialect: str, pattern: str, options: Options | None = None) -> Matcher:
    try:
        return DIALECTS[dialect](pattern, options or {})
    except (re.error, OverflowError, RecursionError) as error:
        raise BadPatternError(str(error)) from error


def is_character_set(text: str) -> bool:
    """Whether a string is iterated on purpose, as "012" is for layers and "qkv" for projections."""
    return len(text) < 2 or text.isdigit() or set(text) <= set("qkvo")


def derive(name: str, steps: list[list[Any]]) -> Any:
    """Apply string operations to a name. None where one of them fails, as an index past the end does."""
    value: Any = name
    try:
        for operation, *arguments in steps:
            if operation == "index":
                value = value[arguments[0]]
            elif operation == "slice":
                value = value[slice(*arguments)]
            elif operation == "join":
                value = arguments[0].join(value)
            else:
                value = getattr(value, operation)(*arguments)
    except (IndexError, AttributeError, TypeError, ValueError):
        return None
    return value
