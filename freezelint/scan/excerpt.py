"""Picks the statements that a file's sites can depend on, so that libcst parses little.

A statement is kept if it has a trigger, if a model's names can flow into it, or if it binds what a kept one uses.
"""

import ast
import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator

from freezelint.files.source import Source
from freezelint.files.syntax_tree import children_of, name_of
from freezelint.scan.triggers import KEPT_ITERATOR, NAME_METHODS, NAME_TRIGGER, Triggers, is_found
from freezelint.scan.units import FILLING, Step, Unit, Units, indexed

_OFFERS = re.compile(NAME_TRIGGER)
_KEEPS_ITERATOR = re.compile(KEPT_ITERATOR)
_GIVES_NO_NAME = re.compile(
    r"(?:get|has|set)attr|get_\w+|isinstance|len|int|any|all|sum|(?:starts|ends)with|(?!Ordered)[A-Z]\w*"
)
_HANDS_ON_NOTHING = (ast.Name, ast.Attribute, ast.Constant)
_MOST_HOPS = 3
"""From a test to the literal of its pattern, as in `Syntax.written`."""


def excerpt(source: Source, module: ast.Module, triggers: Triggers) -> tuple[str, list[int]]:
    """The text, and the source's number for each of its lines."""
    units = Units(module, source)
    kept = _Slice(units, triggers.expressions_in(source.text)).kept()
    numbered: list[tuple[int, str]] = []
    for unit in filter(kept.__contains__, units.all):
        numbered += [(number, source.line(number)) for number in range(unit.first, unit.last + 1)]
        if numbered and numbered[-1][1].endswith("\\") and not source.line(unit.last + 1).strip():
            # The backslash joins a blank line, which is not kept.
            numbered[-1] = (unit.last, numbered[-1][1][:-1])
        if unit.body and kept.isdisjoint(unit.body):
            first = unit.body[0].first
            numbered.append((first, re.sub(r"\S.*", "pass", source.line(first))))
    units.release()
    numbers = [number for number, _ in numbered]
    # libcst ends a block on the line after it.
    return "".join(line + "\n" for _, line in numbered), [*numbers, max(numbers, default=0) + 1]


class _Slice:
    def __init__(self, units: Units, expressions: list[tuple[str, str]]) -> None:
        self._units, self._expressions = units, expressions
        self._functions: dict[str, list[Unit]] = defaultdict(list)
        for unit in units.all:
            if unit.is_function:
                self._functions[unit.name].append(unit)
        self._holders: dict[Unit | None, set[str]] = defaultdict(set)
        """The variables of each function that may hold names. Under None: globals, attributes and functions."""
        self._pending: OrderedDict[Step, None] = OrderedDict()
        """Each step once, oldest first: by its turn, more of its variables are known to hold names."""
        self._kept: set[Unit] = set()

    def kept(self) -> set[Unit]:
        candidates = {unit for word, _ in self._expressions for unit in self._units.holding(word)}
        units = [unit for unit in sorted(candidates, key=lambda unit: unit.first) if self._is_triggered(unit.text)]
        triggered = [step for unit in units for step in unit.steps if self._is_triggered(step.text)]
        self._kept.update(units)
        for header in (unit for unit in units if unit.is_function):
            if _OFFERS.search(header.text):
                self._hold(set(header.parameters), header)
            elif header.name.startswith("no_"):
                # A method such as `no_weight_decay` is one site.
                triggered += [step for unit in header.body for step in unit.steps]
        for step in (step for step in triggered if _KEEPS_ITERATOR.search(step.text)):
            self._kept.update(each.unit for each in self._mentioning(step.binds, step.unit.function))
        self._pending.update((step, None) for step in triggered if _OFFERS.search(step.text))
        naming = self._follow_names()
        # What an attribute was given tells a module from a tensor.
        flags = (part for step in triggered for part in step.parts if getattr(part, "attr", "").startswith("req"))
        owners = {getattr(indexed(part.value), "attr", "") for part in flags if isinstance(part, ast.Attribute)} - {""}
        triggered += [step for step in self._mentioning(owners, None) if step.stores(owners)]
        # `args.frozen[-1]` may be an entry of a list that is written here.
        lists = {
            getattr(part.value, "attr", "") for step in naming for part in step.parts if type(part) is ast.Subscript
        }
        self._kept.update(step.unit for step in self._mentioning(lists - {""}, None) if step.stores(lists - {""}))
        self._keep_bindings([step for step in triggered if step not in naming], hops=len(self._units.all))
        self._keep_bindings(naming, _MOST_HOPS)
        for unit in list(self._kept):
            while unit.owner:
                self._kept.add(unit := unit.owner)
        return self._kept

    def _is_triggered(self, text: str) -> bool:
        return any(word in text and is_found(expression, text) for word, expression in self._expressions)

    def _follow_names(self) -> set[Step]:
        reached = set()
        while self._pending:
            step, _ = self._pending.popitem(last=False)
            reached.add(step)
            function = step.unit.function
            for part in (part for part in step.parts if type(part) not in _HANDS_ON_NOTHING):
                for target in self._targets_of_names(part, function):
                    target = indexed(target)
                    self._hold({getattr(target, "id", "")}, function)
                    if isinstance(target, ast.Attribute):
                        # Only an attribute of `self` is followed into other functions.
                        is_shared = name_of(_root(target)) == "self"
                        self._hold(
                            {target.attr if is_shared else name_of(_root(target))}, None if is_shared else function
                        )
                if (
                    isinstance(part, ast.Return | ast.Yield | ast.YieldFrom)
                    and function
                    and self._carries(part, function)
                ):
                    self._hold({function.name}, None)
                if isinstance(part, ast.Call) and any(
                    self._carries(each, function) for each in (*part.args, *part.keywords)
                ):
                    self._enter(part, step)
        return reached

    def _targets_of_names(self, node: ast.AST, function: Unit | None) -> Iterator[ast.AST]:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in FILLING:
            yield from [node.func.value] if any(self._carries(each, function) for each in node.args) else ()
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and self._carries(node.slice, function):
            yield from [node.value] if isinstance(node.value, ast.Name) else ()
        source = getattr(node, "iter", None) or getattr(node, "value", None)
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        if isinstance(source, ast.AST) and targets[0] and self._carries(source, function):
            is_pair = isinstance(source, ast.Call) and getattr(source.func, "attr", "") in (*NAME_METHODS, "items")
            for target in targets:
                inner = (
                    target.elts[:1] if is_pair and isinstance(target, ast.Tuple) and hasattr(node, "iter") else [target]
                )
                yield from (
                    part
                    for each in inner
                    for part in ast.walk(each)
                    if isinstance(getattr(part, "ctx", None), ast.Store)
                )

    def _enter(self, call: ast.Call, step: Step) -> None:
        """Names go into the function that is called, and into any that is handed along."""
        function = step.unit.function
        named = set(map(name_of, (call.func, *call.args)))
        for callee in (each for name in named - {"__init__", "forward"} for each in self._functions.get(name, ())):
            given = [*zip(callee.parameters, call.args, strict=False), *((each.arg, each) for each in call.keywords)]
            is_plain = callee.name == name_of(call.func) and len(call.args) <= len(callee.parameters)
            is_plain &= "*" not in callee.text and not any(isinstance(each, ast.Starred) for each in call.args)
            carrying = {name or "" for name, value in given if self._carries(value, function)}
            self._hold(carrying if is_plain and "" not in carrying else set(callee.parameters), callee)
        # Inner functions and lambdas are part of their function's own statements.
        for inner in [step, *self._mentioning(named, function, binding=True)]:
            self._hold({part.arg for part in inner.parts if isinstance(part, ast.arg)}, function)

    def _carries(self, node: ast.AST, function: Unit | None) -> bool:
        """Whether an expression may give a name or a collection of them."""
        if isinstance(node, ast.Name):
            return node.id in self._holders[function] or node.id in self._holders[None]
        if isinstance(node, ast.Attribute) and (node.attr in NAME_METHODS or node.attr in self._holders[None]):
            return True
        if isinstance(node, ast.Subscript):
            return self._carries(node.value, function)
        called = name_of(node.func) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Compare) or (_GIVES_NO_NAME.fullmatch(called) and called not in self._holders[None]):
            return False
        return any(self._carries(child, function) for child in children_of(node))

    def _hold(self, names: set[str], function: Unit | None) -> None:
        if new := names - self._holders[function] - {""}:
            self._holders[function] |= new
            self._pending.update(dict.fromkeys(self._mentioning(new, function)))

    def _mentioning(self, names: set[str], function: Unit | None, binding: bool = False) -> list[Step]:
        """The steps of a function, or of the whole file, that use these names, or with `binding` that bind them."""
        units = [unit for unit in function.body if not names.isdisjoint(unit.words)] if function else []
        if binding:
            units += self._units.mentioning_outside_functions(names)
            return [step for unit in units for step in unit.steps if not names.isdisjoint(step.binds)]
        if function:
            return [step for unit in units for step in unit.steps if not names.isdisjoint(step.uses)]
        steps = (step for unit in self._units.mentioning(names) for step in unit.steps)
        return [step for step in steps if not names.isdisjoint(step.uses) or not names.isdisjoint(step.attributes)]

    def _keep_bindings(self, steps: Iterable[Step], hops: int) -> None:
        seen = frontier = set(steps)
        for hop in range(hops + 1):
            self._kept.update(step.unit for step in frontier)
            wanted: dict[Unit | None, set[str]] = defaultdict(set)
            for step in frontier if hop < hops else ():
                wanted[step.unit.function] |= step.uses
                named = step.uses | step.attributes
                self._kept.update(header for name in named for header in self._functions.get(name, ()))
            found = set()
            for function, names in wanted.items():
                found.update(self._mentioning(names, function, binding=True))
                if function and not names.isdisjoint(function.parameters) and (hop == 0 or hops > _MOST_HOPS):
                    found.update(self._mentioning({function.name} - {"__init__", "forward"}, None))
            if not (frontier := found - seen):
                return
            seen = seen | frontier


def _root(node: ast.AST) -> ast.AST:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node
