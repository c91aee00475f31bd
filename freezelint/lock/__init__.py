"""`freezelint.lock`: what trains, as a reviewed fact."""

import os

from freezelint.project.settings import ancestors

NAME = "freezelint.lock"


def find_lock(folder: str) -> str | None:
    """The nearest lock in this folder or above it, within the repository."""
    return next(iter(locks_over(folder, [])), None)


def locks_over(root: str, files: list[str]) -> list[str]:
    """The project's lock, and those of the projects inside it that hold any of these files."""
    locks, visited = [], set()
    for folder in {root, *map(os.path.dirname, files)}:
        for above in ancestors(folder):
            if above in visited:
                break
            visited.add(above)
            if os.path.lexists(path := os.path.join(above, NAME)):
                locks.append(path)
                break
            if os.path.exists(os.path.join(above, ".git")):
                break
    return sorted(locks)
