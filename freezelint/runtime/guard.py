"""`freezelint.Guard`."""

import builtins
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Literal

import torch
from torch import nn

from freezelint.credentials import without_credentials
from freezelint.files.source import Source
from freezelint.probes import flags
from freezelint.probes.snapshot import unwrapped
from freezelint.probes.starts import outermost
from freezelint.records.findings import Diagnostic
from freezelint.report.places import Places, printable
from freezelint.runtime import declarations, rewrites
from freezelint.runtime.coverage import could_not_check
from freezelint.runtime.hooks import StepHooks
from freezelint.runtime.patterns import DeadPatternError, Patterns, Query, as_list
from freezelint.runtime.violations import is_worth_stopping_for
from freezelint.runtime.watch import TrainingWatch

OnViolation = Literal["raise", "warn"]
_REHEARSAL = "__rehearsal__"

on_enter: list[Callable[[list[Any]], None]] = []
on_diagnostic: list[Callable[[Diagnostic], None]] = []
"""Under `freezelint run`, which leaves a guard's models to it and puts its findings in the report."""


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    message: str
    notes: tuple[str, ...]
    path: str
    line: int
    step: int
    names: tuple[str, ...]
    """The tensors or modules concerned, for FZ401 to FZ404."""

    def __str__(self) -> str:
        lines = [f"{self.path}:{self.line}: {self.severity} {self.code} {self.message}"]
        return "\n".join(map(printable, lines + [f"  = {note}" for note in self.notes]))


class FreezeError(RuntimeError):
    """A guard found errors. They are in `findings`."""

    def __init__(self, message: str, findings: list[Finding] | None = None) -> None:
        super().__init__(message)
        self.findings = findings or []


class FreezeWarning(UserWarning):
    """A finding that does not stop the job."""


class Guard:
    """Checks, at each optimizer step inside its `with` block, that what is frozen in the models stays so.

    `allow` exempts the names or tags that it matches. With `on_violation="warn"`, an error is a `FreezeWarning`
    instead of a `FreezeError`. All findings are kept in `findings`.
    """

    def __init__(
        self, *models: nn.Module | torch.optim.Optimizer, allow: Patterns = (), on_violation: OnViolation = "raise"
    ) -> None:
        check_on_violation(on_violation)
        self.findings: list[Finding] = []
        self._allow, self._raises = as_list(allow, "allow"), on_violation == "raise"
        self._watch: TrainingWatch | None = None
        self._hooks: StepHooks | None = None
        self._seen: set[tuple[Any, ...]] = set()
        self._first_step = 0
        self._ends_with_error = False
        """For a callback, which may get no other chance to end it."""
        self._is_inert = hasattr(builtins, _REHEARSAL)
        # Optimizers are found without being named, but naming one is a natural thing to do.
        self._models = [each for each in models if not hasattr(each, "param_groups")]
        if self._is_inert:
            return
        for model in self._models or [None]:
            if not isinstance(model, nn.Module):
                raise TypeError(f"Guard takes one or more torch.nn.Module, not {type(model).__name__}")
        _require_matches(self._models, self._allow)

    def __enter__(self) -> "Guard":
        if self._hooks:
            raise RuntimeError("this guard is already in use")
        if self._is_inert:
            return self
        self._watch = watch = TrainingWatch(self._allow, "guard", self._first_step)
        self._hooks = StepHooks(
            lambda *step: self._attempt(watch.before_step, *step), lambda *step: self._attempt(watch.after_step, *step)
        )
        flags.start()
        declarations.listeners.append(self._on_declaration)
        rewrites.listen(self._on_rewrite)
        try:
            for listener in on_enter:
                listener(self._models)
            self._attempt(watch.begin, outermost(self._models) or self._models)
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._watch and error is None:
                coverage = self._watch.coverage
                self._attempt(self._watch.finish)
                if coverage.unchecked:
                    warnings.warn(f"freezelint {could_not_check(coverage.unchecked)}", FreezeWarning, stacklevel=2)
            elif self._watch and error is not None and is_missing_gradient(error):
                self._attempt(self._watch.after_failure)
        finally:
            self._close()

    def check(self) -> None:
        """Checks every frozen tensor now, as at the end. Call it before saving a checkpoint, for instance."""
        if self._hooks is None and not self._is_inert:
            raise RuntimeError("check() works only inside the guard's with block")
        if self._watch:
            self._attempt(self._watch.check_now)

    def _close(self) -> None:
        if self._hooks:
            self._hooks.remove()
            flags.stop()
            declarations.listeners.remove(self._on_declaration)
            rewrites.stop_listening(self._on_rewrite)
        self._hooks = self._watch = None

    def _on_declaration(self, event: declarations.Event, tensors: set[int]) -> None:
        if self._watch:
            self._attempt(self._watch.on_declaration, event, tensors)

    def _on_rewrite(self, module: Any, key: str, rewrite: rewrites.Rewrite) -> None:
        if self._watch:
            self._attempt(self._watch.on_rewrite, module, key, rewrite)

    def _attempt(self, check: Callable[..., list[Diagnostic] | None], *arguments: Any) -> None:
        if self._watch is None:
            return
        try:
            diagnostics = check(*arguments)
        except Exception as fault:
            if os.environ.get("FREEZELINT_DEBUG"):
                raise
            self._watch = None
            problem = without_credentials(repr(fault))
            warnings.warn(f"freezelint stopped guarding after an internal error: {problem}", FreezeWarning, 1)
            return
        if diagnostics:
            self._deliver(diagnostics, self._watch.step, has_trained=self._watch.steps_seen > 1)

    def _deliver(self, diagnostics: list[Diagnostic], step: int, has_trained: bool) -> None:
        places = Places(lambda path: Source(path, ""))
        errors = []
        for diagnostic in diagnostics:
            place = places.of(diagnostic.location)
            finding = Finding(
                diagnostic.code,
                diagnostic.severity,
                places.text(diagnostic.message),
                tuple(map(places.text, diagnostic.notes)),
                place.path,
                place.line,
                getattr(diagnostic, "step", None) or step,
                tuple(getattr(diagnostic, "names", ())),
            )
            if (key := (finding.code, finding.severity, diagnostic.location)) in self._seen:
                continue
            self._seen.add(key)
            self.findings.append(finding)
            for listener in on_diagnostic:
                listener(diagnostic)
            if finding.severity == "error" and self._raises and (not has_trained or is_worth_stopping_for(diagnostic)):
                errors.append(finding)
            else:
                text = str(finding).removeprefix(f"{finding.path}:{finding.line}: ")
                warnings.warn_explicit(text, FreezeWarning, diagnostic.location.path, finding.line)
        if errors:
            if self._ends_with_error:
                self._close()
            raise FreezeError("\n".join(map(str, errors)), errors)


def check_on_violation(value: object) -> None:
    if value not in ("raise", "warn"):
        raise ValueError(f'on_violation must be "raise" or "warn", not {value!r}')


def is_missing_gradient(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and "does not require grad and does not have a grad_fn" in str(error)


def _require_matches(models: list[Any], patterns: list[str]) -> None:
    """Each pattern must match in one of the models, or in what one of them wraps."""
    queries = []
    for model in models:
        while model is not None:
            queries.append(model)
            model = unwrapped(model)
    for pattern in patterns:
        errors = []
        for model in queries:
            query = Query(model)
            query.select(pattern, "allow")
            try:
                query.require_matches()
                break
            except DeadPatternError as error:
                errors.append(error)
        else:
            raise errors[-1 if len(models) == 1 else 0]
