"""Finds the library calls, keywords and attributes that take patterns, as `rules/libraries` describes them."""

import re
from collections.abc import Iterator
from fnmatch import translate
from functools import cache

import libcst as cst

from freezelint.files.catalogue import Catalogue
from freezelint.records.consumers import Consumer
from freezelint.records.sites import CallSite, Written
from freezelint.scan.flow import NameFlow
from freezelint.scan.syntax import SETTINGS, Node, Syntax, argument_of, constant, last_name, targets_of


def find_calls(syntax: Syntax, flow: NameFlow, catalogue: Catalogue) -> list[CallSite]:
    values = (*_assignments(syntax, catalogue), *_keywords(syntax, catalogue), *_attributes(syntax, catalogue))
    return [*_calls(syntax, flow, catalogue), *values]


@cache
def _any_of(*globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)))


def _calls(syntax: Syntax, flow: NameFlow, catalogue: Catalogue) -> Iterator[CallSite]:
    packages = {module.partition(".")[0] for module in syntax.imported_modules}
    consumers = [found for found in catalogue.consumers_in("calls") if found.only_with in ("", *packages)]
    known = [(_any_of(*found.callees), found) for found in consumers]
    is_known = _any_of(*(callee for found in consumers for callee in found.callees)).match
    for call in syntax.all(cst.Call):
        name = syntax.qualified(call.func)
        consumer = next((found for callees, found in known if callees.match(name)), None) if is_known(name) else None
        # A project's copy of such a function may call itself on the rest of a path.
        if consumer is None or (isinstance(call.func, cst.Name) and syntax.scope(call) == [call.func.value]):
            continue
        if consumer.settings:
            yield from _call_with_settings(syntax, call, consumer)
            continue
        arguments: dict[str, Node] = {}
        for argument in consumer.arguments:
            value = argument_of(call, -1 if argument.position is None else argument.position, argument.name)
            is_count = argument.lists_only and isinstance(value, cst.Integer)
            if value and constant(value) is not None and value not in flow.of and not is_count:
                arguments[argument.name] = value
        written = [
            found
            for name, value in arguments.items()
            for part in (_inner_tables(syntax, value) if consumer.argument(name).nested else [value])
            for found in syntax.written(part)
        ]
        unpacked = [argument for argument in call.args if argument.star == "**" and consumer.meets == "adapter"]
        if written or (unpacked and not arguments):
            written = written or [Written(syntax.text(unpacked[0]), syntax.span(unpacked[0]), is_literal=False)]
            spans = {name: syntax.span(value) for name, value in arguments.items()}
            yield CallSite(syntax.span(call), syntax.scope(call), written, consumer, syntax.span(call.func), spans)


def _call_with_settings(syntax: Syntax, call: cst.Call, consumer: Consumer) -> Iterator[CallSite]:
    """`get_peft_config(model_args)`, whose patterns are fields of its argument."""
    keyword, position = consumer.settings
    if settings := argument_of(call, int(position), keyword):
        span = syntax.span(settings)
        written = [Written(syntax.text(settings), span, is_literal=False)]
        spans = {argument.name: span for argument in consumer.arguments}
        yield CallSite(syntax.span(call), syntax.scope(call), written, consumer, syntax.span(call.func), spans)


def _assignments(syntax: Syntax, catalogue: Catalogue) -> Iterator[CallSite]:
    """`lora_config.target_modules = [...]`."""
    adapters = (found for found in catalogue.consumers_in("calls") if found.meets == "adapter")
    configs = (found for found in adapters if not found.model and not found.settings)
    fields = {argument.name: found for found in configs for argument in found.arguments}
    for assign in syntax.all(cst.Assign):
        target = targets_of(assign)[0]
        if not isinstance(target, cst.Attribute) or target.attr.value not in fields or constant(assign.value) is None:
            continue
        if _may_be_config(syntax, target.value):
            field, value = target.attr.value, syntax.span(assign.value)
            written = syntax.written(assign.value)
            owner = syntax.span(target.value)
            yield CallSite(
                value, syntax.scope(assign), written, fields[field], owner, {field: value}, field, "assignment"
            )


def _may_be_config(syntax: Syntax, owner: Node) -> bool:
    is_local = isinstance(owner, cst.Name) and any(isinstance(each, cst.Assign) for each in syntax.bindings(owner))
    return syntax.comes_from(owner, "(?i)lora|peft|adapter|config") or (
        is_local and not syntax.comes_from(owner, SETTINGS)
    )


def _inner_tables(syntax: Syntax, value: Node) -> list[Node]:
    """A plan may be a dict of plans."""
    entries: list[Node] = [element.value for element in value.elements] if isinstance(value, cst.Dict) else []
    return entries if entries and all(isinstance(entry, cst.Dict | cst.Name) for entry in entries) else [value]


def _value_site(
    syntax: Syntax, consumer: Consumer, name: str, value: Node, form: str, owner: Node | None = None
) -> Iterator[CallSite]:
    is_word = constant(value) is None or constant(value) in consumer.argument(name).special
    is_handed_on = isinstance(value, cst.Attribute) and value.attr.value in ("_no_split_modules", "_tp_plan")
    is_stock = consumer.stock and any(
        re.match(consumer.stock, f"from {module} import") for module in syntax.imported_modules
    )
    if not is_word and not is_handed_on and not is_stock and (written := syntax.written(value)):
        span = syntax.span(value)
        yield CallSite(
            span, syntax.scope(value), written, consumer, syntax.span(owner or value), {name: span}, name, form
        )


def _keywords(syntax: Syntax, catalogue: Catalogue) -> Iterator[CallSite]:
    """`custom_keys=...` in any call, and `"custom_keys": ...` in any dict."""
    owners = {argument.name: found for found in catalogue.consumers_in("keywords") for argument in found.arguments}
    named = [(argument.keyword.value, argument.value) for argument in syntax.all(cst.Arg) if argument.keyword]
    for name, value in (*named, *((constant(item.key), item.value) for item in syntax.all(cst.DictElement))):
        if name in owners:
            yield from _value_site(syntax, owners[name], name, value, "keyword")


def _attributes(syntax: Syntax, catalogue: Catalogue) -> Iterator[CallSite]:
    """`model._no_split_modules = ...`, the same in a class's body, and what `no_weight_decay` returns."""
    owners = {
        argument.name: found
        for found in catalogue.consumers_in("attributes", "keywords")
        for argument in found.arguments
    }
    assignments: list[cst.Assign | cst.AnnAssign] = [*syntax.all(cst.Assign), *syntax.all(cst.AnnAssign)]
    for assign in assignments:
        target = targets_of(assign)[0]
        if (name := last_name(target)) in owners and assign.value and name != "no_weight_decay":
            scopes = (outer for outer in syntax.ancestors(assign) if isinstance(outer, cst.ClassDef | cst.FunctionDef))
            if isinstance(target, cst.Attribute) and (
                owners[name].section == "attributes" or last_name(target.value) != "self"
            ):
                yield from _value_site(syntax, owners[name], name, assign.value, "assignment", target.value)
            elif isinstance(next(scopes, None), cst.ClassDef) and owners[name].section == "attributes":
                yield from _value_site(syntax, owners[name], name, assign.value, "class")
    for returned in syntax.all(cst.Return):
        function = syntax.function_of(returned)
        if function and (name := function.name.value) in owners and returned.value and syntax.scope(function):
            strings = (node for node in syntax.descendants(function.body) if isinstance(node, cst.SimpleString))
            has_text = any(not isinstance(syntax.parent[node], cst.Expr) for node in strings)
            if has_text and owners[name].section == "attributes":
                yield from _value_site(syntax, owners[name], name, returned.value, "return")
