"""Puts the fields of a PEFT config together again, to tell which modules of a model get adapters."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from freezelint.records.certainty import Basis
from freezelint.records.tree import TensorRow, Tree, lineage, suffixes_of
from freezelint.verdicts.evidence import Run
from freezelint.verdicts.match import Match


@dataclass
class AdapterConfig:
    """One config for training, on one model whose names are certain."""

    run: Run
    tree: Tree
    matches: list[Match]

    def field(self, name: str) -> list[Match]:
        return [match for match in self.matches if match.use.argument == name and not match.is_inner]

    def hits(self, name: str) -> set[str]:
        return {hit for match in self.field(name) for hit in match.hits}

    @cached_property
    def targets(self) -> list[Match]:
        """Empty unless all are written, and PEFT gets them as they are: some frameworks add or drop targets."""
        targets = self.field("target_modules")
        return targets if all(map(_goes_to_peft, targets)) else []

    @cached_property
    def adapted(self) -> list[str]:
        """In the model's order."""
        chosen = self.hits("target_modules") - self.hits("exclude_modules")
        if self.field("layers_to_transform"):
            chosen &= self.hits("layers_to_transform")
        saved = self.hits("modules_to_save")
        return [row.name for row in self.tree.modules if row.name in chosen and saved.isdisjoint(lineage(row.name))]

    def first_to_select(self, names: list[str]) -> Match:
        return next(match for match in self.targets if not set(match.hits).isdisjoint(names))

    def is_trainable(self, rows: list[TensorRow]) -> bool:
        """Whether one of the model's own parameters is, whenever training begins."""
        identities = {row.identity for row in rows}
        models = (model for start in self.run.trace.state.starts for model in start.models)
        return any(row.identity in identities for model in models for row in model.trainable)


def adapter_configs(matches: list[Match]) -> list[AdapterConfig]:
    groups: dict[tuple[object, ...], list[Match]] = defaultdict(list)
    for match in matches:
        if match.use.adapter and not match.use.is_for_inference:
            groups[match.run, match.use.tree, match.use.met_at].append(match)
    return [
        AdapterConfig(group[0].run, group[0].pairing.tree, group)
        for group in groups.values()
        if all(map(_is_certain, group))
    ]


def with_trainable_adapters(run: Run, modules: list[str]) -> list[str]:
    """Without those whose adapters the script freezes, or loads only for inference."""
    holders: dict[bool, set[str]] = {True: set(), False: set()}
    for model in (model for start in run.trace.state.starts for model in start.models):
        for row in model.rows:
            holders[model.of(row).trainable].update(lineage(row.name))
    # Wrappers have put their prefixes before the names.
    trained, frozen = ({ending for name in holders[flag] for ending in suffixes_of(name)} for flag in (True, False))
    return [name for name in modules if name in trained or name not in frozen]


def _is_certain(match: Match) -> bool:
    use = match.use
    has_no_effect = use.idle or use.refused or use.adapts_nothing
    return not (use.doubt or has_no_effect or match.run.trace.stand_in or match.is_unreached) and (
        match.run.basis is not Basis.BORROWED
    )


def _goes_to_peft(match: Match) -> bool:
    argument, use = match.pairing.argument, match.use
    takes_model = bool(getattr(getattr(match.pairing.site, "consumer", None), "model", None))
    if argument is None or argument.drops_frozen_parts or argument.keywords or takes_model:
        return False
    is_changed = use.dropped or use.idle_patterns or use.own_key
    is_written = all(pattern.origin or pattern.given for pattern in use.patterns)
    return is_written and not is_changed and use.dialect in ("dot-suffix", "regex-fullmatch")
