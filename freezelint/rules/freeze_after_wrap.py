"""FZ208: `requires_grad` changes for good after DDP or FSDP has taken note of it."""

from collections import defaultdict
from collections.abc import Iterator

from freezelint.findings import Diagnostic
from freezelint.locations import Location
from freezelint.names.tree import TensorRow
from freezelint.rules.moments import Moment, summed, unless_doubted

_CONSEQUENCES = {
    (
        "DDP",
        False,
    ): "DDP waits for their gradients and raises in the second step: freeze before wrapping, or pass find_unused_parameters=True",
    (
        "DDP",
        True,
    ): "DDP does not average their gradients, so the ranks silently diverge: unfreeze before wrapping, or wrap again",
}
_FLATTENED = "FSDP has merged them into flat parameters: make the change before wrapping, or pass use_orig_params=True"


def check(moment: Moment) -> Iterator[Diagnostic]:
    for model in moment.start.models:
        for wrapper in model.wrappers:
            was_trainable, was_frozen = set(wrapper.trainable), set(wrapper.frozen)
            # A wrapped teacher that is frozen as a whole takes no part in the backward pass.
            takes_part = any(row.identity in was_trainable or row.identity in was_frozen for row in model.trainable)
            changed: dict[tuple[bool, Location | None], list[TensorRow]] = defaultdict(list)
            for row in model.rows if takes_part else ():
                now, change = model.of(row).trainable, moment.last_change(model, row)
                is_tolerated = wrapper.tolerates_unfreezing if now else wrapper.tolerates_freezing
                if (
                    row.identity in (was_frozen if now else was_trainable)
                    and not is_tolerated
                    and not moment.is_toggling(change)
                ):
                    changed[now, change.place if change else wrapper.place or moment.start.place].append(row)
            for (now, place), rows in changed.items():
                if place:
                    at = f" at {wrapper.place}" if wrapper.place else ""
                    message = f"{summed(model, rows)} {'unfrozen' if now else 'frozen'} after {wrapper.kind} wrapped the model{at}{moment.condition}"
                    notes = [_CONSEQUENCES.get((wrapper.kind, now), _FLATTENED)]
                    yield unless_doubted(
                        Diagnostic("FZ208", place, message, notes, related=list(filter(None, [wrapper.place]))),
                        moment.start.doubt,
                    )
