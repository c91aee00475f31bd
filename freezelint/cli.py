"""The command line."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from freezelint import __version__
from freezelint.errors import UsageError
from freezelint.project.settings import codes, positive
from freezelint.report.places import printable

__all__ = ["main"]

_CHECK_EXAMPLES = """examples:
  freezelint check train.py
  freezelint check train.py -- --model bert-base-uncased --freeze encoder.layer.0.
  freezelint check . --strict --output-format json

`check` runs the project's code, confined and without weights. For code that you do not trust, use --no-build."""


def _argument(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return checked


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="freezelint", description="Proves that the names which choose what trains match the real model."
    )
    parser.add_argument("--version", action="version", version=f"freezelint {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, examples: str) -> argparse.ArgumentParser:
        layout = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(
            name, help=summary, description=summary, epilog=examples, formatter_class=layout, allow_abbrev=False
        )

    check = command("check", "check every pattern against the real model", _CHECK_EXAMPLES)
    check.add_argument("paths", nargs="*", metavar="PATH", help="files or folders (default: .)")
    check.add_argument("--python", metavar="EXE", help="the project's interpreter or environment")
    check.add_argument("--offline", action="store_true", default=None, help="fetch no config from the hub")
    check.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    check.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_argument(lambda text: positive(float(text))),
        help="for each rehearsal (default: 120)",
    )
    check.add_argument("--no-build", action="store_true", help="run no project code: report only what the source shows")
    check.add_argument("--strict", action="store_true", default=None, help="also fail on warnings and unverified sites")
    check.add_argument(
        "--select", metavar="CODES", type=_argument(codes), action="extend", help="report only these rules or prefixes"
    )
    check.add_argument(
        "--ignore", metavar="CODES", type=_argument(codes), action="extend", help="leave out these rules or prefixes"
    )
    check.add_argument("--fix", action="store_true", help="apply the fixes that do not change what trains")
    check.add_argument("--unsafe-fixes", action="store_true", help="with --fix or --diff, also those that do")
    check.add_argument("--diff", action="store_true", help="show the fixes instead of applying them")
    check.add_argument("--output-format", choices=("full", "concise", "json"), default="full")

    # Listed for help and completion only: freezelint.run parses its own words.
    run = command("run", "run the real job, with its patterns checked and its frozen weights guarded", "")
    run.usage = "%(prog)s [--on-violation raise|warn] [--report FILE] (SCRIPT | -m MODULE) [ARGS...]"
    run.add_argument("--on-violation", choices=("raise", "warn"), help="stop the job, or only warn")
    run.add_argument("--report", metavar="FILE", help="write the findings as JSON")
    run.add_argument("-m", metavar="MODULE", help="run a module, as python -m does")
    run.add_argument("script", nargs="*", metavar="SCRIPT", help="the script and its arguments")

    rule = command("rule", "list the rules, or explain one", "examples:\n  freezelint rule\n  freezelint rule FZ101")
    rule.add_argument("code", nargs="?", metavar="CODE", help="a rule's code or name")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["run"]:
        # The job keeps its own signals, streams and exceptions.
        return importlib.import_module("freezelint.run").main(words[1:])
    split = words.index("--") if "--" in words else None
    options = build_parser().parse_args(words[:split])
    options.arguments = None if split is None else words[split + 1 :]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Leaving through an exception lets workers and scratch folders be cleaned up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        from freezelint import commands

        status: int = getattr(commands, options.command)(options)
        sys.stdout.flush()
    except UsageError as error:
        print(f"freezelint: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("FREEZELINT_DEBUG"):
            raise
        kind = "error" if isinstance(error, OSError) else "internal error"
        print(
            f"freezelint: {kind}: {printable(f'{type(error).__name__}: {error}')} (set FREEZELINT_DEBUG=1 for details)",
            file=sys.stderr,
        )
        return 2
    return status
