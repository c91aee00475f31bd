"""Leads that make a run take another branch, turn of a loop or class: by an option, or else by force."""

import ast
from dataclasses import replace
from typing import Any

from freezelint.locations import Location
from freezelint.probes.literals import identifiers
from freezelint.probes.program import File, called_name
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import NameTest, Site
from freezelint.records.trace import Lead
from freezelint.records.variant import LaterSteps
from freezelint.worker.leads.call_graph import Distances, imported_by
from freezelint.worker.leads.finished_run import FinishedRun, Imports, doubt_settled_by, lies_in
from freezelint.worker.leads.option_solver import NewValues
from freezelint.worker.leads.option_values import picks_model
from freezelint.worker.leads.selectors import selections
from freezelint.worker.syntax import identifier_of
from freezelint.worker.tolerance.branches import (
    asks_for_a_file,
    condition_of,
    later_arms,
    missed_code,
    waits_for_later_step,
)

_SOME_TURNS = 2
_LATER_STEP = Doubt("only a later step of training gets here")


def follow_later_steps(run: FinishedRun) -> None:
    later = []
    for path, place in sorted(run.rehearsal.training_loops):
        behind = run.calls.behind(run.files[path], [run.files[path].statements[place]])
        later += [key for key in behind if key not in run.reached]
    run.trace.why_unreached.update(dict.fromkeys(later, _LATER_STEP))
    branches = (
        (run.files[path], run.files[path].branches.get(place)) for path, place in run.rehearsal.program.decisions
    )
    waits = (waits_for_later_step(file, branch) for file, branch in branches if branch)
    if later and not run.variant.takes_later_steps and any(waits):
        run.trace.leads.append(Lead(run.variant.plus(LaterSteps()), later))


def follow_branches(run: FinishedRun) -> None:
    for file, branch, missed in run.one_way_branches():
        code = missed_code(file, branch, missed)
        towards, imports = run.calls.behind(file, code), _imports(file, code)
        if "__name__" in identifiers(branch.test) or not (towards or imports):
            continue
        is_later = waits_for_later_step(file, branch)
        ways = [] if is_later else run.solver.ways(branch.test, missed)
        near = run.calls.near(file, code)
        _note_why_unreached(run, file, branch, towards if ways else dict.fromkeys(near, 1), ways)
        in_arms = [] if missed or is_later else _follow_elif_arms(run, file, branch, ways[0] if ways else {})
        rest = {key: hops for key, hops in towards.items() if key not in in_arms}
        for values in ways:
            run.add_lead(values, rest, imports=[entry for entry in imports if entry not in in_arms])
        left = [key for key in near if key not in in_arms]
        if left and not ways and isinstance(branch, ast.If) and (run.rehearsal.models_built or asks_for_a_file(branch)):
            run.add_forced_branch(file, branch, missed, left)


def _follow_elif_arms(run: FinishedRun, file: File, branch: ast.If | ast.IfExp, leaving: NewValues) -> list[Any]:
    """Goes straight to each `elif`, not by one run for each arm on the way. Returns the sites and imports there."""
    led_to: list[Any] = []
    for arm in later_arms(branch):
        towards, imports = run.calls.behind(file, arm.body), _imports(file, arm.body)
        if (towards or imports) and (ways := [{**leaving, **way} for way in run.solver.ways(arm.test, True)]):
            run.add_lead(ways[0], towards, imports=imports)
            _note_why_unreached(run, file, arm, towards, ways)
            led_to += [*towards, *imports]
    return led_to


def _note_why_unreached(
    run: FinishedRun, file: File, branch: ast.If | ast.IfExp, towards: Distances, ways: list[NewValues]
) -> None:
    path = file.source.path
    condition, place = condition_of(path, branch), (branch.lineno, branch.col_offset)
    guesses = run.rehearsal.doubts.guessed.items()
    guess = next((at[place] for frame, at in guesses if frame.f_code.co_filename == path and place in at), None)
    if waits_for_later_step(file, branch):
        doubt = _LATER_STEP
    elif guess and not ways:
        doubt = replace(guess, reason=f"the branch {condition} could not be decided: {guess.reason}")
    else:
        doubt = doubt_settled_by(f"the branch {condition} does not lead here under the options tried", ways)
    if ways and all(any(picks_model(option) for option, _ in way.values()) for way in ways):
        run.for_other_models.update(key for key, hops in towards.items() if hops <= 1)
    for key, hops in towards.items():
        home, site = run.open_sites[key]
        # If the run got to another site of that function, no branch in another file kept it away.
        if home == path or all(other.scope != site.scope for other in run.reached_in(home)):
            why = replace(doubt, cause=Cause.EMPTY_LIST) if _waits_for_its_list(run, path, ways, home, site) else doubt
            run.note_why_unreached(key, why, 0 if home == path and lies_in([branch], site) else max(hops, 1))


def _waits_for_its_list(run: FinishedRun, path: str, ways: list[NewValues], home: str, site: Site) -> bool:
    """As under `if args.freeze:`, where the option that is empty holds the site's patterns."""
    if not ways or len(ways[0]) != 1 or any(written.is_literal for written in site.written):
        return False
    [(option, _)] = ways[0].values()
    is_empty = option.value is None or (isinstance(option.value, str | list | tuple) and not option.value)
    spans = [written.span for written in site.written]
    return is_empty and option.identifier in run.rehearsal.recorder.recording.origins.names_behind(home, spans, path)


def _imports(file: File, code: list[Any]) -> Imports:
    return [[file.source.path, module] for module in imported_by(code)]


def follow_short_circuits(run: FinishedRun) -> None:
    """In `args.patch == "3d" and "conv2" in name`, the first test is a branch too."""
    for key, (path, site) in run.open_sites.items():
        if key in run.reached or not isinstance(site, NameTest):
            continue
        if not run.rehearsal.recorder.selections.offer_to(path, site):
            continue
        if ways := run.solver.ways(ast.BoolOp(ast.And(), _tests_before(run.files[path], site)), True):
            run.add_lead(ways[0], {key: 0})
            reason = "the tests before it do not lead here under the options tried"
            run.note_why_unreached(key, doubt_settled_by(reason, ways), 0)


def _tests_before(file: File, site: NameTest) -> list[ast.expr]:
    """Each in the form in which it must be true."""
    tests: list[ast.expr] = []
    for node in file.nodes:
        if not isinstance(node, ast.BoolOp) or not lies_in([node], site):
            continue
        position = next((index for index, each in enumerate(node.values) if file.span(each).contains(site.span)), 0)
        for test in node.values[:position]:
            tests.append(test if isinstance(node.op, ast.And) else ast.UnaryOp(ast.Not(), test))
    return tests


def follow_empty_loops(run: FinishedRun, loops: list[tuple[str, tuple[int, int]]]) -> None:
    """`for i in range(1, frozen_stages + 1)` is a branch too."""
    for path, place in loops:
        loop = run.files[path].statements[place]
        if not (isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call) and called_name(loop.iter) == "range"):
            continue
        if towards := dict.fromkeys(run.calls.near(run.files[path], loop.body), 0):
            names = filter(None, (identifier_of(node) for bound in loop.iter.args for node in ast.walk(bound)))
            options = filter(None, map(run.solver.option_behind, names))
            if option := next((each for each in options if each.value is ... or each.value in (0, -1)), None):
                run.add_lead({option.name: (option, _SOME_TURNS)}, towards)


def explain_handlers(run: FinishedRun) -> None:
    for key, (path, site) in run.open_sites.items():
        for attempt in run.files[path].tries:
            if lies_in(attempt.handlers, site):
                run.trace.why_unreached[key] = Doubt("it lies in an `except` block that no error led to")
            elif lies_in(attempt.body, site) and any(lies_in(attempt.handlers, each) for each in run.reached_in(path)):
                start = Location.of_line(path, attempt.lineno)
                run.trace.why_unreached.setdefault(
                    key, Doubt(f"an error leads from the `try` at {start} to its handler")
                )


def follow_selectors(run: FinishedRun) -> None:
    for option, value, names, imports in selections(run, run.calls):
        towards = {key: hops for key, hops in run.calls.of(names).items() if key not in run.reached}
        run.add_lead({option.name: (option, value)}, towards, imports=imports)
