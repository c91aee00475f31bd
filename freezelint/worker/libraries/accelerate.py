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
        wrap, saving = _preparing(rehearsal, kwargs), _Saving(rehearsal)

        def prepare_model(model: Any, *args: Any, **options: Any) -> Any:
            return saving.enrol(wrap(model, *args, **options))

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
            get_state_dict=lambda model, unwrap=True: saving.state_of(bare(rehearsal, model) if unwrap else model),
            save=lambda obj, f, *values, **options: rehearsal.checkpoints.save(obj, f),
            save_model=lambda model, *values, **options: rehearsal.saves.note(saving.state_of(model)),
            save_state=lambda output_dir=None, *values, **options: saving.save_state(output_dir),
            register_save_state_pre_hook=lambda hook: saving.hooks.append(hook),
            register_for_checkpointing=lambda *objects: saving.registered.extend(objects),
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


class _Saving:
    """What one accelerator puts into a checkpoint."""

    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._models: list[Any] = []
        self.hooks: list[Any] = []
        self.registered: list[Any] = []

    def enrol(self, prepared: Any) -> Any:
        if isinstance(prepared, torch.nn.Module):
            self._models.append(prepared)
        return prepared

    def state_of(self, model: Any) -> Any:
        return self._rehearsal.invoke(model.state_dict, (), {})

    def save_state(self, folder: Any) -> None:
        """A hook saves a model in its own way, and then takes it out of the weights."""
        weights = [self.state_of(model) for model in self._models]
        for hook in self.hooks:
            self._rehearsal.invoke(hook, (list(self._models), weights, folder or "checkpoints"), {})
        self._rehearsal.saves.note([weights, [each for each in self.registered if isinstance(each, torch.nn.Module)]])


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
