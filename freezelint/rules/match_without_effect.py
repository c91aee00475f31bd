"""FZ106: a pattern or path that matches, and still changes nothing or misses its aim."""

import re
from collections.abc import Iterator

from freezelint.names.folding import amount, fold
from freezelint.records.findings import Diagnostic, counted, listed, quoted
from freezelint.records.tree import lineage, parent_of
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.match import Match, PathMatch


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
        if argument == "exclude_modules":
            yield from _children_stay_targeted(match)
        elif pairing.unit == "module" and (freezes or argument == "modules_to_save"):
            is_empty = (match.location, match.text) not in has_effect
            if is_empty and not getattr(pairing.site, "negated", False) and not _is_in_a_stem(match):
                problem = f"matches only {listed(fold(match.hits), 3)}, with no parameters"
                yield _diagnose(match, problem, "nothing is changed by it")
            elif freezes:
                yield from _own_parameters_left(match)
    yield from _empty_paths(context.paths)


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
