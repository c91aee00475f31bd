"""FZ213: weights that are loaded and then initialised again, or that a load skips under another name."""

from collections import defaultdict
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.names.folding import fold
from freezelint.records.births import LOADED, NEW, Birth, PartialLoad
from freezelint.records.findings import Diagnostic, counted, listed, quoted
from freezelint.records.state import Model, State
from freezelint.records.tree import lineage, parent_of
from freezelint.rules.base import Context, Rule, at_each_start
from freezelint.rules.checkpoint_keys_miss import loads_next_to_nothing
from freezelint.verdicts.lives import Life, Lives
from freezelint.verdicts.moments import Moment, parts, unless_doubted
from freezelint.verdicts.renamed_parts import Rename, renames_in


def check(context: Context) -> Iterator[Diagnostic]:
    yield from at_each_start(_initialised_again)(context)
    for run in context.evidence.runs:
        for load in [] if run.is_improvised else run.trace.state.partial_loads:
            yield from _skipped(run.trace.state, load, run.condition)


def _initialised_again(moment: Moment) -> Iterator[Diagnostic]:
    lives = Lives(moment)
    for model in moment.start.models:
        by_load: dict[tuple[Location, ...], list[Life]] = defaultdict(list)
        for life in lives.of(model):
            if load := _last_load(lives, life):
                by_load[tuple(load.stack)].append(life)
        for loaded in by_load.values():
            matrices = [life for life in loaded if life.row.dimensions > 1]
            lost = [life for life in matrices if _is_overwritten(lives, life) and life.birth.is_random]
            if lost and _is_accident(moment, lives, matrices, lost):
                yield _diagnose(moment, lives, model, loaded, lost[0])


def _last_load(lives: Lives, life: Life) -> Birth | None:
    return next((birth for birth in reversed(lives.births_of(life.row.identity)) if birth.kind == LOADED), None)


def _is_overwritten(lives: Lives, life: Life) -> bool:
    """Before any training, and by another line than the load's: what one call of a library does is its own affair."""
    load, birth = _last_load(lives, life), life.birth
    if load is None or birth.kind != NEW or birth.lacking:
        return False
    return bool(birth.stack) and birth.starts == load.starts and birth.stack != load.stack


def _is_accident(moment: Moment, lives: Lives, matrices: list[Life], lost: list[Life]) -> bool:
    """The head or the top layers are often reset on purpose. A sweep that was meant for new layers starts lower."""
    first, model, load = lost[0], lost[0].model, _last_load(lives, lost[0])
    sweeps = [birth for birth in moment.state.births if _sweep_of(birth) == _sweep_of(first.birth)]
    swept = {identity for birth in sweeps for identity in birth.tensors}
    has_new_layers = any(life.row.identity in swept and not _last_load(lives, life) for life in lives.of(model))
    if load and not has_new_layers and not set(first.birth.conditions) <= set(load.conditions):
        # An option such as `--from-scratch` asks for it.
        return False
    position = matrices.index(first)
    applied_to = {row.name for row in model.tree.modules if row.identity == first.birth.applied_to}
    if all(not applied_to.isdisjoint(lineage(life.row.name)) for life in matrices):
        return position < len(matrices) - 1 or len(matrices) == 1
    is_first_of_its_kind = all(_kind_of(life) != _kind_of(first) for life in matrices[:position])
    starts_low = is_first_of_its_kind and 4 * position < len(matrices)
    return starts_low and (has_new_layers or 2 * len(lost) > len(matrices))


def _sweep_of(birth: Birth) -> Location | None:
    return birth.applied_at or birth.place


def _kind_of(life: Life) -> str:
    return life.model.tree.module[parent_of(life.row.name)].kind


def _diagnose(moment: Moment, lives: Lives, model: Model, loaded: list[Life], first: Life) -> Diagnostic:
    load, place = _last_load(lives, first), _sweep_of(first.birth)
    assert load and place
    lost = sum(_is_overwritten(lives, life) for life in loaded)
    owner = listed(parts(model, [life.row for life in loaded]), 2).removeprefix("all of ")
    by = "this line" if first.birth.applied_at else first.birth.via or "this line"
    message = (
        f"{by} initialises {lost:,} of the {counted(len(loaded), 'tensor')} of {owner} again, "
        f"after they were loaded at {load.place}{moment.condition}"
    )
    notes = ["training starts from random values there: initialise only the new layers, or do it before the load"]
    found = RULE.report(place, message, notes, related=[*first.birth.stack, *load.stack])
    return unless_doubted(found, model.doubt if model.is_borrowed else None)


def _skipped(state: State, load: PartialLoad, condition: str) -> Iterator[Diagnostic]:
    if any(other.place == load.place and loads_next_to_nothing(other) for other in state.loads):
        return
    # A later line may load them after all, or start them afresh on purpose.
    given_values = {identity for birth in state.births[load.births :] for identity in birth.tensors}
    renames = [each for each in renames_in(load) if given_values.isdisjoint(load.skipped[name] for name in each.keys)]
    if not renames:
        return
    own = fold([parent_of(name) or name for each in renames for name in each.keys])
    theirs = fold([parent_of(key) or key for each in renames for key in each.keys.values()])
    message = (
        f"load_state_dict skips {listed(own, 2)} of {load.model}{condition}, "
        f"which the checkpoint has as {listed(theirs, 2)}, with the same shapes"
    )
    advice = listed([_advice(each) for each in renames], 3)
    notes = [f"that part keeps the values that it had: before loading, {advice} in the keys"]
    yield unless_doubted(RULE.report(load.place, message, notes), load.doubt)


def _advice(rename: Rename) -> str:
    old, new = quoted(f"{rename.old}."), quoted(f"{rename.new}.")
    if rename.old and rename.new:
        return f"replace {old} with {new}"
    return f"remove {old}" if rename.old else f"insert {new}"


RULE = Rule("FZ213", "loaded-weights-lost", "warning", check)
