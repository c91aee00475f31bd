"""The options of a script, however it reads them, and the values that this rehearsal gives them."""

import argparse
import ast
import inspect
import json
import re
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from freezelint.credentials import is_credential, note_value
from freezelint.probes.program import called_name
from freezelint.probes.static_effects import source_of
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.variant import Variant
from freezelint.worker.lists import is_listed
from freezelint.worker.unknowns.standin import StandIn

ANY_VALUE = "<any>"
"""In a variant: the option is given, with a value that is not known."""
_MOST_KEYS = 300
"""A larger table is data, such as a vocabulary."""
_MOST_DEPTH = 6


@dataclass
class Option:
    name: str
    value: Any
    spelling: str
    """How a user sets it, with `{}` for the value; a bare flag has none."""
    choices: list[Any] = field(default_factory=list)
    is_required: bool = False
    file: str = ""
    """The settings file that holds it, when no command line can set it."""
    after: list[str] = field(default_factory=list)
    """The words that must come before it on a command line."""
    is_number: bool = False
    """Its type says so, whatever its default."""
    default: Any = ...
    """Where the parser tells it."""
    flags: list[str] = field(default_factory=list)
    """Its other spellings."""
    implied: list[str] = field(default_factory=list)
    """The sub-commands that must come before it."""

    @property
    def identifier(self) -> str:
        """The name by which the code reads it."""
        return re.split(r"[.:/]", self.name)[-1].replace("-", "_")

    def label(self, value: Any) -> str:
        return self._in_file(self.spelling.replace("{}", "..." if value == ANY_VALUE else str(value)))

    def _in_file(self, text: str) -> str:
        return f"{text} in {self.file}" if self.file else text

    def written(self, value: Any = ANY_VALUE) -> str:
        text = "VALUE" if value == ANY_VALUE else json.dumps(value) if self.file else shlex.quote(str(value))
        return self.spelling.replace("{}", text)

    def doubt(self, reason: str, value: Any = ANY_VALUE) -> Doubt:
        """One that giving this option would settle."""
        if self.file:
            return Doubt(reason, Cause.SETTING, self._in_file(f"`{self.written(value)}`"))
        return Doubt(reason, Cause.ARGUMENTS, f"{shlex.join(self.after)} {self.written(value)}".strip())


def training_first(commands: Iterable[str]) -> list[str]:
    return sorted(commands, key=lambda name: not is_listed(name, "training_command"))


class Options:
    def __init__(self, variant: Variant) -> None:
        self._overrides = variant.options
        self.known: dict[str, Option] = {}
        self._implied: dict[str, str] = {}
        """The sub-commands and positional arguments that the command line lacks."""
        self.may_be_incomplete = False
        """Code that could not run may have added options."""

    def note_skipped(self, values: Iterable[Any]) -> None:
        """These were to be used by a call or statement that could not be run."""
        if any(issubclass(type(value), argparse._ActionsContainer) for value in values):
            self.may_be_incomplete = True

    def settle(self, option: Option) -> Any:
        """Registers an option and returns the value that the script is to see."""
        note_value(option.name, option.value)
        commands = [each for each in option.choices if type(each) is str and each in ("train", "fit", "finetune")]
        if option.is_required and len(commands) == 1:
            # `--stage train` is a sub-command in all but form.
            option.value, option.is_required = commands[0], False
        value = self._overrides.get(option.name, option.value)
        flag = option.spelling.replace("{}", "").strip(" =:") or option.name
        option.after = [*map(str, sys.argv[1:]), *(word for name, word in self._implied.items() if name != option.name)]
        option.implied = [word for name, word in self._implied.items() if name.startswith("command")]
        if option.spelling == "{}" and (option.is_required or option.name.startswith("command")):
            self._implied[option.name] = option.name.upper() if option.is_required else str(value)
        if option.is_required and option.name not in self._overrides:
            value = StandIn(option.doubt(f"it depends on the required option {flag}"), False)
        elif isinstance(value, str) and value == ANY_VALUE:
            value = StandIn(option.doubt(f"it depends on the value of {flag}"), False)
        option.value = value
        self.known.setdefault(option.name, option)
        return value

    def settle_table(self, table: Any, file: str, prefix: str = "") -> None:
        """Each entry of a table of settings counts as an option."""
        if isinstance(table, dict) and len(table) <= _MOST_KEYS and prefix.count(".") < _MOST_DEPTH:
            for key, value in table.items():
                if isinstance(value, dict):
                    self.settle_table(value, file, f"{prefix}{key}.")
                elif isinstance(key, str):
                    table[key] = self.settle(Option(prefix + key, value, f"{prefix}{key}: {{}}", file=file))

    def secret_positions(self, arguments: list[str]) -> list[int]:
        texts = (option for option in self.known.values() if type(option.value) is str)
        values = {option.value for option in texts if is_credential(option.name, option.value)}
        return [index for index, word in enumerate(arguments) if word in values]

    def for_parameters(self, function: Any, given: dict[str, Any], spelling: str | None = None) -> dict[str, Any]:
        """Keywords for a call that nobody spells out. With a spelling, its parameters are the script's options."""
        keywords = dict(given)
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                continue
            value = given.get(name, parameter.default)
            is_missing = value is parameter.empty
            if spelling:
                option = Option(name, value, spelling.replace("NAME", name), is_required=is_missing)
                keywords[name] = self.settle(option)
            elif is_missing or (value is None and name not in given and _needs_value(function, name)):
                reason = f"no run calls {function.__name__}, and its parameter {name} has no default"
                is_plain = parameter.annotation in (int, float, str, bool) or is_listed(name, "plain_parameter")
                may_be_model = is_listed(name, "holds_a_model") or not is_plain
                keywords[name] = StandIn(Doubt(reason, Cause.CALLER), may_be_model)
        return keywords


def _needs_value(function: Any, name: str) -> bool:
    """`args=None` is no default where the code reads `args.depth` and never asks whether it has any."""
    try:
        nodes = list(ast.walk(ast.parse(source_of(function.__init__ if inspect.isclass(function) else function))))
    except SyntaxError:
        return False
    users = [node for node in nodes if any(getattr(child, "id", "") == name for child in ast.iter_child_nodes(node))]
    return any(isinstance(node, ast.Attribute) for node in users) and not any(_tests(node, name) for node in users)


def _tests(node: ast.AST, variable: str) -> bool:
    """Whether a node that holds the variable asks what it is, or gives it another value."""
    if isinstance(node, ast.Assign):
        return any(getattr(target, "id", "") == variable for target in node.targets)
    is_type_test = isinstance(node, ast.Call) and called_name(node) == "isinstance"
    return is_type_test or isinstance(node, ast.If | ast.IfExp | ast.Compare | ast.BoolOp | ast.UnaryOp)
