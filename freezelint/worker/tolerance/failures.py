"""Decides whether a rehearsal can go on after an error, and what is unknown if it does."""

import ast
import re
import traceback
from types import FrameType
from typing import Any

from freezelint.locations import Location
from freezelint.probes.program import File, peek
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.leads.conditions import identifier_of
from freezelint.worker.log import log
from freezelint.worker.models.doubts import (
    doubt_config,
    doubt_model,
    doubt_of_base,
    mend_construction,
    under_construction,
)
from freezelint.worker.sandbox.confine import RefusedError
from freezelint.worker.sandbox.secrets_read import without_secrets_read
from freezelint.worker.stage import MissedKey, Stage
from freezelint.worker.tolerance.effects import is_plain_value, models_at_stake
from freezelint.worker.tolerance.standin import StandIn, UnknownError, doubt_of, may_be_model, without_markers

_MOST_CHARACTERS = 4096
_ABOUT_THE_MODEL = re.compile(r"model|arch|backbone|lora|peft|freez|encoder|finetun|layers|adapter", re.IGNORECASE)
_BUILDS_MODEL = re.compile(r"(create|build|get|load|make)_(model|backbone|net)")
_COUNTS_PARTS = re.compile(r"layers|depth|blocks|stages|experts|bias|tie_|is_decoder|cross_att")
_ABOUT_THE_MACHINE = re.compile(
    r"exists|isfile|isdir|is_file|is_dir|path|dir|cuda|gpu|version|keys|shape|size|len\(|device|dtype"
)


def describe(error: BaseException) -> str:
    # Masked before it is cut short, since half a credential would not be recognised.
    text = without_secrets_read(str(error).strip()[:_MOST_CHARACTERS]).split("\n")[0]
    return without_markers(f"{type(error).__name__}: {text[:160]}" if text else type(error).__name__)


class Failures:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._raising: BaseException | None = None

    def must_raise(self, error: BaseException, line: int | None = None) -> bool:
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            limit = self._stage.job.memory_limit
            self._stage.finish(
                Doubt(f"the rehearsal ran out of its {limit} MB at {self._stage.program.here()}", Cause.MEMORY),
                complete=False,
            )
        if self._stage.is_strict or error is self._raising or not isinstance(error, Exception):
            return True
        is_own = isinstance(error, UnknownError | RefusedError) or "StandIn" in str(error)
        if not is_own and self._stage.program.handles(error, line):
            self._raising = error
            return True
        return False

    def doubt_for(self, error: BaseException, cause: Doubt | None = None) -> Doubt:
        if isinstance(error, UnknownError):
            return error.doubt
        place = self._stage.program.here()
        if isinstance(error, ModuleNotFoundError) and error.name:
            return Doubt(
                f"{place} needs {error.name}, which is not installed", Cause.PACKAGE, error.name.partition(".")[0]
            )
        if isinstance(error, AttributeError) and (absent := doubt_of_base(error.obj)):
            return cause or absent
        if isinstance(error, EOFError) and "reading a line" in str(error):
            return Doubt(f"{place} reads from stdin")
        log(f"{place}: {describe(error)}\n", *traceback.format_tb(error.__traceback__, limit=-2))
        return cause or doubt_of(str(error)) or Doubt(f"{place or 'building the model'} raised {describe(error)}")

    def skip(self, error: BaseException, file: File, statement: ast.stmt, frame: FrameType) -> StandIn:
        """The stand-in for a statement that failed. The models that it could have changed become uncertain."""
        header = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
        parts = [node for child in header for node in ast.walk(child)]
        values = [
            peek(node, frame)
            for node in parts
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        ]
        doubt = self.doubt_for(error, next(filter(None, map(doubt_of, values)), None))
        if any(getattr(node, "attr", "") == "__init__" for node in parts):
            mend_construction(under_construction(), doubt)
        if isinstance(error, KeyError):
            self._note_missed_keys(parts, frame, doubt)
        if isinstance(error, UnboundLocalError) or isinstance(statement, ast.Raise | ast.Assert):
            self._stage.dead_ends.add((file.source.path, frame.f_code.co_name))
        if not isinstance(
            statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef | ast.Raise | ast.Assert
        ):
            self._stage.training.skipped(ast.unparse(statement), doubt)
        if not hasattr(statement, "body"):
            for model, whole in models_at_stake([statement], frame):
                doubt_model(model, doubt, whole)
        for target in statement.targets if isinstance(statement, ast.Assign) else ():
            config = peek(target.value, frame) if isinstance(target, ast.Attribute) else None
            if hasattr(type(config), "model_type") and _COUNTS_PARTS.search(ast.unparse(target)):
                doubt_config(config, doubt)
        if isinstance(statement, ast.Raise | ast.Assert):
            self._note_refused_keys(
                statement if isinstance(statement, ast.Assert) else file.parent[statement], frame, doubt
            )
            self.passed_guard(file, statement, frame)
        if isinstance(statement, ast.Assign) and is_plain_value(statement.value):
            return StandIn(doubt, False)
        calls = any(isinstance(node, ast.Call) for node in parts) or isinstance(
            statement, ast.ClassDef | ast.FunctionDef | ast.Import | ast.ImportFrom
        )
        is_plain = not calls and isinstance(error, AttributeError | KeyError | TypeError)
        holds_model = any(
            may_be_model(value) or (is_model(value) and value is not frame.f_locals.get("self")) for value in values
        )
        return StandIn(doubt, not is_plain or holds_model)

    def _note_missed_keys(self, parts: list[ast.AST], frame: FrameType, doubt: Doubt) -> None:
        for node in parts:
            if isinstance(node, ast.Subscript):
                self._note_missed_key(node.slice, node.value, frame, doubt)

    def _note_refused_keys(self, guard: ast.AST, frame: FrameType, doubt: Doubt) -> None:
        """`if name not in MODELS: raise ...`."""
        for node in ast.walk(guard.test) if isinstance(guard, ast.If | ast.Assert) else ():
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                table = node.comparators[0]
                is_keys = isinstance(table, ast.Call) and getattr(table.func, "attr", "") == "keys"
                self._note_missed_key(node.left, table.func.value if is_keys else table, frame, doubt)  # type: ignore[attr-defined]

    def _note_missed_key(self, variable: ast.expr, holder: ast.expr, frame: FrameType, doubt: Doubt) -> None:
        if isinstance(table := peek(holder, frame), dict):
            key, keys = peek(variable, frame), [key for key in table if type(key) is str]
            if "__spec__" in table:
                # `models.__dict__[name]`: the factories that the module defines, then its classes.
                own = [key for key in keys if getattr(table[key], "__module__", None) == table["__name__"]]
                keys = sorted(own, key=lambda name: isinstance(table[name], type)) or keys
            if keys and (type(key) is StandIn or (isinstance(key, str | None) and key not in keys)):
                is_in_model = under_construction() is not None or bool(_BUILDS_MODEL.search(frame.f_code.co_name))
                self._stage.missed_keys.append(MissedKey(identifier_of(variable) or "", key, keys, doubt, is_in_model))

    def passed_guard(self, file: File, statement: ast.stmt, frame: FrameType) -> None:
        """Going on where the script would stop is harmless when it wants data or a GPU, not another model."""
        guard: Any = statement if isinstance(statement, ast.Assert) else file.parent[statement]
        if not isinstance(guard, ast.If | ast.Assert) or self._stage.doubts.of_route() or self._stage.has_trained:
            return
        condition = ast.unparse(guard.test)
        is_guess = any(doubt_of(peek(node, frame)) for node in ast.walk(guard.test))
        if _ABOUT_THE_MODEL.search(condition) and not _ABOUT_THE_MACHINE.search(condition) and not is_guess:
            place = Location.of_line(file.source.path, statement.lineno)
            self._stage.doubts.everything = Doubt(f"with these options the script stops at {place}", Cause.ARGUMENTS)
