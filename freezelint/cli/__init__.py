"""The command line: its arguments, and one file for each command."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from freezelint import run
from freezelint.cli.arguments import build_parser
from freezelint.credentials import note_arguments, without_credentials
from freezelint.errors import UsageError
from freezelint.report.places import printable
from freezelint.run.local_rank import split_rank

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    from_launcher, own = split_rank(words)
    if own[:1] == ["run"]:
        # The job keeps its own signals, streams and exceptions.
        return run.main([*from_launcher, *own[1:]])
    # Traces and syntax trees are many small objects that stay alive, so frequent collections would find nothing.
    gc.set_threshold(200_000)
    note_arguments(words)
    split = words.index("--") if "--" in words else None
    options = build_parser().parse_args(words[:split])
    options.arguments = None if split is None else words[split + 1 :]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Leaving through an exception lets workers and scratch folders be cleaned up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        status: int = import_module(f"freezelint.cli.{options.command}").main(options)
        sys.stdout.flush()
    except UsageError as error:
        print(f"freezelint: error: {printable(without_credentials(str(error)))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("FREEZELINT_DEBUG"):
            import traceback

            print(without_credentials(traceback.format_exc()), end="", file=sys.stderr)
            return 2
        kind = "error" if isinstance(error, OSError) else "internal error"
        problem = printable(without_credentials(f"{type(error).__name__}: {error}"))
        print(f"freezelint: {kind}: {problem} (set FREEZELINT_DEBUG=1 for details)", file=sys.stderr)
        return 2
    return status
