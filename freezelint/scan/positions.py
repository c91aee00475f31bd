"""The positions that libcst's `PositionProvider` gives, at a third of its cost: only offsets are kept for each node."""

import re
from bisect import bisect_right
from typing import Any

import libcst as cst
from libcst._nodes.internal import CodegenState


class Positions(CodegenState):
    def __init__(self, module: cst.Module) -> None:
        super().__init__(module.default_indent, module.default_newline)
        self._offset = 0
        self._open: list[int] = []
        self._recording: list[tuple[cst.CSTNode, int, Any, Any]] = []
        self._ranges: dict[cst.CSTNode, tuple[int, int]] = {}
        module._codegen(self)
        self._starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", "".join(self.tokens)))]

    def of(self, node: cst.CSTNode) -> list[tuple[int, int]]:
        """The line, from 1, and the column, from 0, of its start and its end."""
        lines = ((bisect_right(self._starts, offset), offset) for offset in self._ranges[node])
        return [(line, offset - self._starts[line - 1]) for line, offset in lines]

    def add_indent_tokens(self) -> None:
        self.add_token("".join(self.indent_tokens))

    def add_token(self, value: str) -> None:
        self.tokens.append(value)
        self._offset += len(value)

    def before_codegen(self, node: cst.CSTNode) -> None:
        self._open.append(self._offset)

    def after_codegen(self, node: cst.CSTNode) -> None:
        self._ranges.setdefault(node, (self._open.pop(), self._offset))

    def record_syntactic_position(self, node: cst.CSTNode, *, start_node: Any = None, end_node: Any = None) -> Any:
        self._recording.append((node, self._offset, start_node, end_node))
        return self

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        node, start, first, last = self._recording.pop()
        self._ranges[node] = (
            self._ranges[first][0] if first else start,
            self._ranges[last][1] if last else self._offset,
        )
