"""Lightning Fabric: this is the first process, and `setup` puts a model into Fabric's own wrapper."""

import importlib
from typing import Any

import torch

from freezelint.probes.snapshot import unwrapped
from freezelint.records.certainty import Doubt
from freezelint.worker.models.replicas import replicated
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import doubt_result
from freezelint.worker.unknowns.standin import StandIn, data


def install(rehearsal: Rehearsal) -> None:
    def fabric(function: Any, *args: Any, **kwargs: Any) -> StandIn:
        settings = {**dict(zip(("accelerator", "strategy", "devices", "num_nodes"), args, strict=False)), **kwargs}
        facade: Any = data("it depends on Fabric", "fabric")

        def setup_module(module: Any, *others: Any, **options: Any) -> Any:
            return _wrapped(rehearsal, function, module, settings) if isinstance(module, torch.nn.Module) else module

        def setup(module: Any, *optimizers: Any, scheduler: Any = None, **options: Any) -> Any:
            schedulers = () if scheduler is None else (scheduler,)
            return (setup_module(module), *optimizers, *schedulers) if optimizers else setup_module(module)

        vars(facade).update(
            setup=setup,
            setup_module=setup_module,
            setup_optimizers=lambda *optimizers: optimizers[0] if len(optimizers) == 1 else optimizers,
            launch=lambda main=None, *values, **options: main(facade, *values, **options) if main else None,
            backward=rehearsal.backward,
            save=lambda path, state, filter=None: _note_save(rehearsal, state, filter),
            device=torch.device("cpu"),
            global_rank=0,
            world_size=1,
            is_global_zero=True,
        )
        return facade

    rehearsal.replace_calls("lightning*.fabric.Fabric", fabric)


def _note_save(rehearsal: Rehearsal, state: Any, filters: Any) -> None:
    """A filter keeps some of the keys of one entry."""
    saved = dict(state) if type(state) is dict else state
    for name, keeps in filters.items() if type(filters) is dict and type(saved) is dict else ():
        if isinstance(saved.get(name), torch.nn.Module):
            entries = rehearsal.invoke(saved[name].state_dict, (), {})
            saved[name] = {key: value for key, value in entries.items() if keeps(key, value)}
    rehearsal.saves.note(saved)


def _wrapped(rehearsal: Rehearsal, fabric_class: Any, model: Any, settings: dict[str, Any]) -> Any:
    if type(fabric_class) is StandIn:
        return doubt_result(model, fabric_class.__doubt__)
    strategy = settings.get("strategy", "auto")
    is_compiled = type(model).__name__ == "OptimizedModule"
    original = unwrapped(model) if is_compiled else model
    tolerates = "find_unused_parameters_true" in strategy if type(strategy) is str else True
    inner = replicated(rehearsal, original, _uses_ddp(rehearsal, settings), find_unused_parameters=tolerates)
    wrappers = importlib.import_module(f"{fabric_class.__module__.rpartition('.')[0]}.wrappers")
    forward = torch.compile(inner) if is_compiled else inner
    wrapper = wrappers._FabricModule(forward, rehearsal.left_out("the strategy"), original_module=original)
    if type(strategy) is str and "fsdp" in strategy:
        doubt_result(wrapper, Doubt(f"FSDP at {rehearsal.program.here()} renames parameters according to its policy"))
    return wrapper


def _uses_ddp(rehearsal: Rehearsal, settings: dict[str, Any]) -> bool | None:
    """Fabric starts its own processes, by default one for each GPU of the machine."""
    strategy, devices = settings.get("strategy", "auto"), settings.get("devices", "auto")
    if type(strategy) is not str or not strategy.startswith(("auto", "ddp", "single")):
        return None
    if strategy != "auto":
        return strategy.startswith("ddp")
    if rehearsal.job.uses_ddp or (type(nodes := settings.get("num_nodes")) is int and nodes > 1):
        return True
    count = len(devices) if type(devices) in (list, tuple) else devices
    if type(count) is int and count > 0:
        return count > 1
    is_on_cpu = type(accelerator := settings.get("accelerator")) is str and accelerator == "cpu"
    return False if is_on_cpu and type(devices) is str and devices == "auto" else None
