"""FZ106: a pattern or path that matches, and still changes nothing or misses its aim."""

import re
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.names.folding import amount, fold
from freezelint.records.findings import Diagnostic, counted, listed, quoted
from freezelint.records.tree import lineage, parent_of
from freezelint.verdicts.evidence import Evidence
from freezelint.verdicts.match import Trial


def check(evidence: Evidence, trials: list[Trial]) -> Iterator[Diagnostic]:
    candidates = [
        trial
        for trial in trials
        if trial.hits and not trial.doubt and not trial.is_inner and not trial.meeting.reads_characters
    ]
    has_effect = {
        (trial.location, trial.text)
        for trial in candidates
        if trial.meeting.unit == "module" and _holds_anything(trial)
    }
    for trial in candidates:
        meeting = trial.meeting
        argument = meeting.use.argument
        freezes = meeting.purpose == "freeze" or (meeting.argument is not None and meeting.argument.freezes)
        if argument == "exclude_modules":
            yield from _children_stay_targeted(trial)
        elif meeting.unit == "module" and (freezes or argument == "modules_to_save"):
            is_empty = (trial.location, trial.text) not in has_effect
            if is_empty and not getattr(meeting.site, "negated", False) and not _is_in_a_stem(trial):
                problem = f"matches only {listed(fold(trial.hits), 3)}, with no parameters"
                yield _diagnose(trial, problem, "nothing is changed by it")
            elif freezes:
                yield from _own_parameters_left(trial)
    yield from _empty_paths(evidence)


def _holds_anything(trial: Trial) -> bool:
    tree, hits = trial.meeting.tree, set(trial.hits)
    if trial.meeting.use.options.get("recursive") is False:
        return any(parent_of(row.name) in hits for row in tree.tensors)
    # Freezing also switches dropout off, where the consumer locks eval mode.
    drops = trial.meeting.argument is not None and any(
        "Drop" in tree.module[name].cls for name in hits if name in tree.module
    )
    return drops or any(not hits.isdisjoint(lineage(row.name)) for row in tree.tensors)


def _is_in_a_stem(trial: Trial) -> bool:
    """`name in ("conv1", "bn1", "relu")` lists the children up to some point, empty or not."""
    return trial.meeting.view == "children" and any(map(_holds_anything, trial.meeting.siblings))


def _diagnose(trial: Trial, problem: str, *notes: str) -> Diagnostic:
    meeting = trial.meeting
    message = f"{meeting.noun} {quoted(trial.text)} {problem}{meeting.run.condition}"
    return Diagnostic("FZ106", trial.location, message, list(notes), related=[meeting.location])


def _own_parameters_left(trial: Trial) -> Iterator[Diagnostic]:
    meeting = trial.meeting
    stem = re.sub(r"(\\\.\.[*+]|\.\*|\.)$", "", trial.text)
    if stem == trial.text or not (parents := {parent_of(name) for name in trial.hits} - set(trial.hits)):
        return
    aimed_at = {name for name in parents if name == stem or (name and meeting.try_hits(stem, [name]))}
    selected = [name for sibling in meeting.siblings for name in sibling.hits]
    covered = {row.identity for row in meeting.tree.parameters_under(selected)}
    left = [row for row in meeting.tree.parameters if parent_of(row.name) in aimed_at and row.identity not in covered]
    if left:
        names, size = listed(fold(row.name for row in left)), amount(sum(row.size for row in left))
        diagnostic = _diagnose(
            trial,
            f"leaves out {names} ({size})",
            "they belong to the module itself, not to one of its children",
            f"write {quoted(stem)}",
        )
        diagnostic.suggestions = [stem]
        yield diagnostic


def _children_stay_targeted(trial: Trial) -> Iterator[Diagnostic]:
    excluded = {name for sibling in trial.meeting.siblings for name in sibling.hits}
    targets = trial.meeting.use.options.get("targets", [])
    if still := [name for name in targets if name not in excluded and not set(trial.hits).isdisjoint(lineage(name))]:
        is_regex = trial.meeting.use.dialect.startswith("regex")
        parent = f"({trial.text})" if is_regex else r"(.*\.)?" + re.escape(trial.text)
        regex = parent + r"\..*"
        verb = "gets" if len(still) == 1 else "get"
        problem = f"names a parent, and {counted(len(still), 'target')} inside it still {verb} adapters"
        diagnostic = _diagnose(
            trial,
            problem,
            f"PEFT excludes only the named module itself, not {listed(fold(still), 2)}",
            f"give a regex as a bare string: r{quoted(regex)}",
        )
        diagnostic.suggestions = [regex]
        yield diagnostic


def _empty_paths(evidence: Evidence) -> Iterator[Diagnostic]:
    uses = [use for run in evidence.runs for use in run.trace.paths if use.failed_step is None]
    found = [(use, site) for use in uses if (site := evidence.site(use.path, use.site))]
    # `for part in (conv1, bn1, relu)` lists a whole stem, so an empty part beside full ones is let be.
    full = {(use.path, _list_start(evidence, use.path, site.span.line)) for use, site in found if use.tensors}
    for use, site in found:
        text = site.written[0].text
        is_beside_full = (use.path, _list_start(evidence, use.path, site.span.line)) in full
        if ":" not in text and not use.doubt and not is_beside_full:
            message = f"{text} holds no parameters in {use.model}"
            yield Diagnostic("FZ106", Location(use.path, site.span), message, ["nothing is changed by this line"])


def _list_start(evidence: Evidence, path: str, line: int) -> int:
    source = evidence.source(path)
    while line > 1 and source.line(line - 1).partition("#")[0].rstrip().endswith((",", "[", "(")):
        line -= 1
    return line
