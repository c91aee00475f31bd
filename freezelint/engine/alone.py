"""Plans the runs that build one class, or call one function, for the sites that no script gets to."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from freezelint.engine.plan import Planned, Planner
from freezelint.files.source import is_test_file
from freezelint.project.part_index import nodes_of
from freezelint.records.certainty import Basis, Cause, Doubt
from freezelint.records.sites import Site
from freezelint.records.state import State
from freezelint.records.trace import Trace, site_id

_MOST_ALONE = 8
"""For each file."""
_MOST_CALLERS = 2
"""For each function."""


def holders(planner: Planner, reached: set[str]) -> list[Planned]:
    plan = []
    for path, sites in _own_sites(planner):
        scopes = {tuple(site.scope[:2]): None for site in sites if site_id(path, site.key) not in reached}
        plan += [_planned(planner, path, list(scope)) for scope in list(scopes)[:_MOST_ALONE] if scope[0] != "main"]
    return plan


def callers(planner: Planner) -> list[Planned]:
    """A function that needs a model gets one from the classes of its file whose constructors use it."""
    answered, plan = planner.evidence.answered(), []
    tried = {(job.script, job.alone[0]) for job in planner.jobs.values() if job.alone}
    for path, sites in _own_sites(planner):
        waiting = {site.scope[0]: None for site in sites if site_id(path, site.key) not in answered}
        definitions = _top_level(planner, path) if waiting else []
        for function in (
            each.name for each in definitions if isinstance(each, ast.FunctionDef) and each.name in waiting
        ):
            users = [each.name for each in definitions if function in _names_in_constructor(each)]
            for name in [name for name in users if (path, name) not in tried][:_MOST_CALLERS]:
                tried.add((path, name))
                plan.append(_planned(planner, path, [name]))
    return plan


def _top_level(planner: Planner, path: str) -> list[ast.ClassDef | ast.FunctionDef]:
    nodes = nodes_of(planner.scans.source(path).text)
    return [node for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.col_offset == 0]


def _names_in_constructor(definition: ast.ClassDef | ast.FunctionDef) -> set[str]:
    constructors = (each for each in definition.body if getattr(each, "name", "") == "__init__")
    return {node.id for each in constructors for node in ast.walk(each) if isinstance(node, ast.Name)}


def _own_sites(planner: Planner) -> Iterator[tuple[str, list[Site]]]:
    evidence = planner.evidence
    for path in evidence.targets:
        if path.endswith(".py") and not is_test_file(path) and not evidence.copy_holding(path):
            yield path, [site for site in evidence.scan(path).sites if site.scope]


def _planned(planner: Planner, path: str, scope: list[str]) -> Planned:
    job, narrowed = replace(planner.job(path), alone=scope), partial(with_doubts, planner, path, scope[0])
    return Planned(job, f"the defaults of {scope[0]}", Basis.EXPLORED, narrowed=narrowed)


def with_doubts(planner: Planner, path: str, name: str, trace: Trace) -> Trace:
    """What a class or function shows by itself may not hold for the objects that scripts would make."""
    doubt = None
    if all(site.scope[:1] != [name] for site in planner.evidence.scan(path).sites):
        # It was built only for the sake of a function that it calls.
        doubt = Doubt(f"it matches nothing in {name} as its defaults build it, and no script gets here", Cause.BORROWED)
        trace = replace(trace, state=State())
    elif _has_subclass(planner, path, name):
        doubt = Doubt(f"no script builds {name}, and it is a base for other classes")
    unfinished = Doubt(f"no script builds {name}, and its defaults may leave a part empty")
    paths = []
    for use in trace.paths:
        is_empty = not use.tensors and use.failed_step is None
        paths.append(replace(use, doubt=use.doubt or (unfinished if is_empty else doubt)))
    return replace(trace, uses=[replace(use, doubt=use.doubt or doubt) for use in trace.uses], paths=paths)


def _has_subclass(planner: Planner, path: str, name: str) -> bool:
    """A class that is built alone does not see the files that import it."""
    texts = (planner.scans.source(other).text for other in planner.graph.files_reaching(path) - {path})
    for node in (node for text in texts if name in text for node in nodes_of(text)):
        if isinstance(node, ast.alias) and node.name == name and node.asname:
            return True
        bases = node.bases if isinstance(node, ast.ClassDef) else []
        if any(name in (getattr(base, "id", None), getattr(base, "attr", None)) for base in bases):
            return True
    return False
