"""Reads the command lines that start training from shell scripts, batch files and Makefiles, without running them."""

from freezelint.launches.listing import LAUNCH_SUFFIXES, is_launch_file, list_launch_files
from freezelint.launches.project import Project
from freezelint.records.launch import Launch

__all__ = ["LAUNCH_SUFFIXES", "Launch", "Project", "is_launch_file", "launches_in", "list_launch_files"]


def launches_in(path: str, project: Project) -> list[Launch]:
    """With those of the scripts that it calls. None for a file that cannot be read."""
    from freezelint.launches.search import launches_in_file  # A cached check has no need of the parser.

    return launches_in_file(path, project)
