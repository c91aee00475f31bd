"""After a rehearsal, finds the options that would lead to the sites which it missed, or give it another model."""

from freezelint.worker.leads import optional_parts, other_branches, other_models, other_patterns
from freezelint.worker.leads.borrowed import pair_unreached_sites
from freezelint.worker.leads.finished_run import FinishedRun
from freezelint.worker.rehearsal import Rehearsal


def find_leads(rehearsal: Rehearsal, loops: dict[tuple[str, tuple[int, int]], bool], has_failed: bool) -> None:
    """`loops` says whether each loop had a turn."""
    other_models.doubt_unmerged_defaults(rehearsal)
    run = FinishedRun(rehearsal)
    run.trace.as_hint = run.as_hint()
    other_branches.follow_later_steps(run)
    other_branches.follow_branches(run)
    other_branches.follow_short_circuits(run)
    other_branches.follow_empty_loops(run, [loop for loop, had_turn in loops.items() if not had_turn])
    other_branches.explain_handlers(run)
    other_branches.follow_selectors(run)
    other_patterns.follow_other_lists(run)
    other_patterns.follow_longer_lists(run)
    other_patterns.follow_other_calls(run)
    optional_parts.follow_parts_of_other_arms(run)
    optional_parts.note_parts_that_may_be_none(run)
    optional_parts.follow_other_classes(run)
    other_models.follow_refusals(run)
    other_models.follow_other_models(run)
    # A script that failed on the way may not have finished its model.
    if not has_failed:
        pair_unreached_sites(run)
