"""accelerate: one process, no trackers, and `prepare` hands back what it is given."""

from contextlib import nullcontext
from typing import Any

import torch

from freezelint.probes.snapshot import unwrapped
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn, data


def install(rehearsal: Rehearsal) -> None:
    def accelerator(function: Any, *args: Any, **kwargs: Any) -> StandIn:
        facade: Any = data("it depends on the accelerator", "accelerator")
        vars(facade).update(
            dict.fromkeys(("is_main_process", "is_local_main_process", "is_last_process", "sync_gradients"), True),
            device=torch.device("cpu"),
            num_processes=1,
            process_index=0,
            local_process_index=0,
            mixed_precision="no",
            distributed_type="NO",
            prepare=lambda *values, **options: values[0] if len(values) == 1 else values,
            prepare_model=lambda model, *values, **options: model,
            unwrap_model=_unwrap,
            backward=lambda *values, **options: rehearsal.training_begins(),
            accumulate=lambda *models: nullcontext(),
        )
        facade.state = data("it depends on the accelerator")
        vars(facade.state).update(deepspeed_plugin=None, fsdp_plugin=None)
        return facade

    def launch(original: Any, function: Any, args: Any = (), *others: Any, **kwargs: Any) -> None:
        function(*args)

    rehearsal.replace_calls("accelerate.*Accelerator accelerate.*PartialState", accelerator)
    rehearsal.replace_calls("accelerate.*notebook_launcher", launch)
    rehearsal.replace_calls("accelerate.*init_empty_weights", lambda *args, **kwargs: nullcontext())


def _unwrap(model: Any, *args: Any, **kwargs: Any) -> Any:
    return unwrapped(model) if type(model).__name__.endswith("DataParallel") else model
