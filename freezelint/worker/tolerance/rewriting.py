"""Rewrites the project's code so that a statement which fails binds stand-ins and the script goes on.

Line numbers are kept. The inserted calls go to `Director`; a statement is known to it by its line and column.
"""

import ast
import copy
from collections.abc import Iterator
from typing import Any

from freezelint.probes.taps import RECORDER, call_on

DIRECTOR = "__rehearsal__"
IMPORTED_BY_USE = ("transformers", "pytorch_transformers", "pytorch_pretrained_bert")
"""A star import of these would load every model that they have."""
_ONCE_EXPORTED_ALL = "transformers.models."
"""Before these modules had an `__all__`, a star import also gave what they imported themselves."""
_UNWRAPPED_CALLS = frozenset(
    (
        *("super", "locals", "globals", "vars", "dir", "eval", "exec", "_getframe", "currentframe"),
        *("save_hyperparameters", "namedtuple", "NamedTuple", "TypeVar", "Enum", "breakpoint"),
        *("isinstance", "issubclass", "hasattr", "type", "id", "zip", "enumerate", "any", "all", "iter"),
    )
)
_TOLERATED_DUNDERS = ("__init__", "__post_init__", "__call__", "__new__")
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return, ast.Raise, ast.Assert, ast.Delete)


def make_tolerant(tree: ast.Module) -> None:
    tree.body = _block(tree.body)
    ast.fix_missing_locations(tree)


def _ask(method: str, *arguments: Any) -> ast.Call:
    return call_on(DIRECTOR, method, *arguments)


def _place(node: ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _block(body: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.copy_location(new, node) for node in body for new in _statement(node)]


def _statement(node: ast.stmt) -> Iterator[ast.stmt]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from _import(node)
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        if isinstance(node, ast.ClassDef) or not _raises_on_purpose(node):
            node.body = _block(node.body)
        node.decorator_list = [_Calls().visit(decorator) for decorator in node.decorator_list]
        yield _attempt(node, node, _bind(ast.Name(node.name, ast.Store())))
    elif isinstance(node, ast.If):
        afterwards = _blur_if_guessed(node)
        yield _hold(node, node.test)
        yield ast.If(_ask("branch", _place(node)), _block(node.body), _block(node.orelse))
        yield afterwards
    elif isinstance(node, ast.For):
        afterwards = _blur_if_guessed(node)
        yield _hold(node, node.iter)
        yield ast.For(node.target, _ask("loop", _place(node)), _block(node.body), _block(node.orelse), None)
        yield afterwards
    elif isinstance(node, ast.While) and not node.orelse:
        leave = ast.If(_ask("loop_ends", _place(node)), [ast.Break()], [])
        body = [_hold(node, node.test), leave, *_block(node.body)]
        yield ast.For(ast.Name("__turn__", ast.Store()), _ask("turns", _place(node)), body, [], None)
    elif isinstance(node, ast.With):
        yield from _with(node, node.items)
    elif isinstance(node, _SIMPLE):
        yield _simple(node)
    elif isinstance(node, ast.Match):
        afterwards = _blur_if_guessed(node)
        yield _hold(node, node.subject)
        cases = [ast.match_case(case.pattern, case.guard, _block(case.body)) for case in node.cases]
        yield ast.Match(_ask("subject", _place(node)), cases)
        yield afterwards
    else:
        for owner in (node, *getattr(node, "handlers", ())) if not isinstance(node, ast.AsyncFunctionDef) else ():
            for part in ("body", "orelse", "finalbody"):
                if hasattr(owner, part):
                    setattr(owner, part, _block(getattr(owner, part)))
        yield node


def _raises_on_purpose(function: ast.FunctionDef) -> bool:
    """Python itself listens for the errors of `__getattr__`, `__getitem__`, `__next__` and properties."""
    is_dunder = function.name.startswith("__") and function.name.endswith("__")
    is_property = any(getattr(decorator, "id", "") == "property" for decorator in function.decorator_list)
    return is_property or (is_dunder and function.name not in _TOLERATED_DUNDERS)


def _simple(node: ast.stmt) -> ast.stmt:
    is_inert = isinstance(getattr(node, "value", node), ast.Constant | None)
    if (
        isinstance(node, ast.Expr | ast.AnnAssign)
        and is_inert
        and not isinstance(getattr(node, "target", None), ast.Attribute)
    ):
        return node
    targets = (
        node.targets
        if isinstance(node, ast.Assign)
        else [node.target]
        if isinstance(node, ast.AnnAssign | ast.AugAssign)
        else []
    )
    recovery = [statement for target in targets for statement in _bind(target)]
    _Calls().generic_visit(node)
    if isinstance(node, ast.Return):
        recovery = [ast.Return(_ask("stand_in"))]
        if node.value and not isinstance(node.value, ast.Starred):
            node.value = _ask("returned", node.value)
    return _attempt(node, node, recovery)


def _attempt(origin: ast.stmt, statement: ast.stmt, recovery: list[ast.stmt]) -> ast.stmt:
    gives_up = ast.If(_ask("must_raise", _place(origin)), [ast.Raise()], [])
    attempt = ast.Try(
        [ast.copy_location(statement, origin) if statement is not origin else statement],
        [ast.ExceptHandler(None, None, [gives_up, *recovery])],
        [],
        [],
    )
    return ast.copy_location(attempt, origin)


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
    evaluate = ast.Expr(_ask("hold", _ask("mark"), _Calls().visit(value)))
    return _attempt(origin, evaluate, [ast.Expr(_ask("hold", 0, _ask("stand_in")))])


def _with(node: ast.With, items: list[ast.withitem]) -> Iterator[ast.stmt]:
    yield _hold(node, items[0].context_expr)
    body = list(_with(node, items[1:])) if items[1:] else _block(node.body)
    yield ast.With([ast.withitem(_ask("context", _place(node)), items[0].optional_vars)], body, None)


def _blur_if_guessed(node: ast.stmt) -> ast.stmt:
    """Whatever either arm of a guessed branch assigns is unknown afterwards."""
    names = dict.fromkeys(assigned_names([node]))
    blurs = [
        _quietly(ast.Assign([ast.Name(name, ast.Store())], _ask("blur", ast.Name(name, ast.Load())))) for name in names
    ]
    return ast.If(_ask("was_guessed", _place(node)), blurs or [ast.Pass()], [])


def assigned_names(body: list[ast.stmt]) -> Iterator[str]:
    for node in own_statements(body):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (leaf.id for target in targets for leaf in _leaves(target) if isinstance(leaf, ast.Name))


def own_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a block at any depth, leaving out inner functions and classes."""
    for node in body:
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for part in ("body", "orelse", "finalbody"):
                    yield from own_statements(getattr(owner, part, []))


def _import(node: ast.Import | ast.ImportFrom) -> Iterator[ast.stmt]:
    if getattr(node, "module", "") == "__future__":
        yield node
        return
    for alias in node.names:
        if alias.name == "*":
            is_lazy = isinstance(node, ast.ImportFrom) and not node.level and node.module in IMPORTED_BY_USE
            module = getattr(node, "module", "") or ""
            yield _attempt(node, ast.Expr(_ask("import_used", module)) if is_lazy else node, [])
            if module.startswith(_ONCE_EXPORTED_ALL) and not getattr(node, "level", 0):
                yield _attempt(node, ast.Expr(_ask("import_lost", module)), [])
            continue
        if isinstance(node, ast.Import):
            name, value = (
                alias.asname or alias.name.partition(".")[0],
                _ask("import_module", alias.name, bool(alias.asname)),
            )
        else:
            name, value = alias.asname or alias.name, _ask("import_from", node.module or "", alias.name, node.level)
        yield _attempt(node, ast.Assign([ast.Name(name, ast.Store())], value), _bind(ast.Name(name, ast.Store())))


class _Calls(ast.NodeTransformer):
    """Lets the director choose what each call really calls, and see which way a conditional expression went."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        for keyword in node.keywords:
            keyword.value = keyword.value if keyword.arg else _ask("keywords", keyword.value)
        function = node.func
        is_tap = getattr(getattr(function, "value", None), "id", "") == RECORDER
        if not is_tap and (getattr(function, "id", None) or getattr(function, "attr", "")) not in _UNWRAPPED_CALLS:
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
