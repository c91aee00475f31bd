"""Reports what each job shows by itself while the check goes on."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.records.findings import Findings
from freezelint.verdicts.evidence import Evidence, Run

PATIENCE_SECONDS = 2.0
"""A check that ends this soon after a job has only its report."""


class Interim:
    def __init__(
        self, evidence: Evidence, judge: Callable[[Evidence], Findings], report: Callable[[Findings], None]
    ) -> None:
        self._evidence, self._judge, self._report = evidence, judge, report
        self._waiting: deque[tuple[float, Callable[[], Run | None]]] = deque()
        self._places: Counter[Location | None] = Counter()
        self._reported: set[tuple[str, Location, str]] = set()

    def expect(self, plan: Iterable[Planned]) -> None:
        self._places.update(planned.found_at for planned in plan)

    def add(self, run: Callable[[], Run | None]) -> None:
        """`run` gives None for one that may not count in the end."""
        self._waiting.append((time.monotonic() + PATIENCE_SECONDS, run))

    def report_due(self) -> None:
        """One at a time, since the running jobs may be waiting for an answer."""
        if not self._waiting or self._waiting[0][0] > time.monotonic() or not (run := self._waiting.popleft()[1]()):
            return
        shared = {run.found_at} if self._places[run.found_at] > 1 else set()
        findings = self._judge(replace(self._evidence, targets=[], runs=[run], cut_off=[], jobs=[], unfinished=shared))
        # A warning that is accepted with a note rests on no more than that note's doubt.
        sure = (each for each in findings.diagnostics if each.severity != "note" and not each.accepted_with)
        new = {key: each for each in sure if (key := (each.code, each.location, each.severity)) not in self._reported}
        self._reported.update(new)
        if new:
            self._report(replace(findings, diagnostics=list(new.values())))
