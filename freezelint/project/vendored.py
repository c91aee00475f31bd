"""Finds the copies of model libraries that a project carries."""

import os
import re
from collections.abc import Iterable

from freezelint.files.source import UnreadableError, read_source

_MARKS = {
    "peft": ("peft_model.py", "mapping.py"),
    "transformers": ("modeling_utils.py", "tokenization_utils_base.py"),
    "diffusers": ("configuration_utils.py", os.path.join("pipelines", "pipeline_utils.py")),
    "timm": (os.path.join("optim", "optim_factory.py"), os.path.join("data", "transforms_factory.py")),
}
"""Files that the library's package has, whatever the copy is called. Under its own name, the first will do."""
PACKAGING = ("setup.py", "pyproject.toml")


def vendored_folders(root: str, files: Iterable[str]) -> dict[str, str]:
    """Each folder, with the library's own tests and examples where it holds them, and the library's name."""
    known = set(files)
    packages = [os.path.dirname(path) for path in sorted(known) if os.path.basename(path) == "__init__.py"]
    return {
        _distribution(package, root): library
        for library, marks in _MARKS.items()
        for package in packages
        if package != root
        and all(
            os.path.join(package, mark) in known
            for mark in marks[: 1 if os.path.basename(package) == library else None]
        )
        and not _is_named(root, library)
    }


def _distribution(package: str, root: str) -> str:
    parent = os.path.dirname(package)
    parent = os.path.dirname(parent) if os.path.basename(parent) == "src" else parent
    return parent if len(parent) > len(root) and _is_named(parent, os.path.basename(package)) else package


def _is_named(folder: str, library: str) -> bool:
    for name in PACKAGING:
        try:
            if re.search(
                rf"""\bname\s*=\s*["']{re.escape(library)}["']""", read_source(os.path.join(folder, name)).text
            ):
                return True
        except UnreadableError:
            continue
    return False
