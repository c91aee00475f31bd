"""Finds the packages that a project keeps in a subfolder, for `pip install -e`."""

import os
from collections import defaultdict
from collections.abc import Iterable

from freezelint.project.vendored import PACKAGING

_NOT_INSTALLED = ("test", "tests", "tools", "scripts", "examples", "docs", "configs", "utils")


def installable_packages(root: str, files: Iterable[str]) -> dict[str, str]:
    """The folder that holds each. A name that two folders offer is left out, since either may be meant."""
    homes: dict[str, list[str]] = defaultdict(list)
    packages = {os.path.dirname(path) for path in files if os.path.basename(path) == "__init__.py"}
    for home, name in map(os.path.split, sorted(packages)):
        distribution = os.path.dirname(home) if os.path.basename(home) == "src" else home
        is_candidate = home not in packages and name not in _NOT_INSTALLED and distribution.startswith(root + os.sep)
        if is_candidate and any(os.path.isfile(os.path.join(distribution, file)) for file in PACKAGING):
            homes[name].append(home)
    return {name: found[0] for name, found in homes.items() if len(found) == 1}
