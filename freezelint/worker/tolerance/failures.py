"""Decides whether a rehearsal can go on after an error, and what is unknown if it does."""

import ast
import traceback
from types import FrameType

from freezelint.locations import Location
from freezelint.probes.failed_paths import note_failed_path
from freezelint.probes.program import File, peek
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.lists import is_listed
from freezelint.worker.log import describe, log
from freezelint.worker.rehearsal import MissedKey, Rehearsal
from freezelint.worker.sandbox.confine import RefusedError
from freezelint.worker.syntax import identifier_of, identifiers, targets_of
from freezelint.worker.tolerance.effects import is_plain_value, models_at_stake
from freezelint.worker.unknowns.doubts import (
    doubt_model,
    doubt_of_base,
    doubt_setting,
    mend_construction,
    under_construction,
)
from freezelint.worker.unknowns.standin import (
    StandIn,
    UnknownError,
    doubt_of,
    first_doubt,
    may_be_model,
)

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


class Failures:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._raising: BaseException | None = None

    def must_raise(self, error: BaseException, line: int | None = None) -> bool:
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            limit = self._rehearsal.job.memory_limit
            reason = f"the rehearsal ran out of its {limit} MB at {self._rehearsal.program.here()}"
            self._rehearsal.finish(Doubt(reason, Cause.MEMORY), complete=False)
        if self._rehearsal.is_strict or error is self._raising or not isinstance(error, Exception):
            return True
        is_own = isinstance(error, UnknownError | RefusedError) or "StandIn" in str(error)
        if not is_own and self._rehearsal.program.handles(error, line):
            self._raising = error
            return True
        return False

    def doubt_for(self, error: BaseException, cause: Doubt | None = None) -> Doubt:
        self._note(error)
        if isinstance(error, UnknownError):
            return error.doubt
        place = self._rehearsal.program.here()
        if isinstance(error, ModuleNotFoundError) and error.name:
            package = error.name.partition(".")[0]
            return Doubt(f"{place} needs {error.name}, which is not installed", Cause.PACKAGE, package)
        if isinstance(error, AttributeError) and (absent := doubt_of_base(error.obj)):
            return cause or absent
        if isinstance(error, EOFError) and "reading a line" in str(error):
            return Doubt(f"{place} reads from stdin")
        log(f"{place}: {describe(error)}\n", *traceback.format_tb(error.__traceback__, limit=-2))
        return cause or doubt_of(str(error)) or Doubt(f"{place or 'building the model'} raised {describe(error)}")

    def note_unknown(self, doubt: Doubt) -> None:
        unknowns = self._rehearsal.recorder.recording.trace.unknowns
        if doubt not in unknowns:
            unknowns.append(doubt)

    def _note(self, error: BaseException) -> None:
        trace = self._rehearsal.recorder.recording.trace
        if isinstance(error, UnknownError):
            self.note_unknown(error.doubt)
        elif isinstance(error, KeyError | AttributeError):
            # OmegaConf's errors have a `key`.
            key = getattr(error, "key", None) or getattr(error, "name", None) or next(iter(error.args), None)
            if type(key) is str and key.isidentifier() and key not in trace.inputs.missed_keys:
                trace.inputs.missed_keys.append(key)

    def skip(self, error: BaseException, file: File, statement: ast.stmt, frame: FrameType) -> StandIn:
        """The stand-in for a statement that failed. The models that it could have changed become uncertain."""
        header = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
        parts = [node for child in header for node in ast.walk(child)]
        read = [node for node in parts if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)]
        values = [peek(node, frame) for node in read]
        doubt = self.doubt_for(error, first_doubt(values))
        self._rehearsal.options.note_skipped(values)
        recorder = self._rehearsal.recorder
        recorder.observe(note_failed_path, recorder.recording, error, file, parts, frame)
        if any(getattr(node, "attr", "") == "__init__" for node in parts):
            mend_construction(under_construction(), doubt)
        for node in parts:
            if isinstance(error, KeyError) and isinstance(node, ast.Subscript):
                self._note_missed_key(node.slice, node.value, frame, doubt)
        if isinstance(error, UnboundLocalError) or isinstance(statement, ast.Raise | ast.Assert):
            self._rehearsal.refusing_functions.add((file.source.path, frame.f_code.co_name))
        if isinstance(statement, ast.Raise | ast.Assert):
            self._note_refused_keys(_guard_of(file, statement), frame, doubt)
            self.passed_guard(file, statement, frame)
        elif not isinstance(statement, _DEFINITIONS):
            self._rehearsal.training.skipped(statement, doubt)
            recorder.observe(self._rehearsal.values.skipped, statement)
        if not hasattr(statement, "body"):
            _doubt_what_it_changes(statement, frame, doubt)
        if isinstance(statement, ast.Assign) and is_plain_value(statement.value):
            return StandIn(doubt, False)
        builds = isinstance(statement, _DEFINITIONS) or any(isinstance(node, ast.Call) for node in parts)
        is_lookup = not builds and isinstance(error, AttributeError | KeyError | TypeError)
        others = (value for value in values if value is not frame.f_locals.get("self"))
        return StandIn(doubt, not is_lookup or any(map(may_be_model, values)) or any(map(is_model, others)))

    def _note_refused_keys(self, test: ast.expr, frame: FrameType, doubt: Doubt) -> None:
        """`if name not in MODELS: raise ...`."""
        for node in ast.walk(test):
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                match node.comparators[0]:
                    case ast.Call(func=ast.Attribute(attr="keys", value=table)) | table:
                        self._note_missed_key(node.left, table, frame, doubt)

    def _note_missed_key(self, variable: ast.expr, holder: ast.expr, frame: FrameType, doubt: Doubt) -> None:
        if isinstance(table := peek(holder, frame), dict):
            key, keys = peek(variable, frame), [key for key in table if type(key) is str]
            if "__spec__" in table:
                # `models.__dict__[name]`: the factories that the module defines, then its classes.
                own = [key for key in keys if getattr(table[key], "__module__", None) == table["__name__"]]
                keys = sorted(own, key=lambda name: isinstance(table[name], type)) or keys
            if keys and (type(key) is StandIn or (isinstance(key, str | None) and key not in keys)):
                is_in_model = under_construction() is not None or is_listed(frame.f_code.co_name, "builds_the_model")
                missed = MissedKey(identifier_of(variable) or "", key, keys, doubt, is_in_model)
                self._rehearsal.missed_keys.append(missed)

    def passed_guard(self, file: File, statement: ast.stmt, frame: FrameType) -> None:
        """Going on where the script would stop is harmless when it wants data or a GPU, not another model."""
        if self._rehearsal.doubts.of_route() or self._rehearsal.has_trained:
            return
        test = _guard_of(file, statement)
        values = [peek(node, frame) for node in ast.walk(test)]
        names = _names_behind(file, test)
        wants_model = any(map(is_model, values)) or any(is_listed(name, "about_the_model") for name in names)
        if wants_model and not any(is_listed(name, "about_the_machine") for name in names) and not first_doubt(values):
            reason = f"with these options the script stops at {Location.of_line(file.source.path, statement.lineno)}"
            self._rehearsal.doubts.everything = Doubt(reason, Cause.ARGUMENTS)


def _guard_of(file: File, statement: ast.stmt) -> ast.expr:
    """The condition on which a statement stops the script."""
    guard = statement if isinstance(statement, ast.Assert) else file.parent[statement]
    return guard.test if isinstance(guard, ast.If | ast.Assert) else ast.Constant(True)


def _names_behind(file: File, test: ast.expr) -> set[str]:
    """Its identifiers, with what a local variable is computed from in place of that variable's own name."""
    scope = next((outer for outer in file.ancestors(test) if isinstance(outer, ast.FunctionDef)), file.tree)
    owners = {node.value for node in ast.walk(test) if isinstance(node, ast.Attribute | ast.Subscript)}
    bare = {node.id for node in ast.walk(test) if isinstance(node, ast.Name) and node not in owners}
    read: list[ast.AST] = [test]
    local: set[str] = set()
    for node in ast.walk(scope):
        assigned = {target.id for target in targets_of(node) if isinstance(target, ast.Name)}
        local |= assigned
        if assigned & bare:
            read.append(node)
    return {name for node in read for name in identifiers(node, but_for=local)}


def _doubt_what_it_changes(statement: ast.stmt, frame: FrameType, doubt: Doubt) -> None:
    for model, whole in models_at_stake(statement, frame):
        doubt_model(model, doubt, whole)
    for target in targets_of(statement):
        if isinstance(target, ast.Attribute):
            doubt_setting(peek(target.value, frame), target.attr, doubt)
