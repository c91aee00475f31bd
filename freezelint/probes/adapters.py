"""Follows PEFT configs from where they are written to where they meet a model."""

import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from freezelint.files.catalogue import Catalogue, libraries
from freezelint.names.peft_views import AdapterViews
from freezelint.probes.calls import PatternArgument
from freezelint.probes.recording import Recording
from freezelint.probes.selections import strings_in
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import CallSite
from freezelint.records.trace import Use
from freezelint.records.tree import Tree, leaf_of

_UNUSED = Doubt("this config never met a model", Cause.BORROWED)
_REFUSALS = {
    "_create_new_module": ("target_modules", "_create_and_replace", "current_key"),
    "check_module": ("modules_to_save", "_set_trainable", "key"),
}
"""For each function of PEFT that refuses a module: the config's field, and the caller and variable with its name."""


@dataclass
class _AdapterConfig:
    value: Any
    adapter: str
    fields: dict[str, PatternArgument] = field(default_factory=dict)
    met: set[int] = field(default_factory=set)
    uses: dict[str, Use] = field(default_factory=dict)
    """For each field, the latest."""
    is_from_library: bool = False


class Adapters:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._configs: list[_AdapterConfig] = []

    def created(self, path: str, site: CallSite, value: Any, class_name: str, listed: list[PatternArgument]) -> None:
        self._configs.append(
            _AdapterConfig(value, _kind_of(class_name), {entry.argument.name: entry for entry in listed})
        )
        if not any(entry.patterns or entry.doubt for entry in listed):
            self._recording.dismiss(path, site)
        for entry in listed:
            if entry.patterns or entry.doubt:
                doubt = entry.doubt or _UNUSED
                self._recording.note_waiting(path, site, doubt, entry.patterns, entry.argument.name)

    def assigned(self, path: str, site: CallSite, owner: Any, value: Any) -> None:
        config = self._find(owner)
        if config is None and not hasattr(type(owner), "peft_type"):
            return self._recording.dismiss(path, site)
        listed = PatternArgument(self._recording, path, site, site.consumer.argument(site.assigned or ""), value)
        if config is None:
            return self.created(path, site, owner, type(owner).__name__, [listed])
        if replaced := config.fields.get(listed.argument.name):
            self._recording.dismiss(replaced.path, replaced.site)
            waiting = self._recording.trace.waiting
            waiting[:] = [
                unpaired
                for unpaired in waiting
                if (unpaired.site, unpaired.argument) != (replaced.site.key, site.assigned)
            ]
        config.fields[listed.argument.name] = listed
        return self._recording.note_waiting(path, site, _UNUSED, listed.patterns, listed.argument.name)

    def is_config(self, value: Any) -> bool:
        return any(config.value is value for config in self._configs)

    def missed(self, value: Any, doubt: Doubt) -> None:
        """The config met something that stands in for a model."""
        config = self._find(value)
        sites = {(listed.path, listed.site.key) for listed in config.fields.values()} if config else set()
        for unpaired in self._recording.trace.waiting:
            if (unpaired.path, unpaired.site) in sites:
                unpaired.doubt = doubt

    def written_at(self, path: str, site: CallSite) -> list[Any]:
        return [
            config.value
            for config in self._configs
            if any((listed.path, listed.site.key) == (path, site.key) for listed in config.fields.values())
        ]

    def meet(self, value: Any, model: Any) -> None:
        config = self._find(value) or self._made_by_a_library(value)
        if config is None or id(model) in config.met:
            return
        config.met.add(id(model))
        recording = self._recording
        tree = recording.tree_of(model)
        doubt = recording.certainty.of_model(model)
        is_real = not recording.certainty.of_value(value)
        names = recording.trace.trees[tree]
        # A library that takes the model itself finds the fused experts of any architecture.
        knows_experts = any(listed.site.consumer.model for listed in config.fields.values())
        names.fused = (
            libraries()["peft"]["fused"] if knows_experts and _has_experts(names) else fused_names(model, names)
        )
        fields = {
            name: ("" if listed.is_special else listed.dialect, [each.text for each in listed.patterns])
            for name, listed in config.fields.items()
        }
        defaults = None if "target_modules" in fields or not is_real else _default_targets(value, model)
        views = AdapterViews(
            names, fields, _task_of(value) if is_real else "", defaults, remaps=config.adapter == "LoRA"
        )
        targets = config.fields.get("target_modules")
        for listed in config.fields.values():
            use = listed.use(recording, tree, doubt)
            use.met_at, config.uses[listed.argument.name] = recording.program.here(), use
            use.found_call = listed.site if config.is_from_library else None
            use.is_for_inference = is_real and getattr(value, "inference_mode", False) is True
            views.complete(use, config.adapter, targets.doubt if targets else None)
        if is_real and hasattr(type(value), "peft_type") and "modules_to_save" in config.uses:
            config.uses["modules_to_save"].ties = _ties(value, model)

    def _made_by_a_library(self, value: Any) -> _AdapterConfig | None:
        """A parser such as tyro makes it of a command line or a file. The line that uses it is then its site."""
        program = self._recording.program
        place, functions = program.here(), {frame.f_code.co_name for frame in program.library_frames()}
        if place is None or not hasattr(type(value), "peft_type") or functions & {"from_pretrained", "load_adapter"}:
            return None
        site = CallSite(place.span, [], [], Catalogue().consumers["peft.config"], place.span, {})
        config = _AdapterConfig(value, _kind_of(type(value).__name__), is_from_library=True)
        for argument in site.consumer.arguments:
            given = getattr(value, argument.name, None)
            given = sorted(given, key=str) if isinstance(given, set) else given
            listed = PatternArgument(self._recording, place.path, site, argument, given) if given else None
            # The site's own line says nothing of where a pattern is from, so a literal in the code may be a namesake.
            if listed and any(
                each.given or (each.origin and each.origin.path not in program.files) for each in listed.patterns
            ):
                config.fields[argument.name] = listed
        if not config.fields:
            return None
        self._configs.append(config)
        return config

    def refused(self, value: Any, error: Exception) -> None:
        """PEFT has raised. If that was for the kind of a module, its frames say which module."""
        config = self._find(value)
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        refusal = _REFUSALS.get(frames[-1].f_code.co_name)
        if config is None or self._recording.program.handles(error):
            return
        if type(error).__name__ == "NoMatchingPeftModuleError" and "target_modules" in config.uses:
            config.uses["target_modules"].adapts_nothing = True
        if refusal is None:
            return
        argument, function, variable = refusal
        names = [frame.f_locals.get(variable) for frame in frames if frame.f_code.co_name == function]
        if names and isinstance(names[0], str) and argument in config.uses:
            config.uses[argument].refused = names[0]

    def _find(self, value: Any) -> _AdapterConfig | None:
        """Libraries copy configs, so one with equal contents counts when the object itself is unknown."""
        same = [config for config in self._configs if config.value is value]
        if not same and not self._recording.certainty.of_value(value):
            same = [
                config
                for config in self._configs
                if type(config.value) is type(value) and _is_copy(value, config.value)
            ]
        return same[-1] if same else None


def _kind_of(class_name: str) -> str:
    return class_name.removesuffix("Config").replace("Lora", "LoRA") or "adapter"


def _is_copy(value: Any, original: Any) -> bool:
    names = ("target_modules", "exclude_modules", "target_parameters", "rank_pattern", "layers_to_transform")
    return all(getattr(value, name, None) == getattr(original, name, None) for name in names)


def _ties(config: Any, model: Any) -> str:
    """PEFT ties a copy again only in a model that declares its ties, and only under the usual names."""
    if not hasattr(config, "ensure_weight_tying") or not getattr(model, "_tied_weights_keys", None):
        return "absent"
    names = {leaf_of(str(entry)) for entry in strings_in(config.modules_to_save) or ()}
    is_kept = config.ensure_weight_tying and not names.isdisjoint(libraries()["peft"]["tied"]["names"])
    return "kept" if is_kept else "offered"


def _task_of(config: Any) -> str:
    task = getattr(config, "task_type", "")
    return str(getattr(task, "value", task))


def _default_targets(config: Any, model: Any) -> list[str] | None:
    with suppress(ImportError, AttributeError):
        from peft.mapping import PEFT_TYPE_TO_TUNER_MAPPING

        tuner = PEFT_TYPE_TO_TUNER_MAPPING.get(config.peft_type)
        return strings_in(tuner.target_module_mapping.get(model.config.model_type))
    return None


def _has_experts(tree: Tree) -> bool:
    return any(row.dimensions == 3 and "expert" in row.name for row in tree.parameters)


def fused_names(model: Any, tree: Tree) -> dict[str, str]:
    """For experts whose modules were fused into one parameter, the old names that PEFT still accepts."""
    if not _has_experts(tree):
        return {}
    try:
        from peft.utils import transformers_weight_conversion as conversion

        family = conversion._MODEL_TO_CONVERSION_PATTERN.get(model.config.model_type)
        return dict(conversion._MOE_TARGET_MODULE_MAPPING.get(family, {}))
    except ImportError:
        return {} if "peft" in sys.modules else libraries()["peft"]["fused"]
    except AttributeError:
        return {}


def watch_injection(tuners: Any, meet: Any, refused: Any, injected: Any) -> None:
    """Every route from a config to a model ends in `BaseTuner.inject_adapter`."""
    original = tuners.BaseTuner.inject_adapter

    def inject_adapter(self: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any) -> Any:
        meet(self.peft_config[adapter_name], model)
        # PEFT may shorten the list as it goes.
        targets = strings_in(getattr(self.peft_config[adapter_name], "target_modules", None)) or []
        earlier = len(getattr(self, "targeted_module_names", ()))
        try:
            result = original(self, model, adapter_name, *args, **kwargs)
        except (TypeError, ValueError) as error:
            refused(self.peft_config[adapter_name], error)
            raise
        injected(model, targets, list(getattr(self, "targeted_module_names", ()))[earlier:])
        return result

    tuners.BaseTuner.inject_adapter = inject_adapter
