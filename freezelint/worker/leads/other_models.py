"""Leads to another model: one where there was none, or a second one for a pattern that misses in the first."""

import ast
from typing import Any

from freezelint.probes.program import called_name
from freezelint.worker.constants import Constant
from freezelint.worker.leads.finished_run import FinishedRun
from freezelint.worker.leads.option_values import MOST_CHOICES, lacks_config, names_config, picks_model
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.syntax import identifier_of
from freezelint.worker.tolerance.branches import arms_of_choice, function_around
from freezelint.worker.unknowns.standin import doubt_of

_SETTINGS = ("__dict__", "args", "cfg", "config", "opt", "opts")
_WHOLE_SETUPS = ("experiment", "task")
_MOST_ARMS = 3


def doubt_unmerged_defaults(rehearsal: Rehearsal) -> None:
    """A script that lays a required config file over its defaults does not train the model of those defaults."""
    configs = filter(names_config, rehearsal.options.known.values())
    doubt = next(filter(None, (doubt_of(option.value) for option in configs)), None)
    if doubt and any(_merges_settings(node) for file in rehearsal.program.files.values() for node in file.nodes):
        trace = rehearsal.recorder.recording.trace
        missed: list[Any] = [use for use in trace.paths if use.failed_step is not None]
        for use in (*trace.uses, *missed):
            use.doubt = use.doubt or doubt


def _merges_settings(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(attr="set_defaults"), keywords=[ast.keyword(arg=None)]):
            return True
        case ast.Call(func=ast.Attribute(attr="update", value=ast.Call(func=ast.Name(id="vars")))):
            return True
        case ast.Call(func=ast.Attribute(attr="update", value=owner)) | ast.Call(ast.Name("setattr"), [owner, *_]):
            return (identifier_of(owner) or "").rpartition("_")[2] in _SETTINGS or identifier_of(owner) in _SETTINGS
    return isinstance(node, ast.Call) and called_name(node) in ("merge", "merge_from_file")


def follow_refusals(run: FinishedRun) -> None:
    """Where no arm of a choice accepts an option's value, and so no model is built, each arm may give one."""
    if not run.blocking:
        return
    decisions = run.rehearsal.program.decisions
    for file, branch, _ in run.one_way_branches():
        path = file.source.path
        if (
            not isinstance(branch, ast.If)
            or (path, function_around(file, branch)) not in run.rehearsal.refusing_functions
        ):
            continue
        arms = arms_of_choice(file, branch)
        if any(decisions.get((path, (arm.lineno, arm.col_offset))) != {False} for arm in arms):
            continue
        for values in (way for arm in arms[:_MOST_ARMS] for way in run.solver.ways(arm.test, True)[:1]):
            if not any(isinstance(option, Constant) for option, _ in values.values()):
                run.add_lead(values, dict.fromkeys(run.open_sites, 0), changes_model=True)


def follow_other_models(run: FinishedRun) -> None:
    for option in run.solver.options:
        is_refused = option.name in run.solver.refused
        if option.name in run.variant.options and not is_refused:
            continue
        is_blocking = is_refused or option.doubt("").subject in run.blocking
        is_command = option.name.startswith("command")
        chooses = is_command or picks_model(option) or any(word in option.identifier.lower() for word in _WHOLE_SETUPS)
        if not (is_blocking or chooses or lacks_config(option)):
            continue
        lacks_value = is_blocking or bool(doubt_of(option.value)) or lacks_config(option)
        may_reach_sites = lacks_value or is_command or option.name.startswith("group:")
        towards = dict.fromkeys(run.open_sites if may_reach_sites else (), int(not is_blocking))
        imports = [[run.rehearsal.job.script, ""]] if lacks_value else []
        values = [value for value in run.solver.candidates(option) if value != str(option.value)]
        for value in values[:MOST_CHOICES]:
            run.add_lead({option.name: (option, value)}, towards, changes_model=True, imports=imports)
