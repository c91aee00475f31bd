"""Finds the library calls that take patterns, as `rules/libraries` describes them."""

import re
from collections.abc import Iterator
from fnmatch import translate
from functools import cache

import libcst as cst

from freezelint.catalogue import consumers
from freezelint.scan.flow import NameFlow
from freezelint.scan.syntax import Node, Syntax, argument_of, constant, last_name, targets_of
from freezelint.sites import CallSite, Written


def find_calls(syntax: Syntax, flow: NameFlow) -> list[CallSite]:
    return [*_calls(syntax, flow), *_assignments(syntax)]


@cache
def _callees(key: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, consumers()[key].callees)))


def _calls(syntax: Syntax, flow: NameFlow) -> Iterator[CallSite]:
    for call in syntax.all(cst.Call):
        name = syntax.qualified(call.func)
        consumer = next((found for found in consumers().values() if _callees(found.key).match(name)), None)
        if consumer is None:
            continue
        arguments: dict[str, Node] = {}
        for argument in consumer.arguments:
            value = argument_of(call, -1 if argument.position is None else argument.position, argument.name)
            if value and constant(value) is not None and value not in flow.of:
                arguments[argument.name] = value
        written = [found for value in arguments.values() for found in syntax.written(value)]
        unpacked = [argument for argument in call.args if argument.star == "**" and not consumer.model]
        if written or (unpacked and not arguments):
            written = written or [Written(syntax.text(unpacked[0]), syntax.span(unpacked[0]))]
            spans = {name: syntax.span(value) for name, value in arguments.items()}
            yield CallSite(syntax.span(call), syntax.scope(call), written, consumer.key, syntax.span(call.func), spans)


def _assignments(syntax: Syntax) -> Iterator[CallSite]:
    """`lora_config.target_modules = [...]`."""
    fields = {arg.name: found for found in consumers().values() if not found.model for arg in found.arguments}
    for assign in syntax.all(cst.Assign):
        target = targets_of(assign)[0]
        if not isinstance(target, cst.Attribute) or target.attr.value not in fields or constant(assign.value) is None:
            continue
        if re.search("lora|peft|adapter|config", last_name(target.value), re.IGNORECASE):
            field, value = target.attr.value, syntax.span(assign.value)
            written = syntax.written(assign.value)
            owner = syntax.span(target.value)
            yield CallSite(value, syntax.scope(assign), written, fields[field].key, owner, {field: value}, field)
