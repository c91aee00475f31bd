"""A script's statements, as tree-sitter finds them in its outline."""

from functools import cache, lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from freezelint.files.shell_tokens import Token, Tokens
from freezelint.launches.project import Project
from freezelint.launches.text import Text, location_of, plain, text_of_file
from freezelint.locations import Location

MAX_SCRIPT_LENGTH = 1_000_000


class Script:
    def __init__(self, text: Text, run_at: Location | None = None) -> None:
        """`run_at` is the command that runs it, for text that is put together, such as `eval`'s."""
        self.text, self.run_at = text, run_at
        self.tokens, self.root = _parsed(plain(text) + "\n")

    def words(self, node: Node) -> list[Token]:
        return self._tokens_at(node.children)

    def field(self, node: Node, name: str) -> list[Token]:
        return self._tokens_at(node.children_by_field_name(name))

    def _tokens_at(self, nodes: list[Node]) -> list[Token]:
        return [self.tokens.words[node.start_byte] for node in nodes if node.start_byte in self.tokens.words]

    def written(self, token: Token) -> str:
        return self.tokens.source[token.start : token.end]

    def location(self, first: Token, last: Token) -> Location:
        return location_of(self.text[first.start : last.end]) or self.run_at or Location.of_line(self.text[0].path, 1)


def read_script(path: str, project: Project) -> Script | None:
    content = project.text(path)
    if content is None or len(content) > MAX_SCRIPT_LENGTH or "\0" in content:  # An installer with its payload.
        return None
    return Script(text_of_file(path, content))


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


@lru_cache(maxsize=256)
def _parsed(source: str) -> tuple[Tokens, Node]:
    tokens = Tokens(source)
    return tokens, _parser().parse(tokens.outline.encode()).root_node
