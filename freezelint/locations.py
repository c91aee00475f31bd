"""Places in source text. Lines and columns count characters from 1; the end column is exclusive.

Pickles of frozen models refer to these classes by this path.
"""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Span:
    line: int
    column: int
    end_line: int
    end_column: int

    @classmethod
    def of_line(cls, line: int) -> "Span":
        return cls(line, 1, line, 1)

    def contains(self, other: "Span") -> bool:
        starts_before = (self.line, self.column) <= (other.line, other.column)
        return starts_before and (other.end_line, other.end_column) <= (self.end_line, self.end_column)


@dataclass(frozen=True, order=True)
class Location:
    path: str
    span: Span

    @classmethod
    def of_line(cls, path: str, line: int) -> "Location":
        return cls(path, Span.of_line(line))

    def __str__(self) -> str:
        """A marker for use in messages. The report rewrites it to a relative path, with the notebook cell."""
        return f"\x02{self.path}\x1f{self.span.line}\x03"
