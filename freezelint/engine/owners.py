"""Plans the runs that bring patterns to the model class whose method gives them, as `get_parallel_plan` does."""

import ast
import os
from dataclasses import replace
from functools import partial

from freezelint.engine.plan import Planner, only_sites
from freezelint.files.source import is_test_file
from freezelint.files.syntax_tree import nodes_of
from freezelint.jobs.planned import Planned
from freezelint.records.certainty import Basis
from freezelint.records.sites import CallSite
from freezelint.records.trace import site_id


def runs_for_owners(planner: Planner, settled: set[str]) -> list[Planned]:
    evidence, plan = planner.evidence, []
    for path in (path for path in evidence.targets if path.endswith(".py") and not evidence.copy_holding(path)):
        sites = [site for site in evidence.scan(path).sites if isinstance(site, CallSite) and site.consumer.method]
        keys = [key for site in sites if (key := site_id(path, site.key)) not in settled]
        for file, cls in _owners(planner, path, sites[0].consumer.method) if keys and not is_test_file(path) else []:
            job = replace(planner.job(file), alone=[cls, sites[0].consumer.method])
            narrowed = partial(only_sites, sites=keys)
            plan.append(Planned(job, f"the defaults of {cls}", Basis.EXPLORED, narrowed=narrowed))
    return plan


def _owners(planner: Planner, path: str, method: str) -> list[tuple[str, str]]:
    """The classes with that method, in this file or in one that imports it. A class has a copy for each device."""
    found: dict[str, str] = {}
    beside = (file for file in sorted(planner.graph.files) if file.startswith(os.path.dirname(path) + os.sep))
    for file in (file for file in beside if method in planner.scans.source(file).text and not is_test_file(file)):
        if file == path or path in planner.graph.imports_of(file):
            for node in nodes_of(planner.scans.source(file).text):
                if isinstance(node, ast.ClassDef) and any(getattr(each, "name", "") == method for each in node.body):
                    found.setdefault(node.name, file)
    return [(file, cls) for cls, file in found.items()]
