"""Notices an iterator from `parameters()` that is used again after it has run out, wherever it was handed."""

from collections.abc import Iterator
from typing import Any

from freezelint.locations import Location
from freezelint.probes.program import Program
from freezelint.records.state import Exhaustion, State
from freezelint.worker.unknowns.doubts import Doubts


class WatchedParameters(Iterator[Any]):
    def __init__(self, parameters: Iterator[Any], program: Program, state: State, doubts: Doubts) -> None:
        self._parameters, self._program, self._state, self._doubts = parameters, program, state, doubts
        self._made_at = program.here()
        self._count = 0
        self._used_up_by: list[Location] | None = None

    def __next__(self) -> Any:
        parameter = next(self._parameters, None)
        if parameter is not None:
            self._count += 1
            return parameter
        stack = self._program.stack()
        if self._used_up_by is None:
            self._used_up_by = [] if self._doubts.of_route() else stack
        elif self._used_up_by and stack and stack != self._used_up_by and self._count and self._made_at:
            pairs = zip(self._used_up_by, stack, strict=False)
            first, again = next((pair for pair in pairs if pair[0] != pair[1]), (self._used_up_by[0], stack[0]))
            reason = doubt.reason if (doubt := self._doubts.of_route()) else None
            self._state.exhaustions.append(Exhaustion(again, self._made_at, first, self._count, reason))
            self._used_up_by = []
        raise StopIteration
