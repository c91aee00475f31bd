"""Finds a parameter iterator that is used after it is exhausted (FZ105)."""

import re
from collections.abc import Iterator

import libcst as cst

from freezelint.scan.syntax import COMPREHENSIONS, Node, Syntax, last_name, targets_of
from freezelint.sites import Flaw

_ITERATORS = re.compile(r"(named_)?(parameters|modules|children|buffers)")
_DRAINS = re.compile(
    r"list|tuple|dict|set|sorted|sum|clip_grad_\w+|Adam\w*|SGD|RMSprop|Adagrad|Adadelta|Adafactor|LBFGS|[NR]Adam|Lion"
)


def exhausted_iterators(syntax: Syntax) -> Iterator[Flaw]:
    for assign in syntax.all(cst.Assign):
        target = targets_of(assign)[0]
        if not isinstance(target, cst.Name) or not _is_iterator(syntax, assign.value):
            continue
        function = syntax.function_of(assign)
        same = [
            node
            for node in syntax.all(cst.Name)
            if node.value == target.value and node is not target and syntax.function_of(node) is function
        ]
        uses = [node for node in same if _drains(syntax, node) and syntax.bindings(node) == [assign]]
        for position, use in enumerate(uses):
            earlier = next((other for other in uses[:position] if _surely_precedes(syntax, other, use)), None)
            if earlier or _repeats(syntax, use, assign):
                when = (
                    f"line {syntax.source.cell_and_line(syntax.span(earlier).line)[1]} has used it up"
                    if earlier
                    else "the first turn of the loop uses it up"
                )
                flaw = Flaw(
                    "FZ105",
                    syntax.span(use),
                    f"the iterator {target.value} is empty here: {when}",
                    [f"write list({syntax.text(assign.value)})"],
                )
                flaw.replacement, flaw.replaced = f"list({syntax.text(assign.value)})", syntax.span(assign.value)
                yield flaw
                break


def _is_iterator(syntax: Syntax, node: Node) -> bool:
    if isinstance(node, cst.GeneratorExp):
        return _is_iterator(syntax, node.for_in.iter)
    if not isinstance(node, cst.Call):
        return False
    name = last_name(node.func)
    if name in ("filter", "chain", "map"):
        return any(_is_iterator(syntax, argument.value) for argument in node.args)
    # A class of this file may define `parameters` to give a list.
    return isinstance(node.func, cst.Attribute) and bool(_ITERATORS.fullmatch(name)) and name not in syntax.functions


def _drains(syntax: Syntax, use: Node) -> bool:
    outer = syntax.parent[use]
    if isinstance(outer, cst.For) and outer.iter is use:
        return not any(isinstance(node, cst.Break | cst.Return) for node in syntax.descendants(outer.body))
    if isinstance(outer, cst.CompFor) and outer.iter is use:
        comprehension = next(node for node in syntax.ancestors(outer) if isinstance(node, COMPREHENSIONS))
        return not isinstance(comprehension, cst.GeneratorExp) or _drains(syntax, comprehension)
    call = syntax.parent.get(outer)
    return isinstance(outer, cst.Arg) and isinstance(call, cst.Call) and bool(_DRAINS.fullmatch(last_name(call.func)))


def _surely_precedes(syntax: Syntax, first: Node, second: Node) -> bool:
    """Whenever the second is reached: no branch around the first leaves the second out."""
    around_second = set(syntax.ancestors(second))
    branches = (cst.If, cst.Else, cst.Try, cst.ExceptHandler, cst.MatchCase)
    for outer in syntax.ancestors(first):
        if isinstance(outer, cst.IfExp | cst.Lambda):
            return False
        if isinstance(syntax.parent.get(outer), branches) and outer not in around_second:
            return False
    return True


def _repeats(syntax: Syntax, use: Node, assign: Node) -> bool:
    """In a loop that the assignment is outside of, and behind no test that may pass just once."""
    around_assign = set(syntax.ancestors(assign))
    for outer in syntax.ancestors(use):
        if outer in around_assign or (isinstance(outer, cst.If) and "==" in syntax.text(outer.test)):
            return False
        if isinstance(outer, cst.IndentedBlock) and isinstance(syntax.parent[outer], cst.For | cst.While):
            return True
    return False
