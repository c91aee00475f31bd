"""FZ106: a pattern or path that matches, and still changes nothing or misses its aim."""

import re
from collections.abc import Iterator

from freezelint.names.folding import amount, fold
from freezelint.records.certainty import Basis
from freezelint.records.findings import Diagnostic, counted, listed, quoted
from freezelint.records.tree import leaf_of, lineage, parent_of
from freezelint.rules.adapter_gaps import adapter_gaps
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.match import Match, PathMatch

_QUANTIZED_LAYERS = ("Linear4bit", "Linear8bitLt")


def check(context: Context) -> Iterator[Diagnostic]:
    candidates = [
        match
        for match in context.patterns
        if match.hits and not match.doubt and not match.is_inner and not match.pairing.reads_characters
    ]
    has_effect = {
        (match.location, match.text)
        for match in candidates
        if match.pairing.unit == "module" and _holds_anything(match)
    }
    for match in candidates:
        pairing = match.pairing
        argument = pairing.use.argument
        freezes = pairing.purpose == "freeze" or (pairing.argument is not None and pairing.argument.freezes)
        if pairing.use.refused in match.hits and pairing.use.refused:
            yield _refused(match)
        elif match.depends_on_ddp and pairing.purpose not in ("log", "discard"):
            yield _needs_one_process(match)
        elif argument == "llm_int8_skip_modules":
            yield from _children_are_quantized(match)
        elif argument == "exclude_modules":
            yield from _children_stay_targeted(match)
        elif pairing.unit == "module" and (freezes or argument == "modules_to_save"):
            is_empty = (match.location, match.text) not in has_effect
            if is_empty and not getattr(pairing.site, "negated", False) and not _is_in_a_stem(match):
                problem = f"matches only {listed(fold(match.hits), 3)}, with no parameters"
                yield _diagnose(match, problem, "nothing is changed by it")
            elif freezes:
                yield from _own_parameters_left(match)
    yield from _targets_all_excluded(context.patterns)
    yield from _dropped(candidates)
    yield from _empty_paths(context.paths)
    yield from adapter_gaps(RULE, context)


def _dropped(matches: list[Match]) -> Iterator[Diagnostic]:
    """The config's other keys switch the list off, or exclude all that a pattern selects, in every job."""
    reasons = {match: _why_dropped(match) for match in matches}
    effective = {(match.location, match.text) for match, reason in reasons.items() if not reason}
    for match, reason in reasons.items():
        if (match.location, match.text) in effective or match.use.is_special or not match.run.is_requested:
            continue
        if "" not in match.use.dropped:
            yield _diagnose(match, f"matches only {listed(fold(match.hits), 3)}, which get no adapter", reason)
        elif match is match.live_siblings[0]:
            problem = "and the rest of its list have no effect" if match.live_siblings[1:] else "has no effect"
            yield _diagnose(match, problem, reason)


def _why_dropped(match: Match) -> str:
    dropped = match.use.dropped
    if not dropped:
        return ""
    reasons = [next((dropped[text] for text in dropped if text in name), "") for name in match.hits]
    return reasons[0] if all(reasons) else ""


def _holds_anything(match: Match) -> bool:
    tree, hits = match.pairing.tree, set(match.hits)
    # Names that the script puts together, as a walk through the children does, are not those of this model.
    if not hits <= tree.module.keys():
        return True
    if not match.use.recursive:
        return any(parent_of(row.name) in hits for row in tree.tensors)
    # Freezing also switches dropout off, where the consumer locks eval mode.
    drops = match.pairing.argument is not None and any(
        "Drop" in tree.module[name].cls for name in hits if name in tree.module
    )
    return drops or any(not hits.isdisjoint(lineage(row.name)) for row in tree.tensors)


def _is_in_a_stem(match: Match) -> bool:
    """`name in ("conv1", "bn1", "relu")` lists the children up to some point, empty or not."""
    return match.pairing.view == "children" and any(map(_holds_anything, match.pairing.siblings))


def _diagnose(match: Match, problem: str, *notes: str) -> Diagnostic:
    pairing = match.pairing
    message = f"{pairing.noun} {quoted(match.text)} {problem}{pairing.run.condition}"
    return RULE.report(match.location, message, list(notes), related=[pairing.location], subject=match.text)


def _refused(match: Match) -> Diagnostic:
    tree, name = match.pairing.tree, match.use.refused
    inside = [row.name for row in tree.modules if row.kind in ("linear", "conv") and name in lineage(row.name)]
    layers = list(dict.fromkeys(map(leaf_of, inside))) if match.use.argument == "target_modules" else []
    notes = [f"name the layers inside it: {listed([quoted(layer) for layer in layers], 6)}"] if layers else []
    diagnostic = _stops_the_job(match, f"selects {name}, a {tree.module[name].cls}, which PEFT cannot take", *notes)
    diagnostic.suggestions = layers
    return diagnostic


def _stops_the_job(match: Match, problem: str, *notes: str) -> Diagnostic:
    diagnostic = _diagnose(match, problem, "PEFT raises an error, so the job stops before its first step", *notes)
    diagnostic.severity = "error" if match.basis is Basis.REQUESTED else "warning"
    return diagnostic


def _targets_all_excluded(matches: list[Match]) -> Iterator[Diagnostic]:
    """Once for a config, and only if none of its patterns misses, which would explain it."""
    refused = [match for match in matches if match.use.adapts_nothing and not match.doubt]
    done = {(match.run, match.site) for match in matches if not match.hits} if refused else set()
    for match in refused:
        if (match.run, match.site) not in done:
            done.add((match.run, match.site))
            why = "exclude_modules, layers_to_transform or a parent in modules_to_save takes out every target"
            yield _stops_the_job(match, "matches, yet no module gets an adapter", why)


def _needs_one_process(match: Match) -> Diagnostic:
    return _diagnose(
        match,
        "matches only in a job of one process",
        'with several, DDP puts "module." into every name, and no launch line says how many this job has',
        "to serve any number of processes, select before the model is wrapped",
    )


def _children_are_quantized(match: Match) -> Iterator[Diagnostic]:
    """The model was met after it was loaded, so its classes show what this version of transformers did."""
    tree, hits = match.pairing.tree, set(match.hits)
    inside = [row for row in tree.modules if row.kind == "linear" and not hits.isdisjoint(lineage(row.name))]
    if quantized := [row.name for row in inside if row.cls in _QUANTIZED_LAYERS]:
        verb = "is" if len(quantized) == 1 else "are"
        parents = [name for name in match.hits if any(name in lineage(layer) for layer in quantized)]
        diagnostic = _diagnose(
            match,
            f"names a parent, and {counted(len(quantized), 'layer')} inside it {verb} still quantized",
            "transformers skips the layers inside a module only for a name that starts at the top of the model",
            f"write {listed([quoted(name) for name in parents], 3)}",
        )
        diagnostic.suggestions = parents[:3]
        yield diagnostic


def _own_parameters_left(match: Match) -> Iterator[Diagnostic]:
    pairing = match.pairing
    stem = re.sub(r"(\\\.\.[*+]|\.\*|\.)$", "", match.text)
    if stem == match.text or not (parents := {parent_of(name) for name in match.hits} - set(match.hits)):
        return
    aimed_at = {name for name in parents if name == stem or (name and pairing.try_hits(stem, [name]))}
    selected = [name for sibling in pairing.siblings for name in sibling.hits]
    covered = {row.identity for row in pairing.tree.parameters_under(selected)}
    left = [row for row in pairing.tree.parameters if parent_of(row.name) in aimed_at and row.identity not in covered]
    if left:
        names, size = listed(fold(row.name for row in left)), amount(sum(row.size for row in left))
        diagnostic = _diagnose(
            match,
            f"leaves out {names} ({size})",
            "they belong to the module itself, not to one of its children",
            f"write {quoted(stem)}",
        )
        diagnostic.suggestions = [stem]
        yield diagnostic


def _children_stay_targeted(match: Match) -> Iterator[Diagnostic]:
    excluded = {name for sibling in match.pairing.siblings for name in sibling.hits}
    targets = match.use.targets
    if still := [name for name in targets if name not in excluded and not set(match.hits).isdisjoint(lineage(name))]:
        is_regex = match.pairing.use.dialect.startswith("regex")
        parent = f"({match.text})" if is_regex else r"(.*\.)?" + re.escape(match.text)
        regex = parent + r"\..*"
        verb = "gets" if len(still) == 1 else "get"
        problem = f"names a parent, and {counted(len(still), 'target')} inside it still {verb} adapters"
        diagnostic = _diagnose(
            match,
            problem,
            f"PEFT excludes only the named module itself, not {listed(fold(still), 2)}",
            f"give a regex as a bare string: r{quoted(regex)}",
        )
        diagnostic.suggestions = [regex]
        yield diagnostic


def _empty_paths(paths: list[PathMatch]) -> Iterator[Diagnostic]:
    found = [path for path in paths if path.count]
    # `for part in (conv1, bn1, relu)` lists a whole stem, so an empty part beside full ones is let be.
    full = {(path.use.path, path.path_site.group or path.path_site.span) for path in found if path.use.tensors}
    for path in found:
        is_beside_full = (path.use.path, path.path_site.group or path.path_site.span) in full
        if ":" not in path.text and not path.doubt and not is_beside_full:
            message = f"{path.text} holds no parameters in {path.model}"
            yield RULE.report(path.location, message, ["nothing is changed by this line"])


RULE = Rule("FZ106", "match-without-effect", "warning", check)
