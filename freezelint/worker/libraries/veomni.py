"""VeOmni: its lookup of a module by path works without the library."""

import functools
from typing import Any

from freezelint.records.certainty import Doubt
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import StandIn


def install(stage: Stage) -> None:
    def get_by_path(function: Any, model: Any, path: Any) -> Any:
        try:
            return functools.reduce(getattr, path.split("."), model)
        except AttributeError as error:
            if stage.program.handles(error):
                raise
            return StandIn(Doubt(f"the path at {stage.program.here()} leads nowhere"))

    stage.replace_calls("veomni.*.get_module_from_path", get_by_path)
