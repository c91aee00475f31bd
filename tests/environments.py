"""Real virtual environments that cost milliseconds, since their packages are links to this one's."""

import sysconfig
import venv
from pathlib import Path

_ONLY_THE_LINTER_HAS = ("freezelint", "libcst", "wcmatch", "bracex")


def site_packages(folder):
    return Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))


def make_environment(folder, torch=True):
    """Returns the interpreter. It never has freezelint or its dependencies."""
    venv.create(folder, symlinks=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir() if torch else ():
        if not entry.name.startswith(_ONLY_THE_LINTER_HAS) and entry.suffix != ".pth":
            (site_packages(folder) / entry.name).symlink_to(entry)
    return str(folder / "bin" / "python")
