"""The project's own code as it runs: which files are loaded, their syntax trees, and their frames on the stack."""

import ast
import inspect
import re
import sys
import warnings
from collections.abc import Iterator
from functools import cached_property
from types import FrameType
from typing import Any

from freezelint.files.reader import Reader
from freezelint.files.source import Source
from freezelint.locations import Location, Span

MISSING = object()
_WORD = re.compile(r"\w+")
_INNER_DASH = re.compile(r"-(?<=\w-)")
_BROAD = (Exception, BaseException)
_ENTRY_FUNCTIONS = ("main", "run", "train", "fit", "cli", "launch", "worker", "objective")


def parse(source: Source) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source.text, source.path)


class File:
    def __init__(self, source: Source) -> None:
        self.source = source

    @cached_property
    def tree(self) -> ast.Module:
        """As written: instrumenting works on a tree of its own."""
        return parse(self.source)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def functions(self) -> dict[str, list[ast.FunctionDef]]:
        found: dict[str, list[ast.FunctionDef]] = {}
        for node in self.nodes:
            if isinstance(node, ast.FunctionDef):
                found.setdefault(node.name, []).append(node)
        return found

    @cached_property
    def defined_functions(self) -> set[str]:
        """Tells without parsing that the file defines no function of some name."""
        return set(re.findall(r"def[\s\\]+(\w+)", self.source.text))

    @cached_property
    def words(self) -> set[str]:
        """Tells without parsing that a name is not in the file. `--freeze-at` also gives `freeze_at`."""
        text = self.source.text
        return {*_WORD.findall(text), *_WORD.findall(_INNER_DASH.sub("_", text))}

    @cached_property
    def parent(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    @cached_property
    def statements(self) -> dict[tuple[int, int], ast.stmt]:
        return {(node.lineno, node.col_offset): node for node in self.nodes if isinstance(node, ast.stmt)}

    @cached_property
    def branches(self) -> dict[tuple[int, int], ast.If | ast.IfExp]:
        return {(node.lineno, node.col_offset): node for node in self.nodes if isinstance(node, ast.If | ast.IfExp)}

    @cached_property
    def tries(self) -> list[ast.Try]:
        return [node for node in self.nodes if isinstance(node, ast.Try)] if "except" in self.source.text else []

    @cached_property
    def suppressions(self) -> list[ast.With]:
        """The `with` blocks that may suppress an error."""
        return [node for node in self.nodes if isinstance(node, ast.With)] if "suppress" in self.source.text else []

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def statements_around(self, line: int) -> list[ast.stmt]:
        """Outermost first."""
        return [node for node in self.statements.values() if node.lineno <= line <= (node.end_lineno or 0)]

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost statement that covers a line."""
        return max(self.statements_around(line), key=lambda node: node.lineno, default=None)

    def imports(self, package: str) -> bool:
        statements = (node for node in self.nodes if isinstance(node, ast.Import | ast.ImportFrom))
        modules = (getattr(node, "module", None) or alias.name for node in statements for alias in node.names)
        return any(package in module.split(".") for module in modules)

    def span(self, node: Any) -> Span:
        return Span(
            node.lineno,
            self._column(node.lineno, node.col_offset),
            node.end_lineno,
            self._column(node.end_lineno, node.end_col_offset),
        )

    def _column(self, line: int, offset: int) -> int:
        text = self.source.line(line)
        return offset + 1 if text.isascii() else len(text.encode()[:offset].decode(errors="ignore")) + 1


class Program:
    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments
        self.code = ""
        """What `python -c` runs."""
        self.files: dict[str, File] = {}
        self.reader = Reader()
        self.config_files: dict[str, None] = {}
        self.decisions: dict[tuple[str, tuple[int, int]], set[bool]] = {}
        """The ways that each branch went. Only a rehearsal records them."""

    def was_skipped(self, path: str, line: int) -> bool:
        """Whether the line lies in an arm that no branch has taken so far."""
        for place, branch in self.files[path].branches.items():
            if isinstance(branch, ast.If) and len(taken := self.decisions.get((path, place), ())) == 1:
                arm = branch.orelse if True in taken else branch.body
                if arm and max(arm[0].lineno, branch.lineno + 1) <= line <= (arm[-1].end_lineno or 0):
                    return True
        return False

    def frames(self) -> Iterator[FrameType]:
        """The project's frames, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if not _is_plumbing(frame) and frame.f_code.co_filename in self.files:
                yield frame
            frame = frame.f_back

    def library_frames(self) -> list[FrameType]:
        """Those that the project's innermost line has led to, innermost first, without torch's modules and our own."""
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            if not _is_plumbing(frame):
                if frame.f_code.co_filename in self.files:
                    break
                frames.append(frame)
            frame = frame.f_back
        return frames

    def files_with(self, word: str) -> list[File]:
        """Saves parsing those that cannot hold a name."""
        return [file for file in self.files.values() if word in file.source.text]

    def stack(self) -> list[Location]:
        return [Location.of_line(frame.f_code.co_filename, frame.f_lineno) for frame in self.frames()]

    def here(self) -> Location | None:
        frame = next(self.frames(), None)
        return Location.of_line(frame.f_code.co_filename, frame.f_lineno) if frame else None

    def handles(self, error: BaseException, line_of_first: int | None = None) -> bool:
        """Whether the program expects this error: a handler around it goes on with something else."""
        for depth, frame in enumerate(self.frames()):
            file = self.files[frame.f_code.co_filename]
            line = line_of_first if depth == 0 and line_of_first else frame.f_lineno
            for attempt in reversed(file.tries):
                if attempt.lineno < line <= (attempt.body[-1].end_lineno or 0) and is_in_code(file, attempt, frame):
                    handler = next((found for found in attempt.handlers if _catches(found, error, frame)), None)
                    if handler and not _gives_up(handler) and not _guards_everything(attempt, handler, frame):
                        return True
            if _is_suppressed(file, line, error, frame):
                return True
        return False


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a frame keeps the copy that `f_locals` makes, and with it whatever the job deletes later."""
    kept = frame.f_locals
    found = dict(kept)
    # The frame, `kept` and the argument refer to it. Any further reference is the job's own `locals()`.
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(kept) is dict and sys.getrefcount(kept) == 3:
        kept.clear()
    return found


def _is_plumbing(frame: FrameType) -> bool:
    """It is half of any stack, and a look at a frame's code would run the audit hooks."""
    module = frame.f_globals.get("__name__")
    return type(module) is str and module.startswith(("torch.nn.modules.", "freezelint."))


def peek(node: ast.AST, frame: FrameType) -> Any:
    """The value of a name or a chain of attributes, or MISSING. Calls nothing."""
    if isinstance(node, ast.Name):
        scope = next((found for found in (frame.f_locals, frame.f_globals, frame.f_builtins) if node.id in found), None)
        return MISSING if scope is None else scope[node.id]
    if isinstance(node, ast.Tuple):
        return tuple(peek(element, frame) for element in node.elts)
    return peek_attribute(peek(node.value, frame), node.attr) if isinstance(node, ast.Attribute) else MISSING


def peek_attribute(owner: Any, name: str) -> Any:
    try:
        is_unknown = owner is MISSING or isinstance(getattr(type(owner), name, None), property)
        return MISSING if is_unknown else getattr(owner, name)
    except Exception:
        return MISSING


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def attributes_and_callees(tree: ast.AST) -> set[str]:
    """What it uses, whatever its variables are called."""
    attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return attributes | {called_name(node) for node in ast.walk(tree) if isinstance(node, ast.Call)}


def is_in_code(file: File, node: ast.AST, frame: FrameType) -> bool:
    """A `try` around a `def` does not guard the function's body."""
    scopes = (outer for outer in file.ancestors(node) if isinstance(outer, ast.FunctionDef | ast.AsyncFunctionDef))
    name = getattr(next(scopes, None), "name", "<module>")
    return frame.f_code.co_name == name or frame.f_code.co_name.endswith(("comp>", "genexpr>"))


def _is_instance(error: BaseException, caught: Any) -> bool:
    kinds = caught if isinstance(caught, tuple) else (caught,)
    return any(isinstance(kind, type) and isinstance(error, kind) for kind in kinds)


def _catches(handler: ast.ExceptHandler, error: BaseException, frame: FrameType) -> bool:
    return handler.type is None or _is_instance(error, peek(handler.type, frame))


def _is_suppressed(file: File, line: int, error: BaseException, frame: FrameType) -> bool:
    blocks = [node for node in file.suppressions if node.lineno < line <= (node.end_lineno or 0)]
    calls = [item.context_expr for block in blocks for item in block.items if isinstance(item.context_expr, ast.Call)]
    return any(
        _is_instance(error, peek(kind, frame))
        for call in calls
        if called_name(call) == "suppress"
        for kind in call.args
    )


def _gives_up(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    exits = (
        isinstance(last, ast.Expr)
        and isinstance(last.value, ast.Call)
        and called_name(last.value) in ("exit", "_exit", "quit")
    )
    return exits or isinstance(last, ast.Raise)


def _guards_everything(attempt: ast.Try, handler: ast.ExceptHandler, frame: FrameType) -> bool:
    """`try: main()` with a handler for anything is a last resort, not an expectation."""
    if handler.type is not None and peek(handler.type, frame) not in (*_BROAD, RuntimeError):
        return False
    calls = [
        called_name(node) for statement in attempt.body for node in ast.walk(statement) if isinstance(node, ast.Call)
    ]
    return len(attempt.body) > 8 or any(word in name.lower().split("_") for name in calls for word in _ENTRY_FUNCTIONS)
