"""Reads what a name test is for from what the code does with the names that pass it."""

import ast
import re
from collections.abc import Iterator

import libcst as cst

from freezelint.files.syntax_tree import is_stored, name_of, path_of, string_of
from freezelint.files.variables import Variables
from freezelint.names.roles import roles_of
from freezelint.records.sites import Written
from freezelint.scan.flow import Flow, NameFlow
from freezelint.scan.syntax import COMPREHENSIONS, Node, Syntax, argument_of, constant, last_name, loops_of, sets_flag
from freezelint.scan.triggers import NAME_METHODS
from freezelint.scan.units import FILLING

_LOGGING = re.compile(r"\w*print\w*|log|log_\w+|info|debug|warn|warning|error|write|echo|add_(scalar|histogram|text)s?")
_COUNTING = ("sum", "len")
_DECAY = re.compile(r"(?i)(weight|no|with|without|apply|get|skip)_?decay|^_?decay|(^|_)wd(_|$)")
_RATE = re.compile(r"(^|_)lr(_|$)|learning_rate")
_DROPPING = ("pop", "replace", "removeprefix", "remove")
_ONE_DIMENSION: dict[type, int] = {
    **dict.fromkeys((cst.Equal, cst.NotEqual, cst.LessThanEqual, cst.GreaterThan), 1),
    **dict.fromkeys((cst.LessThan, cst.GreaterThanEqual), 2),
}
"""The number with which each comparison tells vectors from matrices."""
_MOST_HOPS = 4


def purpose_of(syntax: Syntax, flow: NameFlow, test: Node, subject: Flow, patterns: list[Written]) -> str:
    group, statement = group_of(syntax, flow, test), syntax.statement_of(test)
    guard = statement if isinstance(statement, cst.If) else None
    if _only_logs(syntax, test, guard) or _is_report_loop(syntax, group) or _asks_for_presence(syntax, flow, test):
        return "log"
    if _is_only_printed(syntax, test):
        return "log"
    if all(last_name(source) == "state_dict" for source in subject.sources) and not _keeps(syntax, test, guard):
        return "discard"
    if any(map(sets_flag, syntax.descendants(group))):
        return "freeze"
    return "decay" if _chooses_decay(syntax, group, patterns) else "select"


def group_of(syntax: Syntax, flow: NameFlow, test: Node) -> Node:
    """The outermost loop over names, else the statement, else the helper function that was handed a name."""
    group: Node | None = None
    for outer in syntax.ancestors(test):
        if isinstance(outer, cst.FunctionDef):
            return group or outer
        if any(loop.iter in flow.of for loop in loops_of(outer)):
            group = outer if isinstance(outer, cst.For) else syntax.statement_of(outer)
    return group or syntax.statement_of(test)


def is_negated(syntax: Syntax, test: Node) -> bool:
    negated = isinstance(test, cst.Comparison) and isinstance(test.comparisons[0].operator, cst.NotIn | cst.NotEqual)
    for outer in syntax.ancestors(test):
        if isinstance(outer, cst.BaseStatement):
            return negated ^ _only_skips(outer)
        negated ^= isinstance(outer, cst.UnaryOperation) and isinstance(outer.operator, cst.Not)
    return negated


def _only_skips(statement: Node) -> bool:
    """`if ...: continue` selects the names that fail its test."""
    lines = statement.body.body if isinstance(statement, cst.If) else ()
    inner = [each for line in lines for each in (line.body if isinstance(line, cst.SimpleStatementLine) else [line])]
    return len(inner) == 1 and isinstance(inner[0], cst.Continue)


def tests_for_vectors(node: Node) -> bool:
    """`p.ndim <= 1`, `p.dim() < 2` and `len(p.shape) == 1`."""
    if not isinstance(node, cst.Comparison):
        return False
    left, right = node.left, node.comparisons[0]
    names: tuple[str, ...] = ("ndim", "dim", "ndimension")
    if isinstance(left, cst.Call) and last_name(left.func) == "len" and left.args:
        left, names = left.args[0].value, ("shape", "size")
    counted = left.func if isinstance(left, cst.Call) else left
    is_count = isinstance(counted, cst.Attribute) and counted.attr.value in names
    return is_count and constant(right.comparator) == _ONE_DIMENSION.get(type(right.operator), 0.5)


def takes_own_parameters(node: Node) -> bool:
    if not isinstance(node, cst.Call) or last_name(node.func) not in ("parameters", "named_parameters"):
        return False
    return constant(argument_of(node, int(last_name(node.func) != "parameters"), "recurse")) is False


def _chooses_decay(syntax: Syntax, group: Node, patterns: list[Written]) -> bool:
    keys = _keys_reached(syntax.whole, syntax.in_whole(group))
    if not any(map(_DECAY.search, keys)):
        return not any(map(_RATE.search, keys)) and any(map(_DECAY.search, syntax.scope(group.children[-1])[-1:]))
    # Where the groups also differ in their rates, only the tests for biases and norms are about decay.
    roles = {role for pattern in patterns for role in roles_of(pattern.text)}
    return not any(map(_RATE.search, keys)) or not roles.isdisjoint(("bias", "norm"))


def _keys_reached(whole: Variables, group: ast.AST) -> set[str]:
    """The keys and attributes that are set where the chosen names end up, as in an optimizer's groups."""
    keys: set[str] = set()
    statements = {group}
    for _ in range(_MOST_HOPS):
        nodes = [node for statement in statements for node in ast.walk(statement)]
        keys.update(key for node in nodes for key in _keys_set_by(whole, node))
        if "params" in keys:
            break
        users = (use for node in nodes for use in _later_uses(whole, node) if not is_stored(use))
        statements = {whole.enclosing(use, ast.stmt) for use in users}
    return keys


def _keys_set_by(whole: Variables, node: ast.AST) -> list[str]:
    match node:
        case ast.Dict(keys=keys):
            return list(map(string_of, keys))
        case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
            return [keyword.arg or "" for keyword in keywords]
    return path_of(node)[1:] if _is_written_to(whole, node) else []


def _is_written_to(whole: Variables, node: ast.AST) -> bool:
    outer = whole.parent.get(node)
    if isinstance(outer, ast.Subscript) and outer.value is node:
        return _is_written_to(whole, outer)
    if isinstance(outer, ast.Tuple):
        outer = whole.parent[outer]
    is_assigned = is_stored(node) and not isinstance(outer, ast.For | ast.comprehension)
    return is_assigned or (isinstance(outer, ast.Attribute) and outer.attr in FILLING)


def _later_uses(whole: Variables, node: ast.AST) -> Iterator[ast.AST]:
    """Of the variable that is assigned or filled here, or of the function that returns here."""
    if isinstance(node, ast.Name | ast.Attribute) and _is_written_to(whole, node):
        yield from whole.occurrences(node)
    elif isinstance(node, ast.Return):
        yield from whole.calls(getattr(whole.enclosing(node, ast.FunctionDef), "name", "?"))


def _simple_statements(syntax: Syntax, block: Node) -> list[Node]:
    return [node for node in syntax.descendants(block) if isinstance(node, cst.BaseSmallStatement)]


def _only_logs(syntax: Syntax, test: Node, guard: cst.If | None) -> bool:
    if guard or isinstance(syntax.statement_of(test), cst.Match):
        statements = _simple_statements(syntax, syntax.statement_of(test))
        is_idle = guard and all(map(_does_nothing, statements))
        return not is_idle and all(_is_report(syntax, statement) for statement in statements)
    iterates = False
    for outer in syntax.ancestors(test):
        if isinstance(outer, cst.Assert):
            return True
        if isinstance(outer, cst.Call):
            name = last_name(outer.func)
            attributes = (last_name(node) for node in syntax.descendants(outer) if isinstance(node, cst.Attribute))
            counts = name in _COUNTING and iterates and any(each in NAME_METHODS for each in attributes)
            if counts or _LOGGING.fullmatch(name):
                return True
        iterates |= isinstance(outer, COMPREHENSIONS)
    return False


def _is_report_loop(syntax: Syntax, group: Node) -> bool:
    """Its tests only choose the names to print, perhaps with `continue`."""
    statements = _simple_statements(syntax, group) if isinstance(group, cst.For) else []
    acts = [each for each in statements if not isinstance(each, cst.Continue) and not _does_nothing(each)]
    return bool(acts) and all(isinstance(each, cst.Expr) and _is_report(syntax, each) for each in acts)


def _is_only_printed(syntax: Syntax, test: Node) -> bool:
    """`adapters = [n for n in names if "lora" in n]`, where the list is used in messages alone."""
    if not any(isinstance(outer, COMPREHENSIONS) for outer in syntax.ancestors(test)):
        return False
    whole = syntax.whole
    match syntax.in_whole(syntax.statement_of(test)):
        case ast.Assign(targets=[ast.Name() as target], value=ast.ListComp() | ast.SetComp() | ast.DictComp()):
            users = [whole.enclosing(use, ast.stmt) for use in whole.occurrences(target) if not is_stored(use)]
            callees = (name_of(getattr(getattr(user, "value", None), "func", None)) for user in users)
            return bool(users) and all(map(_LOGGING.fullmatch, callees))
    return False


def _asks_for_presence(syntax: Syntax, flow: NameFlow, test: Node) -> bool:
    """`any("lora_" in name for name in names)` asks what kind of model this is, and no is a fair answer."""
    for outer in syntax.ancestors(test):
        names = [flow.of[loop.iter] for loop in loops_of(outer) if loop.iter in flow.of]
        if any(found.shape != "name" for found in names):
            call = syntax.parent.get(syntax.parent[outer])
            return isinstance(call, cst.Call) and last_name(call.func) in ("any", "all")
    return False


def _does_nothing(statement: Node) -> bool:
    is_prose = isinstance(statement, cst.Expr) and isinstance(constant(statement.value), str)
    return is_prose or isinstance(statement, cst.Pass)


def _is_report(syntax: Syntax, statement: Node) -> bool:
    if isinstance(statement, cst.Expr) and isinstance(statement.value, cst.Call):
        return bool(_LOGGING.fullmatch(last_name(statement.value.func))) or _only_moves(syntax, statement.value)
    if isinstance(statement, cst.AugAssign):
        counted = statement.value
        return isinstance(counted, cst.Integer) or (
            isinstance(counted, cst.Call) and last_name(counted.func) in ("numel", "nelement")
        )
    return isinstance(statement, cst.Assert | cst.Raise) or _does_nothing(statement)


def _only_moves(syntax: Syntax, call: cst.Call) -> bool:
    """A move to a device changes nothing that trains, whereas a cast does."""
    is_move = last_name(call.func) == "to" and len(call.args) == 1
    return is_move and syntax.comes_from(call.args[0].value, "device|^cuda|^cpu")


def _keeps(syntax: Syntax, test: Node, guard: cst.If | None) -> bool:
    """Whether a state-dict test picks the keys to keep, rather than keys to drop or rename."""
    negated = is_negated(syntax, test)
    if guard is None:
        in_choice = any(isinstance(outer, cst.IfExp) for outer in syntax.ancestors(test))
        return not negated and not in_choice and not _lists_keys_to_drop(syntax, syntax.statement_of(test))
    acts = [each for each in _simple_statements(syntax, guard.body) if not _does_nothing(each)]
    if len(acts) == 1 and isinstance(acts[0], cst.Continue):
        return negated
    return not negated and guard.orelse is None and not _drops_keys(syntax.in_whole(guard))


def _lists_keys_to_drop(syntax: Syntax, statement: Node) -> bool:
    whole, start = syntax.whole, syntax.in_whole(statement)
    uses = [use for node in ast.walk(start) for use in _later_uses(whole, node) if not is_stored(use)]
    excludes = (isinstance(op, ast.NotIn) for use in uses for op in getattr(whole.parent[use], "ops", ()))
    loops = (loop for loop in (start, *map(whole.parent.get, uses)) if isinstance(loop, ast.For))
    return any(excludes) or any(map(_drops_keys, loops))


def _drops_keys(block: ast.AST) -> bool:
    for node in (node for statement in getattr(block, "body", ()) for node in ast.walk(statement)):
        cuts_prefix = isinstance(node, ast.Slice) and node.lower is not None
        if cuts_prefix or isinstance(node, ast.Delete | ast.Continue):
            return True
        if isinstance(node, ast.Call) and name_of(node.func) in _DROPPING:
            return True
    return False
