"""Wraps the expressions of each site in calls that show their values to the recorder and hand them back."""

import ast
from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from freezelint.locations import Span
from freezelint.probes.program import File
from freezelint.records.sites import CallSite, FileScan, NameSource, NameTest, PathSite, Site

RECORDER = "__freezelint__"
Wrap = Callable[[ast.expr], ast.expr]


def call_on(target: str, method: str, *arguments: Any) -> ast.Call:
    values = [value if isinstance(value, ast.expr) else ast.Constant(value) for value in arguments]
    return ast.Call(ast.Attribute(ast.Name(target, ast.Load()), method, ast.Load()), values, [])


def plan_taps(scan: FileScan, enrol: Callable[[Site | NameSource], int]) -> list[tuple[Span, Wrap]]:
    """`enrol` gives each site and source the number by which its taps report."""
    wanted: list[tuple[Span, Wrap]] = []
    for site in scan.sites:
        if isinstance(site, PathSite):
            number = enrol(site)
            wanted += [(span, _step(number, index)) for index, span in enumerate(site.steps)]
    wanted += [(source.span, _tap("source", enrol(source))) for source in scan.sources]
    for site in scan.sites:
        if isinstance(site, NameTest):
            number = enrol(site)
            taps = {"pattern": site.pattern, "pool": site.pool, "flags": site.flags}
            taps["subject"] = site.subject if site.steps is None else None
            wanted += [(span, _tap(method, number)) for method, span in taps.items() if span]
        elif isinstance(site, CallSite):
            number = enrol(site)
            if site.assigned and site.form != "assignment":
                wanted.append((site.span, _tap("defer", number)))
            elif site.assigned:
                wanted += [(site.span, _tap("assigned", number)), (site.callee, _tap("assigned_to", number))]
            else:
                wanted.append((site.callee, _tap("callee", number)))
    return wanted


def insert_taps(
    tree: ast.Module, file: File, wanted: list[tuple[Span, Wrap]], on_values: dict[ast.AST, list[Wrap]]
) -> None:
    """`wanted` are the taps of the scanner's sites, and `on_values` those that `values/plan.py` has chosen."""
    wraps = _nodes_for(tree, file, wanted) if wanted else {}
    for node, own in on_values.items():
        wraps.setdefault(node, []).extend(own)
    if wraps:
        _Wrapper(wraps).visit(tree)
        ast.fix_missing_locations(tree)


def bind_recorder(tree: ast.Module) -> None:
    """A function that is pickled by value takes its globals along, and so finds its taps in the other process."""
    leading = takewhile(lambda node: _is_prose(node) or getattr(node, "module", "") == "__future__", tree.body)
    binding = ast.Assign([ast.Name(RECORDER, ast.Store())], ast.Name(RECORDER, ast.Load()))
    tree.body.insert(len(list(leading)), ast.fix_missing_locations(binding))


def _is_prose(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _tap(method: str, number: int) -> Wrap:
    return lambda node: call_on(RECORDER, method, number, node)


def _step(number: int, index: int) -> Wrap:
    """The program still takes the step itself, so that an error comes from its own line."""

    def wrap(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Attribute):
            node.value = call_on(RECORDER, "before_attribute", number, index, node.value, node.attr)
        elif isinstance(node, ast.Subscript):
            node.value = call_on(RECORDER, "before_item", number, index, node.value)
            node.slice = call_on(RECORDER, "item", number, index, _as_value(node.slice))
        elif isinstance(node, ast.Call) and len(node.args) == 2:
            node.args[0] = call_on(RECORDER, "before_item", number, index, node.args[0])
            node.args[1] = call_on(RECORDER, "attribute_name", number, index, node.args[1])
        return call_on(RECORDER, "after_step", number, index, node)

    return wrap


def _as_value(index: ast.expr) -> ast.expr:
    if not isinstance(index, ast.Slice):
        return index
    return call_on(RECORDER, "slice_of", *(part or None for part in (index.lower, index.upper, index.step)))


def _nodes_for(tree: ast.Module, file: File, wanted: list[tuple[Span, Wrap]]) -> dict[ast.AST, list[Wrap]]:
    lines = {line for span, _ in wanted for line in (span.line, span.line - 1)}
    exact: dict[Span, ast.expr] = {}
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.expr)
            and node.lineno in lines
            and isinstance(getattr(node, "ctx", None), ast.Load | None)
        ):
            exact.setdefault(file.span(node), node)
    wraps: dict[ast.AST, list[Wrap]] = defaultdict(list)
    for span, wrap in wanted:
        # libcst leaves a tuple's parentheses out of its span, and `ast` does not.
        around = (
            [span]
            if span in exact
            else [found for found in exact if found.contains(span) and isinstance(exact[found], ast.Tuple)]
        )
        if around:
            wraps[exact[max(around)]].append(wrap)
    return wraps


class _Wrapper(ast.NodeTransformer):
    def __init__(self, wraps: dict[ast.AST, list[Wrap]]) -> None:
        self._wraps = wraps

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        wrapped: Any = node
        for wrap in self._wraps.get(node, ()):
            wrapped = ast.copy_location(wrap(wrapped), node)
        return wrapped
