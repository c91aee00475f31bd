"""Runs one job from start to finish and writes its result."""

import builtins
import functools
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any, NoReturn

from freezelint.credentials import note_arguments, note_settings
from freezelint.fields.worker.constructions import Constructions
from freezelint.fields.worker.parsers import options_of_parsers
from freezelint.files.reader import Reader
from freezelint.files.source import CONFIG_SUFFIXES, PYTHON_SUFFIXES, UnreadableError, has_suffix
from freezelint.locations import Location
from freezelint.probes import facts
from freezelint.probes.imports import instrument_imports
from freezelint.probes.patches import Patches
from freezelint.probes.program import Program
from freezelint.probes.recorder import Recorder
from freezelint.probes.recording import Recording
from freezelint.probes.starts import outermost
from freezelint.records import codec
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.job import MODEL_LIBRARIES, PRELOADED_LIBRARIES, RESULT_FILE, Job, Result
from freezelint.records.trace import Trace
from freezelint.worker import entry, parsed_files
from freezelint.worker.channel import Channel
from freezelint.worker.flow.fork import FlowForks
from freezelint.worker.inputs import note_inputs
from freezelint.worker.leads.find import find_leads
from freezelint.worker.libraries import every as adapters
from freezelint.worker.log import describe, log
from freezelint.worker.models.alone import rehearse_alone
from freezelint.worker.models.hints import Hint
from freezelint.worker.models.meta import build_without_weights
from freezelint.worker.models.recipes import as_built, build
from freezelint.worker.models.repeated_listings import keep_repeated_listings
from freezelint.worker.options import Options
from freezelint.worker.preload import file_of, modules_since_mark
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.sandbox import confine
from freezelint.worker.sandbox.disk import Disk
from freezelint.worker.sandbox.secrets_read import watch_files, without_secrets_read
from freezelint.worker.syntax import uses_name
from freezelint.worker.tolerance.compiled import compile_file
from freezelint.worker.tolerance.interceptor import Interceptor
from freezelint.worker.tolerance.rewriting import INTERCEPTOR
from freezelint.worker.unknowns.doubts import Doubts
from freezelint.worker.unknowns.standin import doubt_of, may_be_model, without_markers

_exit = os._exit


class _RehearsalRecorder(Recorder):
    interceptor: Interceptor
    fault: str | None = None

    def invoke(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.interceptor.callee(callee)(*args, **kwargs)

    def observe(self, probe: Callable[..., None], *arguments: Any) -> None:
        try:
            probe(*arguments)
        except Exception:
            self.note_fault(traceback.format_exc())

    def note_fault(self, fault: str) -> None:
        self.fault = self.fault or fault


class Session:
    def __init__(self, job: Job, channel: Channel, disk: Disk, confinement: list[str]) -> None:
        self._job = job
        program = Program([*job.arguments, *job.variant.arguments])
        program.code = job.code
        program.reader = Reader({path: text.encode("latin-1") for path, text in job.edited.items()})
        program.config_files = disk.config_files
        watch_files(disk.config_files)
        note_arguments(program.arguments)
        note_arguments([f"{name}={value}" for name, value in job.environment.items()])
        note_settings(codec.dumps([job.recipe, job.constructions]))
        doubts = Doubts(program)
        self._recorder = _RehearsalRecorder(Recording(program, doubts))
        self._trace = self._recorder.recording.trace
        self._trace.confinement = confinement
        options = Options(job.variant)
        self._rehearsal = Rehearsal(job, channel, disk, program, doubts, self._recorder, options, self.finish)
        self._rehearsal.flow = FlowForks(self._rehearsal, self._recorder.note_fault)

    def run(self) -> NoReturn:
        job, rehearsal = self._job, self._rehearsal
        signal.signal(signal.SIGTERM, self._out_of_time)
        confine.limit_memory(job.memory_limit)
        # Syntax trees and modules are many small objects that all stay alive.
        gc.set_threshold(50_000)
        os.chdir(job.cwd)
        facts.keep_in(os.path.dirname(rehearsal.channel.folder))
        rehearsal.doubts.everything = job.variant.doubt
        rehearsal.disk.begin(job.root, rehearsal.channel.folder, [os.path.dirname(job.script), job.root])
        build_without_weights(rehearsal.values.operation)
        self._recorder.births.install(Patches())
        self._recorder.install()
        keep_repeated_listings()
        adapters.install(rehearsal)
        self._recorder.interceptor = Interceptor(rehearsal)
        rehearsal.invoke = self._recorder.interceptor.calls.invoke
        setattr(builtins, INTERCEPTOR, self._recorder.interceptor)
        instrument_imports(job.root, self._compile_import)
        rehearsal.on_training.append(self._keep_what_is_known)
        hint = Hint(rehearsal)
        rehearsal.doubts.replace_unknown = hint.replacing
        constructions = Constructions(rehearsal)
        rehearsal.watchers += [constructions.watch, rehearsal.saves.watch, self._follow_deferred]
        rehearsal.on_built.append(self._recorder.built)
        rehearsal.training.history.install()
        rehearsal.training.freezes.install(self._recorder.observe)
        self._write_unsaved_configs()
        ended, has_failed = self._run_to_the_end(hint)
        rehearsal.flow.leave()
        rehearsal.disk.show_real_files()
        self._recorder.observe(rehearsal.training.conclude)
        self._recorder.observe(self._recorder.interceptor.saving_branches.conclude)
        if job.hint:
            self._recorder.observe(hint.settle_the_rest)
        else:
            self._recorder.observe(note_inputs, rehearsal)
            self._recorder.observe(self._conclude_deferred)
            self._recorder.observe(constructions.conclude)
            self._recorder.observe(find_leads, rehearsal, self._recorder.interceptor.entered, has_failed)
        self._trace.unwrapped = not rehearsal.has_wrapped and uses_name(rehearsal.program, "DataParallel")
        self.finish(ended)

    def _write_unsaved_configs(self) -> None:
        for path, data in self._rehearsal.program.reader.unsaved.items():
            if not has_suffix(path, PYTHON_SUFFIXES):
                self._rehearsal.disk.put_unsaved(path, data)

    def _run_to_the_end(self, hint: Hint) -> tuple[Doubt | None, bool]:
        """Returns why the script stopped early, if it did, and whether that was a failure."""
        try:
            self._run_script(hint)
        except SystemExit as leaving:
            return self._why_it_left(leaving), isinstance(leaving.code, int | str) and bool(leaving.code)
        except UnreadableError as error:
            return Doubt(f"the script cannot be read: {error}"), True
        except BaseException as error:
            log(traceback.format_exc())
            return Doubt(f"the script raised {describe(error)}"), True
        return None, False

    def _follow_deferred(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        deferred = self._recorder.deferred
        involved = deferred.before_call([function, getattr(function, "__self__", None), *args, *kwargs.values()])
        if not involved:
            return None
        unknown = doubt_of(kwargs.get("model", args[0] if args and may_be_model(args[0]) else None))
        loads = name.endswith("from_pretrained")
        return lambda result: deferred.after_call(involved, result, doubt_of(result) if loads else unknown)

    def _conclude_deferred(self) -> None:
        alive = (model for reference in self._rehearsal.training.built if (model := reference()) is not None)
        self._recorder.deferred.conclude(outermost(alive))

    def _run_script(self, hint: Hint) -> None:
        job, package = self._job, entry.prepare_imports(self._job)
        if job.parsers:
            self._trace.parser_options = options_of_parsers(job.parsers)
        elif job.recipe or has_suffix(job.script, CONFIG_SUFFIXES):
            if job.recipe or job.hint:
                model = build(self._rehearsal, job.recipe) if job.recipe else hint.model
                self._trace.built = as_built(self._rehearsal, model)
        elif self._job.alone:
            rehearse_alone(self._rehearsal, entry.import_as_module(self._job, package), self._job.alone)
        elif job.code:
            entry.run_code(job)
        elif job.function:
            function = functools.reduce(getattr, job.function.split("."), entry.import_as_module(job, package))
            self._rehearsal.invoke(function, (), {})
        else:
            entry.run_as_script(self._job, package, compile_file(self._rehearsal, self._job.script))

    def _why_it_left(self, leaving: SystemExit) -> Doubt:
        message = f": {without_secrets_read(leaving.code)}" if isinstance(leaving.code, str) else ""
        stack = traceback.extract_tb(leaving.__traceback__)
        frames = [frame for frame in stack if frame.filename in self._rehearsal.program.files]
        at = f" at {Location.of_line(frames[-1].filename, frames[-1].lineno or 1)}" if frames else ""
        return Doubt(f"the script exits{at}{message}", Cause.ARGUMENTS)

    def _compile_import(self, path: str) -> CodeType | None:
        copies = (getattr(sys.modules.get(name), "__file__", None) for name in MODEL_LIBRARIES)
        is_vendored = any(path.startswith(os.path.dirname(copy) + os.sep) for copy in copies if copy)
        try:
            # A vendored library is large, and runs as an installed one would unless it holds sites itself.
            if is_vendored and not self._rehearsal.channel.ask("scan", path).sites:
                return None
            return compile_file(self._rehearsal, path)
        except UnreadableError:
            return None

    def _out_of_time(self, *_: Any) -> None:
        place = self._rehearsal.program.here()
        log(*traceback.format_stack(limit=12))
        self.finish(Doubt("the rehearsal timed out", Cause.TIME, f" at {place}" if place else ""), complete=False)

    def _keep_what_is_known(self) -> None:
        """In case the rest of the script crashes the process."""
        if not self._rehearsal.has_trained:
            self._write(Result(self._trace, complete=False))

    def finish(self, ended: Doubt | None, complete: bool = True, needs_fresh_worker: bool = False) -> NoReturn:
        self._rehearsal.flow.leave()
        try:
            confine.release_reserve()
            self._trace.ended = ended
            reads, fault = self._rehearsal.disk.reads(), self._recorder.fault
            self._write(Result(self._trace, reads, complete, needs_fresh_worker, fault, self._imported()))
        except BaseException:
            self._write(Result(Trace(), complete=False, fault=traceback.format_exc()))
        with suppress(Exception):
            sys.stderr.flush()
            parsed_files.tell_worker(
                self._rehearsal.program.files.values(), os.path.dirname(self._rehearsal.channel.folder)
            )
        _exit(0)

    def _imported(self) -> list[str]:
        """Not those of a copy that the project brings."""
        new = modules_since_mark()
        files = {name: file_of(new[name]) for name in new if name.partition(".")[0] in PRELOADED_LIBRARIES}
        return [name for name, path in files.items() if path and not self._rehearsal.disk.is_project_code(path)]

    def _mask_credentials(self, result: Result) -> None:
        """The linter masks what it prints, but knows neither the script's options nor the files that it read."""
        trace = result.trace
        trace.secret_arguments = self._rehearsal.options.secret_positions(self._rehearsal.program.arguments)
        trace.refused = trace.refused and without_secrets_read(trace.refused)
        result.fault = result.fault and without_secrets_read(result.fault)
        for bad in trace.bad_fields:
            bad.outcome = without_secrets_read(bad.outcome)

    def _write(self, result: Result) -> None:
        self._trace.files = list(self._rehearsal.program.files)
        self._mask_credentials(result)
        path = os.path.join(self._rehearsal.channel.folder, RESULT_FILE)
        with open(path + ".part", "w", encoding="utf-8") as file:
            file.write(without_markers(codec.dumps(result)))
        os.replace(path + ".part", path)
