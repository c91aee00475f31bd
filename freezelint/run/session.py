"""One process of a run: instruments the project's code, judges what the probes see, and decides when to stop."""

import builtins
import functools
import os
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from types import CodeType
from typing import TYPE_CHECKING, Any, Protocol

from freezelint.credentials import note_arguments, without_credentials
from freezelint.files.source import PYTHON_SUFFIXES
from freezelint.locations import Location
from freezelint.lock import find_lock
from freezelint.probes.imports import instrument_imports
from freezelint.probes.program import File, Program, parse
from freezelint.probes.taps import RECORDER, bind_recorder, insert_taps, plan_taps
from freezelint.probes.values.plan import handles_parts, plan_value_taps
from freezelint.project.choice import is_enabled, is_ignored
from freezelint.project.files import list_files
from freezelint.project.part_index import PartIndex
from freezelint.project.settings import load_settings
from freezelint.records.certainty import Doubt
from freezelint.records.findings import Diagnostic, Findings
from freezelint.records.trace import Trace
from freezelint.report.places import printable
from freezelint.rules.base import Context, Mode
from freezelint.rules.judge import judge
from freezelint.run.gate import Gate
from freezelint.run.options import RunOptions, is_small_config
from freezelint.run.output import Output, Report, account_lines, key_of, last_line, merged, say, write_report
from freezelint.run.peers import Peers
from freezelint.run.script import hide_own_frames
from freezelint.scan.cached import Scans
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.observe import Verdicts

if TYPE_CHECKING:
    from freezelint.probes.recording import Recording

_MOST_IGNORED_STOPS = 3
_NO_TRAINING: Report = {"steps": 0, "frozen_tensors": 0, "unguarded": [], "account": None}


class Stop(SystemExit):
    """Not an `Exception`, so that a loop which skips failed batches does not skip this."""


class GuardedJob(Protocol):
    """The part of a run that needs torch, and so begins only when the script imports that."""

    recording: "Recording"

    def finish(self, error: BaseException | None, has_stopped: bool) -> list[Diagnostic]: ...

    def remarks(self) -> list[str]: ...

    def account(self) -> Report: ...


class RunSession:
    def __init__(self, options: RunOptions) -> None:
        """Raises UsageError for damaged settings or a damaged lock, before the job has cost anything."""
        self.options, self.folder = options, os.path.dirname(options.script)
        is_installed = "site-packages" in options.script or "dist-packages" in options.script
        self._settings = load_settings(options.cwd if is_installed else self.folder)
        if lock := find_lock(self.folder):
            from freezelint.lock.file import read_lock

            read_lock(lock)
        self._scans = Scans(self._settings.catalogue())
        files = functools.cache(lambda: list_files(self._settings.root, PYTHON_SUFFIXES, self._settings))
        self._parts = PartIndex(lambda: list(dict.fromkeys([*self.program.files, *files()])), self._scans.source)
        self.program, self.gate = Program(options.arguments), Gate()
        self.trace = Trace(ended=Doubt("this run did not get here"))
        self.peers = Peers(self._abandon)
        self._output = Output(self._scans.source, options.cwd)
        self.job: GuardedJob | None = None
        self._pid = os.getpid()
        self._handling_parts: list[File] = []
        self._guarded: list[Diagnostic] = []
        self._from_guards: list[Diagnostic] = []
        self._withdrawn: list[Report] = []
        self._told: set[str] = set()
        self._findings = Findings()
        self._faults: dict[str, str] = {}
        """The first remark for each consequence."""
        self._has_error = self._must_stop = False
        self._stops = 0
        self._writing = threading.RLock()

    def install(self) -> None:
        self.publish_gate()
        note_arguments(self.options.arguments)
        for argument in self.options.arguments:
            if is_small_config(path := argument.rpartition("=")[2]):
                self.program.config_files[os.path.realpath(path)] = None
        instrument_imports(self._settings.root, self.compile)

    def publish_gate(self) -> None:
        setattr(builtins, RECORDER, self.gate)

    def become_child(self, folder: str) -> None:
        self._pid = os.getpid()
        self.peers.become_child(folder)

    def compile(self, path: str) -> CodeType | None:
        """None for a file without sites, which Python then loads as usual."""
        return self.attempt(self._instrument, path)

    def _instrument(self, path: str) -> CodeType | None:
        scan = self._scans.of(path)
        self.program.files[path] = file = File(self._scans.source(path))
        if not self._may_be_handed_names(file) and not scan.sites:
            return None
        try:
            tree = parse(file.source)
        except SyntaxError:
            return None
        on_values = plan_value_taps(tree, file, scan)
        if not scan.sites and not on_values:
            return None
        insert_taps(tree, file, plan_taps(scan, functools.partial(self.gate.enrol, path)), on_values)
        bind_recorder(tree)
        try:
            return compile(tree, path, "exec", dont_inherit=True)
        except SyntaxError:
            return None

    def _may_be_handed_names(self, file: File) -> bool:
        """It handles a model's parts, or is imported by a file that does. A job's other files stay as they are."""
        if file.source.text and handles_parts(file):
            self._handling_parts.append(file)
            return True
        module = os.path.splitext(os.path.basename(file.source.path))[0]
        return bool(file.source.text) and any(module in other.words for other in self._handling_parts)

    def attempt(self, work: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return work(*arguments)
        except Exception as fault:
            self.note_fault(fault, "some checks were skipped")
            return None

    def note_fault(self, fault: Exception, consequence: str) -> None:
        remark = without_credentials(f"internal error ({type(fault).__name__}: {fault}); {consequence}")
        if consequence not in self._faults:
            self._faults[consequence] = remark
            detail = "".join(traceback.format_exception(fault)) if os.environ.get("FREEZELINT_DEBUG") else ""
            detail = without_credentials(detail)
            say(f"{detail}freezelint: {printable(remark)}{'' if detail else ' (set FREEZELINT_DEBUG=1 for details)'}")

    def note_from_guard(self, diagnostic: Diagnostic) -> None:
        """The script's own guard has told the user, and has decided what follows."""
        self._from_guards.append(diagnostic)

    def report(self, found: list[Diagnostic], always: bool = False) -> None:
        """Judges the sites again, with these findings of the guard, and tells of whatever is new."""
        self._guarded += found
        if found or always:
            self.peers.listen_as_child()
            self.attempt(self._judge)
            if self.peers.leads:
                self.attempt(self._write, False)

    def withdraw(self, disproved: list[Diagnostic]) -> None:
        """Takes findings of the first steps out of the report, and out of the exit status."""
        keys = {(each.code, each.location) for each in disproved}
        self._guarded = [each for each in self._guarded if (each.code, each.location) not in keys]
        told = [each for each in self._findings.diagnostics if (each.code, each.location) in keys]
        self._withdrawn += self._output.as_data(Findings(diagnostics=told))["diagnostics"]

    def place_of(self, location: Location) -> tuple[str, int]:
        return self._output.path_of(location), location.span.line

    def _judge(self) -> None:
        settings, script = self._settings, self.options.script
        self.trace.files = list(self.program.files)
        evidence = Evidence(
            settings.root, [script], self._scans.of, self._parts, [Run(script, self.trace, is_real=True)]
        )
        findings = judge(
            Context(evidence, Verdicts(evidence), self._scans.source),
            Mode.RUN,
            self._guarded,
            functools.partial(is_enabled, settings),
            functools.partial(is_ignored, settings),
        )
        self._findings = findings
        self._has_error = self._must_stop or any(each.severity == "error" for each in findings.diagnostics)
        entries = self._output.as_data(findings)["diagnostics"]
        for diagnostic, entry in zip(findings.diagnostics, entries, strict=True):
            if diagnostic.severity != "note" and (key := key_of(entry)) not in self._told:
                self._told.add(key)
                self._must_stop |= self._is_reason_to_stop(diagnostic)
                if self.peers.announce(key, entry):
                    self._output.show(diagnostic)

    def _is_reason_to_stop(self, diagnostic: Diagnostic) -> bool:
        """Before the first step, a stop costs nothing. Any other error sets the exit status at the end."""
        if self.job is None or not self.job.recording.has_trained:
            return diagnostic.severity == "error"
        from freezelint.runtime.violations import is_worth_stopping_for

        return is_worth_stopping_for(diagnostic)

    def stop_if_due(self) -> None:
        if not (self._must_stop and self.options.raises) and not self.peers.another_has_stopped:
            return
        self._stops += 1
        if self._stops == 1 and not self.peers.another_has_stopped:
            self.attempt(self._stop_the_others)
        if self._stops > _MOST_IGNORED_STOPS:
            self._abandon()
        raise Stop(1)

    def _stop_the_others(self) -> None:
        # A launcher kills the other ranks as soon as this one has gone, so the report cannot be left to them.
        if not self.peers.is_child:
            self._write(False)
        if not self.peers.has_stopped():
            say("freezelint: stopping the job; to train anyway, pass --on-violation warn")
        self.peers.stop_all()

    def _abandon(self) -> None:
        """The script is stuck in a collective, or catches every exception."""
        self.attempt(self._conclude, False)
        os._exit(1)

    def supervise(self, script: Callable[[], Any]) -> int:
        try:
            script()
        except SystemExit as leaving:
            has_failed = leaving.code not in (None, 0)
            if not self._finish(leaving if has_failed else None) or has_failed:
                raise
            return 1
        except BaseException as error:
            self._finish(error)
            hide_own_frames(error)
            raise
        return int(self._finish(None))

    def _finish(self, error: BaseException | None) -> bool:
        """Whether the findings call for a failing exit status."""
        if os.getpid() != self._pid:
            return False
        found = self.attempt(self.job.finish, error, self._stops > 0) if self.job else None
        self._guarded += found or []
        self.attempt(self._judge)
        return bool(self.attempt(self._conclude, error is None and not self._stops)) or self._stops > 0

    def _conclude(self, has_succeeded: bool) -> bool:
        if not self.peers.leads:
            # A failing status would make the launcher kill the leader, which may still be saving its work.
            if self.peers.hand_over(self._own_report()):
                return False
            if self.options.report and (self._has_error or not os.path.exists(self.options.report)):
                self._write(False)
            return self._has_error and self.options.raises
        self.peers.gather(waits=has_succeeded)
        report = self._write(True)
        others = {key_of(entry) for entry in self.peers.collect("found") if entry["severity"] == "error"}
        others -= set(map(key_of, report["withdrawn"]))
        self.peers.close()
        for remark in report["remarks"]:
            if remark not in report["internal_errors"]:
                say(f"freezelint: {printable(remark)}")
        say("\n".join([*account_lines(report), last_line(report)]))
        return self.options.raises and (self._has_error or bool(others))

    def _own_report(self) -> Report:
        faults = list(self._faults.values())
        findings = replace(
            self._findings,
            diagnostics=[*self._findings.diagnostics, *self._from_guards],
            remarks=faults + (self.job.remarks() if self.job else []),
        )
        account = self.job.account() if self.job else _NO_TRAINING
        return {**self._output.as_data(findings), **account, "withdrawn": self._withdrawn, "internal_errors": faults}

    def _write(self, is_last: bool) -> Report:
        with self._writing:
            outcomes = [outcome for outcome in self.peers.collect("outcome") if outcome]
            report = merged(self._own_report(), self.peers.collect("found"), outcomes)
            if self.options.report:
                write_report(self.options.report, report, is_last)
            return report
