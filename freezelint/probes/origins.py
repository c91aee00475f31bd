"""Finds where a pattern is written.

Strings are not tagged as they flow, since that would change what the program computes. Instead, each literal with the
pattern's text is scored on the evidence that links it to the site.
"""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from freezelint.credentials import is_credential
from freezelint.files.source import Source, UnreadableError, has_suffix
from freezelint.files.syntax_tree import nodes_of
from freezelint.locations import Location, Span
from freezelint.names.alternatives import alternatives, excluded_alternatives, inner_alternatives
from freezelint.probes.literals import Literal, Literals, find_in_config, is_piece
from freezelint.probes.program import File, Program, is_in_code, peek
from freezelint.records.trace import Pattern

_LINKED = 20
"""The least score that shows a link, rather than a literal that happens to have the same text."""
_MOST_HOPS = 6


class Origins:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._literals: dict[str, Literals] = {}
        self._configs: dict[str, Source | None] = {}
        self._holding: dict[tuple[str, int], list[str]] = {}

    def locate(
        self, texts: Sequence[str], path: str, spans: list[Span], siblings: Sequence[str] = (), dialect: str = ""
    ) -> list[Pattern]:
        """`spans` are the expressions that gave the patterns at the site."""
        search = _Search(self, self._program.stack(), path, spans, frozenset(siblings or texts))
        return [each for text in texts for each in self._patterns(text, search, dialect)]

    def names_behind(self, path: str, spans: list[Span], caller: str) -> set[str]:
        """Those whose values flow into these expressions, in their file or that of a caller."""
        return set(_Search(self, [Location.of_line(caller, 1)], path, spans, frozenset()).hops)

    def _patterns(self, text: str, search: "_Search", dialect: str) -> list[Pattern]:
        """The parts of `"|".join(keys)` are written, though the whole is not."""
        whole = self._pattern(text, search)
        if "|" in text and not whole.given and next(self.candidates(text), None) is None:
            inner = (each.text for each in (*inner_alternatives(dialect, text), *excluded_alternatives(dialect, text)))
            located = ((each, self._pattern(each.replace("\\", ""), search).origin) for each in inner)
            whole.entries = {each: origin for each, origin in located if origin}
        if whole.origin or whole.given:
            return [whole]
        # A number that the script computed may well equal a rank or a device.
        variables = [] if text.isdigit() else [each for each in self._variables() if _holds(each[1], text)]
        if variables:
            is_secret = any(is_credential(*each) for each in variables)
            return [Pattern("<credential>", None) if is_secret else Pattern(text, None, True, variables[0][0])]
        parts = []
        for alternative in alternatives(dialect, text):
            spellings = (alternative.text, re.sub(r"\\(\W)", r"\1", alternative.text))  # Before `re.escape`.
            patterns = (self._pattern(spelling, search) for spelling in spellings)
            found = next((each for each in patterns if each.origin or each.given), None)
            if found is None:
                return [whole]
            parts.append(replace(found, text=alternative.pattern))
        return parts

    def _pattern(self, text: str, search: "_Search") -> Pattern:
        score, origin = search.best(text)
        if score < 100 and (given_in := self._argument_giving(text, search, score >= _LINKED)) is not None:
            return Pattern(text, None, True, given_in)
        is_linked = score >= _LINKED or (score > 0 and not text.isdigit() and search.is_short_list)
        return Pattern(text, origin if is_linked else None, is_template=origin in search.templates)

    def _argument_giving(self, text: str, search: "_Search", is_also_written: bool) -> int | str | None:
        """A long command line may hold the text by chance, so against a literal its option must lead to the site."""
        arguments = self._program.arguments
        holding = [position for position, argument in enumerate(arguments) if _holds(argument, text)]
        linked = [position for position in holding if search.is_fed_by(_option_before(arguments, position), text)]
        if linked or (holding and not is_also_written):
            return (linked or holding)[-1]
        if text not in self._program.code:
            return None
        in_code = (node.value for node in nodes_of(self._program.code) if isinstance(node, ast.Constant))
        return "-c" if any(type(value) is str and _holds(value, text) for value in in_code) else None

    def _variables(self) -> list[tuple[str, str]]:
        """The environment variables that the project's code reads, with their values."""
        names = {name for file in self._program.files.values() for name in _variables_in(file)}
        return [(name, os.environ[name]) for name in names if name in os.environ]

    def _is_unused(self, file: File, literal: Literal) -> bool:
        """It lies in an arm that was not taken, or is the fallback for a value that is there."""
        node = literal.node or file.tree
        for outer in file.ancestors(node):
            if (name := _variable_read_by(outer)) and name in os.environ:
                return True
            is_fallback = isinstance(outer, ast.BoolOp) and isinstance(outer.op, ast.Or) and node is not outer.values[0]
            if is_fallback and self._has_patterns(file, outer):
                return True
            node = outer
        return self._program.was_skipped(file.source.path, literal.span.line)

    def _has_patterns(self, file: File, choice: Any) -> bool:
        """Whether `given` does in `given or [...]`. After `given = given or [...]` that cannot be told."""
        given = choice.values[0]
        if ast.unparse(given) in map(ast.unparse, getattr(file.parent[choice], "targets", ())):
            return False
        frames = (frame for frame in self._program.frames() if frame.f_code.co_filename == file.source.path)
        values = (peek(given, frame) for frame in frames if is_in_code(file, choice, frame))
        return any(type(value) in (str, list, tuple, set) and value for value in values)

    def of(self, path: str) -> Literals:
        if path not in self._literals:
            self._literals[path] = Literals(self._program.files[path])
        return self._literals[path]

    def candidates(self, text: str) -> Iterator[tuple[str, Literal]]:
        word = max(re.findall(r"\w+", text), key=len, default=text)
        for path in self._files_holding(word):
            for literal in self.of(path).find(text):
                if not self._is_unused(self._program.files[path], literal):
                    yield path, literal
        for path in list(self._program.config_files):
            yield from ((path, literal) for literal in self.in_config(path, text, word))

    def in_config(self, path: str, text: str, word: str = "") -> Iterator[Literal]:
        """A file that lacks `word` is not searched."""
        if path not in self._configs:
            self._configs[path] = None
            with suppress(UnreadableError):
                self._configs[path] = self._program.reader.source(path)
        if (source := self._configs[path]) and word in source.text:
            yield from find_in_config(source, text)

    def _files_holding(self, word: str) -> list[str]:
        """The hundreds of names in a list that is computed from a model have only a few words."""
        files = self._program.files
        if (word, len(files)) not in self._holding:
            self._holding[word, len(files)] = [
                path for path in list(files) if word in files[path].source.text or word in self.of(path).joined_text
            ]
        return self._holding[word, len(files)]

    def statement_lines(self, place: Location) -> range:
        statement = self._program.files[place.path].statement_at(place.span.line)
        if statement is None or hasattr(statement, "body"):
            return range(place.span.line, place.span.line + 1)
        return range(statement.lineno, (statement.end_lineno or 0) + 1)


@cache
def _variables_in(file: File) -> set[str]:
    may_read = not file.words.isdisjoint(("environ", "getenv"))
    return set(filter(None, map(_variable_read_by, file.nodes))) if may_read else set()


def _variable_read_by(node: ast.AST) -> str | None:
    match node:
        case (
            ast.Call(func=reader, args=[ast.Constant(value=str(name)), *_])
            | ast.Subscript(value=reader, slice=ast.Constant(value=str(name)))
        ):
            return name if ast.unparse(reader).endswith(("environ", "environ.get", "getenv")) else None
    return None


def _holds(argument: str, text: str) -> bool:
    if text not in argument:
        return False
    return text in (argument, argument.partition("=")[2]) or is_piece(text, re.sub(r"[\[\]\"'=]", ",", argument))


def _option_before(arguments: list[str], position: int) -> str:
    """The name of the option that an argument belongs to. Empty for a positional one."""
    for word in reversed(arguments[: position + 1]):
        if word.startswith("-") or "=" in word:
            return word.partition("=")[0].lstrip("-+").rpartition(".")[2].replace("-", "_")
    return ""


class _Search:
    def __init__(
        self, origins: Origins, stack: list[Location], path: str, spans: list[Span], siblings: frozenset[str]
    ) -> None:
        self._origins = origins
        self._path = path
        self._spans = spans
        self._siblings = siblings
        self.is_short_list = len(siblings) <= 12
        self._callers = [(place.path, origins.statement_lines(place)) for place in stack[1:]]
        self._paths = list(dict.fromkeys([path, *(place.path for place in stack)]))
        self.hops = self._hops_to_site()
        self._best: dict[str, tuple[float, Location | None]] = {}
        self.templates: set[Location] = set()

    def _hops_to_site(self) -> dict[str, int]:
        """How many assignments, calls or loops lie between each name and the site."""
        names = {name for span in self._spans for name in self._origins.of(self._path).names_in(span)}
        found = rings(names, self._feeding, _MOST_HOPS)
        return {name: distance for distance, ring in enumerate(found) for name in ring}

    def _feeding(self, name: str) -> Iterable[str]:
        return (fed for path in self._paths for fed in self._origins.of(path).feeds.get(name, ()))

    def is_fed_by(self, option: str, text: str) -> bool:
        """A positional argument or a short flag does not tell its name."""
        defaults = (literal.labels for _, literal in self._origins.candidates(text))
        return len(option) <= 1 or option in self.hops or any(option in labels for labels in defaults)

    def best(self, text: str) -> tuple[float, Location | None]:
        if text not in self._best:
            self._best[text] = self._find_best(text)
        return self._best[text]

    def _find_best(self, text: str) -> tuple[float, Location | None]:
        scored = [(self._score(path, literal), path, literal) for path, literal in self._origins.candidates(text)]
        if max((score for score, *_ in scored), default=0) < 2 * _LINKED:
            templates = [(path, found) for path in self._paths for found in self._origins.of(path).find_templates(text)]
            scored += [
                (score - 1, path, found) for path, found in templates if (score := self._score(path, found)) >= _LINKED
            ]
        if not scored:
            return 0, None
        score, path, literal = max(scored, key=lambda entry: entry[0])
        if literal.hole == "None":
            return 0, None  # An option that is not set went into it.
        if literal.hole and literal.hole != text and not literal.hole.isdigit():
            # In `f"{part}."` the list of parts is where a mistake is made.
            inner_score, inner = self.best(literal.hole)
            if inner_score >= _LINKED:
                return inner_score, inner
        if literal.hole:
            self.templates.add(Location(path, literal.span))
        return score, Location(path, literal.span)

    def _score(self, path: str, literal: Literal) -> float:
        line = literal.span.line
        if path == self._path and any(span.contains(literal.span) for span in self._spans):
            return 200
        hops = min((self.hops[label] for label in literal.labels if label in self.hops), default=None)
        in_caller = any(path == caller and line in lines for caller, lines in self._callers)
        if not literal.labels and not in_caller:
            return 0
        score: float = 1 + 25 * in_caller
        if hops is not None:
            score += 45 - 4 * hops
            # A config file that was read overrides the default in the code.
            if not has_suffix(path, (".py", ".ipynb")):
                score += 18 + 22 * self._lists_all_siblings(path, literal)
        if len(literal.siblings) > 1:
            score += 22 if literal.siblings == self._siblings else 6 if literal.siblings <= self._siblings else -8
        score -= 15 * ("choices" in literal.labels)
        if path == self._path and self._spans:
            above = self._spans[0].line - line
            score += 2 + (1 / (2 + above) if above >= 0 else 0)
        return score + (path in self._paths)

    def _lists_all_siblings(self, config: str, literal: Literal) -> bool:
        """A config often repeats the default's whole list, and is then still the one that counts."""

        def is_listed(text: str) -> bool:
            return any(each.labels == literal.labels for each in self._origins.in_config(config, text))

        return len(self._siblings) > 1 and self.is_short_list and all(map(is_listed, self._siblings))


def rings(names: set[str], feeding: Callable[[str], Iterable[str]], count: int) -> Iterator[set[str]]:
    """The names themselves, then those that flow into them, and so on. Each comes once."""
    seen = names
    for _ in range(count):
        yield names
        names = {fed for name in names for fed in feeding(name)} - seen
        seen = seen | names
