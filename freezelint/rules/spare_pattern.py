"""FZ102: a pattern that matches nothing, where that does no harm."""

import re

from freezelint.names.roles import is_optional_part, optional_parts_under, roles_of, tensors_in_role
from freezelint.records.findings import Diagnostic, quoted
from freezelint.records.sites import NameTest
from freezelint.records.tree import leaf_of
from freezelint.verdicts.match import Trial

_WRAPPER = re.compile(r"\^?(\\?\.)?((module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)(\\?\.)?)+")
_KEYWORDS = ("default", "other", "others", "rest", "all", "none")
_PLURALS = {"bias": "biases", "norm": "norm layers", "embedding": "embeddings", "head": "head"}


def why_spare(trial: Trial) -> str | None:
    """Why this miss is harmless, as far as one run can tell."""
    meeting = trial.meeting
    if trial.invalid:
        return None
    if reason := meeting.use.options.get("spare", {}).get(trial.pattern.text):
        return str(reason)
    if meeting.purpose == "log":
        return "the test only logs or checks"
    if meeting.purpose == "discard":
        return "the test only discards or renames state-dict keys"
    if meeting.use.options.get("handled"):
        return "the script handles the error"
    if isinstance(meeting.site, NameTest) and trial.text.lower() in _KEYWORDS:
        return "it reads as a keyword, such as the fallback of a table, rather than as a name"
    if _WRAPPER.fullmatch(trial.text):
        return "it stands for a wrapper that this model does not have"
    if isinstance(meeting.site, NameTest) and any(_is_same_part(trial, sibling) for sibling in meeting.siblings):
        return "another test selects the same part"
    if _has_live_twin(trial):
        return "another test has the same word in the case that this model uses"
    roles = roles_of(trial.text) or optional_parts_under(meeting.tree, trial.text)
    return next(filter(None, (_role_is_covered(trial, role) for role in roles)), None)


def is_spare_in_any_model(trial: Trial) -> bool:
    return trial.meeting.purpose in ("log", "discard") or _has_live_twin(trial)


def _has_live_twin(trial: Trial) -> bool:
    """`"lora" in name or "Lora" in name`."""
    twins = (
        each for each in trial.meeting.siblings if each.text.lower() == trial.text.lower() and each.text != trial.text
    )
    is_same_test = (each for each in twins if each.meeting.use.dialect == trial.meeting.use.dialect)
    return isinstance(trial.meeting.site, NameTest) and any(each.hits for each in is_same_test)


def _is_same_part(trial: Trial, sibling: Trial) -> bool:
    """`name == "neck" or name.startswith("neck.")` takes the part and what is under it, and needs only one."""
    is_pair = {trial.meeting.use.dialect, sibling.meeting.use.dialect} == {"equals", "prefix"}
    is_one_condition = abs(trial.meeting.site.span.line - sibling.meeting.site.span.line) <= 1
    return (
        bool(sibling.hits)
        and is_pair
        and is_one_condition
        and trial.text.rstrip(".") == sibling.text.rstrip(".")
        and trial.text != sibling.text
    )


def _role_is_covered(trial: Trial, role: str) -> str | None:
    meeting = trial.meeting
    wanted = tensors_in_role(meeting.tree, role, trial.text)
    if wanted is None:
        return None
    noun = _PLURALS.get(role) or role.replace("-", " ") + ("" if is_optional_part(role) else " projections")
    hits = [name for sibling in meeting.siblings for name in sibling.hits]
    if not wanted:
        # With nothing else selected, a list of attention or head names is simply on the wrong model.
        is_sifting = isinstance(meeting.site, NameTest) and (meeting.site.negated or meeting.site.covers_vectors)
        is_optional = role in ("bias", "norm") or hits or meeting.purpose == "decay" or is_sifting
        return f"{meeting.tree.model} has no {noun}" if is_optional else None
    selected = {row.identity for row in meeting.tree.parameters_under(hits)}
    if isinstance(meeting.site, NameTest) and meeting.site.covers_vectors:
        selected |= {row.identity for row in wanted if row.dimensions <= 1}
    if role == "norm" and meeting.purpose == "decay":
        # Whether a norm's bias decays is the business of the "bias" entry.
        wanted = [row for row in wanted if leaf_of(row.name) != "bias"] or wanted
    return (
        f"the other tests already select the {noun} of {meeting.tree.model}"
        if all(row.identity in selected for row in wanted)
        else None
    )


def diagnose(trial: Trial, reason: str) -> Diagnostic:
    meeting = trial.meeting
    model = meeting.tree.model + meeting.run.condition
    message = f"{meeting.noun} {quoted(trial.text)} matches nothing in {model}, harmlessly: {reason}"
    return Diagnostic("FZ102", trial.location, message, related=[meeting.location])
