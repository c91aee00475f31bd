"""The ways in which code and libraries match a pattern against a name."""

import fnmatch
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from freezelint.names.tags import tags_in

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


def _layer_index(pattern: str, options: Options) -> Matcher:
    return re.compile(_starred(pattern, r"(\d+)", options)).fullmatch


def _same_layer_index(pattern: str, options: Options) -> Matcher:
    """The patterns of a list describe one layer, so `indexes` holds those at which all of them match."""
    if "*" not in pattern:
        raise BadPatternError("it needs a * for the layer index")
    matches, indexes = re.compile(_starred(pattern, r"(\d+)", options)).fullmatch, options.get("indexes")
    return lambda name: (found := matches(name)) and (indexes is None or found[1] in indexes) and found


def _starred(pattern: str, star: str, options: Options) -> str:
    prefix = options.get("prefix")
    return re.escape(f"{prefix}.{pattern}" if prefix else pattern).replace(r"\*", star)


def _segments(pattern: str, options: Options) -> Matcher:
    parts = [re.compile(fnmatch.translate(part)).match for part in pattern.split(".")] if pattern else []

    def matches(name: str) -> bool:
        words = name.split(".") if name else []
        return len(words) == len(parts) and all(part(word) for part, word in zip(parts, words, strict=True))

    return matches


def _substring_or_regex(pattern: str, options: Options) -> Matcher:
    whole = re.compile(pattern).fullmatch
    return lambda name: pattern in name or whole(name)


def _skip_modules(pattern: str, options: Options) -> Matcher:
    start = re.compile(rf"(?:{pattern})(?:(?<=\.)|(?=\.|$))").match
    return lambda name: start(name) or name.endswith(pattern)


def _axolotl(pattern: str, options: Options) -> Matcher:
    """Dots are literal except in `.+`, and a trailing `[a:b]` selects rows, not names."""
    without_rows = re.sub(r"(?<=.)\[\d*(:\d*)?\]$", "", pattern)
    return re.compile(re.sub(r"\.(?!\+)", r"\\.", without_rows)).match


def _layer_part(pattern: str, options: Options) -> Matcher:
    def matches(name: str) -> bool:
        marker = next((marker for marker in (".0.", ".1.") if marker in name), None)
        return marker is not None and name.split(marker)[-1].partition(".")[0] == pattern

    return matches


def _outside_layers(pattern: str, options: Options) -> Matcher:
    return lambda name: not re.search(r"\.\d+\.", name) and name.split(".")[-2:-1] == [pattern]


DIALECTS: dict[str, Callable[[str, Options], Matcher]] = {
    "substring": lambda pattern, _: lambda name: pattern in name,
    "lower-substring": lambda pattern, _: lambda name: pattern in name.lower(),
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
    "dot-prefix": lambda pattern, _: lambda name: name == pattern or name.startswith(pattern + "."),
    "dotted-substring": lambda pattern, _: lambda name: pattern in (name if "." in name else "." + name),
    "segment-fnmatch": _segments,
    "substring-or-regex": _substring_or_regex,
    "star-search": lambda pattern, _: re.compile(pattern.replace("*", ".*")).search,
    "starred-index": lambda pattern, _: lambda name: re.sub(r"\.\d+(\.|$)", r".*\1", name) == pattern,
    "skip-modules": _skip_modules,
    "veomni": lambda pattern, options: re.compile(_starred(pattern, ".*", options)).fullmatch,
    "layer-index": _layer_index,
    "same-layer-index": _same_layer_index,
    "axolotl": _axolotl,
    # The names are those of the `YOLO` object, which holds the network as `model`.
    "ultralytics": lambda pattern, _: lambda name: f"model.{pattern}." in name.removeprefix("model."),
    "layer-part": _layer_part,
    "outside-layers": _outside_layers,
}


def matcher(dialect: str, pattern: str, options: Options | None = None) -> Matcher:
    if options and "tags" in options and (tags := tags_in(pattern)):
        return {name for tag in tags for name in options["tags"].get(tag, ())}.__contains__
    try:
        return DIALECTS[dialect](pattern, options or {})
    except (re.error, OverflowError, RecursionError) as error:
        raise BadPatternError(str(error)) from error


def shared_indexes(patterns: list[str], names: list[str], options: Options) -> list[str] | None:
    """The layers in which every live pattern matches, or None if none is live. A dead one alone gets the blame."""
    found = []
    for pattern in (pattern for pattern in patterns if not tags_in(pattern)):
        with suppress(BadPatternError):
            matches: Any = matcher("same-layer-index", pattern, {**options, "indexes": None})
            found.append({hit[1] for hit in map(matches, names) if hit})
    return sorted(set.intersection(*filter(None, found))) if any(found) else None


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
