"""Plans the runs that build one class, or call one function, for the sites that no script gets to."""

import ast
from dataclasses import replace
from functools import partial

from freezelint.engine.plan import Planner
from freezelint.files.source import is_test_file
from freezelint.files.syntax_tree import nodes_of
from freezelint.jobs.planned import Planned
from freezelint.records.certainty import Basis, Doubt
from freezelint.records.trace import Trace, site_id

_MOST_ALONE = 8
"""For each file."""


def runs_for_unreached_sites(planner: Planner, reached: set[str]) -> list[Planned]:
    evidence, plan = planner.evidence, []
    for path in evidence.targets:
        if not path.endswith(".py") or is_test_file(path) or evidence.copy_holding(path):
            continue
        sites = (site for site in evidence.scan(path).sites if site.scope and site_id(path, site.key) not in reached)
        scopes = list(dict.fromkeys(tuple(site.scope[:2]) for site in sites))[:_MOST_ALONE]
        plan += [_planned(planner, path, list(scope)) for scope in scopes if scope[0] != "main"]
    return plan


def _planned(planner: Planner, path: str, scope: list[str]) -> Planned:
    job, narrowed = replace(planner.job(path), alone=scope), partial(with_doubts, planner, path, scope[0])
    return Planned(job, f"the defaults of {scope[0]}", Basis.EXPLORED, narrowed=narrowed)


def with_doubts(planner: Planner, path: str, name: str, trace: Trace) -> Trace:
    """What a class or function shows by itself may not hold for the objects that scripts would make."""
    doubt = None
    if _has_subclass(planner, path, name):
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
