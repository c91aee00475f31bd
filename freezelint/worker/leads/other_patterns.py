"""Leads to other patterns for a site that is settled: another list of a choice, or another call of its function."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeGuard

from freezelint.probes.program import File, called_name
from freezelint.records.certainty import Cause
from freezelint.records.forcing import CONSTANT
from freezelint.records.sites import CallSite, NameTest
from freezelint.records.trace import site_id
from freezelint.worker.leads.conditions import Wish, identifier_of, literal_values, ways_to_make
from freezelint.worker.leads.steering import DESCRIBES_MODEL, MOST_CHOICES
from freezelint.worker.leads.survey import Survey
from freezelint.worker.leads.written import literals_of
from freezelint.worker.tolerance.branches import missed_code

_NAMES_METHOD = re.compile(r"(^|_)(ft|(fine_?)?tun(e|ing)|freeze|train(ing)?)_type$", re.IGNORECASE)
_HOLDS_PATTERNS = re.compile(r"'|(name|key|pattern|prefixe?|layer|module|target|part)s\b|frozen|freeze", re.IGNORECASE)


def follow_other_calls(survey: Survey) -> None:
    """`freeze(model, ["neck"])` in an arm that is off is not checked by an earlier call of `freeze`."""
    takers = _functions_that_take_patterns(survey)
    for (path, place), taken in survey.decisions.items() if takers else ():
        file = survey.files[path]
        if len(taken) > 1 or not isinstance(branch := file.branches.get(place), ast.If):
            continue
        wanted = True not in taken
        for call in _calls_with_patterns(missed_code(file, branch, wanted), takers):
            # The call stands for its sites, which count as settled.
            towards = [site_id(path, f"call {call.lineno}"), *takers[called_name(call)]]
            if ways := survey.steering.ways(branch.test, wanted):
                survey.lead(ways[0], dict.fromkeys(towards, 1))
            else:
                survey.trace.leads.append(survey.forced_branch(path, branch, wanted, towards))


def _functions_that_take_patterns(survey: Survey) -> dict[str, list[str]]:
    """Each with its settled sites."""
    takers = defaultdict(list)
    for path, site in survey.stage.recorder.enrolled:
        if isinstance(site, NameTest | CallSite) and site.scope and not literals_of(survey.files[path], site):
            key = site_id(path, site.key)
            if key in survey.reached and key not in survey.open_sites:
                takers[site.scope[0] if site.scope[-1] == "__init__" else site.scope[-1]].append(key)
    return takers


def _calls_with_patterns(code: list[ast.stmt], takers: dict[str, list[str]]) -> Iterator[ast.Call]:
    """Those that are handed a string, or a variable whose name says that it holds patterns."""
    for node in (node for statement in code for node in ast.walk(statement)):
        if isinstance(node, ast.Call) and called_name(node) in takers:
            given = (*node.args, *(keyword.value for keyword in node.keywords))
            if any(_HOLDS_PATTERNS.search(ast.unparse(argument)) for argument in given):
                yield node


def follow_other_lists(survey: Survey) -> None:
    """A site that is settled may get other patterns from another arm of the choice that gave it these."""
    origins = {pattern.origin for use in survey.trace.uses for pattern in use.patterns if pattern.origin}
    unfed = any(not stall.patterns and stall.doubt.cause is Cause.ARGUMENTS for stall in survey.trace.stalls)
    for path, file in survey.files.items():
        lines = {origin.span.line for origin in origins if origin.path == path}
        lines.update(node.lineno for node in (file.nodes if unfed else ()) if _is_empty_list(node))
        for wish in _choices_of_lists(file, lines):
            option = survey.steering.option_behind(wish.identifier)
            # A list for another architecture is not meant for the model at hand.
            if (
                option is None
                or option.name.startswith(CONSTANT)
                or (option.name in survey.stage.job.variant.overrides and not unfed)
                or (DESCRIBES_MODEL.search(option.identifier) and not _NAMES_METHOD.search(option.identifier))
            ):
                continue
            is_switch = isinstance(option.value, bool)
            for value in [not option.value] if is_switch else survey.steering.candidates(option)[:MOST_CHOICES]:
                if str(value) != str(option.value):
                    survey.lead({option.name: (option, value)}, {site_id(path, option.label(value)): 0})


def _is_empty_list(node: ast.AST) -> TypeGuard[ast.List]:
    return isinstance(node, ast.List) and not node.elts


def _choices_of_lists(file: File, lines: set[int]) -> Iterator[Wish]:
    """What decides between the patterns on these lines and other literals: a branch, or a key of a table."""

    def holds_patterns(node: Any) -> bool:
        return any(node.lineno <= line <= node.end_lineno for line in lines)

    def holds_text(code: Any) -> bool:
        nodes = (node for part in (code if isinstance(code, list) else [code]) for node in ast.walk(part))
        lists = (node for node in nodes if isinstance(node, ast.List | ast.Tuple | ast.Set))
        return any(
            (not node.elts and holds_patterns(node)) or any(isinstance(value, str) for value in literal_values(node))
            for node in lists
        )

    tables = set()
    for node in file.nodes if lines else ():
        if isinstance(node, ast.If | ast.IfExp) and holds_patterns(node):
            if holds_text(node.body) and holds_text(node.orelse):
                yield from (wish for way in ways_to_make(node.test, True) for wish in way)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict) and holds_patterns(node):
            tables.add(identifier_of(node.targets[0]))
    for node in file.nodes if tables else ():
        if isinstance(node, ast.Subscript) and identifier_of(node.value) in tables:
            yield from [Wish(key, "is")] if (key := identifier_of(node.slice)) else []
