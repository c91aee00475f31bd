"""Finds a parameter iterator that is used after it is exhausted (FZ105)."""

import ast
import re
from collections.abc import Iterator

import libcst as cst

from freezelint.files.syntax_tree import name_of
from freezelint.records.sites import Flaw
from freezelint.scan.syntax import COMPREHENSIONS, Node, Syntax, constant, last_name, targets_of
from freezelint.scan.training import uses_torch

_ITERATORS = re.compile(r"(named_)?(parameters|modules|children|buffers)")
_LAZY = ("filter", "chain", "map", "enumerate")
_OPTIMIZERS = re.compile(r"\w*Adam\w*|SGD|ASGD|RMSprop|Adagrad|Adadelta|Adafactor|LBFGS|Lion")
_DRAINS = re.compile(rf"list|tuple|dict|set|sorted|sum|clip_grad_\w+|{_OPTIMIZERS.pattern}")
_ABOUT_MODULES = re.compile(r"\w*parameters|requires_grad_?|nn|eval|train")
_BRANCHES = (cst.If, cst.Else, cst.Try, cst.ExceptHandler, cst.MatchCase, cst.For, cst.While)


def exhausted_iterators(syntax: Syntax) -> Iterator[Flaw]:
    for assign in syntax.all(cst.Assign):
        target = targets_of(assign)[0]
        if isinstance(target, cst.Name) and _is_iterator(syntax, assign.value) and uses_torch(syntax.whole):
            uses = _draining_uses(syntax, assign, target)
            for position, use in enumerate(uses):
                if cause := _why_empty(syntax, assign, use, uses[:position]):
                    kept = f"list({syntax.text(assign.value)})"
                    message = f"the iterator {target.value} is empty here: {cause}"
                    yield Flaw("FZ105", syntax.span(use), message, [f"write {kept}"], kept, syntax.span(assign.value))
                    break


def _draining_uses(syntax: Syntax, assign: cst.Assign, target: cst.Name) -> list[cst.Name]:
    """None at all where the variable may also hold something else."""
    function = syntax.function_of(assign)
    namesakes = [node for node in syntax.all(cst.Name) if node.value == target.value and node is not target]
    if any(isinstance(syntax.parent[node], cst.NameItem) for node in namesakes):
        return []
    local = [node for node in namesakes if syntax.function_of(node) is function]
    if any(is_stored(syntax, node) for node in local):
        return []
    later = [node for node in local if syntax.span(node) > syntax.span(assign.value)]
    return [
        node
        for node in later
        if (_drains(syntax, node) or _is_searched(syntax, node)) and syntax.bindings(node) == [assign]
    ]


def is_stored(syntax: Syntax, node: Node) -> bool:
    """Whether something is assigned to the expression, alone or as part of a tuple."""
    while isinstance(outer := syntax.parent[node], cst.Element | cst.StarredElement | cst.Tuple | cst.List):
        node = outer
    return isinstance(outer, cst.AsName) or getattr(outer, "target", None) is node


def _why_empty(syntax: Syntax, assign: Node, use: Node, earlier_uses: list[cst.Name]) -> str | None:
    for earlier in earlier_uses:
        if _drains(syntax, earlier) and _surely_precedes(syntax, earlier, use):
            _, line = syntax.source.cell_and_line(syntax.span(earlier).line)
            return f"line {line} has used it up"
    if _is_searched(syntax, use):
        is_repeated = any(isinstance(outer, COMPREHENSIONS) for outer in syntax.ancestors(use))
        return "the first test that fails uses it up" if is_repeated or _is_in_own_loop(syntax, use, assign) else None
    return "the first turn of the loop uses it up" if _repeats(syntax, use, assign) else None


def _is_searched(syntax: Syntax, use: Node) -> bool:
    outer = syntax.parent[use]
    return isinstance(outer, cst.ComparisonTarget) and isinstance(outer.operator, cst.In | cst.NotIn)


def _is_in_own_loop(syntax: Syntax, use: Node, assign: Node) -> bool:
    around_assign = set(syntax.ancestors(assign))
    return any(isinstance(outer, cst.For) and outer not in around_assign for outer in syntax.ancestors(use))


def _is_iterator(syntax: Syntax, node: Node) -> bool:
    if isinstance(node, cst.GeneratorExp):
        return _is_iterator(syntax, node.for_in.iter)
    if not isinstance(node, cst.Call):
        return False
    name = last_name(node.func)
    if name in _LAZY:
        return any(_is_iterator(syntax, argument.value) for argument in node.args)
    if not isinstance(node.func, cst.Attribute) or not _ITERATORS.fullmatch(name):
        return False
    # A class of this file may define `parameters` to give a list, and a widget's `children` are one.
    if any(function.name == name for function in syntax.whole.all(ast.FunctionDef)):
        return False
    scope = syntax.whole.enclosing(syntax.in_whole(node), ast.FunctionDef)
    attributes = (each for each in ast.walk(scope) if isinstance(each, ast.Attribute))
    return any(_ABOUT_MODULES.fullmatch(each.attr) or name_of(each.value) == "nn" for each in attributes)


def _drains(syntax: Syntax, use: Node) -> bool:
    outer = syntax.parent[use]
    if isinstance(outer, cst.For) and outer.iter is use:
        return not _holds(syntax, outer.body, cst.Break, cst.Return)
    if isinstance(outer, cst.CompFor) and outer.iter is use:
        comprehension = next(node for node in syntax.ancestors(outer) if isinstance(node, COMPREHENSIONS))
        return not isinstance(comprehension, cst.GeneratorExp) or _drains(syntax, comprehension)
    if isinstance(outer, cst.DictElement) and outer.value is use and constant(outer.key) == "params":
        call = next((node for node in syntax.ancestors(outer) if isinstance(node, cst.Call)), None)
        return call is not None and bool(_OPTIMIZERS.fullmatch(last_name(call.func)))
    callee = _receiver(syntax, use)
    if callee in _LAZY:
        return _drains(syntax, syntax.parent[outer])
    is_dict_entry = callee == "dict" and getattr(outer, "keyword", None)
    return bool(_DRAINS.fullmatch(callee)) and not is_dict_entry


def _receiver(syntax: Syntax, use: Node) -> str:
    """The function that it is an argument of, if any."""
    argument = syntax.parent[use]
    call = syntax.parent.get(argument)
    is_given = isinstance(argument, cst.Arg) and argument.value is use
    return last_name(call.func) if is_given and isinstance(call, cst.Call) else ""


def _holds(syntax: Syntax, block: Node, *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in syntax.descendants(block))


def _surely_precedes(syntax: Syntax, first: Node, second: Node) -> bool:
    """Whenever the second is reached: no branch around the first leaves the second out."""
    around_second = set(syntax.ancestors(second))
    for outer in syntax.ancestors(first):
        if isinstance(outer, cst.IfExp | cst.Lambda | cst.BooleanOperation):
            return False
        is_block = isinstance(outer, cst.BaseSuite) and isinstance(syntax.parent[outer], _BRANCHES)
        if is_block and outer not in around_second:
            return False
    return True


def _repeats(syntax: Syntax, use: Node, assign: Node) -> bool:
    """In a loop that the assignment is outside of, and behind no test that may pass just once."""
    around_assign = set(syntax.ancestors(assign))
    is_for_every_step = _receiver(syntax, use).startswith("clip_grad")
    for outer in syntax.ancestors(use):
        if outer in around_assign or isinstance(outer, cst.Lambda):
            return False
        is_guarded = isinstance(outer, cst.If | cst.IfExp | cst.BooleanOperation | cst.Match | cst.ExceptHandler)
        if is_guarded and not is_for_every_step:
            return False
        if isinstance(outer, cst.BaseSuite) and isinstance(syntax.parent[outer], cst.For | cst.While):
            return is_for_every_step or not _holds(syntax, outer, cst.Break, cst.Return, cst.Continue)
    return False
