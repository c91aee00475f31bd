"""Leads to another model: one where there was none, or one with the part that a pattern may be meant for."""

import ast
import os
import re
from typing import Any

from freezelint.locations import Location
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.forcing import CONSTANT, NAMED_MODEL
from freezelint.records.trace import site_id
from freezelint.worker.leads.dormant import classes_with_missing_parts, missing_words, optional_parts, parts_of_arm
from freezelint.worker.leads.holders import Holders
from freezelint.worker.leads.selectors import selections
from freezelint.worker.leads.steering import MOST_CHOICES, NAMES_CONFIG, lacks_config
from freezelint.worker.leads.survey import FAR, Survey, detour
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.branches import arms_of_choice, condition_of, function_around, later_arms
from freezelint.worker.tolerance.standin import doubt_of

_CHOOSES_MODEL = re.compile(
    r"(\w+_)?(model|arch|architecture|backbone|encoder|net|network|experiment|task)(_(name|type|arch|variant))?|command.*",
    re.IGNORECASE,
)
_MERGES = re.compile(
    r"merge_from_file|\.merge\(|set_defaults\(\*\*|(__dict__|vars\(\w+\)|cfg|config)\.update\(|setattr\(\s*(args|cfg|config|opt)"
)
_TAKES_HUB_ID = re.compile(
    r"((base|pretrained|hf|bert|llm|lm)_)?model(_(name|id|path|dir))?(_or_path)?|(llm|plm|bert|pretrain)(_(name|path|dir))?"
)
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_MOST_ARMS = 3
_NEAR = 3


def doubt_unmerged_defaults(stage: Stage) -> None:
    """A script that lays a required config file over its defaults does not train the model of those defaults."""
    configs = (option for option in stage.options.known.values() if NAMES_CONFIG.fullmatch(option.identifier))
    doubt = next(filter(None, (doubt_of(option.value) for option in configs)), None)
    if doubt and any(_MERGES.search(file.source.text) for file in stage.program.files.values()):
        trace = stage.recorder.witness.trace
        missed: list[Any] = [use for use in trace.paths if use.failed_step is not None]
        for use in (*trace.uses, *missed):
            use.doubt = use.doubt or doubt


def follow_refusals(survey: Survey) -> None:
    """Where no arm of a choice accepts an option's value, and so no model is built, each arm may give one."""
    for path, place in survey.decisions if survey.blocking else ():
        file = survey.files[path]
        branch = file.branches.get(place)
        if isinstance(branch, ast.If) and (path, function_around(file, branch)) in survey.stage.dead_ends:
            arms = arms_of_choice(file, branch)
            if all(survey.decisions.get((path, (arm.lineno, arm.col_offset))) == {False} for arm in arms):
                for changes in (way for arm in arms[:_MOST_ARMS] for way in survey.steering.ways(arm.test, True)[:1]):
                    if not any(name.startswith(CONSTANT) for name in changes):
                        survey.lead(changes, dict.fromkeys(survey.open_sites, 0), changes_model=True)


def follow_other_models(survey: Survey) -> None:
    for option in list(survey.stage.options.known.values()):
        is_refused = option.name in survey.steering.refused
        is_blocking = is_refused or option.doubt("").subject in survey.blocking
        is_unknown = bool(doubt_of(option.value)) or lacks_config(option)
        chooses = bool(_CHOOSES_MODEL.fullmatch(option.identifier)) or option.name.startswith("command")
        if not (is_blocking or chooses or lacks_config(option)):
            continue
        if option.name in survey.stage.job.variant.overrides and not is_refused:
            continue
        is_first = is_blocking or is_unknown or option.name.startswith(("command", "group:"))
        towards = dict.fromkeys(survey.open_sites if is_first else (), int(not is_blocking))
        imports = [[survey.stage.job.script, ""]] if is_blocking or is_unknown else []
        values = [value for value in survey.steering.candidates(option) if value != str(option.value)]
        for value in values[:MOST_CHOICES]:
            survey.lead({option.name: (option, value)}, towards, changes_model=True, imports=imports)


def follow_named_models(survey: Survey) -> None:
    """An option that takes a hub id has no choices, but the project's scripts and notes often hold some."""
    lacks_name = any("no model name" in doubt.reason or "nor a hub id" in doubt.reason for doubt in survey.blockers)
    for option in list(survey.stage.options.known.values()):
        is_blocking = option.doubt("").subject in survey.blocking
        is_void = type(option.value) is str and not os.path.exists(option.value) and not _HUB_ID.fullmatch(option.value)
        is_lacking = is_blocking or (lacks_name and (option.value is None or is_void))
        if (
            is_lacking
            and _TAKES_HUB_ID.fullmatch(option.identifier)
            and not option.choices
            and _loads_hub_models(survey)
        ):
            survey.lead({option.name: (option, NAMED_MODEL)}, dict.fromkeys(survey.open_sites, 0), changes_model=True)


def _loads_hub_models(survey: Survey) -> bool:
    return any("from_pretrained" in file.source.text for file in survey.files.values())


def note_dormant_parts(survey: Survey) -> None:
    """A pattern may be meant for a part that another option builds."""
    written = {pattern.text.strip(".*^$") for use in survey.trace.uses for pattern in use.patterns}
    written.update(use.missing for use in survey.trace.paths)
    for (path, place), taken in survey.decisions.items():
        branch = survey.files[path].branches.get(place) if len(taken) == 1 else None
        if branch is None:
            continue
        names = parts_of_arm(survey.files[path], branch, True not in taken)
        if wanted := [name for name in names if any(text and (text in name or name in text) for text in written)]:
            ways = survey.steering.ways(branch.test, True not in taken)
            waiting = (
                use for use in survey.trace.uses if use.doubt and any(each.text in wanted for each in use.patterns)
            )
            towards = {site_id(use.path, use.site): 0 for use in waiting}
            for changes in ways[:1]:
                survey.lead(changes, towards, changes_model=True)
            for name in wanted:
                reason = f"{name} is built only in another arm of {condition_of(path, branch)}"
                survey.trace.dormant[name] = detour(reason, list(ways[0].values()) if ways else [])


def note_optional_parts(survey: Survey) -> None:
    """The same where no branch in view decides: in a class that was not built, or in a factory that gave None."""
    words = set(missing_words(survey.trace))
    for file in survey.files.values() if words else ():
        for name, node in optional_parts(file, words, survey.files.values()):
            place = Location.of_line(file.source.path, node.lineno)
            survey.trace.dormant.setdefault(
                name, Doubt(f"{name} is built only under other options, at {place}", Cause.ARGUMENTS)
            )


def follow_other_classes(survey: Survey) -> None:
    """A pattern may be meant for another of the project's classes, which some option puts in this one's place."""
    classes = Holders(survey.files, classes_with_missing_parts(survey.trace, survey.files.values()))
    if not classes.sites:
        return
    for (path, place), taken in survey.decisions.items():
        file = survey.files[path]
        if len(taken) == 1 and isinstance(branch := file.branches.get(place), ast.If):
            leaving = survey.steering.ways(branch.test, True not in taken)[:1] if True in taken else [{}]
            arms = [(arm, True) for arm in later_arms(branch)] if True in taken else []
            for arm, outcome in arms or [(branch, True not in taken)]:
                if min(classes.behind(file, arm.body if outcome else arm.orelse).values(), default=FAR) <= _NEAR:
                    for changes in survey.steering.ways(arm.test, outcome)[:1]:
                        survey.lead({**next(iter(leaving), {}), **changes}, {}, changes_model=True)
    for option, value, selected in selections(survey.stage, survey.steering, classes):
        if classes.of(selected.names) and option.name not in survey.stage.job.variant.overrides:
            survey.lead({option.name: (option, value)}, {}, changes_model=True)
