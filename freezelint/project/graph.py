"""The import graph of a project, and the scripts from which a file can be reached."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from freezelint.project.outline import Outline, read_outline
from freezelint.project.settings import ancestors
from freezelint.records.job import MODEL_LIBRARIES
from freezelint.scan.cached import Scans

_Node = TypeVar("_Node")
_NEVER_SCRIPTS = ("setup.py", "__init__.py", "conftest.py", "hubconf.py")


class Graph:
    def __init__(self, root: str, files: Iterable[str], scans: Scans) -> None:
        self._root = root
        self._scans = scans
        self.files = sorted(files)
        self._known = set(self.files)
        self._stored: dict[str, tuple[str, Outline]] = scans.store.load("outlines", root) or {}
        self._changed = False
        self._outlines: dict[str, Outline] = {}
        self._imported: dict[str, set[str]] = {}
        self._closures: dict[str, set[str]] = {}
        self._libraries: dict[str, list[list[str]]] = {}

    def save(self) -> None:
        if self._changed:
            self._scans.store.save(
                "outlines", self._root, {path: entry for path, entry in self._stored.items() if path in self._known}
            )

    def outline(self, path: str) -> Outline:
        if path not in self._outlines:
            stamp = self._scans.reader.stamp(path)
            if path not in self._stored or self._stored[path][0] != stamp:
                outline = read_outline(path, self._scans.reader.text(path), self._scans.triggers)
                self._stored[path], self._changed = (stamp, outline), True
            self._outlines[path] = self._stored[path][1]
        return self._outlines[path]

    def runs_code(self, path: str) -> bool:
        """Whether running the file does something."""
        return self.outline(path).has_main or self.outline(path).acts_at_top_level

    def is_script(self, path: str) -> bool:
        if os.path.basename(path) in _NEVER_SCRIPTS:
            return False
        return self.outline(path).has_main or (path not in self._importers and self.runs_code(path))

    def files_reaching(self, path: str) -> set[str]:
        return _reachable(path, lambda imported: self._importers.get(imported, set()))

    def scripts_reaching(self, path: str) -> list[str]:
        scripts = sorted(found for found in self.files_reaching(path) if self.is_script(found))
        if set(scripts) <= {path}:
            # A config may name it, so any script that imports by name may reach it.
            scripts += [found for found in self.dynamic_scripts if found != path]
        return scripts

    def closure(self, script: str) -> set[str]:
        if script not in self._closures:
            self._closures[script] = _reachable(script, self.imports_of)
        return self._closures[script]

    def used_by(self, script: str) -> set[str]:
        """Its closure, without what the `__init__.py` of a package loads and the script never asks for."""
        return {path for path, _ in _reachable((script, ""), self._asked_for)}

    def _asked_for(self, asked: tuple[str, str]) -> set[tuple[str, str]]:
        """Each file, with the one name that is wanted of it if it is a package's."""
        path, wanted = asked
        imports = [(module, taken) for module, taken, _ in self.outline(path).imports]
        found = set()
        for module, taken in [each for each in imports if wanted and each[1] == wanted] or imports:
            inner = self.resolve(f"{module}{'.' * (not module.endswith('.'))}{taken}", path) if taken else []
            found |= {(other, "") for other in inner}
            for other in () if inner else self.resolve(module, path):
                found.add((other, taken if os.path.basename(other) == "__init__.py" else ""))
        return found

    def imports_dynamically(self, script: str) -> bool:
        return any(self.outline(path).imports_dynamically for path in self.closure(script))

    def library_imports(self, script: str) -> list[list[str]]:
        """What a worker can load ahead of the script."""
        if script not in self._libraries:
            installed = {library for library in MODEL_LIBRARIES if not self.resolve(library, script)}
            found = {("torch", ""): None}
            for path in sorted(self.closure(script)):
                for module, name, place in self.outline(path).imports:
                    root = module.partition(".")[0]
                    if place and root in installed and "tensorboard" not in module + name:
                        found[module, name.strip("*")] = None
                        if root == "transformers" and name.startswith("AutoModel"):
                            found["transformers.modeling_utils", ""] = None
            self._libraries[script] = [list(entry) for entry in found]
        return self._libraries[script]

    @cached_property
    def dynamic_scripts(self) -> list[str]:
        return [path for path in self.files if self.outline(path).has_main and self.imports_dynamically(path)]

    @cached_property
    def _importers(self) -> dict[str, set[str]]:
        importers = defaultdict(set)
        for path in self.files:
            for imported in self.imports_of(path) - {path}:
                importers[imported].add(path)
        return dict(importers)

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        """Each dotted name that a file can have, with the folder that must be on the path for it."""
        names = defaultdict(list)
        for path in self.files:
            if path.endswith(".py"):
                base, name = os.path.split(path.removesuffix(".py").removesuffix(os.sep + "__init__"))
                names[name].append((base, path))
                while base.startswith(self._root) and base != os.path.dirname(base):
                    base, outer = os.path.split(base)
                    name = f"{outer}.{name}"
                    names[name].append((base, path))
        return dict(names)

    def imports_of(self, path: str) -> set[str]:
        if path not in self._imported:
            names = {name for module, taken, _ in self.outline(path).imports for name in _names_loaded(module, taken)}
            self._imported[path] = {found for name in names for found in self.resolve(name, path)}
        return self._imported[path]

    def resolve(self, name: str, importer: str) -> list[str]:
        if name.startswith("."):
            inner = name.lstrip(".")
            base = os.path.normpath(os.path.join(importer, *[".."] * (len(name) - len(inner)), *inner.split(".")))
            return [path for path in (base + ".py", os.path.join(base, "__init__.py")) if path in self._known]
        candidates = self._by_name.get(name)
        if not candidates:
            return []
        for folder in (*ancestors(os.path.dirname(importer)), os.path.join(self._root, "src")):
            is_shadowing = name in MODEL_LIBRARIES and os.path.join(folder, "__init__.py") in self._known
            if not is_shadowing and (near := [path for base, path in candidates if base == folder]):
                return near
        if name.partition(".")[0] in MODEL_LIBRARIES:
            return []
        # Elsewhere it is found through an edit of `sys.path`, PYTHONPATH or an editable install.
        edits_path = self.outline(importer).edits_path
        return [path for base, path in candidates if edits_path or os.path.join(base, "__init__.py") not in self._known]


def _names_loaded(module: str, taken: str) -> Iterator[str]:
    inner = module.lstrip(".")
    dots = module[: len(module) - len(inner)]
    parts = [part for part in (*inner.split("."), taken) if part and part != "*"]
    yield from (dots + ".".join(parts[:end]) for end in range(0 if dots else 1, len(parts) + 1))


def _reachable(start: _Node, neighbours: Callable[[_Node], set[_Node]]) -> set[_Node]:
    seen, pending = {start}, [start]
    while pending:
        new = neighbours(pending.pop()) - seen
        seen |= new
        pending += new
    return seen
