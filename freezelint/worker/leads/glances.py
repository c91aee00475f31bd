"""Looks into the arm that a branch leaves out, and pairs its sites with the models that are at hand there.

Nothing in the arm is run. What this finds counts only for sites that no run gets to, and a miss proves nothing.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, FunctionType, MethodType, SimpleNamespace
from typing import Any, cast

from torch import nn

from freezelint.locations import Location, Span
from freezelint.probes.program import MISSING, File, called_name, peek, peek_attribute
from freezelint.probes.selections import VIEWS, strings_in
from freezelint.probes.snapshot import describe, is_model
from freezelint.records.sites import NameTest, PathSite, Site
from freezelint.records.trace import PathUse, Pattern, Use
from freezelint.worker.leads.written import assumed_key, dialect_of, literals_of
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.branches import missed_code

_ASKS_WHICH_MODEL = re.compile(
    r"isinstance\((self|m|[\w.]*(model|net|backbone|encoder|module)),"
    r"|(model|arch|backbone|encoder|net)\w*['\]]*(\.lower\(\))?( (==|!=|in|not in) |\.\w+swith\()"
    r"|' (not )?in \S*(model|arch|backbone|encoder|net)",
    re.IGNORECASE,
)
_MOST_CALLS = 2


class _Scope:
    """The variables as they would be further on in some code that is not run."""

    def __init__(self, variables: dict[str, Any], module: dict[str, Any]) -> None:
        self._variables = variables
        self._frame = cast(FrameType, SimpleNamespace(f_locals=variables, f_globals=module, f_builtins={}))

    def value(self, node: ast.AST) -> Any:
        match node:
            case ast.Attribute(value=owner, attr=name):
                return peek_attribute(self.value(owner), name)
            case ast.Subscript(value=owner, slice=key):
                return _entry(self.value(owner), key)
        return peek(node, self._frame)

    def pass_over(self, node: ast.AST) -> None:
        """Takes in what a statement or a loop binds."""
        if isinstance(node, ast.Assign):
            self._bind(node.targets[0], self.value(node.value))
        elif isinstance(node, ast.For | ast.comprehension):
            parts = self.value(node.iter)
            self._bind(node.target, _entry(parts, ast.Constant(0)) if is_model(parts) else MISSING)

    def _bind(self, target: ast.expr, value: Any) -> None:
        for name in ast.walk(target):
            if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                self._variables[name.id] = value if name is target else MISSING


class Glances:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._witness = stage, stage.recorder.witness
        self.uses: list[Use] = []
        self.paths: list[PathUse] = []
        self._sites: dict[tuple[str, Span], Site] = {}
        self._holders: set[str] = set()
        """The names of the functions that hold sites."""
        self._enrolled = 0

    def at_branch(self, file: File, branch: ast.If | ast.IfExp, taken: bool, frame: FrameType) -> None:
        for path, site in self._stage.recorder.enrolled[self._enrolled :]:
            if isinstance(site, Site):
                self._sites[path, site.span] = site
                self._holders.update(site.scope[-1:])
        self._enrolled = len(self._stage.recorder.enrolled)
        code = missed_code(file, branch, not taken)
        if code and self._may_hold_sites(file, code) and not _ASKS_WHICH_MODEL.search(ast.unparse(branch.test)):
            self._look(file, code, _Scope(dict(frame.f_locals), frame.f_globals), _MOST_CALLS)

    def _may_hold_sites(self, file: File, code: list[Any]) -> bool:
        lines = range(code[0].lineno, code[-1].end_lineno + 1)
        text = "\n".join(map(file.source.line, lines))
        is_inside = any(path == file.source.path and span.line in lines for path, span in self._sites)
        return is_inside or not self._holders.isdisjoint(re.findall(r"(\w+)\(", text))

    def _look(self, file: File, code: list[ast.stmt], scope: _Scope, calls_left: int) -> None:
        for node in _in_order(code):
            scope.pass_over(node)
            site = self._sites.get((file.source.path, file.span(node))) if isinstance(node, ast.expr) else None
            if isinstance(site, PathSite):
                self._path(file, site, node, scope)
            elif isinstance(site, NameTest):
                self._test(file, site, scope)
            elif isinstance(node, ast.Call) and calls_left and called_name(node) in self._holders:
                self._follow(file, node, scope, calls_left - 1)

    def _follow(self, caller: File, call: ast.Call, scope: _Scope, calls_left: int) -> None:
        function = scope.value(call.func)
        if type(function) not in (FunctionType, MethodType) or not self._stage.is_own_code(function):
            return
        file = self._stage.program.files[function.__code__.co_filename]
        definition = file.statement_at(function.__code__.co_firstlineno)
        if not isinstance(definition, ast.FunctionDef) or any(isinstance(each, ast.Starred) for each in call.args):
            return
        given = [function.__self__] if inspect.ismethod(function) else []
        given += [_argument(caller, argument, scope) for argument in call.args]
        keywords = {keyword.arg: _argument(caller, keyword.value, scope) for keyword in call.keywords if keyword.arg}
        try:
            bound = inspect.signature(getattr(function, "__func__", function)).bind_partial(*given, **keywords)
        except TypeError:
            return
        bound.apply_defaults()
        self._look(file, definition.body, _Scope(dict(bound.arguments), function.__globals__), calls_left)

    def _path(self, file: File, site: PathSite, node: Any, scope: _Scope) -> None:
        part, owners = scope.value(node), []
        while isinstance(node, ast.Attribute | ast.Subscript):
            owners.append(scope.value(node := node.value))
        models = list(filter(is_model, owners))
        if not models or not (is_model(part) or isinstance(part, nn.Parameter)):
            return
        doubt = self._stage.doubts.of_model(models[-1], whole=False)
        tensors = len(list(part.parameters())) if is_model(part) else 1
        if tensors and not (doubt and doubt.assumes_depth):
            self.paths.append(PathUse(file.source.path, site.key, describe(models[-1]), tensors))

    def _test(self, file: File, site: NameTest, scope: _Scope) -> None:
        source = _node_at(file, site.sources[0]) if len(site.sources) == 1 else None
        if not isinstance(source, ast.Attribute) or source.attr not in VIEWS or site.steps is None or site.flags:
            return
        if is_model(model := scope.value(source.value)) and (patterns := self._patterns(file, site, scope)):
            tree, doubt = self._witness.tree_of(model), self._stage.doubts.of_model(model)
            self.uses.append(
                Use(file.source.path, site.key, dialect_of(site), patterns, tree, VIEWS[source.attr], doubt=doubt)
            )

    def _patterns(self, file: File, site: NameTest, scope: _Scope) -> list[Pattern]:
        if written := literals_of(file, site):
            return written
        span = site.pool or site.pattern
        value = scope.value(_node_at(file, span) or ast.Pass())
        entries = [value] if type(value) in (str, Pattern) and not site.pool else strings_in(value) or []
        texts = [entry for entry in entries if type(entry) is str and entry]
        located = self._witness.origins.locate(texts, file.source.path, [span], dialect=site.dialect)
        return [
            each for each in (*entries, *located) if type(each) is Pattern and each.text and (each.origin or each.given)
        ]


def _in_order(code: list[Any]) -> Iterator[ast.AST]:
    """Leaves out inner functions and classes, and the branches that ask which model this is."""
    for node in code:
        asks = isinstance(node, ast.If) and _ASKS_WHICH_MODEL.search(ast.unparse(node.test))
        if not asks and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            parts = list(ast.iter_child_nodes(node))
            # A value is read before it is bound, and a comprehension binds before it reads.
            parts.sort(key=lambda part: not isinstance(part, ast.comprehension))
            yield from (*_in_order(parts), node) if isinstance(node, ast.Assign) else (node, *_in_order(parts))


def _node_at(file: File, span: Span) -> ast.AST | None:
    on_line = (node for node in file.nodes if isinstance(node, ast.expr) and node.lineno == span.line)
    return next((node for node in on_line if file.span(node) == span), None)


def _argument(file: File, node: ast.expr, scope: _Scope) -> Any:
    """A string stands for itself as a pattern, since no frame will show where it came from."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return Pattern(node.value, Location(file.source.path, file.span(node)))
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_argument(file, element, scope) for element in node.elts]
    return scope.value(node)


def _entry(owner: Any, key: ast.expr) -> Any:
    if isinstance(owner, nn.Sequential | nn.ModuleList | nn.ModuleDict | nn.ParameterList):
        with suppress(LookupError, TypeError, ValueError):
            return owner[assumed_key(key)]
    return MISSING
