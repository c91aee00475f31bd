"""What a shell knows at one moment, and what one reading of a script assumes."""

from dataclasses import dataclass, field, replace

from tree_sitter import Node

from freezelint.launches.project import Project
from freezelint.launches.syntax import Script, read_script
from freezelint.launches.text import Text, computed, unknown
from freezelint.records.launch import Launch

MAX_VALUE_LENGTH = 100_000

Answers = dict[str, str]


class LimitError(Exception):
    """A script that loops, recurses or grows too far to be followed."""


@dataclass
class Budget:
    """Counts work, not time, so that the result is the same on every machine."""

    left: int = 200_000

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise LimitError


@dataclass
class Reading:
    """One way through a script. Where that depends on what cannot be known, it asks a question."""

    project: Project
    start: str
    """The folder from which the script is started."""
    budget: Budget
    answers: Answers
    """Those that differ from the likeliest. The question `$NAME` asks for the value of an input."""
    other_answers: dict[tuple[str, str], None] = field(default_factory=dict)
    """The questions that came up, in order, with each answer that was not given."""
    launches: list[Launch] = field(default_factory=list)
    missing_files: int = 0
    files: dict[str, Script | None] = field(default_factory=dict)

    def script_in(self, path: str) -> Script | None:
        if path not in self.files:
            self.files[path] = read_script(path, self.project)
        return self.files[path]

    def choose(self, question: str, answers: list[str]) -> str:
        if question in self.answers:
            return self.answers[question]
        self.other_answers.update(dict.fromkeys((question, answer) for answer in answers[1:]))
        return answers[0]


@dataclass
class State:
    cwd: str
    name: Text
    """`$0`."""
    file: Text = ()
    """`$BASH_SOURCE`."""
    arguments: list[Text] | None = None
    """None if they come from whoever starts the script."""
    shifted: int = 0
    variables: dict[str, dict[str, Text]] = field(default_factory=dict)
    """Each is an array, and a plain value is its item 0. An array is replaced, never changed."""
    associative: frozenset[str] = frozenset()
    exported: frozenset[str] = frozenset()
    exports_all: bool = False
    functions: dict[str, tuple[Script, Node]] = field(default_factory=dict)
    shadowed: dict[str, dict[str, Text] | None] = field(default_factory=dict)
    """What the running function's local variables hide."""
    folder_stack: tuple[str, ...] = ()

    def copy(self) -> "State":
        return replace(self, variables={**self.variables}, functions={**self.functions}, shadowed={})

    def child(self, name: Text, arguments: list[Text]) -> "State":
        """That of another shell which this one starts."""
        variables = {key: value for key, value in self.variables.items() if key in self.exported}
        return State(
            self.cwd, name, name, arguments, 0, variables, exported=self.exported, functions={**self.functions}
        )

    def assign(self, name: str, value: Text, key: str = "0") -> None:
        if len(value) > MAX_VALUE_LENGTH:
            value = unknown(f"${name}")
        self.variables[name] = {**self.variables.get(name, {}), key: value}
        if self.exports_all:
            self.exported |= {name}

    def restore(self, variables: dict[str, dict[str, Text] | None]) -> None:
        for name, items in variables.items():
            if items is None:
                self.variables.pop(name, None)
            else:
                self.variables[name] = items

    def items(self, name: str, reading: Reading) -> dict[str, Text]:
        """Empty for what is known to be unset."""
        if name in self.variables:
            return self.variables[name]
        if name in ("@", "*"):
            return {str(number): value for number, value in enumerate(self.arguments or [], 1)}
        if name.isdecimal() and int(name) and self.arguments is not None:
            return {"0": self.arguments[int(name) - 1]} if int(name) <= len(self.arguments) else {}
        if name.isdecimal() and int(name):
            name = str(int(name) + self.shifted)
        return {"0": self._given(name, reading)}

    def _given(self, name: str, reading: Reading) -> Text:
        """The value of a variable that the script has not set."""
        if name in ("0", "BASH_SOURCE"):
            return self.name if name == "0" else self.file
        if name == "#" and self.arguments is not None:
            return computed(str(len(self.arguments)))
        if name in ("RANDOM", "HOME", "USER", "HOSTNAME", "SECONDS", "OSTYPE", "BASH_VERSION", "$", "!", "-"):
            return unknown(f"${name}")
        start = reading.start
        values = {"PWD": self.cwd, "SLURM_SUBMIT_DIR": start, "PBS_O_WORKDIR": start, "IFS": " \t\n", "?": "0"}
        value = values.get(name, reading.answers.get(f"${name}"))
        return unknown(f"${name}", input=name) if value is None else computed(value)
