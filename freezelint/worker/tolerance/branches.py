"""Reads the branches that a rehearsal did not take: what lies behind them, and whether they wait for a later step."""

import ast
import re
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from freezelint.locations import Location
from freezelint.probes.conditions import counters_of_training
from freezelint.probes.program import File, called_name, peek
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.lists import is_listed
from freezelint.worker.syntax import has_listed, identifier_of, identifiers, targets_of

_COUNTER = re.compile(r"((current|cur|curr|global|i)_)?(epoch|step|iter|iteration)(_?(i|id|idx|index|num|no))?")


def missed_code(file: File, branch: ast.If | ast.IfExp, wanted: bool) -> list[Any]:
    arm, other = (branch.body, branch.orelse) if wanted else (branch.orelse, branch.body)
    if not isinstance(arm, list) or not isinstance(other, list):
        return [arm]
    if other and isinstance(other[-1], ast.Return | ast.Continue | ast.Break):
        blocks = (getattr(file.parent[branch], part, []) for part in ("body", "orelse"))
        block = next((found for found in blocks if branch in found), [branch])
        return arm + block[block.index(branch) + 1 :]
    return arm


def skips_the_step(file: File, place: tuple[int, int], taken: bool) -> bool:
    """Whether this arm passes over a backward pass, as `if loss.isnan(): continue` does. A guess must not take it."""
    branch: Any = file.branches[place]
    arm = branch.body if taken else branch.orelse
    if not arm or not isinstance(arm[-1], ast.Continue | ast.Break | ast.Return) or _runs_backward(arm):
        return False
    return _runs_backward(missed_code(file, branch, not taken))


def _runs_backward(code: list[Any]) -> bool:
    calls = (node for each in code for node in ast.walk(each) if isinstance(node, ast.Call))
    return any(called_name(call) == "backward" for call in calls)


def later_arms(branch: ast.If | ast.IfExp) -> Iterator[ast.If]:
    """The `elif` arms that follow."""
    while isinstance(branch, ast.If) and len(branch.orelse) == 1 and isinstance(branch.orelse[0], ast.If):
        branch = branch.orelse[0]
        yield branch


def arms_of_choice(file: File, branch: ast.If) -> list[ast.If]:
    """The whole chain that starts here, if it builds something and has no arm for other values."""
    arms = [branch, *later_arms(branch)]
    is_first = getattr(file.parent[branch], "orelse", None) != [branch]
    rejects = any(isinstance(statement, ast.Raise | ast.Assert) for statement in arms[-1].orelse)
    builds = any(isinstance(statement, ast.Assign | ast.Return | ast.ImportFrom) for statement in branch.body)
    return arms if is_first and builds and (rejects or (len(arms) > 1 and not arms[-1].orelse)) else []


def refuses_the_rest(branch: ast.If | ast.IfExp) -> bool:
    """Its `else` only raises, so any caller that works gives a value for another arm."""
    return isinstance(branch, ast.If) and [type(statement) for statement in branch.orelse] == [ast.Raise]


def function_around(file: File, node: ast.AST) -> str:
    return next((outer.name for outer in file.ancestors(node) if isinstance(outer, ast.FunctionDef)), "<module>")


def operands(test: ast.expr, frame: FrameType) -> dict[str, str]:
    """The text that the variables of a condition hold, by which the options behind them are told apart."""
    variables = {node.id: peek(node, frame) for node in ast.walk(test) if isinstance(node, ast.Name)}
    return {name: value for name, value in variables.items() if type(value) is str}


def condition_of(path: str, branch: ast.If | ast.IfExp) -> str:
    text = " ".join(ast.unparse(branch.test).split())[:80]
    return f"`{text}` at {Location.of_line(path, branch.lineno)}"


def waits_for_later_step(file: File, branch: ast.If | ast.IfExp) -> bool:
    """A counter that comes from a caller or a trainer is known only by its name."""
    counters = counters_of_training(file, branch.lineno)
    compared = (part for node in ast.walk(branch.test) if isinstance(node, ast.Compare) for part in ast.walk(node))
    for part in compared:
        name = identifier_of(part) if isinstance(part, ast.Name | ast.Attribute) else None
        if name and (name in counters or _COUNTER.fullmatch(name)) and not has_listed(part, "holds_settings"):
            return True
    return False


def asks_for_a_file(branch: ast.If) -> bool:
    calls = (node for node in ast.walk(branch.test) if isinstance(node, ast.Call))
    return any(is_listed(called_name(call), "tests_for_a_file") for call in calls)


def ends_search_for_file(file: File, statement: ast.stmt) -> bool:
    """The last statement of a function that returns a file if it finds one."""
    function = file.parent[statement]
    if not isinstance(function, ast.FunctionDef) or function.body[-1] is not statement:
        return False
    tests = (node for node in ast.walk(function) if isinstance(node, ast.If) and asks_for_a_file(node))
    when_found = (node for branch in tests if not isinstance(branch.test, ast.UnaryOp) for node in ast.walk(branch))
    return any(isinstance(node, ast.Return) and node.value for node in when_found)


def may_tell_models_apart(branch: ast.If) -> bool:
    """Then the code behind it may be meant for another model than the one that a hint names."""
    has_text = any(isinstance(node, ast.Constant) and type(node.value) is str for node in ast.walk(branch.test))
    return not asks_for_a_file(branch) and (has_text or has_listed(branch.test, "tells_models_apart"))


def doubt_about_forcing(file: File, branch: ast.If, files: Iterable[File]) -> Doubt | None:
    """A later step has the names of the first, unless the steps in between may change them."""
    condition = condition_of(file.source.path, branch)
    if not waits_for_later_step(file, branch):
        return Doubt(f"it matches nothing here, and no option leads into the branch {condition}", Cause.BORROWED)
    for other in files:
        for found in other.branches.values():
            if found is not branch and waits_for_later_step(other, found) and _may_change_names(found):
                earlier = condition_of(other.source.path, found)
                return Doubt(f"only a later step gets here, and {earlier} may come first")
    loops = [outer for outer in file.ancestors(branch) if isinstance(outer, ast.For | ast.While)]
    around = (statement for loop in loops for statement in loop.body if statement is not branch)
    if any(_may_change_names(statement) for statement in around):
        return Doubt("only a later step of training gets here, and the steps before it may change the model")
    return None


def _may_change_names(node: ast.AST) -> bool:
    assigned = {name.lower() for target in targets_of(node) for name in identifiers(target)}
    if any("optim" in name or "sched" in name for name in assigned):
        return False
    if any("model" in name or "net" in name for name in assigned) and "requires_grad" not in assigned:
        return True
    if isinstance(node, ast.Call) and is_listed(called_name(node), "changes_names_between_steps"):
        return True
    return isinstance(node, ast.Delete) or any(map(_may_change_names, ast.iter_child_nodes(node)))
