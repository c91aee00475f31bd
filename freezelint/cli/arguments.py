"""The arguments of each command."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from freezelint import __version__
from freezelint.credentials import without_credentials
from freezelint.project.settings import codes, positive
from freezelint.show import DIALECTS

_EXAMPLES = {
    "": """
  freezelint check                 check the patterns of every script here
  freezelint show train.py         see what trains
  freezelint lock                  record it, so that `check` and `run` report a change
  freezelint run train.py --lr 1   start the real job, guarded""",
    "check": """
  freezelint check train.py
  freezelint check train.py -- --model bert-base-uncased --freeze encoder.layer.0.
  freezelint check train.py --watch
  freezelint check . --strict --output-format github
  freezelint check . --baseline freezelint-baseline.json

`check` runs the project's code, confined and without weights. For code that you do not trust, use --no-build.""",
    "jobs": """
  freezelint jobs
  freezelint jobs scripts/finetune.sh
  freezelint jobs --output-format json

To find a script's configs, `jobs` rehearses it as `check` does.""",
    "show": """
  freezelint show train.py
  freezelint show train.py --depth 4 -- --lora-rank 8
  freezelint show train.py --match layers.1
  freezelint show train.py --match q_proj --dialect lora
  freezelint show train.py --output-format json
  freezelint show recipes/sft.yaml
  freezelint show Qwen/Qwen2.5-VL-7B-Instruct""",
    "lock": """
  freezelint lock
  freezelint lock train.py
  freezelint lock recipes/sft.yaml
  freezelint lock train.py -- --config configs/lora.yaml""",
    "pin": """
  freezelint pin
  freezelint pin meta-llama/Llama-3.1-8B-Instruct
  freezelint pin /cluster/models/qwen --from Qwen/Qwen2.5-7B
  freezelint pin /cluster/models/ours --from ~/Downloads/config.json""",
    "server": """
  freezelint server
  freezelint server --python .venv --baseline freezelint-baseline.json

An editor starts it. It runs the project's code as you type, confined and without weights. For code that you do not
trust, use --no-build.""",
    "rule": """
  freezelint rule
  freezelint rule FZ101""",
    "completion": """
  eval "$(freezelint completion bash)"
  freezelint completion zsh > "${fpath[1]}/_freezelint\"""",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It quotes the script's arguments when the `--` before them was forgotten."""
        super().error(without_credentials(message))


def _argument(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return checked


def _depth(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _add_rehearsal_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="EXE", help="the project's interpreter or environment")
    parser.add_argument("--offline", action="store_true", default=None, help="fetch no config from the hub")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_argument(lambda text: positive(float(text))),
        help="for each rehearsal (default: 120)",
    )


def build_parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="freezelint",
        description="Proves that the names which choose what trains match the real model.",
        epilog="examples:" + _EXAMPLES[""],
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"freezelint {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, usage: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary,
            usage=usage and f"%(prog)s {usage}",
            epilog="examples:" + _EXAMPLES[name] if name in _EXAMPLES else None,
            formatter_class=layout,
            allow_abbrev=False,
        )

    check = command("check", "check every pattern against the real model", "[OPTIONS] [PATH...] [-- SCRIPT_ARGS]")
    check.add_argument("paths", nargs="*", metavar="PATH", help="files or folders (default: .)")
    _add_rehearsal_options(check)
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
    check.add_argument("--watch", action="store_true", help="check again whenever a file is saved")
    check.add_argument(
        "--baseline", metavar="FILE", help="report only what is not in this file; the first use writes it"
    )
    check.add_argument("--update-baseline", action="store_true", help="accept the present findings into the baseline")
    formats = ("full", "concise", "json", "github", "sarif", "gitlab")
    check.add_argument("--output-format", choices=formats, default="full", help="default: full")

    jobs = command("jobs", "list the jobs that the project launches", "[OPTIONS] [PATH...]")
    jobs.add_argument("paths", nargs="*", metavar="PATH", help="files or folders (default: .)")
    _add_rehearsal_options(jobs)
    jobs.add_argument("--output-format", choices=("full", "json"), default="full", help="default: full")

    show = command("show", "draw what trains and what is frozen", "[OPTIONS] TARGET [-- SCRIPT_ARGS]")
    show.add_argument(
        "paths",
        nargs=1,
        metavar="TARGET",
        help="a script, notebook, config, recipe or launch script; a hub id or model folder",
    )
    _add_rehearsal_options(show)
    show.add_argument("--depth", metavar="N", type=_argument(_depth), help="open every part this far")
    show.add_argument("--match", metavar="PATTERN", help="list what this pattern matches")
    show.add_argument("--dialect", choices=list(DIALECTS), default="substring", help="of --match (default: substring)")
    show.add_argument("--output-format", choices=("full", "json"), default="full", help="default: full")

    lock = command("lock", "record what trains in freezelint.lock", "[OPTIONS] [PATH...] [-- SCRIPT_ARGS]")
    lock.add_argument(
        "paths", nargs="*", metavar="PATH", help="scripts, configs, recipes or launch scripts (default: every job)"
    )
    _add_rehearsal_options(lock)
    lock.add_argument(
        "--prune", action="store_true", help="drop the entries whose script, set of arguments or job is gone"
    )

    pin = command("pin", "save model configs in the project, for committing", "[OPTIONS] [NAME [--from SOURCE]]")
    pin.add_argument("name", nargs="?", metavar="NAME", help="a hub id or path (default: each that the jobs use)")
    pin.add_argument(
        "--from", dest="source", metavar="SOURCE", help="the hub id, folder or config file that stands in for NAME"
    )
    _add_rehearsal_options(pin)

    # Listed for help and completion only: freezelint.run parses its own words.
    run = command(
        "run",
        "run the real job, checked and guarded",
        "[--on-violation raise|warn] [--report FILE] [--allow PATTERN] (SCRIPT | -m MODULE) [ARGS...]",
    )
    run.add_argument("--on-violation", choices=("raise", "warn"), help="stop the job, or only warn")
    run.add_argument("--report", metavar="FILE", help="write the findings as JSON")
    run.add_argument("--allow", metavar="PATTERN", action="append", help="names that may change though frozen")
    run.add_argument("-m", metavar="MODULE", help="run a module, as python -m does")
    run.add_argument("script", nargs="*", metavar="SCRIPT", help="the script and its arguments")

    server = command("server", "answer an editor, as a language server on the standard streams")
    _add_rehearsal_options(server)
    server.add_argument(
        "--no-build", action="store_true", help="run no project code: report only what the source shows"
    )
    server.add_argument("--baseline", metavar="FILE", help="leave out what this file accepts; from the project's root")
    # VS Code's client adds it to the command.
    server.add_argument("--stdio", action="store_true", help=argparse.SUPPRESS)

    rule = command("rule", "list the rules, or explain one")
    rule.add_argument("code", nargs="?", metavar="CODE", help="a rule's code or name")

    completion = command("completion", "print a shell's completion script")
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"), help="the shell")
    return parser
