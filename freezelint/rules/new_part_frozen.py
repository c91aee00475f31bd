"""FZ210: new random values that nothing will train."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import NamedTuple

from freezelint.records.births import LOADED, NEW, NewRows
from freezelint.records.findings import Diagnostic, counted, listed, quoted
from freezelint.records.state import Change, Model
from freezelint.records.tree import TensorRow, leaf_of, lineage, parent_of
from freezelint.rules.base import Rule, at_each_start
from freezelint.verdicts.lives import Life, Lives
from freezelint.verdicts.moments import Moment, parts, summed, unless_doubted

_HELD_BY_PEFT = ("base_layer", "original_module")
"""Beside a layer of such a name, an adapter or a copy trains in its place."""
_ADAPTERS = ("lora", "adapter")


class _Sweep(NamedTuple):
    """What else a line that sets `requires_grad` covers."""

    is_of_everything: bool
    has_loaded: bool


def check(moment: Moment) -> Iterator[Diagnostic]:
    start = moment.start
    if start.doubt or moment.state.may_thaw_later or not (start.has_begun or start.optimizers):
        return
    lives = Lives(moment)
    # A model in which nothing trains is a teacher, or has a rule of its own.
    for model in (model for model in start.models if model.trainable and (model.is_borrowed or not model.doubt)):
        frozen = _FrozenParts(moment, lives, model)
        for diagnostic in (*frozen.new_parts(), *frozen.new_tokens()):
            yield unless_doubted(diagnostic, model.doubt)


class _FrozenParts:
    def __init__(self, moment: Moment, lives: Lives, model: Model) -> None:
        self._moment, self._model, self._lives = moment, model, lives.of(model)
        self._earlier_starts = lives.earlier_starts
        self._loaded = [life for life in self._lives if life.birth.origin == LOADED]
        self._above_loaded = {name for life in self._loaded for name in lineage(life.row.name)}
        self._above_trainable = {name for row in model.trainable for name in lineage(row.name)}

    @cached_property
    def _ever_changing(self) -> set[int]:
        """The tensors that train in some stage, or are given values later."""
        state = self._moment.state
        models = (model for start in state.starts for model in start.models)
        trained = {row.identity for model in models for row in model.trainable}
        thaws = (change for change in state.changes if change.value and change.phase > self._moment.start.phase)
        births = (birth for birth in state.births if birth.starts > self._earlier_starts)
        return trained.union(*(thaw.tensors for thaw in thaws), *(birth.tensors for birth in births))

    @cached_property
    def _wrapped_by_peft(self) -> set[str]:
        return {parent_of(row.name) for row in self._model.tree.modules if leaf_of(row.name) in _HELD_BY_PEFT}

    @cached_property
    def _trainable_makes(self) -> set[tuple[object, ...]]:
        return {_make_of(life) for life in self._lives if life.parameter.trainable}

    def new_parts(self) -> Iterator[Diagnostic]:
        by_freeze: dict[int, list[Life]] = defaultdict(list)
        for life in self._lives:
            if self._stays_random(life) and self._is_frozen_in_passing(life) and not self._is_harmless(life):
                by_freeze[self._first_freeze(life)].append(life)
        for index, found in by_freeze.items():
            yield self._diagnose(self._moment.state.changes[index], found)

    def _stays_random(self, life: Life) -> bool:
        is_random = life.birth.kind == NEW and life.birth.is_random and life.row.dimensions > 1
        return is_random and bool(life.parameter.changes) and life.row.identity not in self._ever_changing

    def _is_harmless(self, life: Life) -> bool:
        names, modules = lineage(life.row.name), self._model.tree.module
        is_adapter = life.parameter.added_by or any(word in life.row.name.lower() for word in _ADAPTERS)
        is_pooler = any(leaf_of(name) == "pooler" and modules[parent_of(name)].cls.endswith("Model") for name in names)
        if is_adapter or is_pooler or life.parameter.is_idle or not self._wrapped_by_peft.isdisjoint(names):
            return True
        # An average of a part that trains is built as that is.
        return _make_of(life) in self._trainable_makes

    def _first_freeze(self, life: Life) -> int:
        """Since it was last trainable."""
        changes = self._moment.state.changes
        flips = [index for index in life.parameter.changes if life.row.identity in changes[index].flipped]
        return (flips or life.parameter.changes)[-1]

    def _is_frozen_in_passing(self, life: Life) -> bool:
        """By a line that is aimed at the pretrained weights. One that names the new part means it."""
        history = self._moment.history(self._model, life.row)
        if any(change.value and change.is_asked_for for change in history):
            # That is a freeze which undoes an unfreeze.
            return False
        freeze = self._first_freeze(life)
        scope = "" if self._sweeps[freeze].is_of_everything else self._listed_module(life)
        if scope is None:
            return False
        if not self._loaded:
            return self._is_replaced_head(life) and self._sweeps[freeze].is_of_everything
        if scope not in self._above_loaded or not self._sweeps[freeze].has_loaded:
            return False
        if scope in self._above_trainable:
            return True
        # A backbone that is frozen whole may have a head which nothing calls, unless the script put it there.
        load = next(each.birth for each in self._loaded if scope in lineage(each.row.name))
        later = dropwhile(lambda birth: birth is not load, self._moment.state.births)
        return not life.birth.lacking and any(birth is life.birth for birth in later)

    @cached_property
    def _sweeps(self) -> dict[int, _Sweep]:
        own = {life.row.identity for life in self._lives if not life.parameter.added_by}
        loaded = {life.row.identity for life in self._loaded}
        return {
            index: _Sweep(own.issubset(change.tensors), not loaded.isdisjoint(change.tensors))
            for index, change in enumerate(self._moment.state.changes)
        }

    def _listed_module(self, life: Life) -> str | None:
        """The one whose parameters the freeze went through."""
        above, modules = lineage(parent_of(life.row.name)), self._model.tree.module
        return next((name for name in above if modules[name].identity == life.parameter.frozen_through), None)

    def _is_replaced_head(self, life: Life) -> bool:
        """Where nothing is loaded, only that sets a part off from the rest."""
        place = life.parameter.added_at
        last = takewhile(lambda each: each.parameter.added_at == place, reversed(self._lives))
        # A layer that was only resized shares its birth with the one that it replaces.
        removals = (each for each in self._moment.state.removals if set(each.tensors).isdisjoint(life.birth.tensors))
        is_successor = any(life.row.identity in removal.successors for removal in removals)
        return is_successor and any(each is life for each in last)

    def _diagnose(self, freeze: Change, found: list[Life]) -> Diagnostic:
        model, birth = self._model, found[0].birth
        layers = {parent_of(life.row.name) for life in found}
        beside = (life for life in self._lives if parent_of(life.row.name) in layers and not life.parameter.trainable)
        rows = [life.row for life in beside if life.birth.origin == NEW]
        message = (
            f"{freeze.via or 'this line'} freezes {summed(model, rows)} at its random values, "
            f"and nothing trains it{self._moment.condition}"
        )
        cause = f"{birth.lacking} has no weights for it" if birth.lacking else f"it is initialised at {birth.place}"
        is_in_peft = any(model.tree.module[name].cls.startswith("Peft") for name in lineage(parent_of(rows[0].name)))
        if is_in_peft or (self._wrapped_by_peft and not freeze.is_asked_for):
            names = dict.fromkeys(_name_for_peft(part) for part in parts(model, rows))
            advice = f"add {listed([quoted(name) for name in names], 3)} to modules_to_save"
        else:
            advice = "leave it out of the freeze"
        related = [*freeze.stack, *birth.stack]
        return RULE.report(self._moment.place_of(freeze), message, [f"{cause}: {advice}"], related=related)

    def new_tokens(self) -> Iterator[Diagnostic]:
        for added in self._moment.state.new_rows:
            tree = self._model.tree
            aliases = [row for row in tree.parameters if row.identity == added.tensor]
            names = [row for row in aliases if tree.module[parent_of(row.name)].kind == "embedding"]
            is_adapted = any(not self._wrapped_by_peft.isdisjoint(lineage(row.name)) for row in names)
            if names and not is_adapted and added.tensor not in self._ever_changing:
                yield self._diagnose_tokens(added, names[0])

    def _diagnose_tokens(self, added: NewRows, row: TensorRow) -> Diagnostic:
        tokens = "the new tokens" if added.tokens is None else counted(added.tokens, "new token")
        layer, freeze = parent_of(row.name), self._moment.last_change(self._model, row)
        frozen = f"is frozen at {self._moment.place_of(freeze)}" if freeze else "is frozen"
        message = f"the rows for {tokens} never train: {layer} {frozen}{self._moment.condition}"
        if self._wrapped_by_peft:
            advice = "give their ids to the adapter's config as trainable_token_indices"
        else:
            advice = "leave the embedding out of the freeze"
        notes = [f"the model cannot learn what they mean: {advice}"]
        return RULE.report(added.place, message, notes, related=freeze.stack if freeze else [])


def _make_of(life: Life) -> tuple[object, ...]:
    return life.birth.place, life.row.size, *life.row.name.split(".")[-2:]


def _name_for_peft(part: str) -> str:
    """PEFT matches the end of a module's name."""
    names = part.removesuffix(".weight").split(".")
    last = max((index for index, name in enumerate(names) if name.isidentifier()), default=0)
    return names[last]


RULE = Rule("FZ210", "new-part-frozen", "warning", at_each_start(check))
