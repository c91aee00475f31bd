"""Finds the calls in the project's code that may save weights, to tell whether a job has made them all."""

import ast
import re
from collections.abc import Container, Iterable, Iterator
from functools import cache

from freezelint.files.syntax_tree import name_of
from freezelint.probes.program import File, Program, called_name

_SAVING = frozenset("save savez saver dump export serialize checkpointer".split())
_SAVING_NAMES = ("push_to_hub", "log_model", "ModelCheckpoint", "Checkpoint", "CheckpointHook")
_MAY_SAVE = _SAVING | {"checkpoint", "ckpt", "store", "snapshot", "persist", "write"}
"""For a function of the project's own, whose body settles it."""
_PIECES = ("ave", "dump", "xport", "erialize", "heckpoint", "push_to_hub", "log_model", "numpy()", "tolist")
_WEIGHTS = frozenset("model net weight weights adapter lora head projector encoder embeds ema checkpoint ckpt".split())
_NO_WEIGHTS = frozenset(
    """json yaml toml omega csv df plt fig figure plot img image images grid video audio sample samples tokenizer
    processor extractor vocab vocabulary config cfg args opt hparams hyper hyperparameters dataset disk backward
    metric metrics results predictions preds history log logs stats loss losses acc accuracy score epoch step steps
    iter iteration optimizer optim scheduler scaler lr rng seed labels classes trace timeline wandb""".split()
)
_PATH = frozenset("path dir directory folder file filename name output out".split())
_READS_WEIGHTS = ("state_dict", "parameters", "named_parameters", "weight")

Line = tuple[str, int]


@cache
def words_of(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_bookkeeping(name: str) -> bool:
    """Whether a key or a variable is named for something that is saved beside weights, such as the epoch."""
    return not _NO_WEIGHTS.isdisjoint(words_of(name)) and _WEIGHTS.isdisjoint(words_of(name))


def _names_a_save(call: ast.Call) -> bool:
    name, receiver = called_name(call), _subject_of(getattr(call.func, "value", None))
    if name not in _SAVING_NAMES and _SAVING.isdisjoint(words_of(name)):
        return False
    if name == "save_state":
        # The Trainer's own state is its log.
        return "trainer" not in receiver
    if not _WEIGHTS.isdisjoint(words_of(name)):
        return True
    if is_bookkeeping(name) or is_bookkeeping(receiver):
        return False
    given = _contents_given(call)
    return not given or not all(is_bookkeeping(_subject_of(value)) for value in given) or "_" in name


def takes_values(file: File, call: ast.Call) -> bool:
    """Weights that leave torch as arrays or lists can be written in any way."""
    if called_name(call) not in ("numpy", "tolist"):
        return False
    statements = [outer for outer in file.ancestors(call) if isinstance(outer, ast.stmt)]
    read = [statements[0], *(outer.iter for outer in statements if isinstance(outer, ast.For))]
    return any(getattr(node, "attr", "") in _READS_WEIGHTS for part in read for node in ast.walk(part))


def _subject_of(value: ast.expr | None) -> str:
    """`optimizer` for `optimizer.state_dict()`."""
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
        return name_of(value.func.value)
    return name_of(value)


def _contents_given(call: ast.Call) -> list[ast.expr]:
    return [value for value in (*call.args, *(keyword.value for keyword in call.keywords)) if not _is_path(value)]


def _is_path(value: ast.expr) -> bool:
    if isinstance(value, ast.BinOp):
        return _is_path(value.left) or _is_path(value.right)
    name = called_name(value) if isinstance(value, ast.Call) else name_of(value)
    is_text = isinstance(value, ast.Constant | ast.JoinedStr)
    return is_text or name in ("join", "format", "open", "str", "f") or not _PATH.isdisjoint(words_of(name))


class SaveCalls:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.made: set[Line] = set()
        """The lines that have led to a save."""
        self.training: set[Line] = set()
        """The lines that have led to the first step."""
        self.hook_classes: set[str] = set()
        """The names of the classes whose hooks a trainer calls."""
        self.made_by_trainer: set[str] = set()
        """The names of the calls whose work a trainer has done, with a checkpoint of its own."""

    def is_save(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return False
        name = called_name(node)
        if _MAY_SAVE.isdisjoint(words_of(name)):
            return name in _SAVING_NAMES
        defining = (file for file in self._program.files.values() if name in file.defined_functions)
        own = [inner for file in defining for function in file.functions.get(name, ()) for inner in ast.walk(function)]
        if any(isinstance(inner, ast.Call) and _names_a_save(inner) for inner in own):
            return True
        may_be_of_library = isinstance(node.func, ast.Attribute) and name_of(node.func.value) != "self"
        reads_weights = any(getattr(inner, "attr", "") in _READS_WEIGHTS for inner in own)
        return _names_a_save(node) and (not own or reads_weights or may_be_of_library)

    def outstanding(self, passed_over: Container[ast.AST] = ()) -> Iterator[tuple[File, ast.Call]]:
        """Those that the job has not made and may make. It cannot get to the statements `passed_over`."""
        reach = _Reach(self._program, passed_over, self.made | self.training, self.hook_classes)
        for file in list(self._program.files.values()):
            if not any(piece in file.source.text for piece in _PIECES):
                continue
            calls = [
                node
                for node in file.nodes
                if isinstance(node, ast.Call) and (self.is_save(node) or takes_values(file, node))
            ]
            made = [call for call in calls if self._was_made(file, call)]
            repeated = {_likeness(file, call) for call in made} - {None}
            for call in calls:
                if call not in made and _likeness(file, call) not in repeated and reach.includes(file, call):
                    yield file, call

    def _was_made(self, file: File, call: ast.Call) -> bool:
        name, receiver = called_name(call), name_of(getattr(call.func, "value", None))
        if name in self.made_by_trainer and ("trainer" in receiver.lower() or name == "ModelCheckpoint"):
            return True
        return any((file.source.path, line) in self.made for line in range(call.lineno, (call.end_lineno or 0) + 1))


def _likeness(file: File, call: ast.Call) -> tuple[ast.AST | None, str] | None:
    """The same for two calls that save the same thing under different paths. A variable may hold anything."""
    given = _contents_given(call)
    if any(isinstance(value, ast.Name) for value in given) or "merge_and_unload" in file.words:
        return None
    return next(_functions_around(file, call), None), " ".join(map(ast.unparse, [call.func, *given]))


def _functions_around(file: File, node: ast.AST) -> Iterator[ast.FunctionDef]:
    return (outer for outer in file.ancestors(node) if isinstance(outer, ast.FunctionDef))


class _Reach:
    """The code that a job may run, going by the names of functions."""

    def __init__(self, program: Program, passed_over: Container[ast.AST], lines: set[Line], classes: set[str]) -> None:
        self._program, self._passed_over, self._lines, self._classes = program, passed_over, lines, classes

    def includes(self, file: File, node: ast.AST) -> bool:
        pending = [(file, node)]
        followed: set[str] = set()
        while pending:
            file, node = pending.pop()
            if any(outer in self._passed_over for outer in file.ancestors(node)):
                continue
            function = next(_functions_around(file, node), None)
            if function is None or (function.decorator_list and not isinstance(file.parent[function], ast.ClassDef)):
                return True
            # A config or a command line may name what no code does.
            if self._has_run(file, function):
                return True
            names = set(_names_that_lead_to(file, function)) - followed
            followed |= names
            pending += self._mentions(names)
        return False

    def _has_run(self, file: File, function: ast.FunctionDef) -> bool:
        """For a method, it is enough that its class has been built."""
        owner = file.parent[function]
        if isinstance(owner, ast.ClassDef) and owner.name in self._classes and function.name.startswith(("on_", "_")):
            return True
        lines = range(function.lineno, (function.end_lineno or 0) + 1)
        return any(path == file.source.path and line in lines for path, line in self._lines)

    def _mentions(self, names: Iterable[str]) -> Iterator[tuple[File, ast.AST]]:
        for name in names:
            for file in self._program.files_with(name):
                for node in file.nodes:
                    is_renamed = isinstance(node, ast.alias) and node.name == name and node.asname
                    is_read = isinstance(node, ast.Name | ast.Attribute) and name_of(node) == name
                    if is_renamed or is_read or (isinstance(node, ast.Constant) and node.value == name):
                        yield file, node


def _names_that_lead_to(file: File, function: ast.FunctionDef) -> Iterator[str]:
    """A library, or Python itself, may call a method of any class that is in use."""
    yield function.name
    if isinstance(owner := file.parent[function], ast.ClassDef):
        has_foreign_base = any(name_of(base) not in ("Module", "object", "ABC") for base in owner.bases)
        if has_foreign_base or function.name.startswith(("__", "on_")):
            yield owner.name
