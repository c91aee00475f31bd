"""timm: pretrained models are built without their weights."""

import functools
import sys
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model
from freezelint.records.births import LOADED, NEW
from freezelint.records.tree import parent_of
from freezelint.worker.models.hub import config_file
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import BUILT_FROM

_OLDER_OPTIONS = ("default_cfg", "pretrained_custom_load")
_NEWER_OPTIONS = ("pretrained_cfg", "pretrained_cfg_overlay", "cache_dir")


def install(rehearsal: Rehearsal) -> None:
    after_import("timm.models._builder", functools.partial(_skip_loading, rehearsal))
    after_import("timm.models._factory", functools.partial(_patch_factory, rehearsal))
    after_import("timm.models._pretrained", _allow_old_lookups)
    after_import("timm.models._hub", functools.partial(_patch_hub, rehearsal))
    rehearsal.replace_calls("timm.models.*.build_model_with_cfg", _build_as_once)


def _build_as_once(function: Any, *args: Any, **kwargs: Any) -> Any:
    """An older timm took these for itself; today's would hand them on to the model's class."""
    return function(*args, **{key: value for key, value in kwargs.items() if key not in _OLDER_OPTIONS})


def _allow_old_lookups(module: Any) -> None:
    """Model files copied from an older timm read this class as the dict that it once was."""
    module.PretrainedCfg.__getitem__ = lambda self, key: getattr(self, key) or ""
    module.PretrainedCfg.get = lambda self, key, default=None: getattr(self, key, default)


def _skip_loading(rehearsal: Rehearsal, module: Any) -> None:
    def load_pretrained(model: Any, pretrained_cfg: Any = None, num_classes: int = 1000, *_: Any, **__: Any) -> None:
        """timm leaves the classifier out if it has another number of classes than the checkpoint's."""
        births, stated = rehearsal.recorder.births, pretrained_cfg or getattr(model, "pretrained_cfg", {})
        heads = stated.get("classifier") or () if num_classes != stated.get("num_classes") else ()
        heads = [heads] if isinstance(heads, str) else heads
        identities = births.identities_in(model)
        births.note([identities[name] for name in identities if parent_of(name) not in heads], LOADED)
        weights = [identities[name] for head in heads if (name := f"{head}.weight") in identities]
        births.note(weights, NEW, is_random=True, lacking="the checkpoint")

    module.load_pretrained = load_pretrained
    module.load_custom_pretrained = lambda model, *args, **kwargs: rehearsal.values.loaded(model)


def _patch_factory(rehearsal: Rehearsal, module: Any) -> None:
    module.load_checkpoint = lambda model, *args, **kwargs: rehearsal.values.loaded(model)
    find_builder = module.model_entrypoint

    def model_entrypoint(name: str, *args: Any, **kwargs: Any) -> Any:
        def build(**options: Any) -> Any:
            # A builder that was registered for an older timm hands these on to a class that does not take them.
            options = {key: value for key, value in options.items() if value is not None or key not in _NEWER_OPTIONS}
            model = rehearsal.invoke(find_builder(name, *args, **kwargs), (), options)
            if is_model(model):
                vars(model).setdefault(BUILT_FROM, f"{name} (timm {sys.modules['timm'].__version__})")
            return model

        return build

    module.model_entrypoint = model_entrypoint


def _patch_hub(rehearsal: Rehearsal, module: Any) -> None:
    def download_from_hf(model_id: str, filename: str, **kwargs: Any) -> str:
        name, revision = module.hf_split(model_id)
        return config_file(rehearsal, name, filename, {"revision": revision})

    module.download_from_hf = download_from_hf
