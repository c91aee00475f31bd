"""PEFT: adapters are injected for real; saved ones are rebuilt from their configs."""

import functools
import importlib
import os
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model, walk
from freezelint.records.certainty import Doubt
from freezelint.records.tree import leaf_of
from freezelint.worker.models.exports import adapter_state, note_adapters
from freezelint.worker.models.hub import config_file
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.syntax import uses_name
from freezelint.worker.unknowns.doubts import doubt_model, doubt_of_config, doubt_result
from freezelint.worker.unknowns.standin import UnknownError, doubt_of, require_known

_INJECTIONS = """peft.*.get_peft_model peft.*.inject_adapter_in_model peft.peft_model.PeftModel* peft.*.add_adapter
    *.PeftAdapterMixin.add_adapter peft.tuners.*Model"""
_QUANTIZED_LAYERS = ("Linear4bit", "Linear8bitLt")


def install(rehearsal: Rehearsal) -> None:
    after_import("peft.config", functools.partial(_patch_configs, rehearsal))
    after_import("peft.peft_model", functools.partial(_patch_models, rehearsal))

    def inject(function: Any, *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        require_known(*given[:2])
        for config in given:
            # These read the weights or a dataset, and give the same names as the default.
            if isinstance(getattr(config, "init_lora_weights", None), str):
                config.init_lora_weights = True
        is_empty = (getattr(config, "target_modules", None) in ([], set()) for config in given)
        if function.__name__ == "get_peft_model" and any(is_empty) and uses_name(rehearsal.program, *_QUANTIZED_LAYERS):
            doubt = rehearsal.skipped("the quantized layers that are sought for the adapters")
            return _with_some_adapters(given[0], doubt)
        result = function(*args, **kwargs)
        adapted = result if is_model(result) else getattr(function, "__self__", None)
        doubt_result(adapted, next(filter(None, map(doubt_of_config, given)), None))
        return result

    def load(function: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return inject(function, model, *args, **kwargs)
        except UnknownError as error:
            if not is_model(model):
                raise
            return _with_some_adapters(model, error.doubt)

    rehearsal.replace_calls("peft.peft_model.PeftModel.from_pretrained", load)
    rehearsal.replace_calls("peft.*.prepare_model_for_kbit_training", _prepare_for_kbit)
    rehearsal.replace_calls("peft.*.get_peft_model_state_dict", lambda _, *a, **k: adapter_state(rehearsal, *a, **k))
    rehearsal.replace_calls(_INJECTIONS, inject)


def _with_lora_everywhere(model: Any) -> Any:
    peft = importlib.import_module("peft")
    layers = [name for name, part in walk(model) if type(part).__name__ in ("Linear", "Conv1D")]
    # A list of every layer is slow to match, but a numbered layer cannot be named by its last part alone.
    targets = {name if leaf_of(name).isdigit() else leaf_of(name) for name in layers} - {"lm_head"}
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=sorted(targets)))


def _with_some_adapters(model: Any, doubt: Doubt) -> Any:
    """Where the adapters are is not known, but the model's own names and PEFT's prefixes are."""
    doubt_model(adapted := _with_lora_everywhere(model), doubt)
    return adapted


def _prepare_for_kbit(function: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    return model if doubt_of(model) else model.requires_grad_(False)


def _patch_configs(rehearsal: Rehearsal, module: Any) -> None:
    base = module.PeftConfigMixin
    read, read_type = base.from_pretrained.__func__, base._get_peft_type.__func__

    def folder_of(name: Any, options: dict[str, Any]) -> str:
        return os.path.dirname(config_file(rehearsal, name, "adapter_config.json", options))

    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any, subfolder: Any = None, **options: Any) -> Any:
        return read(cls, folder_of(pretrained_model_name_or_path, {**options, "subfolder": subfolder}))

    base.from_pretrained = classmethod(from_pretrained)
    base._get_peft_type = classmethod(lambda cls, model_id, **options: read_type(cls, folder_of(model_id, options)))


def _patch_models(rehearsal: Rehearsal, module: Any) -> None:
    model = module.PeftModel
    module.load_peft_weights = lambda *args, **kwargs: {}
    module.set_peft_model_state_dict = lambda *args, **kwargs: module.torch.nn.modules.module._IncompatibleKeys([], [])

    @functools.wraps(model.save_pretrained)
    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        names = kwargs.get("selected_adapters") or list(self.peft_config)
        note_adapters(rehearsal, self, names, kwargs.get("state_dict"), kwargs.get("save_embedding_layers", "auto"))
        for name, config in self.peft_config.items():
            was_inferring, config.inference_mode = config.inference_mode, True
            config.save_pretrained(os.path.join(save_directory, "" if name == "default" else name))
            config.inference_mode = was_inferring

    model.save_pretrained = save_pretrained
