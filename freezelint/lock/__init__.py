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


def locks_over(root: str, files: list[str]) -> list[str]:
    """The project's lock, and those of the projects inside it that hold any of these files."""
    return sorted(set(filter(None, map(find_lock, {root, *map(os.path.dirname, files)}))))
