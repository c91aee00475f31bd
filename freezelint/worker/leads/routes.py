"""Leads that change an option so that a run takes another branch, class or list of patterns."""

import ast
from dataclasses import replace
from typing import Any

from freezelint.probes.literals import identifiers
from freezelint.probes.program import File, called_name
from freezelint.records.certainty import Doubt
from freezelint.records.sites import NameTest
from freezelint.worker.leads.conditions import identifier_of
from freezelint.worker.leads.holders import Distances, imported_by
from freezelint.worker.leads.selectors import selections
from freezelint.worker.leads.steering import Changes
from freezelint.worker.leads.survey import Imports, Survey, detour, lies_in
from freezelint.worker.tolerance.branches import (
    asks_for_a_file,
    condition_of,
    later_arms,
    missed_code,
    waits_for_later_step,
)

_SOME_TURNS = 2


def follow_branches(survey: Survey) -> None:
    last_resorts = []
    for (path, place), taken in survey.decisions.items():
        file = survey.files[path]
        branch = file.branches.get(place) if len(taken) == 1 else None
        if branch is None or "__name__" in identifiers(branch.test):
            continue
        wanted = True not in taken
        code = missed_code(file, branch, wanted)
        towards, imports = survey.holders.behind(file, code), _imports(file, code)
        if not towards and not imports:
            continue
        is_later = waits_for_later_step(branch)
        ways = [] if is_later else survey.steering.ways(branch.test, wanted)
        near = survey.holders.near(file, code)
        _note_detour(survey, path, branch, towards if ways else dict.fromkeys(near, 1), ways)
        in_arms = [] if wanted or is_later else _follow_arms(survey, file, branch, ways[0] if ways else {})
        rest = {key: hops for key, hops in towards.items() if key not in in_arms}
        for changes in ways:
            survey.lead(changes, rest, imports=[entry for entry in imports if entry not in in_arms])
        left = [] if ways else [key for key in near if key not in in_arms]
        if left and isinstance(branch, ast.If) and (survey.stage.models_built or asks_for_a_file(branch)):
            last_resorts.append(survey.forced_branch(path, branch, wanted, left))
    survey.trace.leads += last_resorts


def _follow_arms(survey: Survey, file: File, branch: ast.If | ast.IfExp, leaving: Changes) -> list[Any]:
    """Goes straight to each `elif`, not by one run for each arm on the way. Returns the sites and imports there."""
    led_to: list[Any] = []
    for arm in later_arms(branch):
        towards, imports = survey.holders.behind(file, arm.body), _imports(file, arm.body)
        if ways := [{**leaving, **way} for way in (survey.steering.ways(arm.test, True) if towards or imports else ())]:
            survey.lead(ways[0], towards, imports=imports)
            _note_detour(survey, file.source.path, arm, towards, ways)
            led_to += [*towards, *imports]
    return led_to


def _note_detour(
    survey: Survey, path: str, branch: ast.If | ast.IfExp, towards: Distances, ways: list[Changes]
) -> None:
    condition, place = condition_of(path, branch), (branch.lineno, branch.col_offset)
    guesses = survey.stage.doubts.guessed.items()
    guess = next((at[place] for frame, at in guesses if frame.f_code.co_filename == path and place in at), None)
    if waits_for_later_step(branch):
        doubt = Doubt("only a later step of training gets here")
    elif guess and not ways:
        doubt = replace(guess, reason=f"the branch {condition} could not be decided: {guess.reason}")
    else:
        reason = f"the branch {condition} does not lead here under the options tried"
        doubt = detour(reason, list(ways[0].values()) if ways else [])
    for key, hops in towards.items():
        at, site = survey.open_sites[key]
        if at == path or not survey.has_entered(at, site):
            survey.note_detour(key, doubt, 0 if at == path and lies_in([branch], site) else max(hops, 1))


def _imports(file: File, code: list[Any]) -> Imports:
    return [[file.source.path, module] for module in imported_by(code)]


def follow_short_circuits(survey: Survey) -> None:
    """In `args.patch == "3d" and "conv2" in name`, the first test is a branch too."""
    for key, (path, site) in survey.open_sites.items():
        if key in survey.reached or not isinstance(site, NameTest):
            continue
        file = survey.files[path]
        earlier = [
            before if isinstance(node.op, ast.And) else ast.UnaryOp(ast.Not(), before)
            for node in file.nodes
            if isinstance(node, ast.BoolOp) and lies_in([node], site)
            for position, operand in enumerate(node.values)
            if file.span(operand).contains(site.span)
            for before in node.values[:position]
        ]
        if earlier and survey.stage.recorder.selections.offer_to(path, site):
            for changes in survey.steering.ways(ast.BoolOp(ast.And(), earlier), True)[:1]:
                survey.lead(changes, {key: 0})
                reason = "the tests before it do not lead here under the options tried"
                survey.note_detour(key, detour(reason, list(changes.values())), 0)


def follow_empty_loops(survey: Survey) -> None:
    """`for i in range(1, frozen_stages + 1)` is a branch too."""
    for path, place in survey.empty_loops:
        loop: Any = survey.files[path].statements[place]
        if isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call) and called_name(loop.iter) == "range":
            towards = dict.fromkeys(survey.holders.near(survey.files[path], loop.body), 0)
            names = filter(None, (identifier_of(node) for bound in loop.iter.args for node in ast.walk(bound)))
            options = filter(None, map(survey.steering.option_behind, names if towards else ()))
            if option := next((each for each in options if each.value is ... or each.value in (0, -1)), None):
                survey.lead({option.name: (option, _SOME_TURNS)}, towards)


def follow_selectors(survey: Survey) -> None:
    for option, value, selected in selections(survey.stage, survey.steering, survey.holders):
        if option.name not in survey.stage.job.variant.overrides:
            towards = {
                key: hops for key, hops in survey.holders.of(selected.names).items() if key not in survey.reached
            }
            survey.lead({option.name: (option, value)}, towards, imports=selected.imports)
