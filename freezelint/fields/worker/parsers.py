"""Asks a training framework's parsers which options they have."""

import argparse
import dataclasses
import sys
from contextlib import suppress
from typing import Any

from freezelint.fields.worker.schemas import has_unknown_base
from freezelint.records.fields import ParserOptions
from freezelint.worker.models.recipes import locate


def options_of_parsers(parsers: list[str]) -> dict[str, ParserOptions]:
    """Of those that can be imported whole."""
    found = {}
    for parser in parsers:
        with suppress(Exception):
            if names := _option_names(locate(parser)):
                package = parser.partition(".")[0]
                version = getattr(sys.modules[package], "__version__", "")
                found[parser] = ParserOptions(sorted(names), f"{package} {version}".strip())
    return found


def _option_names(source: Any) -> set[str]:
    """`source` is a dataclass, a list of them, or a function that makes an `ArgumentParser`."""
    if type(source) is list or dataclasses.is_dataclass(source):
        classes: list[Any] = source if type(source) is list else [source]
        if any(map(has_unknown_base, classes)):
            return set()
        fields = [field for cls in classes for field in dataclasses.fields(cls) if field.init]
        # `HfArgumentParser` gives each switch that is on a flag that turns it off.
        return {field.name for field in fields} | {f"no_{field.name}" for field in fields if field.default is True}
    parser = source()
    if not issubclass(type(parser), argparse.ArgumentParser):
        return set()
    if any(map(has_unknown_base, getattr(parser, "dataclass_types", ()))):
        return set()
    return {flag.lstrip("-").replace("-", "_") for flag in parser._option_string_actions}
