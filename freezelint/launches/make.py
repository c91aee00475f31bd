"""Reads a Makefile's variables and rules, and gives each recipe as the shell would get it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from freezelint.launches.project import Project
from freezelint.launches.state import Budget, LimitError, State
from freezelint.launches.syntax import MAX_SCRIPT_LENGTH, Script
from freezelint.launches.text import (
    Text,
    computed,
    input_in,
    is_known,
    joined,
    location_of,
    plain,
    shown,
    stripped,
    text_of_file,
    unknown,
)

_LINE = re.compile(r"(?:\\.|[^\n])*\n", re.DOTALL)
_ASSIGNMENT = re.compile(r"((?:(?:export|override|private)\s+)*)([^\s:=+?!]+)\s*(:{1,3}|[+?!]|)=\s*")
_CONDITIONALS = ("ifeq", "ifneq", "ifdef", "ifndef")
_CONTROLS = ("if", "or", "foreach", "call")


class _Variable(NamedTuple):
    text: Text
    is_expanded: bool


@dataclass
class _Rule:
    targets: list[Text]
    prerequisites: list[Text]
    lines: list[Text] = field(default_factory=list)


@dataclass
class _Variables:
    folder: str
    budget: Budget
    values: dict[str, _Variable] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    expanding: frozenset[str] = frozenset()

    def with_values(self, values: dict[str, Text]) -> "_Variables":
        return replace(self, values=self.values | {name: _Variable(text, True) for name, text in values.items()})

    def assign(self, line: Text) -> bool:
        """False if the line is no assignment."""
        found = _ASSIGNMENT.match(plain(line))
        if not found:
            return False
        name, sign, text = found[2], found[3], line[found.end() :]
        old = self.values.get(name)
        self.exported |= {name} if "export" in found[1] else set()
        if sign == "+" and old:
            self.values[name] = old._replace(text=joined([old.text, self.expanded(text) if old.is_expanded else text]))
        elif sign == "!":
            self.values[name] = _Variable(unknown(f"$({name})"), True)
        elif sign != "?" or not old:
            self.values[name] = _Variable(self.expanded(text), True) if ":" in sign else _Variable(text, False)
        return True

    def value(self, name: str) -> Text:
        if name not in self.values or name in self.expanding:
            return unknown(f"$({name})", input=name)
        text, is_expanded = self.values[name]
        return text if is_expanded else replace(self, expanding=self.expanding | {name}).expanded(text)

    def given(self, text: Text) -> Text:
        """Expanded, with nothing for a variable that only the command line could set."""
        return stripped(tuple(letter for letter in self.expanded(text) if not input_in((letter,))))

    def expanded(self, text: Text) -> Text:
        content, at = plain(text), 0
        result: Text = ()
        while 0 <= (start := content.find("$", at)) < len(content) - 1:
            result += text[at:start]
            if content[start + 1] in "({":
                at = _closing(content, start + 1) + 1
                value = self._reference(text[start + 2 : at - 1])
                result += unknown(shown(text[start:at])) if value is None else value
            else:
                at = start + 2
                result += text[start + 1 : at] if content[start + 1] == "$" else self.value(content[start + 1])
            self.budget.spend(1 + len(result) // 100)
        return result + text[at:]

    def _reference(self, inner: Text) -> Text | None:
        if call := re.match(r"([a-z-]+)\s+", plain(inner)):
            arguments = _split_at_commas(inner[call.end() :])
            return self._control(call[1], arguments) if call[1] in _CONTROLS else self._function(call[1], arguments)
        name = plain(self.expanded(inner))
        return None if ":" in name else self.value(name)

    def _control(self, name: str, arguments: list[Text]) -> Text | None:
        first, second, third = [*arguments, (), ()][:3]
        if name == "if":
            return self.expanded(second if self.given(first) else third)
        if name == "or":
            return next(filter(None, map(self.given, arguments)), ())
        if name == "foreach":
            words = _words(self.expanded(second))
            return joined(self.with_values({plain(stripped(first)): word}).expanded(third) for word in words)
        values = {str(number): self.expanded(text) for number, text in enumerate(arguments)}
        return self.with_values(values).value(plain(stripped(values["0"])))

    def _function(self, name: str, written: list[Text]) -> Text | None:
        arguments = list(map(self.expanded, written))
        words = _words(arguments[-1])
        if name in ("info", "warning", "error"):
            return ()
        if name in ("strip", "addprefix", "addsuffix"):
            affix = joined(arguments[:-1])
            return joined(word + affix if name == "addsuffix" else affix + word for word in words)
        if name in ("firstword", "lastword"):
            return joined(words[:1] if name == "firstword" else words[-1:])
        if not all(map(is_known, arguments)):
            return None
        match [name, *map(plain, arguments)]:
            case ["shell", "pwd"]:
                return computed(self.folder)
            case ["abspath" | "realpath", path]:
                return computed(os.path.normpath(os.path.join(self.folder, path)))
            case ["dir", path]:
                return computed((os.path.dirname(path) or ".") + "/")
            case ["subst", old, new, content] if old:
                return computed(content.replace(old, new))
        return None


@dataclass
class _Makefile:
    project: Project
    variables: _Variables
    rules: list[_Rule] = field(default_factory=list)
    for_targets: list[tuple[list[str], Text]] = field(default_factory=list)
    """Assignments that hold for some targets only."""
    included: set[str] = field(default_factory=set)

    def read(self, path: str) -> None:
        content = None if path in self.included else self.project.text(path)
        self.included.add(path)
        text = text_of_file(path, (content or "")[:MAX_SCRIPT_LENGTH])
        lines = (text[found.start() : found.end() - 1] for found in _LINE.finditer(plain(text)))
        arms: list[list[bool]] = []  # For each open conditional, whether each of its arms so far is taken.
        rule = None
        for line in lines:
            is_active = all(arm[-1] for arm in arms)
            if rule and plain(line[:1]) == "\t":
                rule.lines += [line[1:]] if is_active else []
                continue
            line = _without_comment(line)
            if line and not self._is_conditional(line, arms) and is_active:
                rule = self._statement(line, lines)

    def _is_conditional(self, line: Text, arms: list[list[bool]]) -> bool:
        keyword = re.split(r"[\s(]", plain(line))[0]
        if keyword in _CONDITIONALS:
            arms.append([self._holds(line)])
        elif keyword == "else" and arms:
            condition = stripped(line[len(keyword) :])
            arms[-1].append(not any(arms[-1]) and (not condition or self._holds(condition)))
        elif keyword == "endif" and arms:
            arms.pop()
        return keyword in (*_CONDITIONALS, "else", "endif")

    def _holds(self, line: Text) -> bool:
        keyword = re.split(r"[\s(]", plain(line))[0]
        rest = stripped(line[len(keyword) :])
        if keyword.endswith("def"):
            variable = self.variables.values.get(plain(self.variables.expanded(rest)))
            return bool(variable and variable.text) == (keyword == "ifdef")
        sides = _split_at_commas(rest[1:-1]) if plain(rest[:1]) == "(" else [word[1:-1] for word in _words(rest)]
        return (len({plain(self.variables.given(side)) for side in sides}) == 1) == (keyword == "ifeq")

    def _statement(self, line: Text, following: Iterator[Text]) -> _Rule | None:
        """Gives the rule that the line starts, if any."""
        if self.variables.assign(line):
            return None
        keyword, *rest = _words(line)
        if plain(keyword) == "define" and rest:
            lines = list(takewhile(lambda each: plain(each).strip() != "endef", following))
            self.variables.values[plain(rest[0])] = _Variable(joined(lines, computed("\n")), False)
        elif plain(keyword) in ("include", "-include", "sinclude"):
            for name in _words(self.variables.expanded(joined(rest))):
                self.read(os.path.normpath(os.path.join(self.variables.folder, plain(name))))
        elif plain(keyword) == "export":
            self.variables.exported |= set(map(plain, rest)) or {"*"}
        elif found := re.match(r"((?:\$\([^)]*\)|[^:])*)::?\s*", plain(line)):
            return self._rule(_words(self.variables.expanded(line[: found.end(1)])), line[found.end() :])
        return None

    def _rule(self, targets: list[Text], rest: Text) -> _Rule | None:
        if _ASSIGNMENT.match(plain(rest)):
            self.for_targets.append((list(map(plain, targets)), rest))
            return None
        end = (plain(rest) + ";").index(";")
        self.rules.append(_Rule(targets, _words(self.variables.expanded(rest[:end])), [rest[end + 1 :]]))
        return self.rules[-1]

    def recipes(self, rule: _Rule, target: Text) -> Iterator[tuple[Script, State]]:
        name = unknown("$@") if "%" in plain(target) else target
        automatic = {"@": name, "<": joined(rule.prerequisites[:1]), "^": joined(rule.prerequisites)}
        variables = self.variables.with_values(automatic if name is target else {})
        for targets, assignment in self.for_targets:
            if plain(target) in targets:
                variables.assign(assignment)
        specials = {plain(each) for other in self.rules for each in other.targets}
        exports_all = ".EXPORT_ALL_VARIABLES" in specials or "*" in variables.exported
        state = State(variables.folder, computed("sh"), arguments=[], exports_all=True)
        for each in filter(str.isidentifier, variables.values if exports_all else variables.exported):
            state.assign(each, variables.value(each))
        state.exports_all = False
        lines = list(filter(None, rule.lines))
        for line in [joined(lines, computed("\n"))] if ".ONESHELL" in specials else lines:
            commands = _commands(variables.expanded(line))
            for command in [joined(commands, computed("\n"))] if ".ONESHELL" in specials else commands:
                yield Script(command, location_of(line)), state


def recipes_in(path: str, project: Project, budget: Budget) -> Iterator[tuple[Script, State]]:
    """Each line has a shell of its own."""
    folder = os.path.dirname(path)
    given = {"CURDIR": folder, "PWD": folder, "MAKEFILE_LIST": path, "MAKE": "make"}
    makefile = _Makefile(project, _Variables(folder, budget).with_values({k: computed(v) for k, v in given.items()}))
    with suppress(LimitError):
        makefile.read(path)
        for rule in makefile.rules:
            for target in rule.targets if any(rule.lines) else []:
                yield from makefile.recipes(rule, target)


def _commands(text: Text) -> list[Text]:
    """Without the `@`, `-` or `+` in front, and without the tab that begins a continued line."""
    content = plain(text) + "\n"
    text = tuple(letter for at, letter in enumerate(text) if content[max(at - 2, 0) : at + 1] != "\\\n\t")
    lines = (text[found.start() : found.end() - 1] for found in _LINE.finditer(plain(text) + "\n"))
    return [line[len(line) - len(plain(line).lstrip("@-+ \t")) :] for line in lines]


def _without_comment(line: Text) -> Text:
    """On one line, too."""
    kept: list[Text] = []
    for found in re.finditer(r"(?s)(\s*\\\n\s*)|\\(#)|(#.*)|.", plain(line)):
        if not found[3]:
            kept.append(computed(" ") if found[1] else line[found.end() - 1 : found.end()])
    return stripped(joined(kept, ()))


def _words(text: Text) -> list[Text]:
    return [text[found.start() : found.end()] for found in re.finditer(r"\S+", plain(text))]


def _closing(content: str, start: int) -> int:
    opener, depth = content[start], 0
    for at in range(start, len(content)):
        depth += (content[at] == opener) - (content[at] == (")" if opener == "(" else "}"))
        if not depth:
            return at
    return len(content)


def _split_at_commas(text: Text) -> list[Text]:
    cuts, depth = [-1], 0
    for at, letter in enumerate(plain(text)):
        depth += (letter in "({") - (letter in ")}")
        if letter == "," and not depth:
            cuts.append(at)
    return [text[cut + 1 : end] for cut, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]
