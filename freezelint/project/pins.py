"""The model configs that a project commits, one JSON file for each model. docs/formats.md describes it."""

import json
import os
import posixpath
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from freezelint.errors import UsageError
from freezelint.files.store import digest
from freezelint.files.versioned_files import damaged, read_kept, require_version, write_kept
from freezelint.project.settings import ancestors
from freezelint.records.certainty import Cause, Doubt

FOLDER = ".freezelint-pins"
MAIN_FILES = ("config.json", "adapter_config.json", "model_index.json")
"""A pin holds each of these that its model has."""
_VERSION = 1
_REMEDY = "restore it from git, or delete it and run `freezelint pin`"
_UNIGNORE = "# Pins are for committing, even where the project ignores *.json.\n!*.json\n!.gitignore\n"
_LONGEST_STEM = 100


@dataclass
class Pin:
    name: str
    """The hub id, `id@revision` or path that the jobs ask for."""
    files: dict[str, Any]
    """The content of each config, by its path in the model's folder."""
    source: str = ""
    """What was pinned in its place, with `--from`."""
    path: str = field(default="", compare=False)


class Pins:
    def __init__(self, root: str) -> None:
        self._root = _folder_with_pins(root)
        self.folder = os.path.join(self._root, FOLDER)

    @cached_property
    def paths(self) -> list[str]:
        names = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        return [os.path.join(self.folder, name) for name in sorted(names) if name.endswith(".json")]

    @cached_property
    def by_name(self) -> dict[str, Pin]:
        """Raises UsageError for a damaged pin."""
        pins: dict[str, Pin] = {}
        for pin in map(_read, self.paths):
            if pin.name in pins:
                raise UsageError(f"{pins[pin.name].path} and {pin.path} both pin {pin.name}; delete one")
            pins[pin.name] = pin
        return pins

    def portable_name(self, name: str) -> str:
        """The same on every machine: a path in the project starts at its root, and one in the home folder at `~`."""
        path = os.path.normpath(os.path.expanduser(name))
        for top, spelling in ((self._root, ""), (os.path.expanduser("~"), "~/")):
            if os.path.isabs(path) and path.startswith(top + os.sep):
                path = spelling + path.removeprefix(top + os.sep)
                break
        return path.replace(os.sep, "/")

    def covering(self, name: str, filename: str, revision: str = "main") -> tuple[Pin, str] | None:
        """The pin that speaks for this file, and the file's path in it. A path may lead into a pinned folder."""
        name = self.portable_name(name)
        if revision != "main" and f"{name}@{revision}" in self.by_name:
            return self.by_name[f"{name}@{revision}"], filename
        above = name
        while above not in self.by_name and posixpath.dirname(above) != above:
            above = posixpath.dirname(above)
        pin = self.by_name.get(above)
        # What stands in for a model does so for each of its revisions.
        if pin is None or (revision != "main" and not pin.source):
            return None
        inner = name.removeprefix(above).lstrip("/")
        inner = inner if inner.endswith(".json") else posixpath.join(inner, filename)
        # `gpt2/large` may be another repository, and no folder of `gpt2`.
        return (pin, inner) if above == name or inner in pin.files else None

    def config(self, name: str, filename: str, revision: str = "main") -> str | Doubt | None:
        """The text of the file, or why the model has none. None if no pin can tell."""
        found = self.covering(name, filename, revision)
        if found is None:
            return None
        pin, inner = found
        if inner in pin.files:
            return json.dumps(pin.files[inner])
        if pin.source or inner in MAIN_FILES:
            return Doubt(f"the pin of {pin.name} holds no {inner}", Cause.NO_FOLDER, pin.name)
        return None

    def save(self, pin: Pin) -> None:
        if not os.path.isdir(self.folder):
            try:
                os.makedirs(self.folder, exist_ok=True)
            except OSError as error:
                raise UsageError(f"{self.folder} cannot be made: {error.strerror or error}") from error
            write_kept(os.path.join(self.folder, ".gitignore"), _UNIGNORE)
        pin.path = self.by_name[pin.name].path if pin.name in self.by_name else self._new_path(pin.name)
        table = {"version": _VERSION, "name": pin.name, **({"from": pin.source} if pin.source else {})}
        # The keys of a config keep their order, which may be that of the model's parts.
        table["files"] = dict(sorted(pin.files.items()))
        write_kept(pin.path, json.dumps(table, indent=2) + "\n")
        self.by_name[pin.name] = pin

    def _new_path(self, name: str) -> str:
        stem = re.sub(r"[^\w@.-]+", "--", name, flags=re.ASCII)[-_LONGEST_STEM:].strip(".-")
        # Some file systems do not tell upper case from lower.
        taken = {os.path.basename(pin.path).lower() for pin in self.by_name.values()}
        if not stem or f"{stem}.json".lower() in taken:
            stem += digest(name)[:8]
        return os.path.join(self.folder, f"{stem}.json")


def _folder_with_pins(root: str) -> str:
    """The nearest at or above the root, within the repository; else the root."""
    for folder in ancestors(root):
        if os.path.isdir(os.path.join(folder, FOLDER)):
            return folder
        if os.path.exists(os.path.join(folder, ".git")):
            break
    return root


def is_config(filename: str, content: object) -> bool:
    """sentence-transformers lists the parts of a model in a file of its own."""
    return isinstance(content, dict) or (isinstance(content, list) and os.path.basename(filename) == "modules.json")


def _read(path: str) -> Pin:
    text = read_kept(path, "keep either side, then run `freezelint pin`")
    try:
        table = json.loads(text)
        require_version(path, table, _VERSION)
    except (ValueError, RecursionError) as error:
        raise damaged(path, str(error), _REMEDY) from error
    name, files, source = table.get("name"), table.get("files"), table.get("from", "")
    if not name or not isinstance(name, str) or not isinstance(source, str):
        raise damaged(path, '"name" and "from" must be text', _REMEDY)
    if not isinstance(files, dict) or not all(is_config(*each) for each in files.items()):
        raise damaged(path, '"files" must hold a JSON object for each config', _REMEDY)
    return Pin(name, files, source, path)
