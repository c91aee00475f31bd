"""A job that a training framework runs, with no script of the project."""

from dataclasses import dataclass

from freezelint.locations import Location
from freezelint.records.certainty import Doubt


@dataclass
class RecipeJob:
    command: str
    """Such as `trl sft`. For a recipe that nothing launches, the framework's usual one."""
    recipe: str
    """The real path of its config file. Empty for a command with flags alone."""
    arguments: list[str]
    """As the launch line gives them, with credentials masked."""
    found_at: Location
    """The launch line, or else the recipe's first line."""
    is_checked: bool = False
    """Set by a check: its model was built, or it has no pattern that needs one."""
    doubt: Doubt | None = None
    """Set by a check: why it is not checked."""
