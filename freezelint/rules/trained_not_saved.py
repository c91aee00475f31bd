"""FZ211: the job saves, and something that trains is in no save."""

from collections.abc import Iterator
from dataclasses import replace

from freezelint.locations import Location
from freezelint.names.folding import amount
from freezelint.records.findings import Diagnostic, listed, quoted
from freezelint.records.saves import KeptState
from freezelint.rules.base import Context, Rule, at_each_start
from freezelint.verdicts.lives import Life
from freezelint.verdicts.moments import Moment, parts, size_of, summed
from freezelint.verdicts.unsaved import Loss, Unsaved


def check(context: Context) -> Iterator[Diagnostic]:
    yield from at_each_start(_lost_parts)(context)
    for run in context.evidence.runs:
        for kept in [] if run.is_improvised else run.trace.state.saving.kept:
            found = _diagnose_kept(kept)
            yield found if run.is_requested else replace(found, severity="warning")


def _lost_parts(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    if not start.has_begun or start.doubt or start.optimizer_doubt:
        return
    unsaved = Unsaved(moment)
    yield from (_diagnose(moment, loss) for loss in unsaved.losses() if not loss.lives[0].model.doubt)
    for tensor, save in unsaved.loose():
        message = _message(moment, f"{tensor.variable} ({amount(tensor.size)})")
        yield RULE.report(save.place, message, [f"save it too, with torch.save({tensor.variable}, path)"])


def _message(moment: Moment, what: str) -> str:
    return f"no save holds {what}: what it learns is lost when the job ends{moment.condition}"


def _diagnose(moment: Moment, loss: Loss) -> Diagnostic:
    model, rows = loss.lives[0].model, [life.row for life in loss.lives]
    what = f"{loss.variable} ({size_of(model, rows)})" if loss.variable else summed(model, rows)
    unfrozen_at = next(filter(None, (_unfrozen_by_name(moment, life) for life in loss.lives)), None)
    since = f", unfrozen at {unfrozen_at}" if unfrozen_at else ""
    message = _message(moment, what + since)
    is_in_peft_model = (
        loss.save.by_peft and any(".lora_" in row.name for row in model.rows) and "Peft" in model.tree.model
    )
    if is_in_peft_model:
        note = _advice_for_peft(loss)
    elif loss.save.by_peft:
        note = "PEFT saves only its adapter: save this part too, with torch.save(part.state_dict(), path)"
    else:
        note = "add its tensors to what is saved here, or save it beside that"
    # One line asks for the part to be trained, and PEFT never saves it.
    severity = "error" if loss.save.by_peft and unfrozen_at else "warning"
    related = [*loss.save.stack, *filter(None, [unfrozen_at])]
    return RULE.report(loss.save.place, message, [note], related=related, severity=severity)


def _unfrozen_by_name(moment: Moment, life: Life) -> Location | None:
    change = life.last_change
    if change is None or not change.is_asked_for or len(set(change.tensors)) >= len(life.model.rows):
        return None
    return moment.place_of(change)


def _advice_for_peft(loss: Loss) -> str:
    model, rows = loss.lives[0].model, [life.row for life in loss.lives]
    names = [name.removeprefix("base_model.model.") for name in parts(model, rows)]
    modules = [name for name in names if f"base_model.model.{name}" in model.tree.module]
    if modules == names and not any("base_layer" in name for name in names):
        listing = listed([quoted(name) for name in names], 3)
        return f"PEFT saves only its adapter: list {listing} in modules_to_save, in place of unfreezing it"
    return "PEFT saves only its adapter: list the modules in modules_to_save, or save them beside it with torch.save"


def _diagnose_kept(kept: KeptState) -> Diagnostic:
    message = (
        f"{kept.variable} shares its tensors with the model, which trains on: "
        f"at {kept.used_at} it holds the last weights, not these"
    )
    return RULE.report(
        kept.place, message, [f"write copy.deepcopy({kept.value})"], related=[kept.used_at], severity="error"
    )


RULE = Rule("FZ211", "trained-not-saved", "warning", check)
