"""Notices `module.requires_grad = ...`, which only stores an attribute."""

import ast
import weakref
from typing import Any

from freezelint.locations import Location
from freezelint.probes.program import Program
from freezelint.probes.readers import classes_read
from freezelint.probes.snapshot import describe, modules_being_built, size_of
from freezelint.records.state import Assignment, State


class ModuleFlags:
    def __init__(self, program: Program, state: State) -> None:
        self._program, self._state = program, state
        self._pending: dict[Location, tuple[weakref.ref[Any], bool]] = {}

    def note(self, module: Any, value: Any) -> None:
        place = self._program.here()
        if not place or type(value) not in (bool, int) or self._program.library_frames():
            return
        # A constructor may store its argument as `self.requires_grad`; with a constant, it means to freeze.
        statement = self._program.files[place.path].statement_at(place.span.line)
        is_constant = isinstance(statement, ast.Assign) and getattr(statement.value, "value", None) is False
        if is_constant or all(each is not module for each in modules_being_built()):
            self._pending[place] = weakref.ref(module), bool(value)

    def conclude(self) -> None:
        """Judged at the end, since a later line may still set the flags."""
        for place, (reference, value) in self._pending.items():
            module = reference()
            if module is None or classes_read(module, "requires_grad"):
                continue
            if size := sum(size_of(tensor)[0] for tensor in module.parameters() if tensor.requires_grad != value):
                found = Assignment("flag", place, describe(module), "requires_grad", size, str(value))
                self._state.assignments.append(found)
        self._pending.clear()
