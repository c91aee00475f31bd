"""Reads from the syntax tree under which conditions a line runs. No name of a variable plays a part."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache

from freezelint.locations import Location
from freezelint.probes.literals import identifiers
from freezelint.probes.program import File, called_name
from freezelint.records.state import Condition

_OF_PARTS = ("requires_grad", "requires_grad_", "parameters", "named_parameters")
_OF_STAGES = ("epoch", "step", "iter", "stage", "phase", "full", "unfre", "unfro", "train_all")
_COUNTING = ("range", "trange", "count", "enumerate")
_COUNTERS_OF_TRAINERS = ("current_epoch", "global_step", "epoch", "iter")


def conditions_on(lines: Iterable[tuple[File, int]]) -> Iterator[Condition]:
    """For a stack of lines, outermost first. Those that choose among the parts of a model are left out."""
    calls: list[ast.Call] = []
    counters: set[str] = set()
    for file, line in lines:
        blocks = file.statements_around(line)
        loops = [block for block in blocks if isinstance(block, ast.For)]
        parts = {name for loop in filter(is_over_parts, loops) for name in identifiers(loop.target)}
        counters = _counted_by(loops) | _passed_on(counters, calls, blocks) | _counted_up(file)
        for branch in blocks:
            if isinstance(branch, ast.If) and is_a_choice(branch) and parts.isdisjoint(identifiers(branch.test)):
                place, is_one_off = Location(file.source.path, file.span(branch.test)), _is_one_off(branch, counters)
                yield Condition(place, is_one_off, is_one_off or _may_choose_a_stage(branch))
        calls = [node for block in blocks[-1:] for node in ast.walk(block) if isinstance(node, ast.Call)]


def is_over_parts(loop: ast.stmt) -> bool:
    """Whether it goes through parameters or modules, and not through time."""
    if not isinstance(loop, ast.For):
        return False
    owners = (node.value for node in ast.walk(loop) if isinstance(node, ast.Attribute) and node.attr in _OF_PARTS)
    return not identifiers(loop.target).isdisjoint(getattr(owner, "id", "") for owner in owners)


def is_a_choice(branch: ast.If | ast.Match) -> bool:
    """`step % 100 == 0` comes round again and again, and `__name__ == "__main__"` always holds."""
    test = ast.walk(branch.test if isinstance(branch, ast.If) else branch.subject)
    return not any(isinstance(node, ast.Mod) or getattr(node, "id", None) == "__name__" for node in test)


def _may_choose_a_stage(branch: ast.If) -> bool:
    """An option's name tells. A bare variable's does not count, so it may stand for anything."""
    nodes = list(ast.walk(branch.test))
    owners = {getattr(node, "value", None) for node in nodes if isinstance(node, ast.Attribute | ast.Subscript)}
    if any(isinstance(node, ast.Name) and node not in owners for node in nodes):
        return True
    names = (
        str(getattr(node, "attr", None) or node.value)
        for node in nodes
        if isinstance(node, ast.Attribute | ast.Constant)
    )
    return any(word in name.lower() for name in names for word in _OF_STAGES)


def counters_of_training(file: File, line: int) -> set[str]:
    """The variables that count the epochs or steps of the training loops around a line."""
    loops = [block for block in file.statements_around(line) if isinstance(block, ast.For) and not is_over_parts(block)]
    training = [loop for loop in loops if any(getattr(node, "attr", "") == "backward" for node in ast.walk(loop))]
    return _counted_by(training) | _counted_up(file) if training else set()


def _is_one_off(branch: ast.If, counters: set[str]) -> bool:
    """`if turn == 0: ... else: ...` takes turns."""
    for node in ast.walk(branch.test):
        match node:
            case ast.Compare(ops=[ast.Eq()]) if branch.orelse:
                continue
            case ast.Compare(left=left, ops=[ast.Eq() | ast.GtE() | ast.Gt()]):
                if getattr(left, "attr", "") in _COUNTERS_OF_TRAINERS or identifiers(left) & counters:
                    return True
    return False


@cache
def _counted_up(file: File) -> frozenset[str]:
    steps = (node for node in file.nodes if isinstance(node, ast.AugAssign) and getattr(node.value, "value", 0) == 1)
    return frozenset(name for step in steps for name in identifiers(step.target))


def _counted_by(loops: list[ast.For]) -> set[str]:
    """The variables of loops over a range, and those that are computed from them."""
    counters: set[str] = set()
    for loop in loops:
        if any(isinstance(node, ast.Call) and called_name(node) in _COUNTING for node in ast.walk(loop.iter)):
            counters |= identifiers(getattr(loop.target, "elts", [loop.target])[0])
        for statement in loop.body:
            match statement:
                case ast.Assign(targets=[target], value=ast.BinOp() as value) if identifiers(value) & counters:
                    counters |= identifiers(target)
    return counters


def _passed_on(counters: set[str], calls: list[ast.Call], blocks: list[ast.stmt]) -> set[str]:
    """The parameters of the function around a line that its caller gives a counter."""
    function = next((block for block in reversed(blocks) if isinstance(block, ast.FunctionDef)), None)
    if function is None:
        return set()
    names = [argument.arg for argument in function.args.args if argument.arg not in ("self", "cls")]
    given: dict[str | None, ast.expr] = {}
    for call in calls:
        if called_name(call) == function.name:
            given.update(zip(names, call.args, strict=False))
            given.update((keyword.arg, keyword.value) for keyword in call.keywords)
    return {name for name, value in given.items() if name and identifiers(value) & counters}
