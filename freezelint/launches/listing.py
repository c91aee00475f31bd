"""Says which files hold launch lines."""

import os
from contextlib import suppress

from freezelint.files.source import SHELL_SUFFIXES, holds_commands
from freezelint.project.files import list_files
from freezelint.project.settings import Settings

LAUNCH_SUFFIXES = (*SHELL_SUFFIXES, ".mk")


def is_launch_file(path: str) -> bool:
    start = b""
    if "." not in os.path.basename(path) and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(100)
    return holds_commands(path, start.decode(errors="replace"))


def list_launch_files(folder: str, settings: Settings) -> list[str]:
    return list(filter(is_launch_file, list_files(folder, LAUNCH_SUFFIXES, settings, with_bare_names=True)))
