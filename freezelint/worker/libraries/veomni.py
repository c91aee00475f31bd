"""VeOmni: its lookup of a module by path works without the library."""

import functools
from typing import Any

from freezelint.records.certainty import Doubt
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn


def install(rehearsal: Rehearsal) -> None:
    def get_by_path(function: Any, model: Any, path: Any) -> Any:
        try:
            return functools.reduce(getattr, path.split("."), model)
        except AttributeError as error:
            if rehearsal.program.handles(error):
                raise
            return StandIn(Doubt(f"the path at {rehearsal.program.here()} leads nowhere"))

    rehearsal.replace_calls("veomni.*.get_module_from_path", get_by_path)
