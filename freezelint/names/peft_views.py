"""The names that each field of a PEFT config is matched against, which depend on its other fields."""

from functools import cached_property

from freezelint.files.catalogue import libraries
from freezelint.names.dialects import BadPatternError, matcher, peft_layer_index
from freezelint.records.certainty import Doubt
from freezelint.records.trace import Use
from freezelint.records.tree import Tree

Fields = dict[str, tuple[str, list[str]]]
"""Each field's dialect and patterns. The dialect of a word such as `all-linear` is empty."""
_FIELDS = """target_modules exclude_modules modules_to_save feedforward_modules target_parameters layers_to_transform
    layers_pattern rank_pattern alpha_pattern""".split()
_ADAPTER_PARTS = """base_layer lora_A.default lora_B.default lora_embedding_A.default lora_embedding_B.default
    lora_magnitude_vector.default modules_to_save.default""".split()


class AdapterViews:
    def __init__(
        self, tree: Tree, fields: Fields, task: str, defaults: list[str] | None = None, remaps: bool = True
    ) -> None:
        """`defaults` are the targets that PEFT chooses for this model when none are given."""
        self._tree, self._fields, self._task, self._defaults, self._remaps = tree, fields, task, defaults, remaps

    def has(self, name: str) -> bool:
        return name in _FIELDS

    def complete(self, use: Use, adapter: str, doubt: Doubt | None = None) -> None:
        """`doubt` is why the targets are not certain."""
        if use.offered in ("targets", "adapted"):
            use.offered = self._targets if use.offered == "targets" else self._adapted()
            if self._fields.get("target_modules", ("",))[0] and not self._targets and not self._remapped:
                doubt = doubt or Doubt("no target matches, so there is nothing to match this against")
            use.doubt = use.doubt or doubt
        use.adapter, use.options["layers_pattern"] = adapter, self._texts("layers_pattern")
        if use.argument == "target_modules":
            use.remapped = self._remapped
        elif use.argument == "exclude_modules":
            use.targets = self._targets
        elif use.argument == "modules_to_save":
            use.saved_heads = libraries()["peft"]["heads"].get(self._task, [])

    def _texts(self, name: str) -> list[str]:
        return self._fields.get(name, ("", []))[1]

    def _selected(self, name: str, names: list[str]) -> list[str]:
        dialect, texts = self._fields.get(name, ("", []))
        return _matching(dialect, texts, names) if dialect else []

    def _adapted(self) -> list[str]:
        indexes, lists = self._texts("layers_to_transform"), self._texts("layers_pattern")
        excluded = set(self._selected("exclude_modules", self._tree.names("modules")))
        kept = [
            name
            for name in self._targets
            if not indexes or str(peft_layer_index(name, lists)) in indexes or name in self._texts("target_modules")
        ]
        parameters = self._selected("target_parameters", self._tree.names("parameters"))
        fused = [name for names in self._remapped.values() for name in names]
        return [name for name in kept if name not in excluded] + parameters + fused

    @cached_property
    def _targets(self) -> list[str]:
        is_given = "target_modules" in self._fields
        if is_given and self._fields["target_modules"][0]:
            return self._selected("target_modules", self._tree.names("modules"))
        if not is_given and self._defaults:
            return _matching("dot-suffix", self._defaults, self._tree.names("modules"))
        return [row.name for row in self._tree.modules if row.kind == "linear" or (not is_given and row.kind)]

    @cached_property
    def _remapped(self) -> dict[str, list[str]]:
        """PEFT points targets such as Mixtral's `w1` at the fused parameters that replaced those modules."""
        remapped: dict[str, list[str]] = {}
        for old, new in self._tree.fused.items() if self._remaps else ():
            for name in self._tree.names("parameters"):
                if name.endswith("." + new):
                    remapped.setdefault(name.removesuffix(new) + old, []).append(name)
        wanted = set(self._selected("target_modules", list(remapped)))
        return {old: names for old, names in remapped.items() if old in wanted}


def _matching(dialect: str, patterns: list[str], names: list[str]) -> list[str]:
    try:
        matchers = [matcher(dialect, pattern) for pattern in patterns]
    except BadPatternError:
        return []
    return [name for name in names if any(matches(name) for matches in matchers)]


def names_with_adapters(tree: Tree, view: str) -> list[str]:
    """Every name that a view may hold once the model is wrapped, wherever the adapters go."""
    names = tree.names(view)
    layers = [row.name for row in tree.modules if row.kind]
    added = [f"{layer}.{part}" for layer in layers for part in _ADAPTER_PARTS]
    if view.startswith("parameters"):
        added = [f"{name}.{tensor}" for name in added for tensor in ("weight", "bias")]
    # The wrapper hands `.model` on to the model inside it.
    return [prefix + name for prefix in ("base_model.model.", "model.", "") for name in (*names, *added)]
