"""Tells a `hasattr` that rightly finds nothing from one that leaves a freeze undone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from freezelint.locations import Location
from freezelint.names.parts import lacks_part, modules_of_part, part_named
from freezelint.names.roles import is_optional_part, roles_of
from freezelint.records.trace import FeatureTest, Use
from freezelint.records.tree import leaf_of

if TYPE_CHECKING:
    from freezelint.verdicts.match import Match


def why_optional(miss: "Match", test: FeatureTest) -> str | None:
    if _has_alternative(miss, test):
        return "another alternative holds"
    if (not test.is_listed and _sets_flags(miss, test.chain)) or _is_set_otherwise(miss, test):
        return "the code goes on with a fallback"
    part = part_named(miss.text)
    if (part and lacks_part(miss.pairing.tree, part)) or any(map(is_optional_part, roles_of(miss.text))):
        return f"{miss.model} has no such part"
    is_left_undone = test.is_listed or (test.is_requested and not _sets_flags(miss, test.block))
    if not is_left_undone and not is_surely_wrong(miss, test):
        return "the code asks for a part that only some models have"
    return None


def is_surely_wrong(miss: "Match", test: FeatureTest) -> bool:
    """The model has the part under another name or elsewhere, the job itself asks for it, or a whole chain fails."""
    tree, part = miss.pairing.tree, part_named(miss.text)
    if any(_holds(use) and use.site != miss.use.site and _is_same_part(use, miss) for use in _feature_tests(miss)):
        return False  # The project may have one function for each architecture.
    has_moved = any(leaf_of(row.name) == leaf_of(miss.text) for row in tree.modules if not _is_in_a_layer(row.name))
    if has_moved or miss.is_slip or (part and modules_of_part(tree, part)):
        return True
    origin = miss.pattern.origin
    if origin is None or not origin.path.endswith((".py", ".ipynb")):
        return True
    chain = [use for use in _feature_tests(miss) if use.feature_test and _overlap(use.feature_test.chain, test.chain)]
    return len({use.patterns[0].text for use in chain}) > 1 and not any(map(_holds, chain))


def _has_alternative(miss: "Match", test: FeatureTest) -> bool:
    is_later = False
    for use in _feature_tests(miss):
        assert use.feature_test
        is_later |= use is miss.use
        if not _holds(use):
            continue
        if is_later and not test.is_listed and _overlap(use.feature_test.chain, test.chain):
            return True
        if _is_same_part(use, miss) and _overlap(use.feature_test.block, test.block):
            return True
    return False


def _is_same_part(use: Use, miss: "Match") -> bool:
    text = use.patterns[0].text
    return leaf_of(text) == leaf_of(miss.text) or (part_named(text) or "") == part_named(miss.text)


def _is_set_otherwise(miss: "Match", test: FeatureTest) -> bool:
    """Another line of its block sets the flags of just that part, under the name that this model has for it."""
    tree, part = miss.pairing.tree, part_named(miss.text)
    meant = {row.identity for row in tree.parameters_under(modules_of_part(tree, part) if part else [])}
    changes = (each for each in miss.run.trace.state.changes if any(_overlap(line, test.block) for line in each.stack))
    return bool(meant) and any(set(change.tensors) == meant for change in changes)


def _feature_tests(miss: "Match") -> Iterator[Use]:
    """In the order in which the run made them."""
    return (use for use in miss.run.trace.uses if use.feature_test)


def _holds(use: Use) -> bool:
    return use.patterns[0].text in use.offered


def _is_in_a_layer(name: str) -> bool:
    return any(piece.isdigit() for piece in name.split("."))


def _sets_flags(miss: "Match", code: Location) -> bool:
    return any(_overlap(line, code) for change in miss.run.trace.state.changes for line in change.stack)


def _overlap(one: Location, other: Location) -> bool:
    return one.path == other.path and one.span.line <= other.span.end_line and other.span.line <= one.span.end_line
