"""`freezelint run`: the real job, with its sites checked and its frozen weights guarded.

torch is not imported before the script imports it, since a script may first set variables that torch reads once.
"""

import sys

from freezelint.credentials import without_credentials
from freezelint.errors import UsageError
from freezelint.report.places import printable


def main(words: list[str]) -> int:
    """`words` follow `run` on the command line. The script's own exceptions and exits pass through."""
    from freezelint.run.options import parse
    from freezelint.run.processes import start_session
    from freezelint.run.script import run_script

    try:
        session = start_session(parse(words))
    except UsageError as error:
        print(f"freezelint: error: {printable(without_credentials(str(error)))}", file=sys.stderr)
        return 2
    return session.supervise(lambda: run_script(session.options, session.compile))
