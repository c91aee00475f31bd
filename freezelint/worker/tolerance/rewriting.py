"""Rewrites the project's code so that a statement which fails binds stand-ins and the script goes on.

Line numbers are kept. The inserted calls go to `Interceptor`; a statement is known to it by its line and column.
"""

import ast
import copy
from collections.abc import Iterable, Iterator
from typing import Any

from freezelint.probes.program import called_name
from freezelint.probes.taps import RECORDER, call_on
from freezelint.worker.lists import IMPORTS, is_listed
from freezelint.worker.syntax import own_statements, targets_of

INTERCEPTOR = "__rehearsal__"
_TOLERATED_DUNDERS = ("__init__", "__post_init__", "__call__", "__new__")
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return, ast.Raise, ast.Assert, ast.Delete)


def make_tolerant(tree: ast.Module) -> None:
    tree.body = _block(tree.body)
    ast.fix_missing_locations(tree)


def _ask(method: str, *arguments: Any) -> ast.Call:
    return call_on(INTERCEPTOR, method, *arguments)


def _place(node: ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _block(body: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.copy_location(new, node) for node in body for new in _statement(node)]


def _statement(node: ast.stmt) -> Iterable[ast.stmt]:
    if isinstance(node, ast.Import):
        return [_import(node, alias) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return _import_from(node)
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [_definition(node)]
    if isinstance(node, ast.If | ast.For | ast.Match):
        return _branching(node)
    if isinstance(node, ast.While) and not node.orelse:
        return [_while(node)]
    if isinstance(node, ast.With):
        return _with(node, node.items)
    return [_simple(node) if isinstance(node, _SIMPLE) else _with_tolerant_blocks(node)]


def _definition(node: ast.FunctionDef | ast.ClassDef) -> ast.stmt:
    if isinstance(node, ast.ClassDef) or not _raises_on_purpose(node):
        node.body = _block(node.body)
    node.decorator_list = [_Expressions().visit(decorator) for decorator in node.decorator_list]
    return _attempt(node, node, _bind(ast.Name(node.name, ast.Store())))


def _branching(node: ast.If | ast.For | ast.Match) -> Iterator[ast.stmt]:
    afterwards = _doubt_if_guessed(node)
    if isinstance(node, ast.If):
        yield _hold(node, node.test)
        yield ast.If(_ask("branch", _place(node)), _block(node.body), _block(node.orelse))
    elif isinstance(node, ast.For):
        yield _hold(node, node.iter)
        yield ast.For(node.target, _ask("loop", _place(node)), _block(node.body), _block(node.orelse), None)
    else:
        yield _hold(node, node.subject)
        cases = [ast.match_case(case.pattern, case.guard, _block(case.body)) for case in node.cases]
        yield ast.Match(_ask("subject", _place(node)), cases)
    yield afterwards


def _while(node: ast.While) -> ast.stmt:
    leave = ast.If(_ask("loop_ends", _place(node)), [ast.Break()], [])
    body = [_hold(node, node.test), leave, *_block(node.body)]
    return ast.For(ast.Name("__turn__", ast.Store()), _ask("turns", _place(node)), body, [], None)


def _with_tolerant_blocks(node: ast.stmt) -> ast.stmt:
    if isinstance(node, ast.AsyncFunctionDef):
        return node
    for owner in (node, *getattr(node, "handlers", ())):
        for part in ("body", "orelse", "finalbody"):
            if hasattr(owner, part):
                setattr(owner, part, _block(getattr(owner, part)))
    return node


def _raises_on_purpose(function: ast.FunctionDef) -> bool:
    """Python itself listens for the errors of `__getattr__`, `__getitem__`, `__next__` and properties."""
    is_dunder = function.name.startswith("__") and function.name.endswith("__")
    is_property = any(getattr(decorator, "id", "") == "property" for decorator in function.decorator_list)
    return is_property or (is_dunder and function.name not in _TOLERATED_DUNDERS)


def _simple(node: ast.stmt) -> ast.stmt:
    is_constant = isinstance(node, ast.Expr | ast.AnnAssign) and isinstance(node.value, ast.Constant | None)
    if is_constant and not isinstance(getattr(node, "target", None), ast.Attribute):
        return node
    recovery = [statement for target in targets_of(node) for statement in _bind(target)]
    _let_counter_be_wound(node)
    _Expressions().generic_visit(node)
    if isinstance(node, ast.Return):
        recovery = [ast.Return(_ask("stand_in"))]
        if node.value and not isinstance(node.value, ast.Starred):
            node.value = _ask("returned", node.value)
    return _attempt(node, node, recovery)


def _let_counter_be_wound(node: ast.stmt) -> None:
    """`step += 1` must keep up with a loop that passes over the steps between two stages."""
    match node:
        case ast.AugAssign(target=target, op=ast.Add(), value=ast.Constant(value=1) as one) if type(one.value) is int:
            if not any(isinstance(part, ast.Call) for part in ast.walk(target)):
                counter = copy.deepcopy(target)
                counter.ctx = ast.Load()
                node.value = ast.copy_location(_ask("increment", counter), node)
        case ast.Assign(
            targets=[ast.Name(id=name)],
            value=ast.BinOp(ast.Name() as counter, ast.Add(), ast.Constant(value=1) as one) as total,
        ) if counter.id == name and type(one.value) is int:
            total.right = ast.copy_location(_ask("increment", copy.copy(counter)), node)


def _attempt(origin: ast.stmt, statement: ast.stmt, recovery: list[ast.stmt]) -> ast.stmt:
    gives_up = ast.If(_ask("must_raise", _place(origin)), [ast.Raise()], [])
    handler = ast.ExceptHandler(None, None, [gives_up, *recovery])
    return ast.copy_location(ast.Try([ast.copy_location(statement, origin)], [handler], [], []), origin)


def _quietly(statement: ast.stmt) -> ast.stmt:
    return ast.Try([statement], [ast.ExceptHandler(None, None, [ast.Pass()])], [], [])


def _leaves(target: ast.expr) -> Iterator[ast.expr]:
    """The parts of a target that can be bound again without repeating a call or a tap."""
    if isinstance(target, ast.Tuple | ast.List):
        for element in target.elts:
            yield from _leaves(element)
    elif isinstance(target, ast.Starred):
        yield from _leaves(target.value)
    elif not any(isinstance(part, ast.Call) for part in ast.walk(target)):
        yield target


def _bind(target: ast.expr) -> list[ast.stmt]:
    return [
        _quietly(ast.Assign([copy.deepcopy(leaf)], _ask("stand_in")))
        for leaf in _leaves(target)
        if getattr(leaf, "attr", "") != "requires_grad"
    ]


def _hold(origin: ast.stmt, value: ast.expr) -> ast.stmt:
    evaluate = ast.Expr(_ask("hold", _ask("mark"), _Expressions().visit(value)))
    return _attempt(origin, evaluate, [ast.Expr(_ask("hold", 0, _ask("stand_in")))])


def _with(node: ast.With, items: list[ast.withitem]) -> Iterator[ast.stmt]:
    yield _hold(node, items[0].context_expr)
    body = list(_with(node, items[1:])) if items[1:] else _block(node.body)
    yield ast.With([ast.withitem(_ask("context", _place(node)), items[0].optional_vars)], body, None)


def _doubt_if_guessed(node: ast.stmt) -> ast.stmt:
    """Whatever either arm of a guessed branch assigns is unknown afterwards."""
    leaves = (leaf for inner in own_statements([node]) for target in targets_of(inner) for leaf in _leaves(target))
    names = dict.fromkeys(leaf.id for leaf in leaves if isinstance(leaf, ast.Name))
    doubting = [_quietly(_doubt_variable(name)) for name in names]
    return ast.If(_ask("was_guessed", _place(node)), doubting or [ast.Pass()], [])


def _doubt_variable(name: str) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], _ask("in_doubt", ast.Name(name, ast.Load())))


def _import(node: ast.Import, alias: ast.alias) -> ast.stmt:
    module = _ask("import_module", alias.name, bool(alias.asname))
    return _assignment(node, alias.asname or alias.name.partition(".")[0], module)


def _import_from(node: ast.ImportFrom) -> Iterator[ast.stmt]:
    module = node.module or ""
    if module == "__future__":
        yield node
    elif node.names[0].name != "*":
        for alias in node.names:
            yield _assignment(node, alias.asname or alias.name, _ask("import_from", module, alias.name, node.level))
    elif not node.level and module in IMPORTS["star_by_use"]:
        yield _attempt(node, ast.Expr(_ask("import_used", module)), [])
    else:
        yield _attempt(node, node, [])
        if not node.level and module.startswith(tuple(IMPORTS["star_once_gave_all"])):
            yield _attempt(node, ast.Expr(_ask("import_lost", module)), [])


def _assignment(origin: ast.stmt, name: str, value: ast.expr) -> ast.stmt:
    target = ast.Name(name, ast.Store())
    return _attempt(origin, ast.Assign([target], value), _bind(target))


class _Expressions(ast.NodeTransformer):
    """Lets the interceptor choose what each call really calls, and see which way a conditional expression went."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        for keyword in node.keywords:
            keyword.value = keyword.value if keyword.arg else _ask("keywords", keyword.value)
        function = node.func
        is_tap = getattr(getattr(function, "value", None), "id", "") in (RECORDER, INTERCEPTOR)
        if not is_tap and not is_listed(called_name(node), "never_intercepted"):
            node.func = ast.copy_location(_ask("callee", function), function)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and getattr(node.value, "attr", None) == "environ":
            return ast.copy_location(_ask("variable", node.value, node.slice), node)
        return node

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(_ask("collected", _ask("mark"), node), node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        place = (node.lineno, node.col_offset)
        node.test = _ask("choice", place, _ask("mark"), node.test)
        return ast.copy_location(_ask("chosen", place, node), node)
