"""Records the options for a freeze that say one thing when training begins, and were read as another."""

import ast
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from freezelint.files.syntax_tree import string_of
from freezelint.locations import Location
from freezelint.probes.freezes.in_sight import attributes_of, variables, variables_at_work
from freezelint.probes.freezes.option_code import Switch, decides_what_trains, option_read_by, switches
from freezelint.probes.program import called_name
from freezelint.probes.readers import files_that_may_run
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import is_model
from freezelint.probes.static_effects import with_callees
from freezelint.records.freezes import IdleOption, MisreadOption
from freezelint.records.state import Start

_WORDS_FOR_NO = ("false", "f", "no", "n", "off", "0")
_MOST_DEPTH = 3
_MOST_VALUES = 20_000


class _Value(NamedTuple):
    """A variable, or one of its attributes or keys."""

    path: str
    variable: str
    name: str
    value: Any
    tables: int = 0
    """The number of dicts on the way to it."""
    is_in_a_model: bool = False

    def inner(self) -> Iterator["_Value"]:
        is_table = type(self.value) is dict
        is_in_a_model = self.is_in_a_model or is_model(self.value)
        for key, value in attributes_of(self.value).items():
            if type(key) is str:
                path = f"{self.path}[{key!r}]" if is_table else f"{self.path}.{key}"
                yield _Value(path, self.variable, key, value, self.tables + is_table, is_in_a_model)


class FreezeOptions:
    def __init__(self, recording: Recording) -> None:
        self._program, self._state = recording.program, recording.trace.state
        self._misread: dict[str, tuple[list[str], str, Location]] = {}
        """By the name of each option: its flags, the word that it was given, and the line that parsed it."""

    def note_conversion(self, action: Any, word: Any) -> None:
        """argparse is about to give a word of the command line, or a default that is text, to an option's `type`."""
        if action.type is bool and type(word) is str and (place := self._program.here()):
            self._misread.pop(action.dest, None)
            if word.lower() in _WORDS_FOR_NO:
                self._misread[action.dest] = (list(action.option_strings) or [action.dest], word, place)

    def note_misread(self) -> None:
        """Call once the code that reads the options is loaded."""
        misread, self._misread = self._misread, {}
        for name, (flags, word, parsed_at) in misread.items():
            if decides_what_trains(self._program, name):
                place = next(self._definitions(flags), parsed_at)
                self._state.freezes.misread_options.append(MisreadOption(max(flags, key=len), word, place))

    def note_start(self, start: Start) -> None:
        self._state.freezes.idle_options += self._idle_options(start)

    def _definitions(self, flags: list[str]) -> Iterator[Location]:
        for file in self._program.files_with(flags[0]):
            for call in (node for node in file.nodes if isinstance(node, ast.Call)):
                if called_name(call) == "add_argument" and flags[0] in map(string_of, call.args):
                    yield Location.of_line(file.source.path, call.lineno)

    def _idle_options(self, start: Start) -> Iterator[IdleOption]:
        tested = self._names_near_freezes()
        if not tested:
            return
        options: dict[str, list[_Value]] = {}
        classes = {row.cls for model in start.models for row in model.tree.modules}
        for each in islice(self._values(), _MOST_VALUES):
            classes.update(cls.__name__ for cls in type(each.value).__mro__)
            if each.name in tested and type(each.value) in (bool, int) and each.value >= 0:
                options.setdefault(each.name, []).append(each)
        for name, values in options.items():
            found = switches(self._program, self._program.files_with(name), name)
            for switch in [] if any(map(self._has_frozen, found)) else found:
                given = self._asking_for(switch, values) if self._went_the_other_way(switch, classes) else None
                # Finding the files that are imported later takes a walk through all the others, so it comes last.
                if given and switches(self._program, files_that_may_run(self._program, name), name):
                    place = Location(switch.file.source.path, switch.file.span(switch.read))
                    yield IdleOption(name, str(given.value), given.path, place, switch.statement.end_lineno or 0)

    def _asking_for(self, switch: Switch, values: list[_Value]) -> _Value | None:
        """A value of this job that calls for the freeze. A default or a preset that lies about is none."""
        asking = [each for each in values if bool(each.value) == switch.freezes_if]
        at_work = variables_at_work(self._program) if asking else set()
        for each in asking:
            is_same_object = each.path == ast.unparse(switch.read) and each.path != each.name
            is_direct = each.path in (each.name, f"{each.variable}.{each.name}", f"{each.variable}[{each.name!r}]")
            is_at_work = each.variable in at_work and is_direct
            is_undisputed = len(asking) == len(values) and (is_same_object or not each.tables)
            if is_undisputed or is_at_work or (each.is_in_a_model and not each.tables):
                return each
        return None

    def _names_near_freezes(self) -> set[str]:
        """Those that may be a switch, which spares a closer look at all the other options."""
        files = [file for file in self._program.files.values() if _may_freeze(file.source.text)]
        nodes = (node for file in files for node in file.nodes)
        tests = (node.test if isinstance(node, ast.If) else node for node in nodes if _may_hold_a_switch(node))
        return {option_read_by(part) for test in tests for part in ast.walk(test)} - {""}

    def _values(self) -> Iterator[_Value]:
        """Nearest first."""
        level = [_Value(name, name, name, value) for name, value in variables(self._program)]
        seen: set[int] = set()
        for _ in range(_MOST_DEPTH):
            yield from level
            holders = {id(each.value): each for each in reversed(level) if id(each.value) not in seen}
            seen.update(holders)
            level = list(islice((inner for each in reversed(holders.values()) for inner in each.inner()), _MOST_VALUES))
        yield from level

    def _changes_in(self, switch: Switch) -> list[bool]:
        lines = range(switch.statement.lineno, (switch.statement.end_lineno or 0) + 1)
        return [
            change.value
            for change in self._state.changes
            if any(each.path == switch.file.source.path and each.span.line in lines for each in change.stack)
        ]

    def _has_frozen(self, switch: Switch) -> bool:
        return False in self._changes_in(switch)

    def _went_the_other_way(self, switch: Switch, classes: set[str]) -> bool:
        file, branch = switch.file, switch.statement
        if not isinstance(branch, ast.If):
            return bool(self._changes_in(switch))
        if self._program.decisions:
            freezes_in_body = switch.freezes_if == (branch.test is switch.read)
            ways = self._program.decisions.get((file.source.path, (branch.lineno, branch.col_offset)))
            return ways == {not freezes_in_body}
        # A real job's branches are not seen. This one must have been passed, and an arm that ran would have frozen.
        scope = file.parent[branch]
        inner = with_callees([node for node in ast.walk(branch) if node is not branch], self._program)
        returns = (node for node in ast.walk(scope) if isinstance(node, ast.Return) and node.lineno < branch.lineno)
        has_no_effect = any(found.kind == "flag" for found in self._state.assignments)
        if any(isinstance(node, ast.If) for node in inner) or has_no_effect or not _sets_flags(inner):
            return False
        name = getattr(scope, "name", "<module>" if scope is file.tree else "")
        if name == "__init__":
            return getattr(file.parent[scope], "name", "") in classes and not any(returns)
        frames = (frame for frame in self._program.frames() if frame.f_code.co_filename == file.source.path)
        return any(frame.f_code.co_name == name and frame.f_lineno > (branch.end_lineno or 0) for frame in frames)


def _may_freeze(text: str) -> bool:
    return "requires_grad" in text or "freeze" in text


def _may_hold_a_switch(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return not isinstance(node.test, ast.Compare | ast.BoolOp)
    return isinstance(node, ast.Assign | ast.Expr) and _sets_flags([*getattr(node, "targets", ()), node.value])


def _sets_flags(nodes: list[ast.AST]) -> bool:
    names = (called_name(node) if isinstance(node, ast.Call) else getattr(node, "attr", "") for node in nodes)
    return any(name.startswith("requires_grad") for name in names)
