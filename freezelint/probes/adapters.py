"""Follows PEFT configs from where they are written to where they meet a model."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from freezelint.catalogue import consumers
from freezelint.names.dialects import BadPatternError, matcher, peft_layer_index
from freezelint.names.tree import Tree
from freezelint.probes.calls import Listed
from freezelint.probes.selections import strings_in
from freezelint.probes.witness import Witness
from freezelint.sites import CallSite
from freezelint.trace import Doubt


@dataclass
class _Config:
    value: Any
    adapter: str
    fields: dict[str, Listed] = field(default_factory=dict)
    met: set[int] = field(default_factory=set)


class Adapters:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._configs: list[_Config] = []

    def created(self, path: str, site: CallSite, value: Any, class_name: str, listed: list[Listed]) -> None:
        adapter = class_name.removesuffix("Config").replace("Lora", "LoRA") or "adapter"
        self._configs.append(_Config(value, adapter, {entry.argument.name: entry for entry in listed}))
        if not any(entry.patterns or entry.doubt for entry in listed):
            self._witness.dismiss(path, site)
        for entry in listed:
            if entry.patterns or entry.doubt:
                doubt = entry.doubt or Doubt("this config never met a model in the rehearsal")
                self._witness.stall(path, site, doubt, entry.patterns, entry.argument.name)

    def assigned(self, path: str, site: CallSite, owner: Any, value: Any) -> None:
        config = self._find(owner)
        if config is None and not hasattr(type(owner), "peft_type"):
            return self._witness.dismiss(path, site)
        listed = Listed(self._witness, path, site, consumers()[site.consumer].argument(site.assigned or ""), value)
        if config is None:
            return self.created(path, site, owner, type(owner).__name__, [listed])
        if replaced := config.fields.get(listed.argument.name):
            self._witness.dismiss(replaced.path, replaced.site)
            stalls = self._witness.trace.stalls
            stalls[:] = [
                stall for stall in stalls if (stall.site, stall.argument) != (replaced.site.key, site.assigned)
            ]
        config.fields[listed.argument.name] = listed
        return self._witness.stall(
            path, site, Doubt("this config never met a model in the rehearsal"), listed.patterns, listed.argument.name
        )

    def is_config(self, value: Any) -> bool:
        return any(config.value is value for config in self._configs)

    def missed(self, value: Any, doubt: Doubt) -> None:
        """The config met something that stands in for a model."""
        config = self._find(value)
        sites = {(listed.path, listed.site.key) for listed in config.fields.values()} if config else set()
        for stall in self._witness.trace.stalls:
            if (stall.path, stall.site) in sites:
                stall.doubt = doubt

    def written_at(self, path: str, site: CallSite) -> list[Any]:
        return [
            config.value
            for config in self._configs
            if any((listed.path, listed.site.key) == (path, site.key) for listed in config.fields.values())
        ]

    def meet(self, value: Any, model: Any) -> None:
        config = self._find(value)
        if config is None or id(model) in config.met:
            return
        config.met.add(id(model))
        witness = self._witness
        tree = witness.tree_of(model)
        doubt = witness.certainty.of_model(model)
        views = _Views(config, model, witness.trace.trees[tree], is_real=not witness.certainty.of_value(value))
        for name, listed in config.fields.items():
            offered = views.offered(listed)
            use = listed.use(witness, tree, doubt or (views.doubt if isinstance(offered, list) else None), offered)
            use.met_at = witness.program.here()
            use.options.update(adapter=config.adapter, layers_pattern=views.texts("layers_pattern"))
            if name == "target_modules":
                use.options["remapped"] = views.remapped
            elif name == "exclude_modules":
                use.options["targets"] = views.targets

    def _find(self, value: Any) -> _Config | None:
        """Libraries copy configs, so one with equal contents counts when the object itself is unknown."""
        same = [config for config in self._configs if config.value is value]
        if not same and not self._witness.certainty.of_value(value):
            same = [
                config
                for config in self._configs
                if type(config.value) is type(value) and _is_copy(value, config.value)
            ]
        return same[-1] if same else None


def _is_copy(value: Any, original: Any) -> bool:
    names = ("target_modules", "exclude_modules", "target_parameters", "rank_pattern", "layers_to_transform")
    return all(getattr(value, name, None) == getattr(original, name, None) for name in names)


class _Views:
    """The names that each field of a config is matched against."""

    def __init__(self, config: _Config, model: Any, tree: Tree, is_real: bool) -> None:
        self._config, self._model, self._tree = config, model, tree
        self.doubt: Doubt | None = None
        self.remapped = self._remapped() if is_real else {}
        self.targets = self._targets()

    def texts(self, name: str) -> list[str]:
        return [pattern.text for pattern in self._config.fields[name].patterns] if name in self._config.fields else []

    def offered(self, listed: Listed) -> str | list[str]:
        if listed.argument.names == "targets":
            return self.targets
        if listed.argument.names != "adapted":
            return listed.argument.names
        indexes, lists = self.texts("layers_to_transform"), self.texts("layers_pattern")
        excluded = set(self._selected("exclude_modules", "modules"))
        kept = [
            name
            for name in self.targets
            if not indexes or str(peft_layer_index(name, lists)) in indexes or name in self.texts("target_modules")
        ]
        fused = [name for names in self.remapped.values() for name in names]
        return (
            [name for name in kept if name not in excluded] + self._selected("target_parameters", "parameters") + fused
        )

    def _selected(self, name: str, view: str) -> list[str]:
        listed = self._config.fields.get(name)
        return _matching(listed.dialect, self.texts(name), self._tree.names(view)) if listed else []

    def _targets(self) -> list[str]:
        listed = self._config.fields.get("target_modules")
        if listed and not listed.options.get("special"):
            self.doubt = listed.doubt
            found = self._selected("target_modules", "modules")
            if not found and not self.remapped:
                self.doubt = self.doubt or Doubt("no target matches, so there is nothing to match this against")
            return found
        if not listed and (defaults := self._default_targets()):
            return _matching("dot-suffix", defaults, self._tree.names("modules"))
        return [row.name for row in self._tree.modules if row.kind == "linear" or (not listed and row.kind)]

    def _default_targets(self) -> list[str] | None:
        with suppress(ImportError, AttributeError):
            from peft.mapping import PEFT_TYPE_TO_TUNER_MAPPING

            tuner = PEFT_TYPE_TO_TUNER_MAPPING.get(self._config.value.peft_type)
            return strings_in(tuner.target_module_mapping.get(self._model.config.model_type))
        return None

    def _remapped(self) -> dict[str, list[str]]:
        """PEFT points targets such as Mixtral's `w1` at the fused parameters that replaced those modules."""
        listed = self._config.fields.get("target_modules")
        if listed is None or not any(row.dimensions == 3 and "expert" in row.name for row in self._tree.parameters):
            return {}
        try:
            from peft.utils import transformers_weight_conversion as conversion

            family = conversion._MODEL_TO_CONVERSION_PATTERN.get(self._model.config.model_type)
            renames = conversion._MOE_TARGET_MODULE_MAPPING.get(family, {})
        except (ImportError, AttributeError):
            return {}
        remapped: dict[str, list[str]] = {}
        for old, new in renames.items() if self._config.adapter == "LoRA" else ():
            for name in self._tree.names("parameters"):
                if name.endswith("." + new):
                    remapped.setdefault(name.removesuffix(new) + old, []).append(name)
        wanted = set(_matching(listed.dialect, self.texts("target_modules"), list(remapped)))
        return {old: names for old, names in remapped.items() if old in wanted}


def _matching(dialect: str, patterns: list[str], names: list[str]) -> list[str]:
    try:
        matchers = [matcher(dialect, pattern) for pattern in patterns]
    except BadPatternError:
        return []
    return [name for name in names if any(matches(name) for matches in matchers)]


def watch_injection(tuners: Any, meet: Any) -> None:
    """Every route from a config to a model ends in `BaseTuner.inject_adapter`."""
    original = tuners.BaseTuner.inject_adapter

    def inject_adapter(self: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any) -> Any:
        meet(self.peft_config[adapter_name], model)
        return original(self, model, adapter_name, *args, **kwargs)

    tuners.BaseTuner.inject_adapter = inject_adapter
