"""After a rehearsal, finds the options that would lead to the sites which it missed, or give it another model."""

from freezelint.worker.leads import last_resorts, other_models, other_patterns, routes
from freezelint.worker.leads.idle_methods import call_idle_methods
from freezelint.worker.leads.passed_by import note_passed_by
from freezelint.worker.leads.survey import Survey
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.execution import Director


def scout(stage: Stage, director: Director) -> None:
    call_idle_methods(stage)
    stage.recorder.adapters.meet_unused()
    other_models.doubt_unmerged_defaults(stage)
    survey = Survey(stage, director)
    survey.trace.as_hint = survey.as_hint()
    later = last_resorts.follow_later_steps(survey) if survey.open_sites else {}
    routes.follow_branches(survey)
    survey.trace.detours = {**later, **survey.trace.detours}
    if survey.open_sites:
        routes.follow_short_circuits(survey)
        routes.follow_empty_loops(survey)
        last_resorts.follow_other_checkpoints(survey)
        last_resorts.follow_idle_methods(survey)
        last_resorts.follow_handlers(survey)
        last_resorts.follow_other_guesses(survey)
    note_passed_by(survey, director.glances)
    routes.follow_selectors(survey)
    other_patterns.follow_other_lists(survey)
    other_patterns.follow_other_calls(survey)
    other_models.note_dormant_parts(survey)
    other_models.note_optional_parts(survey)
    other_models.follow_other_classes(survey)
    other_models.follow_refusals(survey)
    other_models.follow_other_models(survey)
    other_models.follow_named_models(survey)
