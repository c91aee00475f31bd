"""A command line that starts training, as a launch script writes it."""

from dataclasses import dataclass, field

from freezelint.locations import Location, Span
from freezelint.records.codec import stored


@stored
@dataclass
class Piece:
    text: str
    written_at: Location | None = None
    """Where exactly these characters stand, on one line. For a variable, that is where it gets its value."""
    is_known: bool = True
    """False for what only running the script could tell. The text is then the expression, such as `$(date)`."""


@stored
@dataclass
class Word:
    """One argument, after the shell has expanded it."""

    pieces: list[Piece]
    written_at: Location
    """The word in the command itself, such as `"$TARGETS"`."""

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def is_known(self) -> bool:
        return all(piece.is_known for piece in self.pieces)

    def place_of(self, start: int, end: int) -> Location | None:
        """Where `text[start:end]` is written, if it stands in one piece."""
        offset = 0
        for piece in self.pieces:
            if piece.written_at and offset <= start and end <= offset + len(piece.text):
                line, column = piece.written_at.span.line, piece.written_at.span.column - offset
                return Location(piece.written_at.path, Span(line, column + start, line, column + end))
            offset += len(piece.text)
        return None


@stored
@dataclass
class Launch:
    """It runs one of the project's files, a piece of code, or a training framework's command."""

    found_at: Location
    cwd: str
    arguments: list[Word]
    """What follows the script, the code or the framework's command."""
    script: str = ""
    """The real path of the project's file, also for `-m` and for a console script."""
    function: str = ""
    """For a console script, the function of `script` that it calls."""
    code: Word | None = None
    """For `python -c`."""
    framework: list[str] = field(default_factory=list)
    """The command and its subcommand, such as `["trl", "sft"]`."""
    launcher: str = "python"
    """Or `torchrun`, `accelerate`, `deepspeed` and the like."""
    launcher_arguments: list[Word] = field(default_factory=list)
    processes: int | None = None
    """None if the launch script does not say."""
    is_sharded: bool = False
    """accelerate is told to use FSDP, DeepSpeed or the like, and not plain DDP."""
    environment: dict[str, Word] = field(default_factory=dict)
    """The variables that the launch script exports to it."""
