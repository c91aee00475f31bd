"""Cuts a script into words and operators, and each word into its quotes and expansions.

tree-sitter-bash misreads common words: it cuts `$A/$B/c` in two, and runs past the end of `` `# a comment` ``. So it is
given only the script's outline, in which every word is a row of `x`, and finds the statements in that.
"""

import re
from dataclasses import dataclass, field


@dataclass
class Literal:
    start: int
    end: int
    is_quoted: bool
    meaning: str = ""
    """For an escape in `$'...'`."""


@dataclass
class DoubleQuoted:
    parts: list["Part"]


@dataclass
class Parameter:
    """`${PREFIX NAME [INDEX] OPERATOR OPERAND / OPERAND}`."""

    start: int
    end: int
    name: str
    prefix: str = ""
    index: list["Part"] | None = None
    operator: str = ""
    operands: list[list["Part"]] = field(default_factory=list)


@dataclass
class Substitution:
    start: int
    end: int
    commands: slice


@dataclass
class Arithmetic:
    start: int
    end: int
    parts: list["Part"]


@dataclass
class WordList:
    """An array's `(...)`, or a test's `[[ ... ]]`."""

    words: list["Token"]


Part = Literal | DoubleQuoted | Parameter | Substitution | Arithmetic | WordList


@dataclass
class Token:
    start: int
    end: int
    parts: list[Part]


class UnclosedError(Exception):
    """The script ends within a quote or a bracket."""


_WORD_ENDS = " \t\n;&|<>()"
_PLAIN = re.compile(r"[^\s;&|<>()\\'\"$`}\]/:]+|.", re.DOTALL)
_BLANKS = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]?|[;&()\n]")
_REDIRECTION = re.compile(r"(?:\d*(<<<|<<-?|>>|[<>]&|>\||<>|[<>](?!\())|&>>?)(?:[ \t]|\\\n)*")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED_NAME = re.compile(r"([#!](?=[\w@*]))?(\w+|[@*#?$!-]|)", re.ASCII)
_PARAMETER_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@]|")
_FOR_WITHOUT_LIST = re.compile(r"(\bfor +x+) (?= *do\b)")
"""tree-sitter wants the `;` that `for name do` may leave out."""
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_BEFORE_A_COMMAND = frozenset("if then elif else while until do { !".split())
_KEYWORDS = _BEFORE_A_COMMAND | frozenset("fi done esac } for select case function".split())


class Tokens:
    def __init__(self, source: str) -> None:
        self.source = source
        self.words: dict[int, Token] = {}
        """By where they start."""
        self.inputs: dict[int, list[Part]] = {}
        """Here-documents and here-strings, by where the last word before them starts."""
        self.comments: list[slice] = []
        self.line_ends: list[int] = []
        """Where each line of commands ends, after its continuations and here-documents."""
        self._outline = [" "] * len(source)
        self._awaited: list[tuple[int, str, bool]] = []
        try:
            self._commands(0, is_nested=False)
        except (UnclosedError, RecursionError):  # The shell runs the lines before it.
            del self._outline[max(self.line_ends, default=0) :]
        self.outline = _FOR_WITHOUT_LIST.sub(r"\1;", "".join(self._outline))

    def _commands(self, at: int, is_nested: bool) -> int:
        """Gives the end of the script, or of the `)` that closes a nested one."""
        command: list[str] = []
        operator = ""
        depth = cases = last_word = 0
        while at < len(self.source):
            start, outline = at, ""
            if found := _BLANKS.match(self.source, at):
                at = self._after_blank(found)
            elif found := _REDIRECTION.match(self.source, at):
                at = self._redirection(found, last_word)
                outline = "" if command or operator == ")" else "x"  # It may be all that there is of a command.
            elif (found := _OPERATOR.match(self.source, at)) and not self._opens_arithmetic(at):
                outline, operator, command = found[0], found[0], []
                depth += (outline == "(") - (outline == ")")
                if is_nested and depth < 0 and not cases:
                    return found.end()
                depth = max(depth, 0)
                at = self._after_line(found.end(), is_nested) if outline == "\n" else found.end()
            else:
                word = self.words[start] = self._word(start, is_first=not command)
                at, last_word = word.end, start
                outline = _outline_of(self.source[start:at], command)
                cases += (outline == "case") - (outline == "esac")
                is_prefix = outline in _BEFORE_A_COMMAND or outline.isspace()
                command = [] if is_prefix else [*command[:3], outline]
            if not is_nested:
                self._outline[start : start + len(outline)] = outline
        if is_nested:
            raise UnclosedError
        return at

    def _after_blank(self, found: re.Match[str]) -> int:
        if found[0].startswith("#"):
            self.comments.append(slice(*found.span()))
        return found.end()

    def _after_blank_lines(self, at: int) -> int:
        while (found := _BLANKS.match(self.source, at)) or self.source.startswith("\n", at):
            at = self._after_blank(found) if found else at + 1
        return at

    def _opens_arithmetic(self, at: int) -> bool:
        return self.source.startswith("((", at) and "))" in self.source[at : self.source.find("\n", at)]

    def _redirection(self, found: re.Match[str], last_word: int) -> int:
        parts, end = self._unquoted(found.end())
        if found[1] == "<<<":
            self.inputs[last_word] = parts
        elif found[1] in ("<<", "<<-"):
            written = self.source[found.end() : end]
            name = re.sub(r"['\"\\]", "", written)
            self._awaited.append((last_word, name, name != written))
        return end

    def _after_line(self, at: int, is_nested: bool) -> int:
        """Reads the here-documents that the line has announced."""
        awaited, self._awaited = self._awaited, []
        for word, name, is_quoted in awaited:
            last = re.compile(rf"^\t*{re.escape(name)}$", re.MULTILINE).search(self.source, at)
            end, after = last.span() if last else (len(self.source), len(self.source))
            try:
                self.inputs[word] = [Literal(at, end, True)] if is_quoted else self._parts(at, "", "<<", end)[0]
            except UnclosedError:
                self.inputs[word] = []
            at = after
        if not is_nested:
            self.line_ends.append(at)
        return at

    def _word(self, start: int, is_first: bool) -> Token:
        if self.source.startswith("((", start):
            arithmetic = self._arithmetic(start, start + 2)
            return Token(start, arithmetic.end, [arithmetic])
        if is_first and re.match(r"\[\[\s", self.source[start : start + 3]):
            words, end = self._word_list(start + 2, "]]", " \t\n;")
            return Token(start, end, [words])
        parts, end = self._unquoted(start)
        if self.source.startswith("=(", end - 1):
            words, end = self._word_list(end + 1, ")", " \t\n)")
            parts.append(words)
        return Token(start, end, parts)

    def _unquoted(self, start: int) -> tuple[list[Part], int]:
        if self.source.startswith(("<(", ">("), start):
            end = self._commands(start + 2, is_nested=True)
            return [Substitution(start, end, slice(0, 0))], end
        return self._parts(start, _WORD_ENDS)

    def _word_list(self, at: int, closer: str, word_ends: str) -> tuple[WordList, int]:
        words = []
        while not self.source.startswith(closer, at := self._after_blank_lines(at)):
            parts, end = self._parts(at, word_ends)
            if end == at:
                raise UnclosedError
            words.append(Token(at, end, parts))
            at = end
        return WordList(words), at + len(closer)

    def _parts(self, at: int, ends: str, within: str = "", limit: int | None = None) -> tuple[list[Part], int]:
        """`within` is `"` in double quotes, and `<<` in a here-document."""
        parts: list[Part] = []
        limit = len(self.source) if limit is None else limit
        while at < limit and self.source[at] not in ends:
            part, at = self._part(at, within, limit)
            parts.append(part)
        return parts, at

    def _closed(self, at: int, ends: str, within: str = "") -> tuple[list[Part], int]:
        """As `_parts`, and past the closing character."""
        parts, end = self._parts(at, ends, within)
        if end >= len(self.source):
            raise UnclosedError
        return parts, end + 1

    def _part(self, at: int, within: str, limit: int) -> tuple[Part, int]:
        letter, following = self.source[at], self.source[at + 1 : at + 2]
        if letter == "\\" and following == "\n":
            return Literal(at, at, False), at + 2
        if letter == "\\" and (not within or following in "$`\\" or following == within):
            return Literal(at + 1, at + 2, True), at + 2
        if letter == "'" and not within:
            end = self._after(r"[^']*'", at + 1)
            return Literal(at + 1, end - 1, True), end
        if letter == '"' and within != "<<":
            parts, end = self._closed(at + 1, '"', '"')
            return DoubleQuoted(parts), end
        if letter == "`":
            end = self._after(r"(?s)(?:[^`\\]|\\.)*`", at + 1)
            return Substitution(at, end, slice(at + 1, end - 1)), end
        if letter == "$" and following == "'" and not within:
            return self._escaped_string(at + 2)
        if letter == "$" and (expansion := self._expansion(at, within)):
            return expansion, expansion.end
        end = min(_end_of(_PLAIN, self.source, at), limit)
        return Literal(at, end, bool(within)), end

    def _after(self, pattern: str, at: int) -> int:
        found = re.compile(pattern).match(self.source, at)
        if not found:
            raise UnclosedError
        return found.end()

    def _escaped_string(self, at: int) -> tuple[Part, int]:
        end = self._after(r"(?s)(?:[^'\\]|\\.)*'", at)
        runs = re.compile(r"(?s)\\(.)|[^\\]+").finditer(self.source, at, end - 1)
        return DoubleQuoted([Literal(*run.span(), True, _ESCAPES.get(run[1], "")) for run in runs]), end

    def _expansion(self, at: int, within: str) -> Parameter | Substitution | Arithmetic | None:
        if self.source.startswith("$((", at):
            return self._arithmetic(at, at + 3)
        if self.source.startswith("$(", at):
            end = self._commands(at + 2, is_nested=True)
            return Substitution(at, end, slice(at + 2, end - 1))
        if self.source.startswith("${", at):
            return self._parameter(at, within)
        name = _NAME.match(self.source, at + 1)
        return Parameter(at, name.end(), name[0]) if name else None

    def _arithmetic(self, start: int, at: int) -> Arithmetic:
        parts: list[Part] = []
        depth = 2
        while depth:
            more, at = self._closed(at, "()", '"')
            depth += 1 if self.source[at - 1] == "(" else -1
            parts += [*more, Literal(at - 1, at, True)]
        return Arithmetic(start, at, [Literal(start, start + 1, True, "(("), *parts])

    def _parameter(self, start: int, within: str) -> Parameter:
        name = _BRACED_NAME.match(self.source, start + 2)
        assert name
        parameter, at = Parameter(start, start, name[2], name[1] or ""), name.end()
        if self.source.startswith("[", at):
            parameter.index, at = self._closed(at + 1, "]")
        parameter.operator = self.source[at : (at := _end_of(_PARAMETER_OPERATOR, self.source, at))]
        separator = "/" if parameter.operator.startswith("/") else ":" if parameter.operator == ":" else ""
        # A pattern's own quotes count, whatever stands around the expansion.
        within = within if parameter.operator.endswith(("-", "=", "+", "?")) else ""
        for ends in ("}" + separator, "}"):
            operand, at = self._closed(at, ends, within)
            parameter.operands.append(operand)
            if self.source[at - 1] == "}":
                break
        parameter.end = at
        return parameter


def _end_of(pattern: re.Pattern[str], source: str, at: int) -> int:
    found = pattern.match(source, at)
    return found.end() if found else at


def _outline_of(word: str, before: list[str]) -> str:
    """`before` is the outline of the command's earlier words."""
    head = before[0] if before else ""
    if word == "time" and not before:
        return " " * len(word)
    if word in _KEYWORDS and head in ("", "fi", "done", "esac", "}"):
        return word
    if len(before) == 2 and f"{head} {word}" in ("for in", "for do", "select in", "case in", "function {"):
        return word
    return "x" * len(word)
