"""Pairs a site that no run got to with a model, using the patterns or the path that the source shows."""

import ast
from typing import Any

from freezelint.locations import Location, Span
from freezelint.probes.calls import PatternArgument
from freezelint.probes.program import File, called_name
from freezelint.probes.selections import VIEWS
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import CallSite, NameTest, PathSite, Site
from freezelint.records.trace import Pattern, Use
from freezelint.worker.models.written_paths import root_of, walk_path
from freezelint.worker.rehearsal import Rehearsal


class WrittenSites:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal, self._recording = rehearsal, rehearsal.recorder.recording
        self._trees: dict[int, int] = {}
        self._doubts: dict[int, Doubt | None] = {}

    def pair(self, path: str, site: Site, model: Any, patterns: list[Pattern] | None = None) -> None:
        """`patterns` are those that a run gave the site, if any did."""
        adapters = self._rehearsal.recorder.adapters
        literals = [Pattern(each.text, Location(path, each.span)) for each in site.written if each.is_literal]
        patterns = patterns or literals
        if isinstance(site, PathSite):
            walk_path(self._rehearsal.recorder, self._rehearsal.program.files[path], site, model)
        elif isinstance(site, NameTest) and patterns:
            self._pair_test(path, site, model, patterns)
        elif isinstance(site, CallSite) and (configs := adapters.written_at(path, site)):
            for config in configs:
                adapters.meet(config, model)
        elif isinstance(site, CallSite):
            self._pair_call(path, site, model, patterns)

    def _tree_of(self, model: Any) -> int:
        if id(model) not in self._trees:
            self._trees[id(model)] = self._recording.tree_of(model)
        return self._trees[id(model)]

    def _doubt_of(self, model: Any) -> Doubt | None:
        if id(model) not in self._doubts:
            self._doubts[id(model)] = self._rehearsal.doubts.of_model(model)
        return self._doubts[id(model)]

    def _pair_test(self, path: str, site: NameTest, model: Any, patterns: list[Pattern]) -> None:
        sources = (_node_at(self._rehearsal.program.files[path], span) for span in site.sources)
        view = next(filter(None, (VIEWS.get(getattr(source, "attr", "")) for source in sources)), "parameters")
        doubt = self._doubt_of(model)
        if site.steps is None or site.flags:
            doubt = Doubt("it matches none of the model's names, which the code may change first", Cause.PATTERN)
        dialect = "equals" if site.dialect in ("member", "case") else site.dialect
        self._recording.trace.uses.append(
            Use(path, site.key, dialect, patterns, self._tree_of(model), view, doubt=doubt)
        )

    def _pair_call(self, path: str, site: CallSite, model: Any, patterns: list[Pattern]) -> None:
        for name, span in site.arguments.items():
            argument, own = site.consumer.argument(name), patterns
            if len(site.arguments) > 1:
                own = [each for each in patterns if each.origin and span.contains(each.origin.span)]
            if not own or argument.names in ("targets", "adapted"):
                continue
            is_bare = [each.origin for each in own] == [Location(path, span)]
            listed = PatternArgument(
                self._recording, path, site, argument, own[0].text if is_bare else [each.text for each in own]
            )
            listed.patterns = own
            listed.use(self._recording, self._tree_of(model), self._rehearsal.doubts.of_model(model))


def part_variable(file: File, site: Site) -> str | None:
    """The variable that the site starts from, if the code shows that it may hold only a part of a model."""
    for span in site.sources if isinstance(site, NameTest) else [site.span]:
        node = _node_at(file, span)
        root = root_of(node)
        if not isinstance(root, ast.Name) or root is node:
            continue
        scope = next((outer for outer in file.ancestors(root) if isinstance(outer, ast.FunctionDef)), file.tree)
        if any(_binds_to_part(each, root.id) for each in ast.walk(scope)) or is_applied_to_parts(file, site):
            return root.id
    return None


def _binds_to_part(node: ast.AST, variable: str) -> bool:
    match node:
        case ast.For(target=target) | ast.comprehension(target=target):
            return any(isinstance(name, ast.Name) and name.id == variable for name in ast.walk(target))
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if name == variable:
            if isinstance(value, ast.Attribute):
                return value.attr not in ("model", "module", "net", "network")
            return isinstance(value, ast.Subscript) or (isinstance(value, ast.Call) and called_name(value) == "getattr")
    return False


def is_applied_to_parts(file: File, site: Site) -> bool:
    """`model.apply(function)` hands the site's function each module in turn."""
    if not site.scope or "apply" not in file.words:
        return False
    calls = (node for node in file.nodes if isinstance(node, ast.Call) and called_name(node) == "apply")
    handed = (node for call in calls for argument in call.args for node in ast.walk(argument))
    return any(site.scope[-1] in (getattr(node, "id", None), getattr(node, "attr", None)) for node in handed)


def _node_at(file: File, span: Span) -> ast.expr | None:
    on_line = (node for node in file.nodes if isinstance(node, ast.expr) and node.lineno == span.line)
    return next((node for node in on_line if file.span(node) == span), None)
