"""Follows one simple command: an assignment, a builtin, a function, another script or a launch."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from freezelint.files.shell_tokens import Arithmetic, Token, WordList
from freezelint.files.source import SHELL_SUFFIXES, holds_commands
from freezelint.launches import builtins
from freezelint.launches.conditions import Operand
from freezelint.launches.expansion import Expander
from freezelint.launches.programs import SHELLS, SUBMITTERS, launch_of, program_name, unwrapped
from freezelint.launches.state import State
from freezelint.launches.syntax import Script
from freezelint.launches.text import Argument, Text, computed, joined, plain, shown
from freezelint.launches.utilities import printed_by
from freezelint.locations import Location

if TYPE_CHECKING:
    from freezelint.launches.shell import Shell


class Jump(Exception):
    """`exit`, `return`, `break` or `continue`."""

    def __init__(self, kind: str, succeeds: bool = True) -> None:
        self.kind, self.succeeds = kind, succeeds


class Command:
    def __init__(self, shell: "Shell", script: Script, tokens: list[Token]) -> None:
        self.shell, self.script, self.tokens = shell, script, tokens
        self.state, self.reading = shell.state, shell.reading
        self.expander = shell.expander(script)
        document = next(
            (script.tokens.inputs[each.start] for each in tokens if each.start in script.tokens.inputs), None
        )
        self.input = shell.input if document is None else self.expander.value(document)

    @property
    def location(self) -> Location:
        return self.script.run_at or self.script.location(self.tokens[0], self.tokens[-1])

    def run(self) -> bool:
        """Whether it succeeds."""
        count = next((at for at, token in enumerate(self.tokens) if not self._assigns(token)), len(self.tokens))
        assignments, tokens = self.tokens[:count], self.tokens[count:]
        if not tokens:
            for token in assignments:
                builtins.assign(token, self.expander)
            return True
        head = self.script.written(tokens[0])
        if head in builtins.DECLARATIONS:
            builtins.declare(head, tokens[1:], self.expander)
            return True
        if head.startswith(("[[", "((")):
            return self._holds(tokens[0])
        words = [
            Argument(text, self.script.location(token, token))
            for token in tokens
            for text in self.expander.fields(token.parts)
        ]
        with self._exporting([self.script.written(token) for token in assignments]):
            for token in assignments:
                builtins.assign(token, self.expander)
            return self._run_words(words) if words else True

    def _assigns(self, token: Token) -> bool:
        return bool(builtins.ASSIGNMENT.match(self.script.written(token)))

    @contextmanager
    def _exporting(self, assignments: list[str]) -> Iterator[None]:
        """The variables in front of a command are set for it alone."""
        names = [found[1] for found in map(builtins.ASSIGNMENT.match, assignments) if found]
        before, added = {name: self.state.variables.get(name) for name in names}, set(names) - self.state.exported
        self.state.exported |= added
        try:
            yield
        finally:
            self.state.exported -= added
            self.state.restore(before)

    def _holds(self, token: Token) -> bool:
        conditions = self.shell.conditions
        match token.parts:
            case [WordList(words)]:
                return conditions.holds([operand_of(word, self.expander) for word in words])
            case [Arithmetic(parts=parts)]:
                return self.shell.is_nonzero(self.expander.value(parts)[2:-2])
        return False

    def _run_words(self, words: list[Argument]) -> bool:
        name, values = words[0].plain, [word.text for word in words[1:]]
        if name in self.state.functions:
            return self.shell.call(name, values)
        if name in ("exit", "return", "break", "continue"):
            raise Jump(name, not values or plain(values[0]) == "0")
        if name in ("[", "test"):
            operands = values[:-1] if name == "[" else values
            return self.shell.conditions.holds([Operand(text, glob.escape(plain(text))) for text in operands])
        if name in builtins.BUILTINS:
            builtins.BUILTINS[name](values, self.expander)
            return True
        if name in ("read", "mapfile", "readarray"):
            builtins.read(values, self.input if name == "read" else None, self.expander)
            self.shell.conditions.has_guessed = True
            return True
        if name == "getopts":
            return builtins.getopts(values, self.expander)
        if name == "eval":
            return self.shell.run_script(Script(joined(values), self.location))
        if name in ("source", "."):
            return self._source(values)
        return name != "false" and self._run_program(words)

    def _source(self, values: list[Text]) -> bool:
        if found := self._script_at(plain(joined(values[:1]))):
            outer, self.state.file = self.state.file, computed(found[0])
            try:
                return self.shell.run_body(found[1], found[1].root, values[1:] or self.state.arguments)
            finally:
                self.state.file = outer
        return True

    def _run_program(self, words: list[Argument]) -> bool:
        wrappers, program = unwrapped(words, self.reading.project)
        assignments = [word for word in wrappers if builtins.ASSIGNMENT.match(word.plain)]
        with self._exporting([word.plain for word in assignments]):
            for word in assignments:
                name = word.plain.partition("=")[0]
                self.state.assign(name, word.text[len(name) + 1 :])
            is_followed = bool(program) and (self._launch(wrappers, program) or self._run_other_script(program))
        output = printed_by([word.text for word in words], self.input, self.state.cwd, self.reading.project.root)
        self.shell.output.append(output)
        if words[0].plain == "exec" and is_followed:
            raise Jump("exit")
        if self.shell.is_testing and output is None and not is_followed:
            return self.shell.conditions.guess(shown(joined(word.text for word in words)), likelier=True)
        return True

    def _launch(self, wrappers: list[Argument], program: list[Argument]) -> bool:
        launch = launch_of(wrappers, program, self.location, self.state, self.reading)
        if launch:
            self.reading.budget.spend(len(program))
            self.reading.launches.append(launch)
        return bool(launch)

    def _run_other_script(self, words: list[Argument]) -> bool:
        name, values = program_name(words[0]), [word.text for word in words]
        if name not in (*SHELLS, *SUBMITTERS):
            return "/" in words[0].plain and self._run_file(values)
        for at, flag in enumerate(map(plain, values[1:]), 1):
            if flag.startswith("--wrap="):
                return self._run_text(values[at][len("--wrap=") :], [])
            is_command = flag == "--wrap" or (name in SHELLS and flag[:2] != "--" and flag[:1] + flag[-1:] == "-c")
            if is_command and values[at + 1 :]:
                return self._run_text(values[at + 1], values[at + 3 :])
            if not flag.startswith("-") and self._run_file(values[at:], is_shell=name in SHELLS):
                return True
        return self.input is not None and self._run_text(self.input, [])

    def _run_text(self, text: Text, arguments: list[Text]) -> bool:
        self._run_child(Script(text, self.location), self.state.child(computed("bash"), arguments))
        return True

    def _run_file(self, values: list[Text], is_shell: bool = False) -> bool:
        found = self._script_at(plain(values[0]), is_shell)
        if found:
            self._run_child(found[1], self.state.child(computed(found[0]), values[1:]))
        return bool(found)

    def _run_child(self, script: Script, state: State) -> None:
        self.shell.subshell(state).run_to_exit(script, script.root)

    def _script_at(self, written: str, is_shell: bool = True) -> tuple[str, Script] | None:
        is_named_so = written.endswith(SHELL_SUFFIXES)
        if not (is_shell or is_named_so or "." not in os.path.basename(written)):
            return None
        for path in self.reading.project.places_for(written, self.state.cwd):
            script = self.reading.script_in(path)
            if script and (is_shell or holds_commands(path, plain(script.text[:100]))):
                return path, script
        self.reading.missing_files += is_named_so and not os.path.isabs(written)
        return None


def operand_of(token: Token, expander: Expander) -> Operand:
    return Operand(expander.value(token.parts), expander.glob(token.parts))
