"""For FZ106: a PEFT config whose names all match, and that leaves out most of the model or unties a weight."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from freezelint.files.catalogue import libraries
from freezelint.names.folding import amount, fold
from freezelint.names.roles import roles_of
from freezelint.records.findings import Diagnostic, listed, quoted
from freezelint.records.tree import TensorRow, Tree, leaf_of, lineage, parent_of
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.adapters import AdapterConfig, adapter_configs
from freezelint.verdicts.match import Match

_IN_A_LAYER = re.compile(r"(.*?)\.(\d+)\.(.+)")
_MIXER_CLASS = re.compile(r"Attention|Attn|Mamba|DeltaNet|Mixer|Recurrent|ShortConv|SSM")
"""What takes the place of attention in the other layers of a hybrid model."""


def adapter_gaps(rule: Rule, context: Context) -> Iterator[Diagnostic]:
    for config in adapter_configs(context.patterns):
        yield from _untied_copies(rule, config)
        if config.targets and config.adapted:
            yield from _experts_left_out(rule, config)
            yield from _layers_left_out(rule, config)


def _report(rule: Rule, match: Match, message: str, notes: list[str], is_likely_meant: bool) -> Diagnostic:
    severity = "note" if is_likely_meant else "warning"
    message += match.run.condition
    return rule.report(match.location, message, notes, severity=severity, related=[match.used_at], subject=match.text)


def _has_role(name: str, *roles: str) -> bool:
    return any(role.startswith(roles) for role in roles_of(leaf_of(name)))


def _fused_experts(tree: Tree) -> list[TensorRow]:
    stacks = (row for row in tree.parameters if row.dimensions == 3 and "conv" not in row.name)
    return [row for row in stacks if "expert" in (row.name + tree.module[parent_of(row.name)].cls).lower()]


def _experts_left_out(rule: Rule, config: AdapterConfig) -> Iterator[Diagnostic]:
    experts, first = _fused_experts(config.tree), config.targets[0]
    if not experts or first.use.adapter != "LoRA" or config.field("target_parameters"):
        return
    chosen = config.hits("target_modules") | config.hits("modules_to_save") | config.hits("exclude_modules")
    if any(not chosen.isdisjoint(lineage(row.name)) for row in experts) or config.is_trainable(experts):
        return
    # Where PEFT knows the experts' old names, "all-linear" takes them along.
    if first.use.is_special and config.tree.fused:
        return
    if match := first if first.use.is_special else _target_for_experts(config, experts):
        size = amount(sum(row.size for row in experts))
        names = list(dict.fromkeys(".".join(row.name.split(".")[-2:]) for row in experts))
        notes = [
            f"they are parameters and not modules: {listed(fold(row.name for row in experts), 2)}",
            f"to adapt them, add target_parameters=[{', '.join(map(quoted, names))}], which needs lora_dropout=0",
        ]
        message = f"{match.pairing.noun} {quoted(match.text)} reaches none of the routed experts ({size})"
        yield _report(rule, match, message, notes, first.use.is_special)


def _target_for_experts(config: AdapterConfig, experts: list[TensorRow]) -> Match | None:
    """One that selects feed-forward layers, and would select those of each expert if they were modules."""
    leaves = {leaf_of(name) for name in config.adapted if _has_role(name, "feed-forward")}
    as_modules = {f"{parent_of(row.name)}.0.{leaf}" for row in experts for leaf in leaves}
    for exclusion in config.field("exclude_modules"):
        as_modules -= set(exclusion.pairing.try_hits(exclusion.alternative.pattern, list(as_modules)))
    live = (match for match in config.targets if match.hits and as_modules)
    return next((match for match in live if match.pairing.try_hits(match.alternative.pattern, list(as_modules))), None)


def _layers_left_out(rule: Rule, config: AdapterConfig) -> Iterator[Diagnostic]:
    """In a hybrid model most layers have something else in place of attention, under other names."""
    tree = config.tree
    attention = [name for name in config.adapted if _has_role(name, "query", "key", "value")]
    lists = Counter(found[1] for name in attention if (found := _IN_A_LAYER.fullmatch(name)))
    if not lists or config.targets[0].use.is_special or config.field("layers_to_transform"):
        return
    for stack in lists:
        layers = _linear_layers_by_index(tree, stack)
        leaves = set(map(leaf_of, attention))
        others = {index: names for index, names in layers.items() if leaves.isdisjoint(map(leaf_of, names))}
        in_mixers = [name for names in others.values() for name in names if _is_in_mixer(tree, name)]
        reached = {*config.adapted, *config.hits("modules_to_save")}
        if 2 * len(others) <= len(layers) or not in_mixers:
            continue
        if any(not reached.isdisjoint(lineage(name)) for name in in_mixers):
            continue
        is_bare = all(reached.isdisjoint(names) for names in others.values())
        mixer = tree.module[parent_of(in_mixers[0])].cls
        # PEFT refuses the output projection of a Mamba layer.
        fit = (name for name in in_mixers if "Mamba" not in mixer or leaf_of(name) != "out_proj")
        names = list(dict.fromkeys(".".join(name.split(".")[-2:]) for name in fit))
        count = f"{len(layers) - len(others)} of the {len(layers)} layers in {stack}"
        message = f"the targets reach {'only' if is_bare else 'attention in only'} {count}"
        notes = [
            f"the other layers have {mixer} in its place, which gets no adapter",
            f"to adapt those too, add {listed([quoted(name) for name in names], 8)}",
        ]
        diagnostic = _report(rule, config.first_to_select(attention), message, notes, not is_bare)
        diagnostic.suggestions = names
        yield diagnostic


def _linear_layers_by_index(tree: Tree, stack: str) -> dict[str, list[str]]:
    layers = defaultdict(list)
    for name in tree.names("linear+"):
        if (found := _IN_A_LAYER.fullmatch(name)) and found[1] == stack:
            layers[found[2]].append(name)
    return layers


def _is_in_mixer(tree: Tree, name: str) -> bool:
    return bool(_MIXER_CLASS.search(tree.module[parent_of(name)].cls))


def _untied_copies(rule: Rule, config: AdapterConfig) -> Iterator[Diagnostic]:
    entries = config.field("modules_to_save")
    if not entries or entries[0].use.ties in ("", "kept") or entries[0].pairing.reads_characters:
        return
    owners = defaultdict(list)
    for row in config.tree.parameters:
        owners[row.identity].append(parent_of(row.name))
    saved, can_tie = config.hits("modules_to_save"), entries[0].use.ties == "offered"
    for names in (names for names in owners.values() if len(names) > 1):
        # PEFT copies a module whole, so a tie within it lasts.
        copies = [next((above for above in reversed(lineage(name)) if above in saved), None) for name in names]
        if len(set(copies)) == 1:
            continue
        match = next(match for match in entries if not set(copies).isdisjoint(match.hits))
        copied = next(name for name, copy in zip(names, copies, strict=True) if copy in match.hits)
        left = [name for name, copy in zip(names, copies, strict=True) if copy is None and name not in config.adapted]
        is_of_embeddings = any(config.tree.module[name].kind == "embedding" for name in names)
        advice = _how_to_tie(entries) if can_tie and is_of_embeddings else ""
        if left or advice:
            others = listed(left or [name for name in names if name != copied], 3)
            message = f"{match.pairing.noun} {quoted(match.text)} unties {copied} from {others}"
            outcome = f"{others} keeps the old, frozen weight" if left else "the two train apart"
            advice = advice or f"add {listed([quoted(name) for name in left], 3)}, to train a copy there too"
            yield _report(rule, match, message, [f"PEFT trains a copy, so {outcome}", advice], not left)


def _how_to_tie(entries: list[Match]) -> str:
    known = libraries()["peft"]["tied"]["names"]
    if any(leaf_of(match.text) in known for match in entries):
        return "to keep them one weight, set ensure_weight_tying=True"
    usable = [name for name in known if entries[0].pairing.try_hits(name)]
    return f"to keep them one weight, add {quoted(usable[-1])} and set ensure_weight_tying=True" if usable else ""
