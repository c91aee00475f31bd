"""Reads what a name test is for from the code that it guards."""

import re
from typing import NamedTuple

import libcst as cst

from freezelint.scan.flow import Flow, NameFlow
from freezelint.scan.syntax import COMPREHENSIONS, Node, Syntax, last_name, loops_of

_LOGGING = re.compile(r"\w*print\w*|log|log_\w+|info|debug|warn|warning|error|write|echo|add_(scalar|histogram|text)s?")
_COUNTING = ("sum", "len")
_VECTORS = re.compile(
    r"(ndim|dim\(\)|ndimension\(\)|len\(\w+\.(shape|size\(\))\))\s*(==\s*1|<=\s*1|<\s*2|>=\s*2|>\s*1|!=\s*1)"
)


class Context(NamedTuple):
    group: int
    purpose: str
    negated: bool
    covers_vectors: bool


def context_of(syntax: Syntax, flow: NameFlow, test: Node, subject: Flow) -> Context:
    group = _group(syntax, flow, test)
    text = syntax.text(group)
    negated = _is_negated(syntax, test)
    guard = _guard(syntax, test)
    if _only_logs(syntax, test, guard) or _is_report_loop(syntax, group) or _asks_for_presence(syntax, flow, test):
        purpose = "log"
    elif all(last_name(source) == "state_dict" for source in subject.sources) and not _keeps(
        syntax, test, guard, negated
    ):
        purpose = "discard"
    elif re.search(r"requires_grad(_\(|\s*=(?!=))", text):
        purpose = "freeze"
    elif re.search(r"decay|\bwd\b|_wd\b", text, re.IGNORECASE) and "lr" not in re.findall(r"[a-z]+", text):
        purpose = "decay"
    else:
        purpose = (
            "decay"
            if re.search(r"no_?(weight_)?decay|no_wd", syntax.text(syntax.statement_of(test))[:400])
            else "select"
        )
    return Context(syntax.span(group).line, purpose, negated, bool(_VECTORS.search(text)))


def _group(syntax: Syntax, flow: NameFlow, test: Node) -> Node:
    """The outermost loop over names, else the statement, else the helper function that was handed a name."""
    group: Node | None = None
    for outer in syntax.ancestors(test):
        if isinstance(outer, cst.FunctionDef):
            return group or outer
        if any(loop.iter in flow.of for loop in loops_of(outer)):
            group = outer if isinstance(outer, cst.For) else syntax.statement_of(outer)
    return group or syntax.statement_of(test)


def _is_negated(syntax: Syntax, test: Node) -> bool:
    negated = isinstance(test, cst.Comparison) and isinstance(test.comparisons[0].operator, cst.NotIn | cst.NotEqual)
    for outer in syntax.ancestors(test):
        if isinstance(outer, cst.BaseStatement):
            break
        negated ^= isinstance(outer, cst.UnaryOperation) and isinstance(outer.operator, cst.Not)
    return negated


def _guard(syntax: Syntax, test: Node) -> cst.If | None:
    statement = syntax.statement_of(test)
    return statement if isinstance(statement, cst.If) else None


def _simple_statements(syntax: Syntax, block: Node) -> list[Node]:
    return [node for node in syntax.descendants(block) if isinstance(node, cst.BaseSmallStatement)]


def _only_logs(syntax: Syntax, test: Node, guard: cst.If | None) -> bool:
    if guard is not None:
        return (
            all(_is_report(statement) for statement in _simple_statements(syntax, guard.body))
            and (
                guard.orelse is None
                or all(_is_report(statement) for statement in _simple_statements(syntax, guard.orelse))
            )
            and not all(isinstance(statement, cst.Pass) for statement in _simple_statements(syntax, guard))
        )
    if isinstance(match := syntax.statement_of(test), cst.Match):
        return all(_is_report(statement) for statement in _simple_statements(syntax, match))
    iterates = False
    for outer in syntax.ancestors(test):
        if isinstance(outer, cst.Assert):
            return True
        if isinstance(outer, cst.Call):
            name = last_name(outer.func)
            counts = name in _COUNTING and iterates and re.search("named_|state_dict", syntax.text(outer))
            if counts or _LOGGING.fullmatch(name):
                return True
        iterates |= isinstance(outer, COMPREHENSIONS)
    return False


def _is_report_loop(syntax: Syntax, group: Node) -> bool:
    """Its tests only choose the names to print, perhaps with `continue`."""
    statements = _simple_statements(syntax, group) if isinstance(group, cst.For) else []
    acts = [statement for statement in statements if not isinstance(statement, cst.Continue | cst.Pass)]
    return bool(acts) and all(isinstance(statement, cst.Expr) and _is_report(statement) for statement in acts)


def _asks_for_presence(syntax: Syntax, flow: NameFlow, test: Node) -> bool:
    """`any("lora_" in name for name in names)` asks what kind of model this is, and no is a fair answer."""
    for outer in syntax.ancestors(test):
        names = [flow.of[loop.iter] for loop in loops_of(outer) if loop.iter in flow.of]
        if any(found.shape != "name" for found in names):
            call = syntax.parent.get(syntax.parent[outer])
            return isinstance(call, cst.Call) and last_name(call.func) in ("any", "all")
    return False


def _is_report(statement: Node) -> bool:
    if isinstance(statement, cst.Expr) and isinstance(statement.value, cst.Call):
        return bool(_LOGGING.fullmatch(last_name(statement.value.func))) or _only_moves(statement.value)
    if isinstance(statement, cst.AugAssign):
        counted = statement.value
        return isinstance(counted, cst.Integer) or (
            isinstance(counted, cst.Call) and last_name(counted.func) in ("numel", "nelement")
        )
    return isinstance(statement, cst.Pass | cst.Assert | cst.Raise)


def _only_moves(call: cst.Call) -> bool:
    """A move to a device changes nothing that trains, whereas a cast does."""
    is_to_device = len(call.args) == 1 and "device" in last_name(call.args[0].value)
    return last_name(call.func) == "to" and is_to_device


def _keeps(syntax: Syntax, test: Node, guard: cst.If | None, negated: bool) -> bool:
    """Whether a state-dict test picks the keys to keep, rather than keys to drop or rename."""
    if guard is None:
        in_choice = any(isinstance(outer, cst.IfExp) for outer in syntax.ancestors(test))
        return (
            not negated
            and not in_choice
            and not re.search(
                "del|drop|remove|pop|skip|ignore",
                syntax.text(syntax.statement_of(test)).split("=")[0].replace("model", ""),
            )
        )
    body = syntax.text(guard.body)
    if re.search(r"\bcontinue\b", body) and len(_simple_statements(syntax, guard.body)) == 1:
        return negated
    drops = re.search(r"\b(del|pop|continue|replace|removeprefix|remove)\b|\[len\(|\[\d+:", body)
    return not negated and not drops and guard.orelse is None
