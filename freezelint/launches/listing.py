"""Says which files hold launch lines."""

import os
import re

from freezelint.files.source import has_suffix
from freezelint.project.files import list_files
from freezelint.project.settings import Settings

SHELL_SUFFIXES = (
    ".sh",
    ".bash",
    ".zsh",
    ".slurm",
    ".slrm",
    ".sbatch",
    ".sub",
    ".pbs",
    ".qsub",
    ".lsf",
    ".bsub",
    ".job",
)
LAUNCH_SUFFIXES = (*SHELL_SUFFIXES, ".mk")
_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?#![^\n]*[/ ](ba|z|da|k)?sh\b")


def is_makefile(path: str) -> bool:
    return os.path.basename(path).lower() in ("makefile", "gnumakefile") or has_suffix(path, ".mk")


def has_shell_shebang(data: bytes) -> bool:
    return bool(_SHEBANG.match(data))


def is_launch_file(path: str) -> bool:
    if has_suffix(path, SHELL_SUFFIXES) or is_makefile(path):
        return True
    if "." in os.path.basename(path) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return has_shell_shebang(file.read(100))
    except OSError:
        return False


def list_launch_files(folder: str, settings: Settings) -> list[str]:
    return list(filter(is_launch_file, list_files(folder, LAUNCH_SUFFIXES, settings, with_bare_names=True)))
