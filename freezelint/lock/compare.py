"""Says in words how models differ from their entry in the lock."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from freezelint.locations import Location
from freezelint.lock.entries import LockedModel, Size
from freezelint.lock.parts import Tensor, class_of, cover, size_of, tensors_of
from freezelint.lock.renames import in_words, renames_of, under_new_names
from freezelint.names.folding import amount, fold
from freezelint.records.findings import counted, listed
from freezelint.records.state import Model, Start
from freezelint.records.tree import Tree, lineage


@dataclass
class Difference:
    sentence: str
    count: int
    """The tensors concerned."""
    model: Model | None = None
    tensors: list[Tensor] = field(default_factory=list)
    """Those of them that exist now."""
    place: Location | None = None
    """For a recipe, the key concerned."""
    is_rename: bool = False
    """It changes names alone, and not what trains."""
    upgrades: str = ""
    """Says which of the model's libraries have other versions than the lock states."""


def compare(locked: list[LockedModel], models: list[Model], live: Start | None = None) -> list[Difference]:
    """In a live job only the trainable names count: quantisation, sharding and real data change the rest."""
    is_live = live is not None
    pairings = [_Pairing(before, model, is_live) for model in models for before in locked]
    paired = _closest(pairings)
    found = []
    for pairing in paired:
        for difference in pairing.differences:
            difference.upgrades = upgrades_of(pairing.locked.libraries, pairing.model.tree)
            if len(locked) > 1 or len(models) > 1:
                difference.sentence = f"in {class_of(pairing.model)}, {difference.sentence}"
            found.append(difference)
    for model in models:
        if not any(pairing.model is model for pairing in paired) and not (live and _is_bystander(model, live)):
            found += _new_model(model, is_live)
    # A live job is compared at its first step, which need not involve every model yet.
    if not is_live or not any(pairing.locked.trainable for pairing in paired):
        for before in locked:
            if not any(pairing.locked is before for pairing in paired):
                found += _missing_model(before, is_live)
    return found


def upgrades_of(locked: dict[str, str], tree: Tree) -> str:
    now = tree.libraries
    changes = [
        f"{name} {version} is now {now[name]}" for name, version in locked.items() if now.get(name, version) != version
    ]
    return f"the libraries have changed since this was locked: {listed(changes)}" if changes else ""


def _closest(pairings: "list[_Pairing]") -> "list[_Pairing]":
    """At most one for each model."""
    is_only_choice = len(pairings) == 1
    paired: list[_Pairing] = []
    for pairing in sorted(pairings, key=lambda pairing: pairing.distance):
        is_free = not any(pairing.locked is other.locked or pairing.model is other.model for other in paired)
        if is_free and (pairing.is_related or is_only_choice):
            paired.append(pairing)
    return paired


def _is_bystander(model: Model, start: Start) -> bool:
    """A teacher or a loss that only the real data brings into play has flags, and no optimizer."""
    held = {str(identity) for each in start.optimizers for group in each.groups for identity in group.tensors}
    return bool(held) and held.isdisjoint(model.parameters)


def _new_model(model: Model, is_live: bool) -> Iterator[Difference]:
    if trainable := [tensor for tensor in tensors_of(model) if tensor.trainable]:
        sentence = f"the model {class_of(model)} is new and trains: {_change('+', trainable)}"
        yield Difference(sentence, len(trainable), model, trainable)
    elif not is_live:
        yield Difference(f"the model {class_of(model)} is new and frozen", 1, model)


def _missing_model(locked: LockedModel, is_live: bool) -> Iterator[Difference]:
    if sizes := list(locked.trainable.values()):
        yield Difference(f"the model {locked.name} no longer trains: {_loss(sizes)}", len(sizes))
    elif not is_live:
        yield Difference(f"the frozen model {locked.name} is no longer used", 1)


class _Pairing:
    def __init__(self, locked: LockedModel, model: Model, is_live: bool) -> None:
        self.locked, self.model, self._is_live = locked, model, is_live
        self._every = tensors_of(model)
        is_same_class = locked.name == class_of(model)
        renames = renames_of(locked, self._every, is_live)
        self._expected = locked = under_new_names(locked, renames)
        self._inside: dict[str | None, list[Tensor]] = defaultdict(list)
        """The tensors in each locked part. None holds those that are in no part."""
        parts = locked.trainable.keys() | locked.frozen.keys()
        for tensor in self._every:
            self._inside[next((name for name in lineage(tensor.name) if name in parts), None)].append(tensor)
        self.is_related = is_same_class or any(self._inside.keys() - renames.values())
        # Frozen parts come and go with any adapter, so they are only worth a word when nothing else changed.
        self.differences = list(self._in_what_trains()) or ([] if is_live else list(self._in_what_is_frozen()))
        self.distance = (sum(difference.count for difference in self.differences), len(renames), not is_same_class)
        if renames and (self.differences or not is_live or not renames.keys().isdisjoint(self.locked.trainable)):
            outcome = "" if self.differences else "; the same parameters train"
            sentence = f"parts were renamed, {in_words(renames)}{outcome}"
            self.differences.insert(0, Difference(sentence, 0, model, is_rename=True))

    def _in_what_trains(self) -> Iterator[Difference]:
        trainable, frozen = self._expected.trainable, self._expected.frozen
        thawed = [tensor for part in frozen for tensor in self._inside[part] if tensor.trainable]
        yield from self._about(thawed, "now trainable", "+")
        yield from self._about([tensor for tensor in self._inside[None] if tensor.trainable], "new and trainable", "+")
        stopped = [tensor for part in trainable for tensor in self._inside[part] if not tensor.trainable]
        yield from self._about(stopped, "now frozen", "-")
        if gone := {part: size for part, size in trainable.items() if not self._inside[part]}:
            sentence = f"{_subject(list(gone))} gone and no longer trained: {_loss(list(gone.values()))}"
            yield Difference(sentence, sum(size.tensors for size in gone.values()), self.model)
        yield from self._resized(trainable, True)

    def _in_what_is_frozen(self) -> Iterator[Difference]:
        yield from self._about(self._inside[None], "new and frozen", "")
        if gone := [part for part in self._expected.frozen if not self._inside[part]]:
            yield Difference(f"frozen {_subject(gone)} gone", len(gone), self.model)
        yield from self._resized(self._expected.frozen, False)

    def _about(self, tensors: list[Tensor], predicate: str, sign: str) -> Iterator[Difference]:
        if tensors:
            sentence = f"{_subject(list(cover(tensors, self._every)))} {predicate}: {_change(sign, tensors)}"
            yield Difference(sentence, len(tensors), self.model, tensors)

    def _resized(self, parts: dict[str, Size], is_trainable: bool) -> Iterator[Difference]:
        kept = {
            part: (size, size_of(tensors))
            for part, size in parts.items()
            if (tensors := self._inside[part]) and all(tensor.trainable == is_trainable for tensor in tensors)
        }
        recounted = {part: sizes for part, sizes in kept.items() if sizes[0].tensors != sizes[1].tensors}
        resized = {
            part: (before, now)
            for part, (before, now) in kept.items()
            if part not in recounted and None not in (before.parameters, now.parameters) and before != now
        }
        kind = "trainable" if is_trainable else "frozen"
        for changed, is_count in ((recounted, True), ({} if self._is_live else resized, False)):
            if not changed:
                continue
            before, now = (_total([sizes[side] for sizes in changed.values()]) for side in (0, 1))
            sentence = f"{kind} {listed(fold(changed), 3)} changed size"
            if is_count:
                verb = "holds" if len(changed) == 1 else "hold"
                held = counted(now.tensors, f"{kind} tensor")
                sentence = f"{listed(fold(changed), 3)} now {verb} {held}, not {before.tensors:,}"
            if before.parameters is not None and now.parameters is not None:
                growth = now.parameters - before.parameters
                sentence += f": {'-' if growth < 0 else '+'}{amount(abs(growth))}"
            tensors = [tensor for part in changed for tensor in self._inside[part]]
            yield Difference(sentence, abs(now.tensors - before.tensors) or len(changed), self.model, tensors)


def _subject(parts: list[str]) -> str:
    return f"{listed(fold(parts), 3)} {'is' if len(parts) == 1 else 'are'}"


def _total(sizes: list[Size]) -> Size:
    counts = [size.parameters for size in sizes if size.parameters is not None]
    return Size(sum(size.tensors for size in sizes), sum(counts) if len(counts) == len(sizes) else None)


def _signed(sign: str, size: Size) -> str:
    return sign + (counted(size.tensors, "tensor") if size.parameters is None else amount(size.parameters))


def _change(sign: str, tensors: list[Tensor]) -> str:
    return _signed(sign, size_of(tensors))


def _loss(sizes: list[Size]) -> str:
    return _signed("-", _total(sizes))
