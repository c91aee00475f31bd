"""Doubts that show only once a pattern has missed: the model at hand may not be the one that it is for."""

from dataclasses import replace

from freezelint.locations import Location
from freezelint.records.certainty import NEEDS_PROCESSES, Cause, Doubt
from freezelint.records.sites import NameTest
from freezelint.verdicts.evidence import Parts, Run
from freezelint.verdicts.feature_tests import is_surely_wrong
from freezelint.verdicts.match import Match, PathMatch

_UNTYING = ("tie_word_embeddings", "set_output_embeddings")


def doubt_about_miss(miss: Match, parts: Parts) -> Doubt | None:
    of_site = _keys_of_a_checkpoint(miss) or _may_be_optional(miss) or _class_may_be_replaced(miss)
    return miss.doubt or of_site or _needs_wrapper(miss) or _not_as_hinted(miss, parts)


def doubt_of_stand_in(miss: Match | PathMatch) -> Doubt | None:
    """A model of another size has the same parts, and another number of layers."""
    if isinstance(miss, PathMatch):
        lacks_only_a_layer = not miss.use.missing.isidentifier()
    else:
        lacks_only_a_layer = not miss.invalid and not miss.absent and any(map(str.isdigit, miss.text))
    return miss.run.trace.stand_in if lacks_only_a_layer else None


def doubt_of_unbuilt_part(miss: Match | PathMatch) -> Doubt | None:
    """The model's own constructor builds the part under options that no run has found."""
    is_whole_freeze = isinstance(miss, Match) and not miss.live_siblings and not _is_optional(miss)
    # A job that asks for a freeze, or follows a path, has no use for the part that other options would build.
    if miss.run.is_requested and (is_whole_freeze or isinstance(miss, PathMatch)):
        return None
    return miss.unbuilt_part


def doubt_if_buildable(miss: Match | PathMatch, parts: Parts) -> Doubt | None:
    """Under a hint, or options that freezelint chose, a part may be missing because nothing asked for it."""
    place = miss.where_buildable(parts)
    if place is None:
        return None
    model = f"the hinted {miss.model}" if miss.run.hints else miss.model + miss.run.condition
    return _with_remedy(miss.run, f"{model} lacks {miss.absent[0]}, which the project's code adds at {place}")


def _is_optional(miss: Match) -> bool:
    return isinstance(miss.pairing.site, NameTest) and miss.pairing.purpose != "freeze"


def _with_remedy(run: Run, reason: str) -> Doubt:
    """Options that the user gives are binding, and a hint may name several models."""
    if run.hints:
        return Doubt(reason, Cause.MORE_MODELS, "\n".join(run.hints))
    return replace(run.trace.as_hint, reason=reason) if run.trace.as_hint else Doubt(reason)


def _keys_of_a_checkpoint(miss: Match) -> Doubt | None:
    if miss.pairing.purpose == "discard":
        return Doubt("it may be meant for the keys of a checkpoint", Cause.PATTERN)
    return None


def _may_be_optional(miss: Match) -> Doubt | None:
    test = miss.use.feature_test
    if test and not is_surely_wrong(miss, test):
        return Doubt("the code asks whether the part is there, and it may be meant for other models", Cause.PATTERN)
    return None


def _class_may_be_replaced(miss: Match) -> Doubt | None:
    """A rehearsal does not quantize, so it has a Linear where a real run has a Linear4bit."""
    if miss.pairing.view == "classes" and miss.use.found and not miss.run.is_real:
        layers = {row.cls for row in miss.pairing.tree.modules if row.kind}
        if any(cls.lower() in miss.text.lower() for cls in layers) or "bit" in miss.text:
            return Doubt("a real run may put such layers in place of the plain ones", Cause.PATTERN)
    return None


def _needs_wrapper(miss: Match) -> Doubt | None:
    pairing = miss.pairing
    if miss.hits_under_ddp:
        return NEEDS_PROCESSES
    if pairing.run.trace.unwrapped and miss.text.lstrip("^").startswith(("module.", "module\\.")):
        wrapped = ["module." + name for name in pairing.names]
        if pairing.try_hits(miss.alternative.pattern, wrapped):
            return Doubt("it matches only once the model is wrapped for several GPUs, and a rehearsal has one")
    return None


def _not_as_hinted(miss: Match, parts: Parts) -> Doubt | None:
    """No run brought the hinted model to the site, and the code on the way may untie or wrap it."""
    pairing, tree = miss.pairing, miss.pairing.tree
    if not pairing.use.is_assumed:
        return None
    if pairing.try_hits(miss.alternative.pattern, tree.names("parameters+")):
        untied: Location | None = next(filter(None, map(parts.where_used, _UNTYING)), None)
        if untied:
            return Doubt(f"it names a tied weight of the hinted {tree.model}, which the code may untie at {untied}")
    takes_a_segment = any(step[0] in ("index", "slice") for step in getattr(pairing.site, "steps", None) or ())
    if takes_a_segment and any(miss.text in name.split(".") for name in tree.names("all")):
        return Doubt(f"the hinted {tree.model} has it at another depth, which a wrapper would change")
    return None
