"""`freezelint.lock`: what trains, as a reviewed fact."""

import os

from freezelint.project.settings import ancestors

NAME = "freezelint.lock"


def find_lock(folder: str) -> str | None:
    """The nearest lock in this folder or above it, within the repository."""
    for above in ancestors(folder):
        if os.path.lexists(path := os.path.join(above, NAME)):
            return path
        if os.path.exists(os.path.join(above, ".git")):
            break
    return None
