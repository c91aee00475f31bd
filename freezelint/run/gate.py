"""What the taps in the project's code call. It lets a tap through to the recorder only while that can learn from it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from freezelint.records.sites import NameSource, NameTest, Site

TAPS = (
    *("source", "pattern", "pool", "subject", "flags", "callee", "defer", "assigned", "assigned_to"),
    *("before_item", "before_attribute", "attribute_name", "item", "after_step"),
)
VALUE_TAPS = ("first_value", "second_value", "selected", "collected", "numbered_loop", "index_operand", "index_outcome")
_MOST_HOT_STEPS = 3
_MOST_CALLS = 1_000_000


class Gate:
    slice_of = slice

    def __init__(self) -> None:
        self.enrolled: list[tuple[str, Any]] = []
        self.recorder: Any = None
        self.is_compiling: Callable[[], bool] = bool
        self.closed: set[int] = set()
        self.used: Counter[int] = Counter()
        """How often each site was met since the last step."""
        self.values_shown: Counter[tuple[Any, ...]] = Counter()
        self._streaks: dict[int, tuple[int, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Gate, ()

    def enrol(self, path: str, site: Site | NameSource) -> int:
        self.enrolled.append((path, site))
        return len(self.enrolled) - 1

    def end_step(self, step: int) -> None:
        """A site that every step passes is closed after a few. One that each epoch passes stays open."""
        for number in self.used:
            last, length = self._streaks.get(number, (step, 0))
            self._streaks[number] = step, length + 1 if step - last <= 1 else 1
            if self._streaks[number][1] > _MOST_HOT_STEPS:
                self.close(number)
        self.used.clear()

    def close(self, number: int) -> None:
        self.closed.add(number)
        path, source = self.enrolled[number]
        if isinstance(source, NameSource):
            # Its tests would be held against the names of an earlier call.
            self.closed.update(
                other
                for other, (at, site) in enumerate(self.enrolled)
                if isinstance(site, NameTest) and (not site.sources or (at == path and source.span in site.sources))
            )


def _tap(name: str) -> Callable[..., Any]:
    handed_back = -2 if name == "before_attribute" else -1

    def tap(gate: Gate, number: int, *arguments: Any) -> Any:
        if gate.is_compiling() or gate.recorder is None or number in gate.closed:
            return arguments[handed_back]
        gate.used[number] += 1
        if gate.used[number] > _MOST_CALLS:
            gate.close(number)
        return getattr(gate.recorder, name)(number, *arguments)

    return tap


def _value_tap(name: str) -> Callable[..., Any]:
    """These stand at any test of strings, so they close for good at the first step, and each after many calls."""

    def tap(gate: Gate, place: tuple[Any, ...], *arguments: Any) -> Any:
        if gate.is_compiling() or gate.recorder is None or gate.recorder.recording.has_trained:
            return arguments[-1]
        gate.values_shown[place] += 1
        if gate.values_shown[place] > _MOST_CALLS:
            return arguments[-1]
        return getattr(gate.recorder, name)(place, *arguments)

    return tap


for _name in TAPS:
    setattr(Gate, _name, _tap(_name))
for _name in VALUE_TAPS:
    setattr(Gate, _name, _value_tap(_name))
