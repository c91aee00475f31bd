"""FZ202: training starts with nothing trainable."""

from collections.abc import Iterator

from freezelint.records.findings import Diagnostic, counted
from freezelint.records.state import Model
from freezelint.rules.base import Mode, Rule, at_each_start
from freezelint.verdicts.moments import Moment, size_of, unless_doubted


def frozen_model(moment: Moment) -> Model | None:
    """The model that is meant to train, if it is frozen throughout and nothing else trains either."""
    start = moment.start
    # Without an optimizer, a backward pass through a frozen model is an attack, a saliency map or the like.
    if not start.has_begun or not (start.optimizers or start.by_framework) or not moment.trains_nothing:
        return None
    held = [model for model in start.models if any(row.identity in moment.optimized for row in model.rows)]
    in_use = [model for model in start.models if not all(model.of(row).is_idle for row in model.rows)]
    candidates = held or in_use or start.models
    return None if any(model.trainable for model in candidates) else candidates[0]


def check(moment: Moment) -> Iterator[Diagnostic]:
    start, model = moment.start, frozen_model(moment)
    if model is None:
        return
    changes = [index for row in model.rows for index in model.of(row).changes[-1:]]
    last = moment.state.changes[max(changes)] if changes else None
    place = moment.place_of(last) if last else next((found.place for found in start.optimizers), None) or start.place
    if place is None or moment.is_toggling(last):
        return
    tensors, size = counted(len(model.rows), "tensor"), size_of(model, model.rows)
    whole = model.tree.model if size == tensors else f"{model.tree.model} ({size})"
    message = f"training starts with nothing trainable{moment.condition}: all {tensors} of {whole} are frozen"
    notes = [f"training begins at {start.place}, and no step will change a weight"] if start.place else []
    if last and last.via in ("from_pretrained", "load_adapter"):
        notes.append("a saved adapter is loaded for inference: pass is_trainable=True")
    elif last and last.via == "prepare_model_for_kbit_training":
        notes.append("it freezes adapters too: call it before get_peft_model")
    elif last and last.via == "get_peft_model" and "Peft" not in model.tree.model:
        notes.append("merging an adapter leaves the model frozen: call requires_grad_(True) on it")
    related = list(filter(None, [start.place, *(last.stack if last else ())]))
    diagnostic = RULE.report(place, message, notes, related=related)
    yield unless_doubted(diagnostic, start.doubt, model.doubt, start.optimizer_doubt)


RULE = Rule("FZ202", "nothing-trainable", "error", at_each_start(check), Mode.CHECK | Mode.GUARD)
