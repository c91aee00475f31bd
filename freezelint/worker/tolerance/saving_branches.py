"""Takes the branches behind which a later step saves, and tells which branches no real run would take."""

import ast
from types import FrameType

from freezelint.probes.kept_states import keeping_lines
from freezelint.probes.program import File, called_name, peek
from freezelint.probes.snapshot import is_model
from freezelint.probes.static_effects import sets_modes, with_callees
from freezelint.records.certainty import Doubt
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.syntax import has_listed, own_statements
from freezelint.worker.tolerance.branches import missed_code, waits_for_later_step
from freezelint.worker.training.stage_code import starts_a_stage

_Key = tuple[str, tuple[int, int]]
_LEAVING = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_ORDER = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class SavingBranches:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal, self._program, self._saves = rehearsal, rehearsal.program, rehearsal.saves
        self._guessed: set[_Key] = set()
        self._in_loops: set[_Key] = set()
        self._weighed: set[tuple[_Key, bool]] = set()

    def decide(self, frame: FrameType, place: tuple[int, int], taken: bool, doubt: Doubt | None) -> bool:
        """Whether to take the branch. `if step % 500 == 0: save()` is taken once."""
        key, in_loop = (frame.f_code.co_filename, place), bool(self._rehearsal.training.history.loops)
        if doubt:
            self._guessed.add(key)
        if in_loop:
            self._in_loops.add(key)
        if not in_loop or not self._saves.probe.has_begun or (key, taken) in self._weighed:
            return taken
        self._weighed.add((key, taken))
        file = self._program.files[key[0]]
        branch = file.statements[place]
        assert isinstance(branch, ast.If)
        if taken:
            self._note_kept_model(file, branch, frame)
            return True
        return (key, True) not in self._weighed and _comes_in_time(file, branch, frame) and self._only_saves(branch)

    def _only_saves(self, branch: ast.If) -> bool:
        nodes = [node for statement in branch.body for node in ast.walk(statement)]
        leaves = any(isinstance(statement, _LEAVING) for statement in own_statements(branch.body))
        exits = any(isinstance(node, ast.Call) and called_name(node) in ("exit", "quit") for node in nodes)
        if branch.orelse or leaves or exits or not self._saves.saves_in(branch.body):
            return False
        # Where another branch puts the model back into training mode, this one must not be taken alone.
        nodes = with_callees(nodes, self._program)
        resumes = any(isinstance(node, ast.Call) and called_name(node) == "train" for node in nodes)
        return not starts_a_stage(branch.body, self._program) and (resumes or not sets_modes(nodes))

    def _note_kept_model(self, file: File, branch: ast.If, frame: FrameType) -> None:
        """`best_model = model` makes no call by which it could be seen."""
        for statement, (kept, value) in keeping_lines(file).items():
            if statement in branch.body and is_model(model := peek(value, frame)):
                self._rehearsal.recorder.observe(self._saves.note_kept, kept, model, model)

    def conclude(self) -> None:
        has_saved = bool(self._rehearsal.recorder.recording.trace.state.saving.saves)
        passed_over: set[ast.AST] = set()
        for (path, place), ways in self._program.decisions.items() if has_saved else ():
            file = self._program.files[path]
            branch = file.branches.get(place)
            if not isinstance(branch, ast.If) or len(ways) > 1 or (path, place) in self._guessed:
                continue
            # A later turn of a loop may go the other way.
            may_change = (path, place) in self._in_loops and not _reads_only_settings(branch.test)
            if not may_change and not _may_count(file, branch):
                passed_over.update(missed_code(file, branch, wanted=True not in ways))
        self._saves.conclude(passed_over)


def _reads_only_settings(test: ast.expr) -> bool:
    match test:
        case ast.UnaryOp(operand=inner) | ast.Compare(left=inner, comparators=[ast.Constant()]):
            return _reads_only_settings(inner)
        case ast.BoolOp(values=terms):
            return all(map(_reads_only_settings, terms))
    return isinstance(test, ast.Attribute) and has_listed(test.value, "holds_settings")


def _may_count(file: File, branch: ast.If | ast.IfExp) -> bool:
    """After a loop that was cut short, its counters and records are not those of a real run."""
    is_numeric = any(isinstance(node, (ast.BinOp, *_ORDER)) for node in ast.walk(branch.test))
    return is_numeric or waits_for_later_step(file, branch)


def _comes_in_time(file: File, branch: ast.If, frame: FrameType) -> bool:
    """Whether only the count of steps or epochs keeps its condition from holding."""
    is_conjunction = isinstance(branch.test, ast.BoolOp) and isinstance(branch.test.op, ast.And)
    terms: list[ast.expr] = getattr(branch.test, "values", []) if is_conjunction else [branch.test]
    others = [term for term in terms if not _counts(file, branch, term)]
    return len(others) < len(terms) and all(_may_hold(term, frame) for term in others)


def _counts(file: File, branch: ast.If, term: ast.expr) -> bool:
    is_periodic = any(isinstance(node, ast.Mod) for node in ast.walk(term))
    return is_periodic or waits_for_later_step(file, ast.copy_location(ast.If(term, [], []), branch))


def _may_hold(term: ast.expr, frame: FrameType) -> bool:
    """A term that makes a call, such as `is_main_process()`, is not evaluated a second time."""
    if any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(term)):
        return True
    try:
        return bool(eval(compile(ast.Expression(term), "<condition>", "eval"), frame.f_globals, dict(frame.f_locals)))
    except Exception:
        return False
