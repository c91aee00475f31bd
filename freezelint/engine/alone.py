"""Plans the runs that build one class, or call one function, for the sites that no script gets to."""

import re
from collections.abc import Iterator
from dataclasses import replace

from freezelint.engine.plan import Planned, Planner
from freezelint.files.source import definitions, is_test_file
from freezelint.records.sites import Site
from freezelint.records.state import State
from freezelint.records.trace import Doubt, site_id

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
    settled, plan = planner.evidence.settled(), []
    tried = {(job.script, job.alone[0]) for job in planner.jobs.values() if job.alone}
    for path, sites in _own_sites(planner):
        waiting = {site.scope[0]: None for site in sites if site_id(path, site.key) not in settled}
        code = definitions(planner.evidence.source(path).text) if waiting else {}
        for function in (name for name in waiting if code.get(name, "").startswith("def")):
            users = [name for name, text in code.items() if re.search(rf"\b{function}\b", _constructor(text))]
            for name in [name for name in users if (path, name) not in tried][:_MOST_CALLERS]:
                tried.add((path, name))
                plan.append(_planned(planner, path, [name]))
    return plan


def _constructor(definition: str) -> str:
    return definition.partition("def __init__(")[2].partition("\n    def ")[0]


def _own_sites(planner: Planner) -> Iterator[tuple[str, list[Site]]]:
    evidence = planner.evidence
    for path in evidence.targets:
        if path.endswith(".py") and not is_test_file(path) and not evidence.copy_holding(path):
            yield path, [site for site in evidence.scan(path).sites if site.scope]


def _planned(planner: Planner, path: str, scope: list[str]) -> Planned:
    return Planned(replace(planner.job(path), alone=scope), f"the defaults of {scope[0]}", is_default=False)


def doubt_unfinished(planner: Planner) -> None:
    for run, job in planner.jobs.items():
        if not job.alone:
            continue
        unfinished = Doubt(f"no script builds {job.alone[0]}, and its defaults may leave a part empty")
        uses = run.trace.uses
        paths = [
            use if use.tensors or use.failed_step is not None else replace(use, doubt=unfinished)
            for use in run.trace.paths
        ]
        doubt = None
        if all(site.scope[:1] != job.alone[:1] for site in planner.evidence.scan(job.script).sites):
            # It was built only for the sake of a function that it calls.
            doubt = Doubt(f"it matches nothing in {job.alone[0]} as its defaults build it, and no script gets here")
            run.trace = replace(run.trace, state=State())
        elif _has_subclass(planner, job.script, job.alone[0]):
            doubt = Doubt(f"no script builds {job.alone[0]}, and it is a base for other classes")
        if doubt:
            uses = [replace(use, doubt=use.doubt or doubt) for use in uses]
            paths = [replace(use, doubt=use.doubt or doubt) for use in paths]
        run.trace = replace(run.trace, uses=uses, paths=paths)


def _has_subclass(planner: Planner, path: str, name: str) -> bool:
    """A class that is built alone does not see the files that import it."""
    derived = re.compile(rf"^\s*class\s+\w+\s*\([^)]*\b{name}\b|\b{name}\s+as\s", re.MULTILINE)
    importers = planner.graph.files_reaching(path) - {path}
    return any(derived.search(planner.evidence.source(other).text) for other in importers)
