"""Variants that go where no option leads: into a branch, on to later steps, or into a method that nothing calls."""

from freezelint.records.trace import Variant

CONSTANT = "code:"
"""Starts the name of an override that changes a literal in the code."""
_PREFIX = "forced:"
LATER_STEPS = _PREFIX + "later-steps"
"""The override under which a training loop goes on past its first step."""
IDLE_METHODS = _PREFIX + "idle-methods"
"""The override that names methods and functions to call once the script has ended."""
HELD_KEYS = _PREFIX + "held-keys"
"""The override under which a checkpoint that is not there holds whichever key the script looks for."""
OTHER_CHECKPOINT = _PREFIX + "checkpoint"
"""The override that names a checkpoint to load in place of a known one."""
MIXED = "mixed:"
"""The override that holds why the other options may not suit the model which a variant picks."""
NAMED_MODEL = "<a model that the project names>"
"""As the value of an override: the linter puts in the hub ids that it finds in the project's files."""


def forcing_key(path: str, place: tuple[int, int]) -> str:
    """The override that holds the way which this branch is to go."""
    return f"{_PREFIX}{path}:{place[0]}:{place[1]}"


def is_forced(variant: Variant) -> bool:
    return any(name.startswith(_PREFIX) for name in variant.overrides)
