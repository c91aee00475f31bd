"""Every reason for which a miss does no harm. There is no excuse outside `HARMLESS`.

Each entry returns the reason in the user's words, or None. The spellings of roles are data, in `rules/roles.toml`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from freezelint.files.catalogue import wrapper_names
from freezelint.names.parts import is_vague, lacks_part, part_named
from freezelint.names.roles import is_optional_part, optional_parts_under, roles_of, tensors_in_role
from freezelint.names.suggest import nearest
from freezelint.names.tags import INFERRED, PREFIX
from freezelint.names.words import absent_words, has_slip, holds_slip
from freezelint.records.sites import NameTest
from freezelint.records.tree import leaf_of, parent_of
from freezelint.verdicts.evidence import Parts
from freezelint.verdicts.feature_tests import why_optional
from freezelint.verdicts.match import Match, PathMatch

_ADAPTER = re.compile(r"\.?lora(_[AB]?)?\.?")
_PLURALS = {"bias": "biases", "norm": "norm layers", "embedding": "embeddings", "head": "head"}


@dataclass(frozen=True)
class Circumstances:
    """What is known of a miss beyond its own run and model."""

    parts: Parts
    matches_elsewhere: bool
    """In another run, or another turn of this one."""
    place_has_matched: bool
    """What is written there has matched, though perhaps with another value filled in."""
    matches_with_a_dot: bool = False
    """Another test in the same file matched the same text as a suffix, after a dot."""


def why_harmless(miss: Match | PathMatch, around: Circumstances) -> str | None:
    if reason := error_is_handled(miss, around) or matched_in_another_turn(miss, around):
        return reason
    if isinstance(miss, PathMatch) or miss.invalid:
        return None
    # The rest reason from the model's names, so those must be certain.
    for entry in HARMLESS_IN_ANY_MODEL if miss.doubt else HARMLESS:
        if reason := entry(miss, around):
            return reason
    return None


def error_is_handled(miss: Match | PathMatch, around: Circumstances) -> str | None:
    return "the script tests for it or handles the error" if miss.is_handled else None


def matched_in_another_turn(miss: Match | PathMatch, around: Circumstances) -> str | None:
    """A schedule that thaws one block after another runs out of blocks."""
    return "it matched in another turn" if miss.is_late and around.place_has_matched else None


def only_logs(miss: Match, around: Circumstances) -> str | None:
    return "the test only logs or checks" if miss.pairing.purpose == "log" else None


def only_discards_keys(miss: Match, around: Circumstances) -> str | None:
    if miss.pairing.purpose == "discard" and not miss.is_slip:
        return "the test only discards or renames state-dict keys"
    return None


def sibling_has_other_case(miss: Match, around: Circumstances) -> str | None:
    """`"lora" in name or "Lora" in name`."""
    for sibling in miss.live_siblings if isinstance(miss.pairing.site, NameTest) else []:
        is_twin = sibling.text != miss.text and sibling.text.lower() == miss.text.lower()
        if is_twin and sibling.pairing.use.dialect == miss.pairing.use.dialect:
            return "another test has the same word in the case that this model uses"
    return None


def sibling_selects_same_part(miss: Match, around: Circumstances) -> str | None:
    """`name == "neck" or name.startswith("neck.")` takes the part and what is under it, and needs only one."""
    if around.matches_with_a_dot and isinstance(miss.pairing.site, NameTest) and miss.use.dialect == "equals":
        return "another test takes it as the end of a longer name"
    for sibling in miss.live_siblings if isinstance(miss.pairing.site, NameTest) else []:
        is_pair = {miss.pairing.use.dialect, sibling.pairing.use.dialect} == {"equals", "prefix"}
        if is_pair and miss.text != sibling.text and miss.text.rstrip(".") == sibling.text.rstrip("."):
            return "another test selects the same part"
    return None


def optional_wrapper(miss: Match, around: Circumstances) -> str | None:
    names = miss.text.removeprefix("^").replace("\\", "").strip(".").split(".")
    return "it stands for a wrapper that this model does not have" if set(names) <= wrapper_names() else None


def role_is_covered_or_absent(miss: Match, around: Circumstances) -> str | None:
    """Each architecture spells its biases, norms and projections in its own way, and a list may serve several."""
    roles = roles_of(miss.text) or optional_parts_under(miss.pairing.tree, miss.text)
    reasons = {role: _why_role_is_covered(miss, role) for role in roles}
    # Where another architecture adapts its fused projection, the usual choice is both of these.
    usual = [reasons[role] for role in ("query", "value") if role in reasons]
    return next(filter(None, reasons.values()), None) if len(usual) < 2 or all(usual) else None


def part_is_covered_or_absent(miss: Match, around: Circumstances) -> str | None:
    """`"visual" in name or "vision_tower" in name` serves two architectures, and one model has no audio tower."""
    part = part_named(miss.text)
    skips_misses = isinstance(miss.pairing.site, NameTest) or miss.use.adapter or miss.is_inner
    if part is None or is_vague(part) or not skips_misses:
        return None
    noun = part.replace("-", " ")
    if any(part_named(each.text) == part and each.is_excluded == miss.is_excluded for each in miss.live_siblings):
        return f"another pattern has the name that {miss.model} gives its {noun}"
    return f"{miss.model} has no {noun}" if miss.live_siblings and lacks_part(miss.pairing.tree, part) else None


def feature_test(miss: Match, around: Circumstances) -> str | None:
    """`if hasattr(model, "visual"): ... elif hasattr(model, "vision_tower"): ...`."""
    return why_optional(miss, miss.use.feature_test) if miss.use.feature_test else None


def class_of_other_models(miss: Match, around: Circumstances) -> str | None:
    """A test of class names stands for `isinstance`, with which nobody expects every class to be there."""
    if miss.pairing.view != "classes" or not miss.use.found:
        return None
    if has_slip(miss.text, miss.pairing.names) and not miss.live_siblings:
        return None
    if miss.live_siblings or any(word in miss.text.lower() for word in ("norm", "dropout")):
        return f"{miss.model} has no module of this class"
    return None


def peft_saves_the_head(miss: Match, around: Circumstances) -> str | None:
    added = miss.pairing.use.saved_heads
    saved = [row.name for row in miss.pairing.tree.modules if leaf_of(row.name) in added] if added else []
    if saved and (miss.text in added or "head" in roles_of(miss.text)):
        return f'PEFT trains and saves the head "{saved[-1]}" by itself for this task'
    return None


def save_filter_keeps_all_that_trains(miss: Match, around: Circumstances) -> str | None:
    """`"lora_" in key or "embed_tokens" in key` serves the options under which more is trained."""
    state = miss.run.trace.state
    if not isinstance(miss.pairing.site, NameTest) or miss.pairing.purpose != "select" or not miss.live_siblings:
        return None
    chosen = {row.identity for each in miss.live_siblings for row in miss.pairing.tree.parameters_under(each.hits)}
    if not any(miss.site in save.sites and chosen <= set(save.tensors) for save in state.saving.saves):
        return None
    saved = {identity for save in state.saving.saves for identity in save.tensors}
    trainable = {row.identity for start in state.starts for model in start.models for row in model.trainable}
    return "the other patterns already save all that trains" if trainable and trainable <= saved else None


def consumer_allows_it(miss: Match, around: Circumstances) -> str | None:
    """What the `usual` and `lenient` fields of a library's description say."""
    argument, tree, text = miss.pairing.argument, miss.pairing.tree, miss.pattern.text
    if argument is None:
        return None
    if text.strip(".") in argument.usual:
        return "it is a usual entry of such lists, for a part that only some models have"
    if argument.lenient == "roles" and miss.text.startswith(PREFIX) and miss.text.removeprefix(PREFIX) in INFERRED:
        return f"{tree.model} has no such tensor"
    if argument.lenient == "creates" and parent_of(text) in tree.module and not _is_near_a_sibling(miss):
        return "the call adds it as a new part"
    if argument.lenient == "optional" and absent_words(text, tree) and not holds_slip(text, tree):
        return "it is for a part that this model does not have, and is near no name of it"
    is_inherited = argument.lenient == "inherited" and miss.pairing.use.is_of_class
    if is_inherited and absent_words(text, tree) and not holds_slip(text, tree):
        return "such lists are copied between models, and it is near no name of this one"
    return None


def optional_group(miss: Match, around: Circumstances) -> str | None:
    """A learning rate or an initialisation may go unused, whereas a freeze is meant to act."""
    site = miss.pairing.site
    if not isinstance(site, NameTest):
        return None
    if miss.text in site.fallbacks:
        return "it is the table's entry for all other names"
    is_optional = site.purpose != "freeze" and around.matches_elsewhere
    if is_optional and (miss.unbuilt_part or miss.where_buildable(around.parts)):
        return "it is for a part that only other options build"
    return None


def optional_adapter(miss: Match, around: Circumstances) -> str | None:
    """`if "lora_" in name` in a job without adapters, where something else trains."""
    if not around.matches_elsewhere or not _ADAPTER.fullmatch(miss.text) or not isinstance(miss.pairing.site, NameTest):
        return None
    starts = miss.run.trace.state.starts
    trains = any(model.trainable for start in starts for model in start.models)
    return "only other options add adapters" if trains else None


def part_of_another_build(miss: Match, around: Circumstances) -> str | None:
    """A class's own list serves all its builds. A real run sees one job, and cannot try the others."""
    pairing = miss.pairing
    if pairing.use.is_of_class:
        absent = absent_words(miss.text, pairing.tree)
        if absent and all(around.parts.where_built(word) or around.parts.has_class(word) for word in absent):
            return "the class's code has such a part, which this build leaves out"
    if pairing.run.is_real and miss.live_siblings and (place := miss.where_buildable(around.parts)):
        is_built_here = _is_in_another_model(miss)
        return None if is_built_here else f"the project's code builds such a part under other options, at {place}"
    return None


Entry = Callable[[Match, Circumstances], str | None]
HARMLESS_IN_ANY_MODEL: tuple[Entry, ...] = (only_logs, only_discards_keys, sibling_has_other_case, feature_test)
HARMLESS: tuple[Entry, ...] = (
    *HARMLESS_IN_ANY_MODEL,
    consumer_allows_it,
    peft_saves_the_head,
    save_filter_keeps_all_that_trains,
    optional_wrapper,
    sibling_selects_same_part,
    role_is_covered_or_absent,
    part_is_covered_or_absent,
    class_of_other_models,
    optional_group,
    optional_adapter,
    part_of_another_build,
)


def _is_in_another_model(miss: Match) -> bool:
    """Then these very options have built it, and the pattern has met the wrong model."""
    return any(miss.pairing.try_hits(miss.alternative.pattern, tree.names("all")) for tree in miss.run.trace.trees)


def _is_near_a_sibling(miss: Match) -> bool:
    path, leaf = miss.pattern.text, leaf_of(miss.pattern.text)
    siblings = [leaf_of(name) for name in miss.pairing.tree.names("all") if name and parent_of(name) == parent_of(path)]
    return not leaf.isdigit() and any(near not in leaf or len(leaf) - len(near) < 2 for near in nearest(leaf, siblings))


def _why_role_is_covered(miss: Match, role: str) -> str | None:
    pairing, tree = miss.pairing, miss.pairing.tree
    wanted = tensors_in_role(tree, role, miss.text)
    if wanted is None:
        return None
    noun = _PLURALS.get(role) or role.replace("-", " ") + ("" if is_optional_part(role) else " projections")
    test = pairing.site if isinstance(pairing.site, NameTest) else None
    if not wanted:
        # With nothing else selected, a list of attention or head names is simply on the wrong model.
        is_sifting = test is not None and (test.negated or test.covers_vectors or test.purpose == "decay")
        is_optional = role in ("bias", "norm") or miss.live_siblings or is_sifting
        return f"{tree.model} has no {noun}" if is_optional else None
    hits = [name for each in miss.live_siblings if each.is_excluded == miss.is_excluded for name in each.hits]
    # A tied weight is one parameter, but to select one of its modules leaves the other out.
    key = attrgetter("name" if pairing.unit == "module" and pairing.purpose == "select" else "identity")
    selected = set(map(key, tree.parameters_under(hits)))
    if test and test.covers_vectors:
        selected |= {key(row) for row in wanted if row.dimensions <= 1}
    if role == "norm" and pairing.purpose == "decay":
        # Whether a norm's bias decays is the business of the "bias" entry.
        wanted = [row for row in wanted if leaf_of(row.name) != "bias"] or wanted
    if all(key(row) in selected for row in wanted):
        return f"the other patterns already select the {noun} of {tree.model}"
    return None
