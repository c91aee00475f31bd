"""Variants that take a branch which no option leads into, such as one for a later epoch."""

from freezelint.trace import Variant

_PREFIX = "branch:"


def forcing_key(path: str, place: tuple[int, int]) -> str:
    """The override that holds the way which this branch is to go."""
    return f"{_PREFIX}{path}:{place[0]}:{place[1]}"


def is_forced(variant: Variant) -> bool:
    return any(name.startswith(_PREFIX) for name in variant.overrides)
