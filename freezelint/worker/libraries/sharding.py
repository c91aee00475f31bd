"""Calls that shard or describe a model and leave its names as they are, whether or not their library is installed."""

import functools
from typing import Any

from freezelint.records.certainty import Doubt
from freezelint.worker.stage import Stage, as_given
from freezelint.worker.tolerance.standin import StandIn, data


def install(stage: Stage) -> None:
    def unchanged(function: Any, *args: Any, **kwargs: Any) -> Any:
        return args[0] if args else kwargs.get("module")

    def leave_out(function: Any, *args: Any, **kwargs: Any) -> Any:
        return data("it depends on the other processes of a distributed job")

    def get_by_path(function: Any, model: Any, path: Any) -> Any:
        try:
            return functools.reduce(getattr, path.split("."), model)
        except AttributeError as error:
            if stage.program.handles(error):
                raise
            return StandIn(Doubt(f"the path at {stage.program.here()} leads nowhere"))

    # The probe around a described call has to see its patterns, whatever stand-ins come with them.
    stage.replace_calls("freezelint.probes.recorder.*", as_given)
    stage.replace_calls("veomni.*.get_module_from_path", get_by_path)
    stage.replace_calls("*lightning*.measure_flops", lambda *args, **kwargs: data("it depends on a forward pass"))
    stage.replace_calls("torch.distributed.*.parallelize_module", unchanged)
    stage.replace_calls(
        "*ParallelPlan.apply accelerate.*infer_auto_device_map accelerate.*get_balanced_memory", leave_out
    )
