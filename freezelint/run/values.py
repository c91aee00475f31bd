"""Tells the probe of births what a real job does to values before training begins.

It sees initialisers and loads. Any other write shows in a few elements that it keeps of each new parameter.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from freezelint.probes.births import named_parameters, storage_of
from freezelint.probes.imports import after_import
from freezelint.probes.later_thaws import may_thaw_later
from freezelint.probes.new_tokens import ADDING_METHODS
from freezelint.probes.patches import Patches
from freezelint.probes.recorder import Recorder
from freezelint.probes.skipped_keys import note_partial_load
from freezelint.records.births import LOADED, NEW

_FILLS = {"normal_": True, "uniform_": True, "zero_": False, "fill_": False}
"""Every initialiser ends in one of these. True for those that are random."""
_LOADERS = {"transformers.modeling_utils": "PreTrainedModel", "diffusers.models.modeling_utils": "ModelMixin"}
_SAMPLE = 8
_ROUNDING = 2**-7
"""What a cast to bfloat16 may change."""


class LiveValues:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._births = recorder, recorder.births
        self._identities = recorder.recording.identities
        self._samples: dict[int, Any] = {}
        self._births.on_new = self._keep_sample
        self._in_libraries = Patches()
        self._is_over = False
        for module, cls in _LOADERS.items():
            after_import(module, functools.partial(self._watch_loader, cls))
        after_import("timm.layers.weight_init", self._watch_timm)
        after_import("transformers.modeling_utils", self._watch_embeddings)
        after_import("transformers.tokenization_utils_base", self._watch_tokenizers)
        after_import("safetensors.torch", self._watch_safetensors)

    def install(self, patches: Patches) -> None:
        self._births.install(patches)
        for name, is_random in _FILLS.items():
            patches.wrap(torch.Tensor, name, functools.partial(self._fill, is_random))
        patches.wrap(nn.Module, "_apply", self._move)
        patches.wrap(nn.Module, "load_state_dict", self._load)
        # Not `torch.load` itself, which a dataset may keep and pickle.
        for name in {"_load", "_legacy_load"} & vars(torch.serialization).keys():
            patches.wrap(torch.serialization, name, self._read)

    def end(self) -> None:
        self._is_over = True
        self._in_libraries.undo()

    def verify(self, modules: Iterable[Any]) -> None:
        """Call when training begins: a parameter stays new only if it still holds what its initialiser gave it."""
        tensors = (tensor for module in modules for tensor in vars(module).get("_parameters", {}).values())
        self._births.may_have_changed(self._no_longer_new(tensor for tensor in tensors if tensor is not None))
        self._samples.clear()
        self._births.end()
        recording = self._recorder.recording
        state = recording.trace.state
        if state.changes:
            state.may_thaw_later = may_thaw_later(recording.program, state)

    def _no_longer_new(self, parameters: Iterable[Any]) -> list[int]:
        """Also those that never were."""
        by_identity = {self._identities.of(parameter): parameter for parameter in parameters}
        return [identity for identity, parameter in by_identity.items() if not self._is_new(identity, parameter)]

    def _is_new(self, identity: int, parameter: Any) -> bool:
        if self._births.latest(identity).origin != NEW or (then := self._samples.get(identity)) is None:
            return False
        now = _sample_of(parameter)
        if now is None or now.shape != then.shape:
            return False
        return torch.allclose(now.cpu().float(), then.cpu().float(), rtol=_ROUNDING, atol=1e-7)

    def _keep_sample(self, identity: int, tensor: Any) -> None:
        self._samples[identity] = _sample_of(tensor)

    def _fill(self, is_random: bool, fill: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = fill(tensor, *args, **kwargs)
        self._recorder.observe(self._births.filled, tensor, is_random)
        return result

    def _move(self, move: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        result = move(module, *args, **kwargs)
        for parameter in vars(module).get("_parameters", {}).values():
            self._recorder.observe(self._births.stored, parameter)
        return result

    def _load(self, load: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = load(model, *args, **kwargs)
        if isinstance(given := kwargs.get("state_dict", args[0] if args else None), Mapping):
            self._recorder.observe(self._note_load, model, given, outcome)
        return outcome

    def _note_load(self, model: Any, given: Mapping[str, Any], outcome: Any) -> None:
        left = self._births.loaded(model, given, outcome.missing_keys)
        note_partial_load(self._recorder.recording, self._births, model, given, left)

    def _read(self, read: Any, *args: Any, **kwargs: Any) -> Any:
        checkpoint = read(*args, **kwargs)
        if not self._is_over:
            self._recorder.observe(self._births.read, checkpoint)
        return checkpoint

    def _watch_safetensors(self, module: Any) -> None:
        """The wrapper stays, or a job that has kept it could no longer pickle it."""
        if not self._is_over:
            Patches().wrap(module, "load_file", self._read)

    def _watch_embeddings(self, module: Any) -> None:
        def resize(function: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            size = args[0] if args else kwargs.get("new_num_tokens")
            return self._recorder.new_tokens.resize(model, size, lambda: function(model, *args, **kwargs))

        if not self._is_over:
            self._in_libraries.wrap(module.PreTrainedModel, "resize_token_embeddings", resize)

    def _watch_tokenizers(self, module: Any) -> None:
        def add(function: Any, tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
            count = function(tokenizer, *args, **kwargs)
            # A tokenizer adds its own special tokens as it is built.
            if not self._recorder.recording.program.library_frames():
                self._recorder.observe(self._recorder.new_tokens.added, [*args, *kwargs.values()][0] if count else [])
            return count

        for name in () if self._is_over else ADDING_METHODS:
            self._in_libraries.wrap(module.PreTrainedTokenizerBase, name, add)

    def _watch_timm(self, module: Any) -> None:
        if not self._is_over and hasattr(module, "_trunc_normal_"):
            self._in_libraries.wrap(module, "_trunc_normal_", self._births.initialise)

    def _watch_loader(self, name: str, module: Any) -> None:
        base = getattr(module, name)
        load = base.from_pretrained.__func__

        @functools.wraps(load)
        def from_pretrained(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = load(cls, *args, **kwargs)
            if not self._is_over:
                self._recorder.observe(self._note_pretrained, result[0] if type(result) is tuple else result)
            return result

        if not self._is_over:
            self._in_libraries.put(base, "from_pretrained", classmethod(from_pretrained))

    def _note_pretrained(self, model: Any) -> None:
        """The library has initialised what the checkpoint lacks, and has loaded the rest."""
        loaded = self._no_longer_new(parameter for _, parameter in named_parameters(model))
        self._births.note(loaded, LOADED)
        source = str(getattr(model, "name_or_path", "") or "the checkpoint")
        left = set(self._births.identities_in(model).values()) - set(loaded)
        drawn = [identity for identity in sorted(left) if self._births.latest(identity).is_random]
        self._births.note(drawn, NEW, is_random=True, lacking=source)


def _sample_of(tensor: Any) -> Any:
    """A copy of a few elements from its middle, away from the row for padding. It does not wait for the GPU."""
    if storage_of(tensor) is None:
        return None
    with torch._C.DisableTorchFunction():
        if tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.is_complex() or not tensor.numel():
            return None
        values = tensor.detach()
        while values.dim() > 1 and values[0].numel() >= _SAMPLE:
            values = values[len(values) // 2]
        return torch.atleast_1d(values)[:_SAMPLE].clone()
