"""FZ215 in a real job: puts each optimizer's groups before the rule, and follows their rates for the first steps."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.groups.masks import GradientMasks, Observe
from freezelint.probes.groups.settings import describe_groups, rate_assignments
from freezelint.probes.optimizer_groups import groups_of
from freezelint.probes.recording import Recording
from freezelint.probes.starts import Observer
from freezelint.records.findings import Diagnostic, counted, listed
from freezelint.records.state import Start, State
from freezelint.rules import group_not_as_written
from freezelint.rules.group_not_as_written import RULE, training_parts
from freezelint.runtime.rounding import Rounding
from freezelint.verdicts.moments import Moment

_MOST_OPTIMIZERS = 32
"""A job may make one for each batch."""
_FIRST_STEPS = 8
_STEPS_AT_ONE_RATE = 3

Rates = list[float | None]


def _rates_of(optimizer: Any) -> Rates:
    """None for a rate that is a tensor, since reading it would wait for the device."""
    rates = (group.get("lr") for group in groups_of(optimizer))
    return [float(rate) if isinstance(rate, int | float) else None for rate in rates]


class _Followed:
    """One optimizer, from its making until its steps can show nothing more."""

    def __init__(self, optimizer: Any, place: Location) -> None:
        self.place, self.steps = place, 0
        self.written = _rates_of(optimizer)
        self.rounding: Rounding | None = None
        self.shared_rates: list[float] | None = []
        """The rate of each step in which groups that were written with different rates had the same."""
        self.at_zero: list[int] = []
        """The groups whose rate has been zero in every step."""
        self.if_never_raised: list[Diagnostic] = []

    @property
    def is_done(self) -> bool:
        return self.shared_rates is None and self.rounding is None and not self.at_zero


class GroupSteps:
    def __init__(self, recording: Recording, models: Callable[[], Iterable[Any]]) -> None:
        self._recording, self._models = recording, models
        self._observer = Observer(recording.identities)
        self._masks = GradientMasks(recording)
        self._followed: weakref.WeakKeyDictionary[Any, _Followed] = weakref.WeakKeyDictionary()
        self._all: list[_Followed] = []
        self._has_compiled = False

    def note_optimizer(self, optimizer: Any, place: Location | None) -> None:
        if len(self._all) < _MOST_OPTIMIZERS:
            self._followed[optimizer] = _Followed(optimizer, place or flags.here())
            self._all.append(self._followed[optimizer])

    def begin(self, observe: Observe) -> None:
        """Call before the first backward pass."""
        if not self._has_compiled and self._masks.has_statements:
            self._masks.watch_statements(observe)

    def before_compiling(self) -> None:
        """Dynamo cannot trace a `.grad` that is being watched."""
        self._has_compiled = True
        self._masks.patches.undo()

    def after_step(self, optimizer: Any) -> list[Diagnostic]:
        followed = self._followed.get(optimizer)
        if followed is None:
            return []
        followed.steps += 1
        rates = _rates_of(optimizer)
        found = self._first_step(optimizer, followed, rates) if followed.steps == 1 else []
        found += self._flattened(optimizer, followed, rates)
        found += self._rounded_away(optimizer, followed, rates)
        if any(rates[index : index + 1] != [0] for index in followed.at_zero):
            followed.at_zero = []
        if followed.is_done:
            del self._followed[optimizer]
        return found

    def finish(self) -> list[Diagnostic]:
        """Only the end shows that a rate never left zero."""
        self._masks.patches.undo()
        idle = [followed for followed in self._all if followed.at_zero and followed.steps >= _STEPS_AT_ONE_RATE]
        return [diagnostic for followed in idle for diagnostic in followed.if_never_raised]

    def _first_step(self, optimizer: Any, followed: _Followed, rates: Rates) -> list[Diagnostic]:
        self._masks.patches.undo()
        groups, program = groups_of(optimizer), self._recording.program
        self._masks.note_hooks(tensor for group in groups for tensor in group["params"])
        followed.rounding = Rounding.of(optimizer, followed.written)
        described = self._observer.optimizer(optimizer, followed.place, [])
        describe_groups(optimizer, described, program)
        is_plain = not self._recording.trace.state.masks and not any(
            group.unread or group.stays_at_zero or len(set(group.tensors)) < len(group.tensors)
            for group in described.groups
        )
        zeros = [index for index, rate in enumerate(rates) if rate == 0]
        if is_plain and not zeros:
            return []
        moment = self._moment(optimizer, followed)
        moment.start.optimizers = [described]
        # Whether the rate of zero is for good, the job itself will show.
        for group in described.groups:
            group.stays_at_zero &= len(self._all) == 1
        if zeros and not any(group.stays_at_zero for group in described.groups) and not rate_assignments(program):
            self._suspect_zeros(moment, followed, zeros)
        return list(group_not_as_written.check(moment))

    def _suspect_zeros(self, moment: Moment, followed: _Followed, zeros: list[int]) -> None:
        (optimizer,) = moment.start.optimizers
        parts = training_parts(moment, (tensor for index in zeros for tensor in optimizer.groups[index].tensors))
        if parts and len(self._all) == 1:
            message = f"this {optimizer.name} kept {parts} at a rate of zero in every step"
            notes = ["they have not changed", "see that the scheduler is stepped, and is told the number of steps"]
            followed.at_zero, followed.if_never_raised = zeros, [RULE.report(followed.place, message, notes)]

    def _flattened(self, optimizer: Any, followed: _Followed, rates: Rates) -> list[Diagnostic]:
        seen = followed.shared_rates
        if seen is None:
            return []
        groups = zip(followed.written, rates, groups_of(optimizer), strict=False)
        pairs = [(written, rate) for written, rate, group in groups if written and _trains(group)]
        written, now = sorted({written for written, _ in pairs}), {rate for _, rate in pairs}
        if len(now) > 1:
            seen.clear()
        elif shared := next(iter(now), None):
            seen.append(shared)
        # A warm-up may begin with one low rate for all, and a later stage may end the difference on purpose.
        is_moving = len(set(seen)) > 1
        is_held = len(seen) == followed.steps >= _STEPS_AT_ONE_RATE and seen[0] in written
        if len(written) < 2 or is_moving or is_held or (followed.steps >= _FIRST_STEPS and len(now) > 1):
            followed.shared_rates = None
        del seen[_FIRST_STEPS:-1]
        if len(written) < 2 or not (is_moving or is_held):
            return []
        lines = rate_assignments(self._recording.program)
        made = f"the {type(optimizer).__name__} made at {followed.place}"
        message = f"the schedule gives every group of {made} the same rate, {seen[-1]:.3g} at step {followed.steps}"
        notes = [
            f"the groups were given {listed([f'{rate:.3g}' for rate in written])}, and that difference is lost",
            "scale each group's own first rate, or give the scheduler a list with a rate for each group",
        ]
        place = lines[0] if len(lines) == 1 else followed.place
        return [RULE.report(place, message, notes, related=[followed.place, *lines])]

    def _rounded_away(self, optimizer: Any, followed: _Followed, rates: Rates) -> Iterator[Diagnostic]:
        rounding = followed.rounding
        stuck = rounding.after_step(optimizer, rates) if rounding else None
        if rounding is None or stuck is None:
            return
        followed.rounding = None
        identities = map(self._observer.identities.of, stuck)
        if stuck and (parts := training_parts(self._moment(optimizer, followed), identities)):
            kind = str(stuck[0].dtype).removeprefix("torch.")
            message = f"the updates of {parts} round away in {kind}"
            notes = [
                f"they have gradients, and did not change in {counted(rounding.steps, 'step')} past any warm-up",
                "keep the trainable weights in float32 and use torch.autocast, "
                "or use an optimizer with Kahan summation or stochastic rounding",
            ]
            yield RULE.report(followed.place, message, notes)

    def _moment(self, optimizer: Any, followed: _Followed) -> Moment:
        held = {id(tensor) for group in groups_of(optimizer) for tensor in group["params"]}
        holding = (model for model in self._models() if not held.isdisjoint(map(id, model.parameters())))
        models = [self._observer.model(model) for model in holding]
        start = Start(flags.here(), models, [self._observer.optimizer(optimizer, followed.place, models)])
        return Moment(State(starts=[start], masks=self._recording.trace.state.masks), start)


def _trains(group: dict[str, Any]) -> bool:
    return any(tensor.requires_grad for tensor in group["params"])
