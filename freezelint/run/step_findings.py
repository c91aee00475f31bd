"""Puts the record of a real job's steps before the rules of `check` (FZ403, FZ206 and FZ212)."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.averaging import averages_weights
from freezelint.probes.families import Family
from freezelint.probes.program import Program
from freezelint.records.findings import Diagnostic
from freezelint.records.state import STEP, Change, Model, Start, State
from freezelint.records.steps import ModeUse, Steps
from freezelint.rules import never_trained, optimizer_mismatch, wrong_mode
from freezelint.runtime.flat_parameters import unflattened
from freezelint.runtime.inventory import Slot, names_of
from freezelint.runtime.moves import held_by
from freezelint.runtime.violations import Violation
from freezelint.runtime.watch import TrainingWatch
from freezelint.verdicts.moments import Moment

Evidence = tuple[Moment, dict[int, Slot]]
"""With the slot of each tensor that is cut off, by its identity."""


class StepFindings:
    def __init__(self, program: Program, watch: TrainingWatch, adapters: dict[int, Location]) -> None:
        """`adapters` has the line that added each, by its identity."""
        self._program, self._watch, self._audit = program, watch, watch.audit
        self._identities = watch.audit.observer.identities
        self._adapters = adapters
        self._held: Evidence | None = None
        self._released: list[Evidence] = []
        self._ever_optimized: set[int] = set()
        self._knows_births = True

    def note_optimizer(self, optimizer: Any) -> None:
        self._ever_optimized.update(map(self._identities.of, held_by(optimizer)))

    def of_modes(self, modes: list[ModeUse]) -> list[Diagnostic]:
        start = Start(self._program.here(), [], [])
        found = wrong_mode.check(Moment(State(starts=[start], steps=Steps(modes=modes)), start))
        return [self._violation(each, []) for each in found]

    def hold(self, steps: Steps, family: Family, tensors: list[Any]) -> None:
        """Takes the place of the last step's. `tensors` lie in the models that it is about."""
        steps.outsiders = [each for each in steps.outsiders if self._ever_optimized.isdisjoint(each.tensors)]
        if not (steps.cuts or steps.outsiders or steps.modes):
            self._held = None
            return
        owners = {id(owner): owner for owner in map(family.owner_of, tensors) if owner is not None}
        models = list({id(root): root for root in map(family.root_of, owners.values())}.values())
        recorded, adapters = self._audit.state, {each: (place, "PEFT") for each, place in self._adapters.items()}
        observer = replace(self._audit.observer, added=self._audit.observer.added | adapters)
        births = recorded.births if self._knows_births else []
        state = State(list(recorded.changes), steps=steps, births=births)
        described = [observer.model(model) for model in models]
        self._add_later_changes(state, models, described)
        optimizers = [observer.optimizer(each, place, described) for each, place in self._audit.optimizers.items()]
        start = Start(self._program.here(), described, optimizers)
        start.averages_weights = any(use.role == "teacher" for use in steps.modes) and averages_weights(self._program)
        state.starts.append(start)
        cut, by_tensor = {each for cut in steps.cuts for each in cut.tensors}, self._watch.inventory.by_tensor
        slots = {self._identities[key]: slot for key, slot in by_tensor.items() if self._identities.get(key) in cut}
        self._held = Moment(*unflattened(state, start, models, self._identities)), slots

    def _add_later_changes(self, state: State, models: list[Any], described: list[Model]) -> None:
        """Once training has begun, only the last change of each flag is kept."""
        flipped = defaultdict(list)
        for model, record in zip(models, described, strict=True):
            for tensor in model.parameters():
                if flip := flags.last_flip(tensor):
                    flipped[flip, flags.count_flips(tensor) > 1].append((self._identities.of(tensor), record))
        for (flip, comes_back), same in flipped.items():
            tensors = [identity for identity, _ in same]
            for identity, record in same:
                record.parameters[str(identity)].changes.append(len(state.changes))
            loops = [STEP] if comes_back else []
            state.changes.append(Change([flip.place], flip.value, flip.via, False, tensors, tensors, loops))

    def release(self) -> list[Diagnostic]:
        """Call when the steps have shown all that they will."""
        # Values may be loaded from now on, and no probe would see it.
        self._knows_births &= not self._watch.step
        evidence, self._held = self._held, None
        if evidence is None:
            return []
        self._released.append(evidence)
        moment, slots = evidence
        found = []
        for diagnostic in _judged(moment):
            places = [diagnostic.location, *diagnostic.related] if diagnostic.code == "FZ403" else []
            cuts = (cut for cut in moment.state.steps.cuts if cut.place in places)
            concerned = list(dict.fromkeys(slots[each] for cut in cuts for each in cut.tensors if each in slots))
            for slot in concerned:
                slot.reported += ("FZ403",)
            found.append(self._violation(diagnostic, names_of(concerned)))
        return found

    def _violation(self, diagnostic: Diagnostic, names: list[str]) -> Diagnostic:
        return Violation(**vars(diagnostic), names=names, step=self._watch.step, may_be_withdrawn=True)

    def disproved(self) -> list[Diagnostic]:
        """The findings whose parts got a gradient, or an optimizer, in a later step."""
        given, standing = [], set()
        for moment, slots in self._released:
            given += _judged(moment)
            reached = [identity for identity, slot in slots.items() if slot in self._watch.idle.had_gradient]
            steps = moment.state.steps
            cuts = [cut for cut in steps.cuts if set(reached).isdisjoint(cut.tensors)]
            outsiders = [each for each in steps.outsiders if self._ever_optimized.isdisjoint(each.tensors)]
            state = replace(moment.state, steps=Steps(steps.reached, cuts, outsiders, steps.modes))
            standing |= {(each.code, each.location) for each in _judged(Moment(state, moment.start))}
        return [each for each in given if (each.code, each.location) not in standing]


def _judged(moment: Moment) -> list[Diagnostic]:
    """The rest of FZ206 is the guard's."""
    return [*never_trained.check(moment), *optimizer_mismatch.outside_the_models(moment), *wrong_mode.check(moment)]
