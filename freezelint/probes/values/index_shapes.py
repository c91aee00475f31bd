"""Finds the tests on a layer's number, such as `i >= 6`, that decide what a loop freezes or collects."""

import ast
from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from freezelint.probes.program import called_name
from freezelint.probes.values.intent import filled_with, flag_effect, only_reports, variables_in


class IndexShape(NamedTuple):
    test: ast.Compare
    position: int
    """Of the operand that holds the number."""
    is_counted: bool
    """The loop counts its turns, and does not read the number from a name."""
    is_only_way: bool

    @property
    def operands(self) -> list[ast.expr]:
        return [self.test.left, *self.test.comparators]


def index_shapes(loop: ast.For) -> Iterator[IndexShape]:
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    if not any(isinstance(node, ast.Compare) for node in nodes):
        return
    own = _computed_from(variables_in(loop.target), nodes)
    acts = {node for node in nodes if _acts_on_a_part(node) and own & variables_in(node)}
    if not acts or any(getattr(node, "attr", "") == "backward" for node in nodes):
        return
    acts |= {node for node in nodes if isinstance(node, ast.Continue | ast.Break)}
    counters = _computed_from(_counters_of(loop, nodes), nodes, only_sums=True)
    parsed = {name for node in nodes if _assigns_a_number(node) for name in variables_in(*node.targets)}
    for decision, is_only_way in _decisions(nodes, acts):
        for test in (node for node in ast.walk(decision) if isinstance(node, ast.Compare)):
            operands = [test.left, *test.comparators]
            varying = [each for each in operands if variables_in(each) & (own | counters)]
            if len(varying) != 1 or any(isinstance(operator, ast.Is | ast.IsNot) for operator in test.ops):
                continue
            if _is_sum_of(varying[0], counters):
                yield IndexShape(test, operands.index(varying[0]), True, is_only_way and test is decision)
            elif _is_sum_of(varying[0], parsed) or _is_number_of_text(varying[0]):
                yield IndexShape(test, operands.index(varying[0]), False, is_only_way and test is decision)


def indexed_lists(loop: ast.For) -> list[ast.expr]:
    """`layers`, where a loop over a range takes `layers[i]`."""
    items = (node for node in ast.walk(loop) if isinstance(node, ast.Subscript))
    return [node.value for node in items if getattr(node.slice, "id", None) == getattr(loop.target, "id", "")]


def _acts_on_a_part(node: ast.AST) -> bool:
    value = filled_with(node)
    collects = value is not None and any(getattr(each, "attr", "") == "parameters" for each in ast.walk(value))
    return collects or flag_effect(node) is not None


def _decisions(nodes: list[ast.AST], acts: set[ast.AST]) -> Iterator[tuple[ast.AST, bool]]:
    """The expressions that have a say in what the loop does, and whether it does nothing when one is false."""
    deciding = [node for node in nodes if node in acts]
    for node in nodes:
        if isinstance(node, ast.If) and not only_reports(node) and not acts.isdisjoint(ast.walk(node)):
            deciding.append(node.test)
            skips = any(isinstance(each, ast.Continue | ast.Break) for each in node.body)
            yield node.test, not node.orelse and not skips
        elif node in acts and (effect := flag_effect(node)):
            yield effect.operand, False
    read = variables_in(*deciding)
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name) and node.targets[0].id in read:
            yield node.value, False


def _counters_of(loop: ast.For, nodes: list[ast.AST]) -> set[str]:
    steps = (node for node in nodes if isinstance(node, ast.AugAssign) and getattr(node.value, "value", 0) == 1)
    counters = {step.target.id for step in steps if isinstance(step.target, ast.Name)}
    match loop.target, called_name(loop.iter) if isinstance(loop.iter, ast.Call) else "":
        case (ast.Tuple(elts=[ast.Name(id=counter), _]), "enumerate") | (ast.Name(id=counter), "range"):
            counters.add(counter)
    return counters


def _computed_from(variables: set[str], nodes: list[ast.AST], only_sums: bool = False) -> set[str]:
    for node in sorted((node for node in nodes if isinstance(node, ast.Assign | ast.For)), key=lambda at: at.lineno):
        value, target = (node.iter, node.target) if isinstance(node, ast.For) else (node.value, node.targets[0])
        follows = _is_sum_of(value, variables) if only_sums else variables & variables_in(value)
        if follows and isinstance(target, ast.Name | ast.Tuple):
            variables = variables | variables_in(target)
    return variables


def _is_sum_of(node: ast.AST, variables: set[str]) -> bool:
    """`i`, `i + 1` or `depth - i`, but not `i % 2`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _is_sum_of(node.left, variables) or _is_sum_of(node.right, variables)
    return isinstance(node, ast.Name) and node.id in variables


def _is_number_of_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called_name(node) == "int"


def _assigns_a_number(node: ast.AST) -> TypeGuard[ast.Assign]:
    return isinstance(node, ast.Assign) and _is_number_of_text(node.value)
