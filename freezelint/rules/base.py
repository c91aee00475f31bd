"""What a rule is, and what it is given."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cached_property
from typing import Any

from freezelint.files.source import Source
from freezelint.locations import Location
from freezelint.records.findings import Diagnostic
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.match import Match, PathMatch
from freezelint.verdicts.moments import Moment
from freezelint.verdicts.observe import Verdict, Verdicts


class Mode(Flag):
    CHECK = auto()
    RUN = auto()
    """From the trace of a real job."""
    GUARD = auto()
    """From what the next steps of a real job do."""


@dataclass
class Context:
    evidence: Evidence
    all_verdicts: Verdicts
    source: Callable[[str], Source]
    """For quoting and for fixes."""

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return self.all_verdicts.of_everything()

    @cached_property
    def patterns(self) -> list[Match]:
        return [match for match in self.all_verdicts.matches() if isinstance(match, Match)]

    @cached_property
    def paths(self) -> list[PathMatch]:
        return [match for match in self.all_verdicts.matches() if isinstance(match, PathMatch)]

    @cached_property
    def moments(self) -> list[tuple[Run, Moment]]:
        runs = (run for run in self.evidence.runs if not run.is_improvised)
        return [
            (run, Moment(run.trace.state, start, run.condition)) for run in runs for start in run.trace.state.starts
        ]

    def text(self, location: Location) -> str:
        return self.source(location.path).segment(location.span)


Check = Callable[[Context], Iterable[Diagnostic]]


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    severity: str
    check: Check = lambda context: ()
    """A rule without one is found by a stage of its own, such as the guard, and handed to `judge`."""
    modes: Mode = Mode.CHECK | Mode.RUN

    def report(self, location: Location, message: str, notes: list[str], **details: Any) -> Diagnostic:
        return Diagnostic(self.code, location, message, notes, **{"severity": self.severity, **details})


def at_each_start(check: Callable[[Moment], Iterable[Diagnostic]]) -> Check:
    """For a rule about the state in which training begins. Only a job that was asked for can fail it."""

    def on_runs(context: Context) -> Iterator[Diagnostic]:
        for run, moment in context.moments:
            for found in check(moment):
                is_unasked = found.severity == "error" and not run.is_requested
                yield replace(found, severity="warning") if is_unasked else found

    return on_runs
