"""Follows a schedule that is written in the hooks of a trainer, whose own loop a rehearsal does not run."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from freezelint.probes.groups.mask_code import maskings_in_place
from freezelint.probes.program import Program
from freezelint.probes.static_effects import with_callees
from freezelint.worker.training import stage_code
from freezelint.worker.training.schedules import Schedules, follow

_UNKNOWN_EPOCHS = 200
_UNKNOWN_STEPS = 10**6


class Hooks:
    """Tells which of the project's hooks take part in a schedule. The others log and validate, and are left out."""

    def __init__(self, program: Program, methods: Iterable[Any]) -> None:
        self._program = program
        bodies = {code: self._body(code) for code in map(_code_of, methods) if code}
        self._starting = {code for code, body in bodies.items() if stage_code.starts_a_stage(body, program)}
        self._taking_part = set(self._starting)
        read = {name for code in self._starting for name in self._attributes(bodies[code], ast.Load)}
        for code, body in bodies.items() if self._starting else ():
            if stage_code.makes_an_optimizer(body, program) or read & self._attributes(body, ast.Store):
                self._taking_part.add(code)
        masks = {masking.node for file in program.files_with(".grad") for masking in maskings_in_place(file)}
        nodes = {code: [node for each in body for node in ast.walk(each)] for code, body in bodies.items() if masks}
        self.masking = {code for code in nodes if not masks.isdisjoint(with_callees(nodes[code], program))}
        """Those that mask a gradient."""
        self._taking_part |= self.masking

    def starts_a_stage(self, methods: Iterable[Any]) -> bool:
        return not self._starting.isdisjoint(map(_code_of, methods))

    def takes_part(self, method: Any) -> bool:
        return _code_of(method) in self._taking_part

    def _body(self, code: Any) -> list[ast.stmt]:
        file = self._program.files.get(code.co_filename)
        function = stage_code.function_of(file, code.co_name, code.co_firstlineno) if file else None
        return function.body if function else []

    def _attributes(self, body: list[ast.stmt], use: type) -> set[str]:
        nodes = with_callees([node for statement in body for node in ast.walk(statement)], self._program)
        return {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, use)}


def _code_of(method: Any) -> Any:
    while hasattr(method, "__wrapped__"):
        method = method.__wrapped__
    return getattr(method, "__code__", None)


@dataclass
class TrainerLoop:
    """A trainer's loop, after the first step of its first epoch."""

    take_step: Callable[[int, int], None]
    """Gets the number of steps so far, and the number of the batch in its epoch."""
    change_epoch: Callable[[int], None]
    """Ends the current epoch and starts the given one."""
    epochs: Any
    steps: Any
    """The job's limits, where it has any and they are known."""

    def follow(self, schedules: Schedules, has_stages_by_step: bool, landmarks: Iterable[int] = ()) -> None:
        """The length of an epoch is not known, so all the stages that go by steps are taken in the first."""
        most_steps, step = _limit(self.steps) or _UNKNOWN_STEPS, 0
        if has_stages_by_step:
            # The epochs that follow need a step each.
            spare = min(_limit(self.epochs) or 1, most_steps // 2) - 1
            last = [most_steps - spare - 1]
            for step in follow(schedules, range(1, most_steps - spare), last if _limit(self.steps) else ()):
                self.take_step(step, step)
        epochs = min(_limit(self.epochs) or _UNKNOWN_EPOCHS, most_steps - step)
        for epoch in follow(schedules, range(1, epochs), [*landmarks, epochs - 1]):
            self.change_epoch(epoch)
            self.take_step(step + epoch, 0)


def _limit(value: Any) -> int:
    return int(-(-value // 1)) if type(value) in (int, float) and 0 < value < 2**31 else 0
