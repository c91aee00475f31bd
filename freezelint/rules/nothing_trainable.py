"""FZ202: training starts with nothing trainable."""

from collections.abc import Iterator

from freezelint.findings import Diagnostic, counted
from freezelint.rules.moments import Moment, unless_doubted


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    # Without an optimizer, a backward pass through a frozen model is an attack, a saliency map or the like.
    if not start.has_begun or not start.optimizers or any(model.trainable for model in start.models):
        return
    if any(optimizer.trains_other_tensors for optimizer in start.optimizers):
        return
    model = start.models[0]
    changes = [change for row in model.rows if (change := moment.last_change(model, row))]
    last = max(changes, key=moment.state.changes.index, default=None)
    place = last.place if last else start.optimizers[0].place or start.place
    if place is None or moment.is_toggling(last):
        return
    message = f"training starts with nothing trainable{moment.condition}: all {counted(len(model.rows), 'tensor')} of {model.tree.model} are frozen"
    notes = [f"training begins at {start.place}, and no step will change a weight"] if start.place else []
    if last and last.via in ("from_pretrained", "load_adapter") and "Peft" in model.tree.model:
        notes.append("a saved adapter is loaded for inference: pass is_trainable=True")
    diagnostic = Diagnostic(
        "FZ202", place, message, notes, related=list(filter(None, [start.place, *(last.stack if last else ())]))
    )
    yield unless_doubted(diagnostic, start.doubt, model.doubt, start.optimizer_doubt)
