"""Rehearses the code and the tables that fill config classes, and places what the worker found wrong in them."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from freezelint.engine.plan import UNCONFINED, Planner
from freezelint.fields import messages
from freezelint.fields.calls_in_source import files_filling_configs
from freezelint.files.source import UnreadableError
from freezelint.files.store import digest
from freezelint.files.syntax_tree import SyntaxTree, name_of
from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.project.mentions import Mentions
from freezelint.project.settings import ancestors
from freezelint.records.certainty import Doubt
from freezelint.records.fields import BadField, Problem
from freezelint.records.findings import Diagnostic
from freezelint.records.job import TARGET_KEYS
from freezelint.records.sites import CallSite
from freezelint.records.trace import site_id
from freezelint.verdicts.evidence import Run

if TYPE_CHECKING:
    from freezelint.fields.tables_in_configs import Filling

_WHOLE_TABLE = re.compile(r"(\w+_)?(cfg|conf|config|args|hparams|opts?|settings)")


def check_calls(planner: Planner) -> list[Diagnostic]:
    evidence, graph = planner.evidence, planner.graph
    _rehearse_registry_configs(planner)
    concerned = {*evidence.targets, *(path for script in planner.named for path in graph.closure(script))}
    calls_by_file = {path: graph.outline(path).config_calls for path in graph.files}
    filling = {
        path: calls
        for path, calls in files_filling_configs(calls_by_file).items()
        if path in concerned and path not in planner.scans.unreadable and not evidence.copy_holding(path)
    }
    scripts = {
        script for script in planner.named if graph.runs_code(script) and not graph.closure(script).isdisjoint(filling)
    }
    for path in (path for path in evidence.targets if path in filling):
        if graph.is_script(path) or filling[path].needs_a_run:
            scripts.update([path] if graph.is_script(path) else graph.scripts_reaching(path))
    scripts -= {job.script for job in planner.jobs.values() if not job.alone}
    planner.run([planned for script in sorted(scripts) for planned in planner.own_runs(script)])
    loaded = {path for run in evidence.runs for path in run.trace.files}
    unloaded = [path for path in evidence.targets if path in filling and path not in loaded and path.endswith(".py")]
    imports = planner.run_aside(
        [Planned(replace(planner.job(path), alone=[""]), is_named=path in planner.named) for path in unloaded]
    )
    mentions = Mentions(graph.files, planner.scans)
    runs = (*evidence.runs, *imports)
    return _diagnose(
        planner, [(bad, _in_code(planner, run, bad, mentions)) for run in runs for bad in run.trace.bad_fields]
    )


def _rehearse_registry_configs(planner: Planner) -> None:
    """mmengine's configs are Python files that no script imports."""
    evidence, reached = planner.evidence, planner.evidence.reached()
    waiting = [
        path
        for path in evidence.targets
        if path.endswith(".py") and planner.graph.outline(path).has_trigger
        for site in evidence.scan(path).sites
        if isinstance(site, CallSite) and site.consumer.meets == "registry"
        if not site.scope and site_id(path, site.key) not in reached
    ]
    planner.run([planned for path in dict.fromkeys(waiting) for planned in planner.own_runs(path)])


def _in_code(planner: Planner, run: Run, bad: BadField, mentions: Mentions) -> Location | None:
    if bad.problem is Problem.UNJUDGED or (bad.is_legal and mentions.reads(bad.path[-1])):
        return None
    place = bad.written_at or _in_config_files(planner, bad)
    if bad.problem is Problem.OPTION:
        return place if run.is_requested else None
    # A value that is written nowhere, or a key that invented options led to, is not the author's.
    if (
        place is None
        and (bad.problem is Problem.TYPE or not run.is_requested)
        and (bad.problem is not Problem.MISSING or bad.files)
    ):
        return None
    return place or bad.call_at


def _in_config_files(planner: Planner, bad: BadField) -> Location | None:
    from freezelint.configs.reading import read_config

    keys = bad.path[:-1] if bad.problem is Problem.MISSING else bad.path
    if not keys:
        return None
    for path in reversed(bad.files):
        with suppress(UnreadableError):
            for _, node in read_config(planner.scans.source(path)).select(".".join(["**", *keys])):
                if bad.problem is not Problem.TYPE:
                    return node.key_location or node.location
                if bad.value in (digest(repr(node.plain())), digest(repr(planner.scans.text(node.location)))):
                    return node.location
    return None


def check_fillings(
    planner: Planner, fillings: "list[Filling]", concerned: set[str], named: list[str]
) -> list[Diagnostic]:
    by_folder: dict[tuple[str, str], list[Filling]] = defaultdict(list)
    # Tables that import from the same folders share a rehearsal.
    with_code = {folder for path in planner.graph.files for folder in ancestors(os.path.dirname(path))}
    mentions, found = Mentions(planner.graph.files, planner.scans), []
    for filling in filter(None, (_with_callee(each, mentions, planner.settings.root) for each in fillings)):
        if not concerned.isdisjoint([filling.path, *(place.path for place in filling.keys.values())]):
            above = (folder for folder in ancestors(os.path.dirname(filling.path)) if folder in with_code)
            folder = next(above, "")
            by_folder[folder, _script_beside_target(filling, folder, mentions)].append(filling)
    unjudged: dict[str, dict[Location, BadField]] = defaultdict(dict)
    for (_, script), group in by_folder.items():
        job = replace(planner.job(script or group[0].path), constructions=[filling.construction for filling in group])
        planner.evidence.targets += {filling.path for filling in group} & concerned - {*planner.evidence.targets}
        runs = planner.run_aside([Planned(job, is_named=any(filling.path in named for filling in group))])
        outcomes = list(_outcomes(group, runs))
        handed_over = {id(filling) for filling, bad in outcomes if _wants_the_table(filling, bad, mentions)}
        for filling, bad in (outcome for outcome in outcomes if id(outcome[0]) not in handed_over):
            if bad.problem is Problem.UNJUDGED:
                unjudged[bad.outcome].setdefault(filling.keys.get(".".join(bad.path), filling.location), bad)
            else:
                found.append((bad, _in_table(filling, bad, mentions)))
    notes = [messages.unjudged(tables[min(tables)], sorted(tables)) for tables in unjudged.values()]
    return _diagnose(planner, found) + notes


def _script_beside_target(filling: "Filling", folder: str, mentions: Mentions) -> str:
    """Hydra imports a `_target_` from the folder of the script, which need not lie above the configs."""
    module = os.path.join(*filling.construction.callee.split(".")[:-1] or [""])

    def is_in(home: str) -> bool:
        return any(os.path.isfile(os.path.join(home, module) + end) for end in (".py", f"{os.sep}__init__.py"))

    if not module or any(map(is_in, ancestors(folder))):
        return ""
    beside = {os.path.dirname(app): app for app in mentions.hydra_scripts if is_in(os.path.dirname(app))}
    return next(iter(beside.values())) if len(beside) == 1 else ""


def _with_callee(filling: "Filling", mentions: Mentions, root: str) -> "Filling | None":
    if not filling.stored_as:
        return filling
    path, cls = mentions.stored_schemas.get(filling.stored_as, ("", ""))
    if not path or not _is_about_training(mentions.texts[path]):
        return None
    module = os.path.splitext(os.path.relpath(path, root))[0].replace(os.sep, ".").removesuffix(".__init__")
    return replace(filling, construction=replace(filling.construction, callee=f"{module}.{cls}"))


def _is_about_training(text: str) -> bool:
    tree = SyntaxTree(text)
    names = [*(module for module, _, _ in tree.imports), *(name_of(each.target) for each in tree.all(ast.AnnAssign))]
    return any(re.search(r"torch|lightning|transformers|^lr$|learning_rate|epochs", name) for name in names)


def _outcomes(group: "list[Filling]", runs: list[Run]) -> "Iterator[tuple[Filling, BadField]]":
    ended = runs[0].trace.ended if runs else Doubt(UNCONFINED)
    if ended:
        yield from ((each, BadField(Problem.UNJUDGED, each.construction.callee, [], ended.reason)) for each in group)
    for bad in (bad for run in runs for bad in run.trace.bad_fields):
        if bad.construction is not None:
            yield group[bad.construction], bad


def _wants_the_table(filling: "Filling", bad: BadField, mentions: Mentions) -> bool:
    """`get_class(cfg._target_)(cfg)` hands a class its table whole, and not key by key."""
    lacks_config = bad.problem is Problem.MISSING and bool(_WHOLE_TABLE.fullmatch(bad.path[-1]))
    return lacks_config and filling.construction.is_target and any(map(mentions.reads, TARGET_KEYS))


def _in_table(filling: "Filling", bad: BadField, mentions: Mentions) -> Location | None:
    name, key = bad.path[-1], ".".join(bad.path)
    if bad.problem is Problem.TARGET:
        return filling.location
    if bad.problem is Problem.MISSING:
        is_left_to_code = name in ("params", "optimizer") or mentions.may_supply(filling.name, name)
        # With `instantiate(..., _recursive_=False)`, code builds the inner tables too.
        is_built_by_hydra = filling.is_nested and not mentions.has("_recursive_")
        if filling.construction.is_target and (name == "params" or (is_left_to_code and not is_built_by_hydra)):
            return None
        return filling.keys.get(".".join(bad.path[:-1]), filling.location)
    if bad.problem is Problem.UNKNOWN and (mentions.removes(name) or (bad.is_legal and mentions.reads(name))):
        return None
    places = filling.values if bad.problem is Problem.TYPE else filling.keys
    # A migration may have moved it.
    return places.get(key) or next((place for other, place in places.items() if other.endswith("." + name)), None)


def _diagnose(planner: Planner, found: list[tuple[BadField, Location | None]]) -> list[Diagnostic]:
    """Once for each mistake that has a place, however many calls or runs met it."""
    first: dict[tuple[object, ...], Diagnostic] = {}
    for bad, place in found:
        if place and (key := (place, bad.problem, bad.owner, bad.path[-1], bad.value)) not in first:
            first[key] = messages.diagnose(bad, place, planner.scans.text(place))
    return list(first.values())
