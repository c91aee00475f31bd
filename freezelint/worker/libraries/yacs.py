"""yacs, and fvcore on top of it, change a table of defaults in place. Its entries count as options."""

from typing import Any

from freezelint.worker.models.hub import shown
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import doubt_of


def install(rehearsal: Rehearsal) -> None:
    def merge(function: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        path = "" if doubt_of(filename) else str(filename)
        try:
            if not doubt_of(filename):
                function(filename, *args, **kwargs)
        finally:
            rehearsal.options.settle_table(function.__self__, shown(rehearsal, path) or "the config")

    rehearsal.replace_calls("*.CfgNode.merge_from_file", merge)
