"""`freezelint completion`."""

import argparse

import shtab

from freezelint.cli.arguments import build_parser
from freezelint.rules.registry import RULES

_PATH_METAVARS = ("PATH", "SCRIPT", "FILE", "EXE", "SOURCE", "TARGET")


def main(options: argparse.Namespace) -> int:
    parser = build_parser()
    (commands,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    for action in (action for command in commands.choices.values() for action in command._actions):
        if action.metavar in _PATH_METAVARS:
            action.complete = shtab.FILE
        elif action.metavar in ("CODE", "CODES"):
            action.choices = list(RULES)
    print(shtab.complete(parser, options.shell))
    return 0
