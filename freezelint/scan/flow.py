"""Follows a model's names through a file: which expressions hold a name, or a collection of them."""

import re
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import libcst as cst

from freezelint.scan.syntax import (
    COMPREHENSIONS,
    NOT_CONSTANT,
    Node,
    Syntax,
    arguments_by_parameter,
    constant,
    dotted,
    is_empty,
    last_name,
    loops_of,
    parameters_of,
    targets_of,
)
from freezelint.scan.training import looks_like_a_model
from freezelint.scan.triggers import NAME_HELPER, NAME_METHODS, NAME_PARAMETER

Steps = tuple[tuple[Any, ...], ...]
_STRING_METHODS = frozenset(
    "lower upper casefold strip lstrip rstrip split rsplit partition rpartition "
    "replace removeprefix removesuffix".split()
)
_SAME_ITEMS = frozenset("list tuple sorted reversed iter set frozenset tqdm deepcopy copy islice".split())
_TABLES = frozenset(("dict", "OrderedDict"))
_NO_MODEL = r"(?i)(optim(?!ize$)|sched|scaler|loader|sampler)[^.]*$|\boptim\.(?!swa)|^opt$"
_EXPRESSIONS = {cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.Lambda, cst.NamedExpr, *COMPREHENSIONS}
_STATEMENTS = {cst.FunctionDef, cst.For, cst.If, cst.While, cst.Try, cst.Match, cst.Return, cst.Yield}
_STATEMENTS |= {cst.Assign, cst.AnnAssign, cst.AugAssign}
_COMBINATIONS = {cst.Tuple, cst.IfExp, cst.BinaryOperation, cst.FormattedString}
_HANDED_OVER = re.compile(r"named_param(eter)?s")


@dataclass(frozen=True)
class Flow:
    shape: str
    """name; pair for (name, value); indexed for a tuple around an item; many for an iterable; table for a dict."""
    sources: frozenset[Node]
    """The callees that offered the names, or a parameter through which another file hands them over."""
    steps: Steps | None = ()
    item: "Flow | None" = None
    position: int = 1
    """Where an indexed tuple holds its item."""

    def element(self) -> "Flow | None":
        """What iterating over it gives."""
        if self.shape == "table":
            return Flow("name", self.sources, self.steps)
        if self.shape == "name":
            return Flow("name", self.sources, None)
        return self.item if self.shape == "many" else None

    def blurred(self) -> "Flow":
        """The same, when only a run can tell what has become of the names."""
        return replace(self, steps=None, item=self.item and self.item.blurred())

    def then(self, *step: Any) -> "Flow":
        known = self.steps is not None and NOT_CONSTANT not in step
        return replace(self, steps=(*(self.steps or ()), step) if known else None)


Scope = dict[str, Flow]


def many(item: Flow | None) -> Flow | None:
    return Flow("many", item.sources, item=item) if item else None


def merge(left: Flow | None, right: Flow | None) -> Flow | None:
    if left is None or right is None or left.shape != right.shape:
        return left or right
    steps = left.steps if left.steps == right.steps else None
    return Flow(left.shape, left.sources | right.sources, steps, merge(left.item, right.item), left.position)


class NameFlow:
    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.of: dict[Node, Flow] = {}
        self._deferred: list[cst.FunctionDef] = []
        self._shared: dict[Node | str, Flow] = {}
        """What reaches a parameter, what a function returns and what `self.x` holds: known across functions."""
        # It ends, since a merge only adds sources and blurs steps.
        while _may_offer_names(syntax):
            before = dict(self._shared)
            self.of.clear()
            self._body(syntax.module, {})
            if self._shared == before:
                break

    def _body(self, owner: Node, scope: Scope) -> None:
        """Inner functions come last, since they see the variables as they finally are."""
        outer_deferred, self._deferred = self._deferred, []
        self._children(owner.body if isinstance(owner, cst.FunctionDef) else owner, scope)
        functions: list[cst.FunctionDef] = self._deferred
        self._deferred = outer_deferred
        for function in functions:
            inner = dict(scope)
            for parameter in parameters_of(function):
                self._bind(parameter.name, self._shared.get(parameter) or _handed_over(function, parameter), inner)
            self._body(function, inner)

    def _share(self, key: Node | str, flow: Flow | None) -> None:
        if merged := merge(self._shared.get(key), flow):
            self._shared[key] = merged

    def _children(self, node: Node, scope: Scope) -> None:
        for child in self.syntax.children.get(node, ()):
            self._visit(child, scope)

    def _visit(self, node: Node, scope: Scope) -> Flow | None:
        # `isinstance` is slow on libcst's abstract classes, so the kinds are told apart by their type first.
        if type(node) in _EXPRESSIONS:
            flow = self._evaluate(node, scope)
        elif type(node) in _STATEMENTS and self._executed(node, scope):
            flow = None
        else:
            self._children(node, scope)
            flow = self._combined(node) if type(node) in _COMBINATIONS else None
        if flow:
            self.of[node] = flow
        return flow

    def _executed(self, node: Node, scope: Scope) -> bool:
        """Carries out a statement that binds names or branches. False for any other node."""
        match node:
            case cst.FunctionDef():
                self._deferred.append(node)
            case cst.For():
                self._loop(node, scope)
                for block in filter(None, (node.body, node.orelse)):
                    self._visit(block, scope)
            case cst.If():
                self._branches(node, scope)
            case cst.While() | cst.Try() | cst.Match():
                # Their parts may run in part, several times or not at all.
                before = dict(scope)
                self._children(node, scope)
                scope.update({name: now.blurred() for name, now in scope.items() if before.get(name, now) != now})
            case cst.Assign() | cst.AnnAssign() | cst.AugAssign():
                self._assign(node, scope)
            case cst.Return() | cst.Yield() if node.value:
                value = self._visit(node.value, scope)
                if function := self.syntax.function_of(node):
                    self._share(function, many(value) if isinstance(node, cst.Yield) else value)
            case _:
                return False
        return True

    def _assign(self, node: cst.Assign | cst.AnnAssign | cst.AugAssign, scope: Scope) -> None:
        if isinstance(node, cst.AugAssign):
            self._children(node, scope)
            if changed := merge(self.of.get(node.target), self.of.get(node.value)):
                self._bind(node.target, changed.blurred(), scope)
        elif node.value:
            value = self._visit(node.value, scope)
            for target in targets_of(node):
                self._bind(target, value, scope)

    def _evaluate(self, node: Node, scope: Scope) -> Flow | None:
        match node:
            case cst.Name():
                return scope.get(node.value)
            case cst.Attribute():
                self._visit(node.value, scope)
                name = dotted(node) or ""
                return scope.get(name) or self._shared.get(name)
            case cst.Call():
                return self._call(node, scope)
            case cst.Subscript():
                return self._subscript(node, scope)
            case cst.Lambda():
                return self._lambda(node, [], scope)
            case cst.NamedExpr():
                value = self._visit(node.value, scope)
                self._bind(node.target, value, scope)
                return value
        return self._comprehension(node, dict(scope))

    def _combined(self, node: Node) -> Flow | None:
        """An expression that is made of others, which have been visited."""
        match node:
            case cst.Tuple(elements=[first, _]) if (name := self.of.get(first.value)) and name.shape == "name":
                return replace(name, shape="pair")
            case cst.IfExp():
                return merge(self.of.get(node.body), self.of.get(node.orelse))
            case cst.BinaryOperation(operator=cst.Add() | cst.Modulo()):
                flow = merge(self.of.get(node.left), self.of.get(node.right))
                if flow and flow.shape in ("name", "pair"):
                    return Flow("name", flow.sources, None)
                return flow and flow.blurred()
            case cst.BinaryOperation(operator=cst.BitOr() | cst.BitAnd() | cst.Subtract()):
                left, right = self.of.get(node.left), self.of.get(node.right)
                # A written list that is joined to names still holds patterns.
                if left and right and left.shape == right.shape == "many" and (flow := merge(left, right)):
                    return flow.blurred()
            case cst.FormattedString():
                parts = [
                    self.of.get(part.expression)
                    for part in node.parts
                    if isinstance(part, cst.FormattedStringExpression)
                ]
                sources = frozenset(
                    source for part in parts if part and part.shape == "name" for source in part.sources
                )
                return Flow("name", sources, None) if sources else None
        return None

    def _branches(self, node: cst.If, scope: Scope) -> None:
        self._visit(node.test, scope)
        before, taken = dict(scope), dict(scope)
        self._visit(node.body, taken)
        if node.orelse:
            self._visit(node.orelse, scope)
        rebound = [name for name in before if (name in taken) != (name in scope)]
        for name, flow in taken.items():
            scope[name] = merge(flow, scope.get(name)) or flow
        for name in rebound:
            scope[name] = scope[name].blurred()

    def _loop(self, loop: cst.For | cst.CompFor, scope: Scope) -> None:
        iterable = self._visit(loop.iter, scope)
        self._bind(loop.target, iterable.element() if iterable else None, scope)

    def _bind(self, target: Node, flow: Flow | None, scope: Scope) -> None:
        if isinstance(target, cst.Tuple | cst.List):
            for position, element in enumerate(target.elements):
                exact = not any(isinstance(other, cst.StarredElement) for other in target.elements[: position + 1])
                self._bind(element.value, _part(flow, position if exact else NOT_CONSTANT), scope)
        elif name := dotted(target):
            if flow:
                scope[name] = flow
            else:
                scope.pop(name, None)
            if name.startswith("self.") and flow and flow.shape != "name":
                self._share(name, flow)
        else:
            self._children(target, scope)
            if isinstance(target, cst.Subscript) and isinstance(index := target.slice[0].slice, cst.Index):
                key = self.of.get(index.value)
                if key is None or key.steps != ():
                    self._add_foreign(target.value, scope)
                elif key.shape == "name" and (held := dotted(target.value)) and self._starts_empty(target.value):
                    is_state = any(last_name(source) == "state_dict" for source in key.sources)
                    scope.update({} if is_state else {held: Flow("table", key.sources, None)})

    def _starts_empty(self, holder: Node) -> bool:
        bindings = self.syntax.bindings(holder) if isinstance(holder, cst.Name) else []
        values = [getattr(binding, "value", None) for binding in bindings]
        return bool(values) and all(map(is_empty, values))

    def _add_foreign(self, holder: Node, scope: Scope) -> None:
        """A collection of names gains entries that the model did not offer."""
        if (name := dotted(holder)) and name in scope:
            scope[name] = scope[name].blurred()

    def _comprehension(self, node: Any, scope: Scope) -> Flow | None:
        for loop in loops_of(node):
            self._loop(loop, scope)
            for condition in getattr(loop, "ifs", ()):
                self._visit(condition.test, scope)
        if not isinstance(node, cst.DictComp):
            return many(self._visit(node.elt, scope))
        key = self._visit(node.key, scope)
        self._visit(node.value, scope)
        return replace(key, shape="table") if key and key.shape == "name" else None

    def _lambda(self, node: cst.Lambda, arguments: list[Flow | None], scope: Scope) -> Flow | None:
        inner = dict(scope)
        for position, parameter in enumerate(parameters_of(node)):
            given = arguments[position] if position < len(arguments) else self._shared.get(parameter)
            self._bind(parameter.name, given, inner)
        result = self._visit(node.body, inner)
        return result if arguments else None

    def _subscript(self, node: cst.Subscript, scope: Scope) -> Flow | None:
        self._children(node, scope)
        flow, index = self.of.get(node.value), node.slice[0].slice
        if flow is None or flow.shape == "table":
            return None
        if isinstance(index, cst.Index):
            return flow.item if flow.shape == "many" else _part(flow, constant(index.value))
        assert isinstance(index, cst.Slice)
        if flow.shape == "name":
            return flow.then("slice", constant(index.lower), constant(index.upper), constant(index.step))
        return flow

    def _call(self, node: cst.Call, scope: Scope) -> Flow | None:
        name = last_name(node.func)
        self._visit(node.func, scope)
        if name in ("filter", "filterfalse", "map") and len(node.args) == 2:
            return self._filter_or_map(node, scope)
        arguments = [self._visit(argument.value, scope) for argument in node.args]
        if isinstance(node.func, cst.Attribute) and (result := self._method(node, node.func, arguments, scope)):
            return result
        first = arguments[0] if arguments else None
        if first and name in _SAME_ITEMS:
            return first if first.shape != "table" or "copy" in name else many(first.element())
        if first and name in _TABLES:
            item = first.element()
            return first if first.shape == "table" else Flow("table", item.sources, item.steps) if item else None
        if name in ("enumerate", "zip") and (indexed := _indexed([None, first] if name == "enumerate" else arguments)):
            return indexed
        if name == "chain":
            result = reduce(merge, arguments, None)
            return result and result.blurred()
        if name == "str" or self.syntax.qualified(node.func) == "re.sub":
            return next((Flow("name", flow.sources, None) for flow in arguments if flow and flow.shape == "name"), None)
        return self._own_function(node)

    def _method(self, node: cst.Call, func: cst.Attribute, arguments: list[Flow | None], scope: Scope) -> Flow | None:
        method, receiver = func.attr.value, self.of.get(func.value)
        if method == "state_dict":
            return Flow("table", frozenset([func])) if self._may_be_model(func.value) else None
        if method in NAME_METHODS:
            return many(Flow("pair", frozenset([func])))
        first = arguments[0] if arguments else None
        if method in ("append", "add") and first and first.shape in ("name", "pair") and (held := dotted(func.value)):
            scope[held] = merge(scope.get(held), many(first)) or first
        elif method in ("append", "add", "extend", "insert", "update", "setdefault"):
            self._add_foreign(func.value, scope)
        if method in ("join", "format") and first and first.shape == "name":
            return first.then("join", constant(func.value) if method == "join" else NOT_CONSTANT)
        if receiver and receiver.shape == "name" and method in _STRING_METHODS:
            values = (NOT_CONSTANT if given.keyword or given.star else constant(given.value) for given in node.args)
            return receiver.then(method, *values)
        if receiver and receiver.shape == "table" and method in ("items", "keys"):
            return many(Flow("pair" if method == "items" else "name", receiver.sources, receiver.steps))
        return receiver if method == "copy" else None

    def _may_be_model(self, receiver: Node) -> bool:
        """Optimizers and the like have a state dict too. `self` and `super()` go by the bases of their class."""
        if last_name(receiver.func if isinstance(receiver, cst.Call) else receiver) not in ("self", "super"):
            if not self.syntax.comes_from(receiver, _NO_MODEL):
                return True
            is_variable = isinstance(receiver, cst.Name)
            return is_variable and looks_like_a_model(self.syntax.whole, self.syntax.in_whole(receiver))
        classes = [outer for outer in self.syntax.ancestors(receiver) if isinstance(outer, cst.ClassDef)]
        bases = [last_name(base.value) for outer in classes[:1] for base in outer.bases]
        return not any(base.endswith(("Optimizer", "Scheduler")) for base in bases)

    def _filter_or_map(self, node: cst.Call, scope: Scope) -> Flow | None:
        function, iterable = node.args[0].value, self._visit(node.args[1].value, scope)
        item = iterable.element() if iterable else None
        result = None
        if isinstance(function, cst.Lambda):
            result = self._lambda(function, [item], scope)
        else:
            self._visit(function, scope)
        for callee in self.syntax.functions_named(function):
            for parameter in [param for param in parameters_of(callee) if param.name.value != "self"][:1]:
                self._share(parameter, item)
        return many(result if last_name(node.func) == "map" else item)

    def _own_function(self, node: cst.Call) -> Flow | None:
        result = None
        for function in self.syntax.callees(node):
            for parameter, argument in arguments_by_parameter(node, function):
                self._share(parameter, self.of.get(argument))
            result = merge(result, self._shared.get(function))
        if isinstance(node.func, cst.Name) and any(argument.value in self.of for argument in node.args):
            for binding in self.syntax.bindings(node.func):
                if isinstance(held := getattr(binding, "value", None), cst.Lambda):
                    for parameter, given in zip(parameters_of(held), node.args, strict=False):
                        self._share(parameter, self.of.get(given.value))
        return result


def _may_offer_names(syntax: Syntax) -> bool:
    functions = syntax.all(cst.FunctionDef)
    return any(last_name(call.func) in NAME_METHODS for call in syntax.all(cst.Call)) or any(
        _handed_over(function, parameter) for function in functions for parameter in parameters_of(function)
    )


def _handed_over(function: cst.FunctionDef, parameter: cst.Param) -> Flow | None:
    """What another file may pass in, to judge by the spelling. The probe sees whether it did."""
    if _HANDED_OVER.fullmatch(parameter.name.value):
        return many(Flow("pair", frozenset([parameter])))
    first = next((found for found in parameters_of(function) if found.name.value != "self"), None)
    takes_name = re.fullmatch(NAME_HELPER, function.name.value) and re.fullmatch(NAME_PARAMETER, parameter.name.value)
    return Flow("name", frozenset([parameter.name])) if takes_name and parameter is first else None


def _indexed(iterables: list[Flow | None]) -> Flow | None:
    """What `zip` gives."""
    for position, iterable in enumerate(iterables):
        if iterable and (item := iterable.element()):
            return many(Flow("indexed", item.sources, item=item, position=position))
    return None


def _part(flow: Flow | None, position: Any) -> Flow | None:
    """What indexing or unpacking gives."""
    if flow is None:
        return None
    if flow.shape == "name":
        return flow.then("index", position)
    if flow.shape == "pair":
        return replace(flow, shape="name") if position == 0 else None
    return flow.item if flow.shape == "indexed" and position == flow.position else None
