"""Finds the project's file that a path, a module's name or a console script stands for."""

import ast
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from freezelint.files.catalogue import parse_toml
from freezelint.files.source import decode_leniently
from freezelint.launches.text import UNKNOWN
from freezelint.project.installable import installable_packages

_ENTRY_POINT = re.compile(r"\s*([\w.-]+)\s*=\s*([\w.]+)\s*:\s*([\w.]+)")


@dataclass
class Project:
    root: str
    python_files: set[str]
    """Their real paths."""
    read: Callable[[str], bytes | None]
    """Gives None for what is missing or no readable file."""
    glob: Callable[[str], list[str]] = lambda _: []
    """The paths that an absolute glob names, for `for config in configs/*.yaml`."""
    read_in_part: set[str] = field(default_factory=set)
    """Filled with the launch files that have more commands than the limits allow."""

    def holds(self, path: str) -> bool:
        return (path + os.sep).startswith(os.path.join(self.root, ""))

    def text(self, path: str) -> str | None:
        """None outside the project, since a launch script may name any file of the machine."""
        data = self.read(path) if self.holds(path) else None
        return None if data is None else decode_leniently(data)[0]

    def places_for(self, written: str, cwd: str) -> list[str]:
        """Where a path may lead. One into its author's own checkout, such as `$REPO/train.py`, leads into this one."""
        if "\0" in written or UNKNOWN in os.path.basename(written):
            return []
        if UNKNOWN in written:
            known = written.rpartition(UNKNOWN)[2].partition("/")[2]
            return [os.path.realpath(os.path.join(self.root, known)), *self._below_root(known.split("/"))]
        path = os.path.realpath(os.path.join(cwd, written))
        if self.holds(path) or not os.path.isabs(written):
            return [path]
        parts = written.split("/")[1:]
        mounted = [os.path.join(self.root, *parts[1:])] if parts[0] in ("app", "code", "workspace") else []
        return [*mounted, *self._below_root(parts)]

    def _below_root(self, parts: list[str]) -> list[str]:
        """A bare `train.py` may be another project's, unless its folder has this project's name."""
        name = os.path.basename(self.root).lower()
        starts = [at for at in range(1, len(parts)) if at < len(parts) - 1 or parts[at - 1].lower() == name]
        return [os.path.normpath(os.path.join(self.root, *parts[start:])) for start in starts]

    def script(self, written: str, cwd: str) -> str | None:
        places = (each for path in self.places_for(written, cwd) for each in (path, os.path.join(path, "__main__.py")))
        return next((path for path in places if path in self.python_files), None)

    def module(self, name: str, folders: list[str], in_package: str = "__main__.py") -> str | None:
        """Looks in the folders, then where `pip install -e` would make it importable."""
        parts = name.split(".")
        installed = [self.root, os.path.join(self.root, "src"), self._packages.get(parts[0], self.root)]
        for folder in [*folders, *installed]:
            stem = os.path.normpath(os.path.join(folder, *parts))
            for path in (os.path.join(stem, in_package), stem + ".py"):
                if path in self.python_files:
                    return path
        return None

    def has_module_below(self, name: str) -> bool:
        """Whether some folder of the project could offer it."""
        ending = os.sep + os.path.join(*name.split(".")) + ".py"
        return any(path.endswith(ending) for path in self.python_files)

    def has_code_in(self, folder: str) -> bool:
        return any(path.startswith(folder + os.sep) for path in self.python_files)

    @cached_property
    def _packages(self) -> dict[str, str]:
        return installable_packages(self.root, self.python_files)

    @cached_property
    def console_scripts(self) -> dict[str, tuple[str, str]]:
        """The file and the function of each."""
        homes = {os.path.dirname(home) if os.path.basename(home) == "src" else home for home in self._packages.values()}
        scripts: dict[str, tuple[str, str]] = {}
        for home in [self.root, *sorted(homes)]:
            entries = [
                *_entries_in_pyproject(self.text(os.path.join(home, "pyproject.toml")) or ""),
                *_entries_in_setup_cfg(self.text(os.path.join(home, "setup.cfg")) or ""),
                *_entries_in_setup_py(self.text(os.path.join(home, "setup.py")) or ""),
            ]
            for entry in filter(None, map(_ENTRY_POINT.match, entries)):
                if path := self.module(entry[2], [home, os.path.join(home, "src")], "__init__.py"):
                    scripts.setdefault(entry[1], (path, entry[3]))
        return scripts


def _entries_in_pyproject(text: str) -> list[str]:
    with suppress(ValueError, AttributeError, TypeError):
        data: dict[str, Any] = parse_toml(text)
        scripts = data.get("tool", {}).get("poetry", {}).get("scripts", {}) | data.get("project", {}).get("scripts", {})
        return [f"{name}={target}" for name, target in scripts.items()]
    return []


def _entries_in_setup_cfg(text: str) -> list[str]:
    import configparser

    with suppress(configparser.Error):
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(text)
        return parser.get("options.entry_points", "console_scripts").splitlines()
    return []


def _entries_in_setup_py(text: str) -> list[str]:
    """Every string, since the list is often built apart from the call."""
    with suppress(SyntaxError, ValueError, RecursionError):
        values = (node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant))
        return [line for value in values if isinstance(value, str) for line in value.splitlines()]
    return []
