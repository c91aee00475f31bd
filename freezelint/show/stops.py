"""Where the life of each parameter stops short, whether or not that is meant."""

from freezelint.records.births import LOADED, NEW
from freezelint.records.state import Model, Start, State
from freezelint.verdicts.lives import Life, Lives
from freezelint.verdicts.moments import Moment
from freezelint.verdicts.unsaved import Unsaved

NEW_AND_FROZEN, NO_GRADIENT, NO_OPTIMIZER, NOT_SAVED = "new and frozen", "no gradient", "in no optimizer", "not saved"
STOPS = (NEW_AND_FROZEN, NO_GRADIENT, NO_OPTIMIZER, NOT_SAVED)
"""In the order of a life. These words are also values in the JSON."""


def stops_of(state: State, start: Start, model: Model) -> dict[int, str]:
    """By identity, for those that are known to stop."""
    moment = Moment(state, start)
    lives = Lives(moment).of(model)
    # In a model that is all new, or in a job that saves nothing, that sets no part off from the rest.
    has_loaded = any(life.birth.origin == LOADED for life in lives)
    unsaved = {life.row.identity for life in Unsaved(moment).left_out(lives)} if state.saving.is_certain else set()
    stops = {life.row.identity: _stop(life, start, has_loaded, unsaved) for life in lives}
    return {identity: stop for identity, stop in stops.items() if stop}


def _stop(life: Life, start: Start, has_loaded: bool, unsaved: set[int]) -> str | None:
    if not life.parameter.trainable:
        # Beside the original, its copy trains.
        is_in_use = ".original_module." not in life.row.name
        return NEW_AND_FROZEN if has_loaded and life.birth.origin == NEW and is_in_use else None
    if life.cut:
        return NO_GRADIENT
    if not life.groups:
        return NO_OPTIMIZER if start.optimizers and not start.optimizer_doubt else None
    return NOT_SAVED if life.row.identity in unsaved else None
