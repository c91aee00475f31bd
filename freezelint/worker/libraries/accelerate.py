"""accelerate: this is the first process, there are no trackers, and `prepare` wraps a model as the launcher implies."""

from contextlib import nullcontext
from typing import Any

import torch

from freezelint.worker.models.replicas import bare, replicated
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn, data

_OTHER_WRAPPERS = ("deepspeed_plugin", "deepspeed_plugins", "fsdp_plugin", "megatron_lm_plugin", "parallelism_config")
_OF_DDP = ("find_unused_parameters", "static_graph")


def install(rehearsal: Rehearsal) -> None:
    def accelerator(function: Any, *args: Any, **kwargs: Any) -> StandIn:
        facade: Any = data("it depends on the accelerator", "accelerator")
        prepare_model = _preparing(rehearsal, kwargs)

        def prepare(*values: Any, **options: Any) -> Any:
            prepared = tuple(map(prepare_model, values))
            return prepared[0] if len(values) == 1 else prepared

        vars(facade).update(
            dict.fromkeys(("is_main_process", "is_local_main_process", "is_last_process", "sync_gradients"), True),
            device=torch.device("cpu"),
            num_processes=rehearsal.job.processes or 1,
            process_index=0,
            local_process_index=0,
            mixed_precision="no",
            distributed_type="MULTI_GPU" if rehearsal.job.uses_ddp else "NO",
            prepare=prepare,
            prepare_model=prepare_model,
            unwrap_model=lambda model, *values, **options: bare(rehearsal, model),
            backward=rehearsal.backward,
            accumulate=lambda *models: nullcontext(),
        )
        facade.state = data("it depends on the accelerator")
        vars(facade.state).update(deepspeed_plugin=None, fsdp_plugin=None)
        return facade

    def launch(original: Any, function: Any, args: Any = (), *others: Any, **kwargs: Any) -> None:
        # It starts the processes itself, whatever started the notebook.
        count = others[0] if others else kwargs.get("num_processes")
        rehearsal.job.uses_ddp = count > 1 if type(count) is int else None
        function(*args)

    rehearsal.replace_calls("accelerate.*Accelerator accelerate.*PartialState", accelerator)
    rehearsal.replace_calls("accelerate.*extract_model_from_parallel", lambda _, model, *a, **k: bare(rehearsal, model))
    rehearsal.replace_calls("accelerate.*notebook_launcher", launch)
    rehearsal.replace_calls("accelerate.*init_empty_weights", lambda *args, **kwargs: nullcontext())


def _preparing(rehearsal: Rehearsal, settings: dict[str, Any]) -> Any:
    """The `prepare_model` of an accelerator with these settings."""
    has_plugin = any(settings.get(name) is not None for name in _OTHER_WRAPPERS)
    given: Any = settings.get("kwargs_handlers")
    handlers = given if type(given) in (list, tuple) else [given]
    options = {
        key: getattr(each, key) for each in handlers for key in _OF_DDP if getattr(each, key, False) is not False
    }

    def prepare_model(model: Any, device_placement: Any = None, evaluation_mode: Any = False) -> Any:
        if not isinstance(model, torch.nn.Module) or evaluation_mode is not False:
            return model
        if not any(parameter.requires_grad for parameter in model.parameters()):
            return model
        return replicated(rehearsal, model, None if has_plugin else rehearsal.job.uses_ddp, **options)

    return prepare_model
