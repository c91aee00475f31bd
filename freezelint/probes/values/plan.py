"""Chooses the taps that show a file's values to `Values`."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from freezelint.probes.program import File
from freezelint.probes.taps import RECORDER, Wrap, call_on
from freezelint.probes.values.index_shapes import index_shapes
from freezelint.probes.values.intent import effects_of, listing_of, names_collected
from freezelint.probes.values.shapes import LISTINGS, NAMED, shape_of
from freezelint.records.sites import FileScan, NameTest

_COMPILERS = frozenset(("numba", "triton", "taichi", "warp", "cython"))
"""They compile a function from its bytecode, and would not know a tap."""
_HOT_FUNCTIONS = ("forward", "__getitem__", "__getattr__", "__eq__")
_ANNOTATIONS = ("annotation", "returns")


class Place(NamedTuple):
    """What a tap reports under. It is written into the code as a plain tuple."""

    path: str
    kind: str
    line: int
    offset: int
    end_line: int
    end_offset: int


def place_of(file: File, kind: str, node: ast.expr) -> Place:
    return Place(file.source.path, kind, node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0)


def node_at(file: File, place: Place) -> ast.expr:
    on_line = (node for node in file.nodes if isinstance(node, ast.expr) and node.lineno == place.line)
    return next(node for node in on_line if place_of(file, place.kind, node) == place)


def handles_parts(file: File) -> bool:
    """Whether the file goes through the parts of a model, or sets flags."""
    words = (*(f".{method}(" for method in LISTINGS), "requires_grad")
    return any(word in file.source.text for word in words)


def plan_value_taps(tree: ast.Module, file: File, scan: FileScan) -> dict[ast.AST, list[Wrap]]:
    wraps: dict[ast.AST, list[Wrap]] = defaultdict(list)
    if not _COMPILERS.isdisjoint(file.words):
        return wraps
    scanned = {site.span for site in scan.sites if isinstance(site, NameTest)}
    lists_names = not file.words.isdisjoint(NAMED)
    may_choose_layers = any(word in file.source.text for word in ("requires_grad", "parameters", "freeze"))
    for node in _nodes_run(tree):
        shape = shape_of(node)
        if shape and not (scanned and file.span(shape.node) in scanned):
            place = place_of(file, shape.kind, shape.node)
            if shape.first:
                wraps[shape.first].append(_tap("first_value", place))
            # A listing's own tap goes inside that of an expression which it is an operand of.
            wraps[shape.second].insert(0, _tap("second_value", place))
        if lists_names and (listing := listing_of(node)):
            for effect in effects_of(node):
                wraps[effect.operand].append(_tap("selected", place_of(file, listing.func.attr, listing), effect.name))
            for name in names_collected(node):
                wraps[name].append(_tap("collected", place_of(file, listing.func.attr, listing)))
        if isinstance(node, ast.For) and may_choose_layers:
            _plan_index_taps(file, node, wraps)
    return wraps


def _plan_index_taps(file: File, loop: ast.For, wraps: dict[ast.AST, list[Wrap]]) -> None:
    shapes = list(index_shapes(loop))
    if shapes:
        wraps[loop.iter].append(_tap("numbered_loop", place_of(file, "loop", loop.iter)))
    for shape in shapes:
        place = place_of(file, f"index {loop.lineno}", shape.test)
        wraps[shape.test].append(_tap("index_outcome", place))
        for position, operand in enumerate(shape.operands):
            wraps[operand].append(_tap("index_operand", place, position))


def _tap(method: str, place: Place, *details: str | int) -> Wrap:
    return lambda node: call_on(RECORDER, method, tuple(place), *details, node)


def _nodes_run(tree: ast.Module) -> Iterator[ast.AST]:
    """Outer ones first, and without annotations, f-strings and the functions that every batch passes."""
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.FunctionDef) and node.name in _HOT_FUNCTIONS):
            continue
        yield node
        for field, value in node.__dict__.items():
            if field not in _ANNOTATIONS:
                children = value if type(value) is list else (value,)
                nodes += [child for child in children if isinstance(child, ast.AST) and child._fields]
