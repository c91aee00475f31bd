"""For FZ104: adapters that land in a part of the model which the script keeps out, or does not think of."""

import re
from collections.abc import Iterator

from freezelint.names.folding import fold
from freezelint.names.parts import modules_of_part
from freezelint.names.words import words_in
from freezelint.records.findings import Diagnostic, counted, listed, quoted
from freezelint.records.tree import Tree, leaf_of, lineage
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.adapters import AdapterConfig, adapter_configs, with_trainable_adapters
from freezelint.verdicts.evidence import Run


def stray_adapters(rule: Rule, context: Context) -> Iterator[Diagnostic]:
    for run in context.evidence.runs:
        yield from _past_the_filter(rule, run)
    for config in adapter_configs(context.patterns):
        if config.targets and not config.targets[0].use.is_special and not config.run.trace.skipped:
            yield from _in_a_tower(rule, config)


def _past_the_filter(rule: Rule, run: Run) -> Iterator[Diagnostic]:
    for skipped in [] if run.is_improvised else run.trace.skipped:
        if skipped.doubt or not (modules := with_trainable_adapters(run, skipped.modules)):
            continue
        part = skipped.listed_part
        message = f"{counted(len(modules), 'module')} that this loop leaves out will get adapters{run.condition}"
        notes = [
            f"PEFT matches each target against the end of every name, and so also takes {listed(fold(modules), 2)}",
            f"collect whole names, with {quoted(part + '.')} before them" if part else "collect whole names",
        ]
        yield rule.report(skipped.collected_at, message, notes, related=list(filter(None, [skipped.adapted_at])))


def _in_a_tower(rule: Rule, config: AdapterConfig) -> Iterator[Diagnostic]:
    towers = _towers_beside_language_model(config.tree)
    elsewhere = [name for name in config.adapted if set(towers).isdisjoint(lineage(name))]
    leaves = set(map(leaf_of, elsewhere))
    # An entry of `exclude_modules` that names the tower has a finding of its own.
    named = {word for match in config.matches for word in words_in(match.text)}
    for tower in towers if elsewhere else ():
        inside = [name for name in config.adapted if tower in lineage(name)]
        is_meant = leaf_of(tower) in named or not leaves.issuperset(map(leaf_of, inside))
        if is_meant or not (inside := with_trainable_adapters(config.run, inside)):
            continue
        match = config.first_to_select(inside)
        message = f"{counted(len(inside), 'module')} of {tower} will get adapters too{config.run.condition}"
        regex = "|".join(re.escape(each) + r"\..*" for each in towers)
        notes = [
            f"the targets also select {listed(fold(inside), 2)}",
            f"to adapt the language model alone, give the regex r{quoted(regex)} as exclude_modules",
        ]
        reason = _why_unmeant(config, tower, elsewhere, leaves - set(map(leaf_of, inside)))
        yield rule.report(
            match.location,
            message,
            [notes[0], *filter(None, [reason]), notes[1]],
            severity="warning" if reason else "note",
            related=[match.used_at],
            subject=match.text,
        )


def _why_unmeant(config: AdapterConfig, tower: str, elsewhere: list[str], absent: set[str]) -> str:
    """Targets that fit both parts alike may well be meant for both, as may a list for many models."""
    own = {row.identity for row in config.tree.parameters_under([tower])}
    rest = {row.identity for row in config.tree.parameters_under(elsewhere)}
    freezes = [change for change in config.run.trace.state.changes if change.is_asked_for and not change.value]
    # A script that freezes the language model as well only prepares both for their adapters.
    for change in freezes if all(rest.isdisjoint(change.tensors) for change in freezes) else ():
        if own <= set(change.tensors):
            return f"{change.place} freezes {tower}, and these adapters train in it all the same"
    if absent and all(match.hits for match in config.targets):
        return f"the list is written for the language model: {tower} has no {quoted(min(absent))}"
    return ""


def _towers_beside_language_model(tree: Tree) -> list[str]:
    """The two halves of a model such as CLIP are equals, and have no head for language."""
    language_models = [name for name in modules_of_part(tree, "language-model") if leaf_of(name) != "text_model"]
    if not language_models and not any(leaf_of(row.name) == "lm_head" for row in tree.modules):
        return []
    found = [name for part in ("vision-tower", "audio-tower") for name in modules_of_part(tree, part)]
    return [name for name in found if set(found).isdisjoint(lineage(name)[1:])]
