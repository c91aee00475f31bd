"""Goes through a script's statements as the shell would, and runs nothing."""

import os
import re
from contextlib import suppress

from tree_sitter import Node

from freezelint.files.shell_tokens import Arithmetic, Literal, Token
from freezelint.launches.arithmetic import calculated
from freezelint.launches.commands import Command, Jump, operand_of
from freezelint.launches.conditions import Conditions
from freezelint.launches.expansion import Expander
from freezelint.launches.state import LimitError, Reading, State
from freezelint.launches.syntax import Script
from freezelint.launches.text import UNKNOWN, Text, computed, joined, plain, shown, unknown

MAX_TURNS = 256
MAX_DEPTH = 60


class Shell:
    def __init__(self, state: State, reading: Reading, depth: int = 0) -> None:
        self.state, self.reading, self.depth = state, reading, depth
        self.conditions = Conditions(state, reading)
        self.is_testing = False
        """In the condition of an `if`, a command may fail. Elsewhere it is taken to succeed."""
        self.input: Text | None = None
        self.output: list[Text | None] = []
        """What each command prints. None where that cannot be known."""

    def expander(self, script: Script) -> Expander:
        return Expander(script, self.state, self.reading, lambda commands: self._output_of(script, commands))

    def subshell(self, state: State | None = None) -> "Shell":
        shell = Shell(state or self.state.copy(), self.reading, self.depth)
        shell.output = self.output
        return shell

    def run_script(self, script: Script) -> bool:
        return self.run(script, script.root)

    def run_to_exit(self, script: Script, *nodes: Node) -> bool:
        try:
            return self._run_all(script, list(nodes))
        except Jump as jump:
            return jump.succeeds

    def run_body(self, script: Script, body: Node, arguments: list[Text] | None) -> bool:
        """Of a function, or of a file that is sourced."""
        outer, self.state.arguments = self.state.arguments, arguments
        try:
            return self.run(script, body)
        except Jump as jump:
            if jump.kind != "return":
                raise
            return jump.succeeds
        finally:
            if outer is not arguments:
                self.state.arguments = outer

    def call(self, function: str, arguments: list[Text]) -> bool:
        outer, self.state.shadowed = self.state.shadowed, {}
        was_testing, self.is_testing = self.is_testing, False
        try:
            return self.run_body(*self.state.functions[function], arguments)
        finally:
            self.state.restore(self.state.shadowed)
            self.state.shadowed, self.is_testing = outer, was_testing

    def is_nonzero(self, expression: Text) -> bool:
        if (number := calculated(plain(expression), self.state, self.reading)) is not None:
            return number != 0
        without_arguments = "".join("0" if letter.input == "#" else letter.text for letter in expression)
        number = calculated(without_arguments, self.state, self.reading) if UNKNOWN in plain(expression) else None
        return self.conditions.guess(shown(expression), self.conditions.is_in_loop if number is None else number != 0)

    def run(self, script: Script, node: Node) -> bool:
        """Whether the statement succeeds."""
        self.reading.budget.spend(1)
        if self.depth > MAX_DEPTH:
            raise LimitError
        self.depth += 1
        try:
            return _STATEMENTS.get(node.type, Shell._block)(self, script, node)
        finally:
            self.depth -= 1

    def _run_all(self, script: Script, nodes: list[Node]) -> bool:
        succeeds = True
        for node in filter(lambda node: node.is_named, nodes):
            is_in_background = node.next_sibling is not None and node.next_sibling.type == "&"
            if is_in_background:
                self._apart(script, node)
            succeeds = is_in_background or self.run(script, node)
        return succeeds

    def _apart(self, script: Script, node: Node) -> bool:
        """Runs one statement in a subshell."""
        shell = self.subshell()
        shell.input, shell.is_testing = self.input, self.is_testing
        try:
            return shell.run(script, node)
        except Jump as jump:
            return jump.succeeds

    def _output_of(self, outer: Script, commands: Text) -> Text | None:
        shell, script = self.subshell(), Script(commands, outer.run_at)
        shell.output = []
        shell.run_to_exit(script, script.root)
        output = _whole(shell.output)
        return output and output[: len(plain(output).rstrip("\n"))]

    def _block(self, script: Script, node: Node) -> bool:
        return self._run_all(script, node.children)

    def _command(self, script: Script, node: Node) -> bool:
        tokens = script.words(node)
        return Command(self, script, tokens).run() if tokens else True

    def _subshell(self, script: Script, node: Node) -> bool:
        return self.subshell().run_to_exit(script, *node.children)

    def _negated(self, script: Script, node: Node) -> bool:
        return not self._block(script, node)

    def _list(self, script: Script, node: Node) -> bool:
        steps: list[Node] = []
        while node.type == "list":  # A long chain nests to the left.
            node, steps = node.children[0], node.children[1:] + steps
        succeeds, sign = self.run(script, node), ""
        for step in steps:
            if not step.is_named:
                sign = step.type
            elif succeeds == (sign == "&&"):
                succeeds = self.run(script, step)
        return succeeds

    def _pipeline(self, script: Script, node: Node) -> bool:
        outer_input, outer_output, succeeds = self.input, self.output, True
        for step in node.named_children:
            self.output = []
            succeeds = self._apart(script, step)
            self.input = _whole(self.output)
            if self.input is None:
                self.input = unknown("the output of a command")
        outer_output += self.output
        self.input, self.output = outer_input, outer_output
        return succeeds

    def _test(self, script: Script, nodes: list[Node], is_in_loop: bool = False) -> bool:
        outer = self.is_testing, self.conditions.is_in_loop
        self.is_testing, self.conditions.is_in_loop, self.conditions.has_guessed = True, is_in_loop, False
        try:
            return self._run_all(script, nodes)
        finally:
            self.is_testing, self.conditions.is_in_loop = outer

    def _if(self, script: Script, node: Node) -> bool:
        for clause in [node, *(child for child in node.children if child.type in ("elif_clause", "else_clause"))]:
            children = [child for child in clause.children if child.type not in ("elif_clause", "else_clause")]
            then = next((at for at, child in enumerate(children) if child.type == "then"), 0)
            if self._test(script, children[:then]):
                return self._run_all(script, children[then:])
        return True

    def _case(self, script: Script, node: Node) -> bool:
        expander, falls_through = self.expander(script), False
        subject = joined(expander.value(token.parts) for token in script.field(node, "value"))
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = (operand_of(token, expander) for token in script.field(item, "value"))
            if falls_through or any(self.conditions.matches(subject, pattern) for pattern in patterns):
                signs = [child.type for child in item.children]
                succeeds = self._run_all(script, item.children[signs.index(")") :] if ")" in signs else [])
                falls_through = signs[-1] == ";&"
                if signs[-1] not in (";&", ";;&"):
                    return succeeds
        return True

    def _goes_on_after(self, script: Script, loop: Node) -> bool:
        """Runs one turn."""
        try:
            self._run_all(script, loop.children_by_field_name("body"))
        except Jump as jump:
            if jump.kind not in ("break", "continue"):
                raise
            return jump.kind == "continue"
        return True

    def _for(self, script: Script, node: Node) -> bool:
        for variable in script.field(node, "variable"):
            if isinstance(variable.parts[0], Arithmetic):
                self._count(script, node, self.expander(script).value(variable.parts[0].parts)[2:-2])
                continue
            values = [value for token in script.field(node, "value") for value in self._items(script, token)]
            has_list = any(child.type == "in" for child in node.children)
            for value in values[:MAX_TURNS] if has_list else self.state.arguments or []:
                self.state.assign(script.written(variable), value)
                if not self._goes_on_after(script, node):
                    break
        return True

    def _items(self, script: Script, token: Token) -> list[Text]:
        fields = self.expander(script).fields(token.parts)
        bare = (part for part in token.parts if isinstance(part, Literal) and not part.is_quoted)
        if not any(re.search(r"[*?]", script.tokens.source[part.start : part.end]) for part in bare):
            return fields
        items: list[Text] = []
        for field in fields:
            pattern = os.path.normpath(os.path.join(self.state.cwd, plain(field)))
            paths = sorted(self.reading.project.glob(pattern)) if self.reading.project.holds(pattern) else []
            names = paths if os.path.isabs(plain(field)) else [os.path.relpath(path, self.state.cwd) for path in paths]
            items += map(computed, names) if names else [unknown(shown(field))]
        return items

    def _count(self, script: Script, node: Node, header: Text) -> None:
        """`for ((first; condition; step))`."""
        first, condition, step, *_ = [*plain(header).split(";"), "", ""]
        for turn in range(MAX_TURNS):
            for expression in (step if turn else first).split(","):
                calculated(expression, self.state, self.reading)
            holds = calculated(condition, self.state, self.reading) if condition.strip() else None
            if holds == 0 or not self._goes_on_after(script, node) or holds is None:
                break

    def _while(self, script: Script, node: Node) -> bool:
        is_until = node.children[0].type == "until"
        for _ in range(MAX_TURNS):
            before = {**self.state.variables}, self.state.arguments
            if self._test(script, node.children_by_field_name("condition"), is_in_loop=True) == is_until:
                break
            has_guessed = self.conditions.has_guessed
            if not self._goes_on_after(script, node) or has_guessed:
                break
            if before == (self.state.variables, self.state.arguments):
                break
        return True

    def _define(self, script: Script, node: Node) -> bool:
        with suppress(IndexError):
            name = script.written(script.field(node, "name")[0])
            self.state.functions[name] = script, node.children_by_field_name("body")[0]
        return True


def _whole(output: list[Text | None]) -> Text | None:
    known = [text for text in output if text is not None]
    return joined(known, ()) if len(known) == len(output) else None


_STATEMENTS = {
    "command": Shell._command,
    "subshell": Shell._subshell,
    "negated_command": Shell._negated,
    "list": Shell._list,
    "pipeline": Shell._pipeline,
    "if_statement": Shell._if,
    "case_statement": Shell._case,
    "for_statement": Shell._for,
    "while_statement": Shell._while,
    "function_definition": Shell._define,
}
