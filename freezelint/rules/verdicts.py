"""Gives every pattern one verdict from all the runs that tried it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from freezelint.locations import Location
from freezelint.names.roles import roles_of
from freezelint.names.suggest import is_slip
from freezelint.names.words import absent_words, holds_slip
from freezelint.records.findings import Diagnostic, Row
from freezelint.records.sites import NameTest
from freezelint.records.trace import Doubt
from freezelint.rules import dead_pattern, missing_path, other_parts, spare_pattern, unverified_site
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.explain import explain
from freezelint.verdicts.match import Trial

Judgement = tuple[Row, Diagnostic | Doubt | None]


def give_verdicts(evidence: Evidence, trials: list[Trial]) -> tuple[list[Row], list[Diagnostic]]:
    judged: dict[tuple[Location, str], Judgement] = {}
    for row, outcome in (*_judge_patterns(evidence, trials), *missing_path.judge_paths(evidence)):
        judged[row.location, row.pattern] = (row, outcome)
    settled = set(judged) | {(trial.location, trial.pattern.text) for trial in trials}
    for row, doubt in unverified_site.unsettled(evidence):
        if (row.location, row.pattern) not in settled:
            judged.setdefault((row.location, row.pattern), (row, doubt))
    diagnostics = [outcome for _, outcome in judged.values() if isinstance(outcome, Diagnostic)]
    unverified: dict[tuple[str, int, Doubt], list[Row]] = defaultdict(list)
    for row, outcome in judged.values():
        if isinstance(outcome, Doubt):
            row.reason = outcome.reason
            unverified[row.used_at[0].path, row.used_at[0].span.line, outcome].append(row)
    diagnostics += [unverified_site.diagnose(evidence, rows, doubt) for (_, _, doubt), rows in unverified.items()]
    return [row for row, _ in judged.values()], diagnostics


def dead_patterns(trials: list[Trial]) -> set[tuple[Location, str]]:
    live = {(trial.location, trial.text) for trial in trials if trial.hits}
    missed = (trial for trial in trials if (trial.location, trial.text) not in live and not trial.is_inner)
    return {(trial.location, trial.text) for trial in missed if not trial.doubt and not spare_pattern.why_spare(trial)}


def _judge_patterns(evidence: Evidence, trials: list[Trial]) -> Iterator[Judgement]:
    by_pattern: dict[tuple[Location, str], list[Trial]] = defaultdict(list)
    for trial in trials:
        by_pattern[trial.location, trial.text].append(trial)
    in_scripts = {trial.location for trial in trials if trial.hits and not trial.meeting.run.is_alone}
    matching = {trial.location for trial in trials if trial.hits}
    for same in by_pattern.values():
        if same[0].location in matching and any(trial.pattern.is_late and not trial.hits for trial in same):
            earlier = [trial for trial in same if trial.hits or not trial.pattern.is_late]
            yield _judge(evidence, earlier) if earlier else _judge_later_turn(same[0])
            continue
        if same[0].location in in_scripts and all(_counts_on_state(evidence, trial) for trial in same):
            continue
        if not same[0].is_inner or _is_misspelt_alternative(same):
            yield _judge(evidence, same)


def _judge_later_turn(trial: Trial) -> Judgement:
    """A schedule that thaws one block after another runs out of blocks."""
    reason = "the same pattern matched in another turn"
    row = Row(trial.location, trial.text, "spare", 0, trial.meeting.tree.model, reason, [trial.meeting.location])
    return row, spare_pattern.diagnose(trial, reason)


def _counts_on_state(evidence: Evidence, trial: Trial) -> Doubt | None:
    """A method that is called alone computes `head.-1` from a counter that no script has advanced."""
    if trial.hits or not trial.meeting.run.is_alone or trial.meeting.site.scope[1:] in ([], ["__init__"]):
        return None
    written = evidence.text(trial.location)
    if "self." in written and any(number not in written for number in re.findall(r"-?\d+", trial.text)):
        return Doubt("its number comes from the state of an object that no script has used", "arguments")
    return None


def _is_misspelt_alternative(trials: list[Trial]) -> bool:
    """Inside a group, alternatives for other architectures are usual. Only a clear slip gets a verdict of its own."""
    if any(trial.hits or trial.doubt for trial in trials) or spare_pattern.why_spare(trials[0]):
        return False
    cause = explain(trials[0], "")
    return bool(cause and cause.suggestions and is_slip(trials[0].text, cause.suggestions[0]) and cause.is_certain)


def _judge(evidence: Evidence, trials: list[Trial]) -> Judgement:
    def row(trial: Trial, verdict: str, reason: str | None = None) -> Row:
        used_at = list(dict.fromkeys(each.meeting.location for each in (trial, *trials)))
        return Row(trial.location, trial.text, verdict, len(trial.hits), trial.meeting.tree.model, reason, used_at)

    live = sorted(
        (trial for trial in trials if trial.hits),
        key=lambda trial: (not trial.meeting.run.is_default, -len(trial.hits)),
    )
    missed = [trial for trial in trials if not trial.hits and not _is_one_part_of_many(trial, live)]
    reasons = {trial: spare_pattern.why_spare(trial) for trial in missed}
    # The part that it is meant for may be one that could not be built.
    about_parts = {_loop_of(trial): trial.meeting.use.doubt for trial in missed if trial.meeting.use.doubt}
    doubts = {
        trial: trial.doubt
        or (None if _meets_whole_model(trial) else about_parts.get(_loop_of(trial)))
        or _depends_on_wrapping(trial)
        or _counts_on_state(evidence, trial)
        or (None if live else _is_for_dormant_part(trial) or _is_for_other_options(evidence, trial))
        or (None if live or reasons[trial] else other_parts.doubt_about_pattern(evidence, trial))
        for trial in missed
    }
    dead = [trial for trial in missed if not reasons[trial] and not doubts[trial]]
    failing = [trial for trial in dead if not live or (_must_select(trial) and not _may_go_unused(evidence, trial))]
    if failing:
        trial = min(failing, key=lambda each: not each.meeting.run.is_default)
        return row(trial, "dead"), dead_pattern.diagnose(evidence, trial)
    if dead and (any(trial.meeting.run.is_default for trial in dead) or not live[0].meeting.run.is_default):
        trial = min(dead, key=lambda each: not each.meeting.run.is_default)
        reason = f"it matches in {live[0].meeting.tree.model}{live[0].meeting.run.condition}"
        return row(trial, "spare", reason), spare_pattern.diagnose(trial, reason)
    first_spare = next(
        (
            trial
            for trial in missed
            if reasons[trial] and (not trial.doubt or spare_pattern.is_spare_in_any_model(trial))
        ),
        None,
    )
    if live and not (first_spare and first_spare.meeting.run.is_default and not live[0].meeting.run.is_default):
        return row(live[0], "matched"), None
    if first_spare:
        reason = reasons[first_spare] or ""
        return row(first_spare, "spare", reason), spare_pattern.diagnose(first_spare, reason)
    # The run that came nearest to certainty has the reason that is left to settle.
    trial = min(missed, key=lambda each: (each.doubt is not None, not each.meeting.run.is_hinted))
    unverified = row(trial, "unverified")
    cause = explain(trial, "") if trial.doubt is trial.meeting.use.doubt else None
    unverified.meant = cause.suggestions[0] if cause and cause.is_certain else None
    return unverified, doubts[trial]


def _is_one_part_of_many(trial: Trial, live: list[Trial]) -> bool:
    """An inner loop or a helper applies a pattern to many parts of a model, and it need not match in each.

    Nor need it in each form of a hinted model, with a head or adapters and without.
    """
    return not _meets_whole_model(trial) and _loop_of(trial) in map(_loop_of, live)


def _meets_whole_model(trial: Trial) -> bool:
    meeting = trial.meeting
    return bool(meeting.view and meeting.tree.built_from) and not meeting.use.is_assumed


def _loop_of(trial: Trial) -> tuple[Run, int]:
    return trial.meeting.run, id(trial.meeting.site)


def _must_select(trial: Trial) -> bool:
    """Its whole list selects nothing under options that the user chose."""
    return trial.meeting.run.is_binding and not any(sibling.hits for sibling in trial.meeting.siblings)


def _is_optional(trial: Trial) -> bool:
    """A learning rate or an initialisation for an optional part may go unused, whereas a freeze is meant to act."""
    return isinstance(trial.meeting.site, NameTest) and trial.meeting.purpose != "freeze"


def _may_go_unused(evidence: Evidence, trial: Trial) -> bool:
    """For a pattern that matches in another run: it names a part that the project builds for that other model."""
    if _is_for_dormant_part(trial):
        return True
    absent = absent_words(trial.text, trial.meeting.tree) if _is_optional(trial) else []
    return bool(absent) and all(other_parts.doubt_about_part(evidence, "", word) for word in absent)


def _is_for_dormant_part(trial: Trial) -> Doubt | None:
    meeting = trial.meeting
    if _must_select(trial) and not meeting.run.is_hinted and not _is_optional(trial):
        return None
    for name, doubt in meeting.run.trace.dormant.items():
        names = [name, f"{name}.weight", f"{name}.bias", f"model.{name}.weight"]
        if not any(name in row.name.split(".") for row in meeting.tree.modules) and meeting.try_hits(
            trial.alternative.pattern, names
        ):
            return doubt
    return None


def _is_for_other_options(evidence: Evidence, trial: Trial) -> Doubt | None:
    """In a build that the user did not ask for, a part that is not misspelt may be that of another build."""
    meeting, tree = trial.meeting, trial.meeting.tree
    if meeting.run.is_default or not absent_words(trial.text, tree) or holds_slip(trial.text, tree):
        return None
    sites = evidence.scan(trial.location.path).sites
    if any(
        getattr(site, "form", "") in ("return", "class") and site.span.contains(trial.location.span) for site in sites
    ):
        return Doubt(f"it matches nothing{meeting.run.condition}, and other options may build such a part", "arguments")
    # The command that names this checkpoint does not turn the site on, so nobody has put the two together.
    is_paired_by_us = tree.built_from.partition(" ")[0] in re.split("[ =]", " ".join(meeting.run.extended))
    if "(transformers " in tree.built_from and (is_paired_by_us or not roles_of(trial.text)):
        reason = f"it matches nothing in {tree.model}{meeting.run.condition}, which may be meant for another checkpoint"
        return other_parts.with_remedy(meeting.run, Doubt(reason, "arguments"))
    return None


def _depends_on_wrapping(trial: Trial) -> Doubt | None:
    meeting = trial.meeting
    expects_wrapper = meeting.run.trace.unwrapped and re.match(r"\^?module\\?\.", trial.text)
    if expects_wrapper and meeting.try_hits(trial.alternative.pattern, ["module." + name for name in meeting.names]):
        return Doubt("it matches only once the model is wrapped for several GPUs, and a rehearsal has one")
    return None
