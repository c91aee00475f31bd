"""Finds in a rehearsal each model as it stands when it first trains, and says whether that is certain."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from freezelint.lock.parts import lock_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.state import Model, Start, State
from freezelint.records.trace import Trace
from freezelint.verdicts.remedy import with_pin_remedy

if TYPE_CHECKING:
    from freezelint.lock.recipes import Reading


@dataclass
class Beginning:
    state: State
    models: list[tuple[Start, Model]]
    doubt: str | None
    hint: str = ""
    """The model hint that gave the model, where the job's own could not be built."""
    recipe: "Reading | None" = None
    """In place of models, for a job that a training framework runs."""


def beginning_of(trace: Trace) -> Beginning:
    """A GAN's generator may join at the second backward pass. Later stages and folds of one model do not count."""
    models: list[tuple[Start, Model]] = []
    seen: set[str] = set()
    for start in trace.state.starts:
        earlier = [model for _, model in models]
        for model in start.models:
            if not earlier or (seen.isdisjoint(model.parameters) and lock_model(model) not in map(lock_model, earlier)):
                models.append((start, model))
        seen.update(identity for model in start.models for identity in model.parameters)
    return Beginning(trace.state, models, _doubt(trace, models))


def _doubt(trace: Trace, models: list[tuple[Start, Model]]) -> str | None:
    if trace.refused:
        return f"the script refuses its arguments: {trace.refused}"
    if missing := _missing_config(trace, models):
        return with_pin_remedy(missing)
    if not models:
        doubt = trace.ended or next((unpaired.doubt for unpaired in trace.waiting), None)
        return doubt.reason if doubt else "no model was built; if the script needs arguments, give them after `--`"
    if trace.assumed:
        return f"the rehearsal had to choose {' '.join(trace.assumed)} itself"
    first = models[0][0]
    if not first.has_begun and trace.ended and not (_is_exit(trace.ended) and first.optimizers):
        return f"{trace.ended.reason}, before training began"
    return next((reason for start, model in models if (reason := model.doubt or start.doubt)), None)


def _missing_config(trace: Trace, models: list[tuple[Start, Model]]) -> Doubt | None:
    """Of a model that could not be built, or was built from defaults."""
    if models and not any(model.doubt for _, model in models):
        return None
    doubts = [*(each.doubt for each in trace.waiting), *(use.doubt for use in trace.uses)]
    doubts += [request.doubt for request in trace.config_requests]
    reasons = {model.doubt for _, model in models}
    return next(
        (each for each in doubts if each and each.lacks_config and (not models or each.reason in reasons)), None
    )


def _is_exit(ended: Doubt) -> bool:
    """As in `sys.exit(main())`."""
    return ended.cause is Cause.ARGUMENTS
