"""What `check`, `show` and `lock` share."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from freezelint.credentials import without_credentials
from freezelint.engine.workspace import Request, Workspace
from freezelint.report.places import printable
from freezelint.report.progress import Progress


@contextmanager
def open_workspace(options: Namespace, **more: Any) -> Iterator[Workspace]:
    """`more` are the fields of the request that only this command has."""
    given = {name: getattr(options, name) for name in ("arguments", "python", "offline", "timeout")}
    request = Request(options.paths or ["."], cache=not options.no_cache, **given, **more)
    with closing(Progress(sys.stderr)) as progress, closing(Workspace(request, progress=progress)) as workspace:
        yield workspace


def report_faults(faults: list[str]) -> int:
    for fault in dict.fromkeys(map(without_credentials, faults)):
        detail = (
            fault
            if os.environ.get("FREEZELINT_DEBUG")
            else printable(fault.strip().rpartition("\n")[2]) + " (set FREEZELINT_DEBUG=1 for details)"
        )
        print(f"freezelint: internal error: {detail}", file=sys.stderr)
    return 2 if faults else 0
