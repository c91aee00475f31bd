"""What the callbacks share."""

from typing import Any

from freezelint.runtime.guard import Finding, Guard, OnViolation, check_on_violation
from freezelint.runtime.patterns import Patterns, as_list


class GuardingCallback:
    def __init__(self, allow: Patterns = (), on_violation: OnViolation = "raise") -> None:
        check_on_violation(on_violation)
        self._allow, self._on_violation = as_list(allow, "allow"), on_violation
        self._guard: Guard | None = None
        self.findings: list[Finding] = []

    def __getstate__(self) -> dict[str, Any]:
        """Frameworks copy their callbacks, and send them to other processes."""
        return {**vars(self), "_guard": None}

    def __del__(self) -> None:
        """A framework may fail without telling its callbacks, and the guard's hooks are global."""
        if guard := vars(self).get("_guard"):
            guard._close()

    def _begin(self, model: Any, step: int) -> None:
        if self._guard:
            self._guard._close()
        self._guard = Guard(model, allow=self._allow, on_violation=self._on_violation)
        self._guard.findings, self._guard._first_step, self._guard._ends_with_error = self.findings, step, True
        self._guard.__enter__()

    def _end(self, error: BaseException | None = None) -> None:
        guard, self._guard = self._guard, None
        if guard:
            guard.__exit__(None, error, None)
