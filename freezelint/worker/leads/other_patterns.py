"""Leads to other patterns for a site that is settled: another list of a choice, or another call of its function."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from freezelint.files.syntax_tree import string_of
from freezelint.probes.origins import rings
from freezelint.probes.program import File, called_name
from freezelint.records.certainty import Cause
from freezelint.records.sites import CallSite, NameTest
from freezelint.records.trace import site_id
from freezelint.worker.constants import Constant
from freezelint.worker.leads.conditions import literal_values, ways_to_make
from freezelint.worker.leads.finished_run import FinishedRun
from freezelint.worker.leads.option_values import MOST_CHOICES, picks_model
from freezelint.worker.options import Option
from freezelint.worker.syntax import identifier_of
from freezelint.worker.tolerance.branches import missed_code

_MOST_HOPS = 5


def follow_other_calls(run: FinishedRun) -> None:
    """`freeze(model, ["neck"])` in an arm that is off is not checked by an earlier call of `freeze`."""
    takers = _functions_that_take_patterns(run)
    if not takers:
        return
    for file, branch, missed in run.one_way_branches():
        if not isinstance(branch, ast.If):
            continue
        for node in (node for statement in missed_code(file, branch, missed) for node in ast.walk(statement)):
            if not isinstance(node, ast.Call) or called_name(node) not in takers or not _may_pass_patterns(node):
                continue
            # The call stands for its sites, which count as settled.
            towards = [site_id(file.source.path, f"call {node.lineno}"), *takers[called_name(node)]]
            if ways := run.solver.ways(branch.test, missed):
                run.add_lead(ways[0], dict.fromkeys(towards, 1))
            else:
                run.add_forced_branch(file, branch, missed, towards)


def _functions_that_take_patterns(run: FinishedRun) -> dict[str, list[str]]:
    """Each with its settled sites."""
    takers = defaultdict(list)
    for key, (_, site) in run.sites.items():
        is_settled = key in run.reached and key not in run.open_sites
        has_own_patterns = any(written.is_literal for written in site.written)
        if is_settled and isinstance(site, NameTest | CallSite) and site.scope and not has_own_patterns:
            takers[site.scope[0] if site.scope[-1] == "__init__" else site.scope[-1]].append(key)
    return takers


def _may_pass_patterns(call: ast.Call) -> bool:
    """A single variable is taken for the model."""
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    return len(given) > 1 or any(not isinstance(argument, ast.Name) for argument in given)


def follow_longer_lists(run: FinishedRun) -> None:
    """`if args.tune_projector: keys += ["projector"]` gives a settled site a pattern that no run has tried."""
    for file, branch, missed in run.one_way_branches():
        if not isinstance(branch, ast.If):
            continue
        # What this run has added needs no variant of another job.
        run.trace.dismissed += _entries_added(run, file, missed_code(file, branch, not missed))
        entries = _entries_added(run, file, missed_code(file, branch, missed))
        for way in run.solver.ways(branch.test, missed)[:1] if entries else ():
            if not any(_tells_models_apart(option) for option, _ in way.values()):
                run.add_lead(way, dict.fromkeys(entries, 0))


def _entries_added(run: FinishedRun, file: File, code: list[ast.stmt]) -> list[str]:
    """Each statement that adds a pattern stands for a site of its own."""
    extending = ((statement, _list_extended_by(statement)) for statement in code)
    return [
        site_id(file.source.path, f"entry {statement.lineno}")
        for statement, variable in extending
        if variable and _reaches_a_site(run, file, variable)
    ]


def _list_extended_by(statement: ast.stmt) -> str | None:
    """The variable or attribute to which it adds a written string."""
    match statement:
        case (
            ast.AugAssign(target=holder, value=added)
            | ast.Assign(targets=[ast.Subscript(value=holder, slice=added)])
            | ast.Assign(targets=[holder], value=ast.BinOp(right=added) | (ast.List() | ast.Tuple() as added))
            | ast.Expr(value=ast.Call(func=ast.Attribute(holder, "append" | "extend" | "add" | "update"), args=[added]))
        ):
            entries = getattr(added, "elts", None) or getattr(added, "keys", None) or [added]
            return identifier_of(holder) if any(map(string_of, entries)) else None
    return None


def _reaches_a_site(run: FinishedRun, file: File, variable: str) -> bool:
    """Its value flows into the patterns of a site that the run got to, or into a call of that site's function."""
    origins = run.rehearsal.recorder.recording.origins
    found = [(use.path, use.found) for use in run.trace.uses if use.found]
    for path, site in (*found, *(run.sites[key] for key in run.reached if key in run.sites)):
        spans = [site.pattern, site.pool] if isinstance(site, NameTest) else getattr(site, "arguments", {}).values()
        names = {name for span in spans if span for name in origins.of(path).names_in(span)}
        feeding = partial(_feeding, [origins.of(each).feeds for each in (path, file.source.path)])
        if any(variable in ring for ring in rings(names, feeding, _MOST_HOPS)):
            return True
        calls = (node for node in file.nodes if isinstance(node, ast.Call) and called_name(node) in site.scope)
        if names and any(identifier_of(argument) == variable for call in calls for argument in call.args):
            return True
    return False


def _feeding(feeds: list[dict[str, set[str]]], name: str) -> list[str]:
    return [fed for each in feeds for fed in each.get(name, ())]


def _tells_models_apart(option: Option | Constant) -> bool:
    """A list for another architecture, as with `--model-type` or `--is-llama`, is not meant for the model at hand."""
    return isinstance(option, Constant) or picks_model(option) or option.identifier.startswith("is_")


def follow_other_lists(run: FinishedRun) -> None:
    """A site that is settled may get other patterns from another arm of the choice that gave it these."""
    origins = {pattern.origin for use in run.trace.uses for pattern in use.patterns if pattern.origin}
    lacks_patterns = any(
        not unpaired.patterns and unpaired.doubt.cause in (Cause.ARGUMENTS, Cause.EMPTY_LIST)
        for unpaired in run.trace.waiting
    )
    for path, file in run.files.items():
        lines = {origin.span.line for origin in origins if origin.path == path}
        if lacks_patterns:
            lines.update(node.lineno for node in file.nodes if isinstance(node, ast.List) and not node.elts)
        if not lines:
            continue
        for option in filter(None, map(run.solver.option_behind, _variables_choosing_lists(file, lines))):
            if lacks_patterns or option.name not in run.variant.options:
                for value in _values_for_other_lists(run, option):
                    run.add_lead({option.name: (option, value)}, {site_id(path, option.label(value)): 0})


def _values_for_other_lists(run: FinishedRun, option: Option) -> list[Any]:
    if _tells_models_apart(option):
        return []
    if isinstance(option.value, bool):
        return [not option.value]
    return [value for value in run.solver.candidates(option)[:MOST_CHOICES] if str(value) != str(option.value)]


def _variables_choosing_lists(file: File, lines: set[int]) -> Iterator[str]:
    """What decides between the patterns on these lines and other literals: a branch, or a key of a table."""
    tables = set()
    for node in file.nodes:
        if isinstance(node, ast.If | ast.IfExp) and _covers(node, lines):
            if _holds_list(node.body, lines) and _holds_list(node.orelse, lines):
                yield from (constraint.identifier for way in ways_to_make(node.test, True) for constraint in way)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict) and _covers(node, lines):
            tables.add(identifier_of(node.targets[0]))
    lookups = (node for node in file.nodes if isinstance(node, ast.Subscript) and identifier_of(node.value) in tables)
    yield from filter(None, (identifier_of(lookup.slice) for lookup in lookups))


def _covers(node: Any, lines: set[int]) -> bool:
    return any(node.lineno <= line <= node.end_lineno for line in lines)


def _holds_list(code: Any, lines: set[int]) -> bool:
    """One of strings, or an empty one on these lines."""
    nodes = (node for part in (code if isinstance(code, list) else [code]) for node in ast.walk(part))
    return any(
        any(isinstance(value, str) for value in literal_values(node)) if node.elts else _covers(node, lines)
        for node in nodes
        if isinstance(node, ast.List | ast.Tuple | ast.Set)
    )
