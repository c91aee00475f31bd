"""bitsandbytes: transformers' own quantizer replaces the layers, and their weights are packed on the meta device."""

import importlib
import importlib.util
from contextlib import suppress
from typing import Any

import torch

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import walk
from freezelint.records.certainty import Doubt
from freezelint.worker.log import describe
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.tolerance.arguments import with_entries
from freezelint.worker.unknowns.doubts import doubt_model
from freezelint.worker.unknowns.standin import first_doubt

QUANTIZED_WEIGHTS = ("Params4bit", "Int8Params")
_SWITCHES = ("load_in_4bit", "load_in_8bit")


def install(rehearsal: Rehearsal) -> None:
    def settings(function: Any, *args: Any, **given: Any) -> Any:
        known = {key: value for key, value in given.items() if not first_doubt(with_entries([value]))}
        if (given.keys() - known.keys()).isdisjoint((*_SWITCHES, "llm_int8_skip_modules")):
            with suppress(Exception):
                return function(*args, **known)
        return rehearsal.left_out("the quantization")

    after_import("bitsandbytes.nn.modules", _patch_copying)
    rehearsal.replace_calls("transformers.utils.quantization_config.BitsAndBytesConfig", settings)


def _patch_copying(module: Any) -> None:
    def copied(self: Any, memo: dict[int, Any]) -> Any:
        """The real method starts from a tensor on the CPU, and so would give each weight its memory."""
        weight = torch.Tensor._make_subclass(type(self), self.data.clone(), self.requires_grad)
        vars(weight).update(vars(self), module=memo.get(id(self.module)))
        return weight

    module.Params4bit.__deepcopy__ = copied


def quantize(model: Any, options: dict[str, Any]) -> None:
    """As `from_pretrained` does with these options. Without bitsandbytes the layers stay, and have the same names."""
    settings = _settings_for(model, options)
    if settings is None or importlib.util.find_spec("bitsandbytes") is None:
        return
    try:
        quantizers = importlib.import_module("transformers.quantizers.auto")
        quantizer = quantizers.AutoHfQuantizer.from_config(settings, pre_quantized=False)
        quantizer.preprocess_model(model=model, device_map=None, keep_in_fp32_modules=model._keep_in_fp32_modules)
        for _, layer in walk(model):
            if type(weight := vars(layer)["_parameters"].get("weight")).__name__ in QUANTIZED_WEIGHTS:
                _pack(weight)
        quantizer.postprocess_model(model)
        model.hf_quantizer = quantizer
    except Exception as error:
        doubt_model(model, Doubt(f"quantizing it without weights raised {describe(error)}"))


def _settings_for(model: Any, options: dict[str, Any]) -> Any:
    """Those of a checkpoint that is quantized already come first."""
    stated = getattr(model.config, "quantization_config", None) or options.get("quantization_config")
    if stated is None:
        stated = {key: options[key] for key in (*_SWITCHES, "llm_int8_skip_modules") if key in options}
    if type(stated) is dict and any(stated.get(key) is True for key in _SWITCHES):
        with suppress(Exception):
            return importlib.import_module("transformers").BitsAndBytesConfig.from_dict(stated)
    is_on = type(stated).__name__ == "BitsAndBytesConfig" and any(getattr(stated, key) for key in _SWITCHES)
    return stated if is_on else None


def _pack(weight: Any) -> None:
    """Packed weights hold integers, which nothing can make trainable. Only newer bitsandbytes packs them on meta."""
    with suppress(Exception):
        weight._quantize(torch.device("meta"))
