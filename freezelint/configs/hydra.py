"""Composes a Hydra config from its defaults list, as Hydra 1.1 and later do, keeping each value's position."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from freezelint.configs.nodes import Node, Path, merged
from freezelint.files.source import UnreadableError

_HEADER = re.compile(r"\A(?:\s*#.*\n)*?\s*#\s*@package[ \t]+(\S+)")
_ENTRY = re.compile(r"((?:(?:optional|override)\s+)*)([^@]*)(?:@(.*))?", re.DOTALL)
_MOST_INCLUDES = 2000


class DefaultsError(UnreadableError):
    """The defaults lists cannot be composed."""


class File(NamedTuple):
    root: Node
    package: str | None
    """From a `# @package` header."""


def package_header(text: str) -> str | None:
    return found[1] if (found := _HEADER.match(text[:2000])) else None


def has_defaults(root: Node) -> bool:
    defaults = root.at(["defaults"])
    return bool(defaults and isinstance(defaults.value, list))


@dataclass
class Composition:
    root: Node | None = None
    files: list[str] = field(default_factory=list)
    choices: dict[str, str | None] = field(default_factory=dict)
    """The option that each group has."""
    overrides: dict[str, Node] = field(default_factory=dict)
    missing: list[tuple[Path, str]] = field(default_factory=list)
    """The package and name of each entry that has no file, such as one that code registers."""


class _Entry(NamedTuple):
    group: str
    """As written: relative, or from the top with a leading slash."""
    options: list[str] | None
    package: str | None
    is_choice: bool
    is_optional: bool = False


class Composer:
    def __init__(self, folders: list[str], load: Callable[[str], File]) -> None:
        """`folders` is the search path."""
        self._folders, self._load = folders, load

    def compose(self, primary: str, chosen: dict[str, str] | None = None) -> Composition:
        """`chosen` is like `group=option` on the command line. Raises UnreadableError for a cycle."""
        given = {group: [option] for group, option in (chosen or {}).items()}
        overrides: dict[str, list[str]] = {}
        # An override can bring in a file that holds further overrides.
        for _ in range(4):
            result = Composition()
            self._chosen = {**overrides, **given}
            self._include(result, primary, "", (), [])
            for group in given.keys() - result.choices.keys():
                self._entry(result, _Entry(group, given[group], None, True), "", (), [])
            found = {group: _options(node) or [] for group, node in result.overrides.items()}
            if found == overrides:
                break
            overrides = found
        return result

    def _include(self, result: Composition, path: str, group: str, package: Path, above: list[str]) -> None:
        if path in above:
            cycle = " -> ".join(os.path.basename(each) for each in (*above[above.index(path) :], path))
            raise DefaultsError(f"its defaults lists form a cycle: {cycle}")
        if len(result.files) > _MOST_INCLUDES:
            raise DefaultsError(f"its defaults lists include more than {_MOST_INCLUDES:,} files")
        result.files.append(path)
        root = self._load(path).root
        defaults = root.children["defaults"].value if has_defaults(root) else []
        is_placed = False
        for node in defaults:
            if node.value == "_self_":
                is_placed = True
                _place(result, root, package)
            for entry in _entries(node, group, result):
                self._entry(result, entry, group, package, [*above, path])
        if not is_placed:
            _place(result, root, package)

    def _entry(self, result: Composition, entry: _Entry, parent: str, outer: Path, above: list[str]) -> None:
        group = _absolute(entry.group, parent)
        if group.partition("/")[0] == "hydra":
            return
        options = entry.options
        if entry.is_choice:
            # A choice for a group leaves alone the copies of it that one of its own options places elsewhere.
            is_copy = entry.package is not None and group == parent
            options = self._chosen.get(
                f"{group}@{entry.package}", options if is_copy else self._chosen.get(group, options)
            )
            if not is_copy:
                result.choices[group] = options[0] if options else None
        for option in options or ():
            name = re.sub(r"\$\{([\w/]+)\}", lambda found: result.choices.get(found[1]) or found[0], option)
            path = self._find(group, name)
            header = self._load(path).package if path else None
            if entry.package is not None:
                package = _package(entry.package, outer, group)
            elif header:
                package = _package(header, (), group)
            else:
                package = (*outer, *(part for part in entry.group.split("/") if part not in ("", ".", "..")))
            if path:
                self._include(result, path, group, package, above)
            elif not entry.is_optional:
                result.missing.append((package, f"{group}/{name}".lstrip("/")))

    def _find(self, group: str, name: str) -> str | None:
        stems = (os.path.normpath(os.path.join(folder, group, name)) for folder in self._folders)
        paths = (stem + suffix for stem in stems for suffix in (".yaml", ".yml", ""))
        return next((os.path.realpath(path) for path in paths if path.endswith("ml") and os.path.isfile(path)), None)


def _absolute(group: str, parent: str) -> str:
    return (group if group.startswith("/") else f"{parent}/{group}").strip("/")


def _options(node: Node) -> list[str] | None:
    nodes = node.value if isinstance(node.value, list) else [node]
    return [str(each.value) for each in nodes if each.value is not None] or None


def _entries(node: Node, parent: str, result: Composition) -> Iterator[_Entry]:
    if isinstance(node.value, str) and node.value != "_self_":
        name, has_package, package = node.value.partition("@")
        folder, _, option = name.rpartition("/")
        yield _Entry(folder or "/" * name.startswith("/"), [option], package if has_package else None, False)
    for key, choice in node.value.items() if isinstance(node.value, dict) else ():
        words, group, moved = _ENTRY.fullmatch(key).groups()  # type: ignore[union-attr]
        if "override" in words:
            result.overrides[_absolute(group, parent) + (f"@{moved}" if moved else "")] = choice
        else:
            yield _Entry(group, _options(choice), moved, True, "optional" in words)


def _package(written: str, outer: Path, group: str) -> Path:
    package = outer
    for part in written.split("."):
        if part in ("_global_", "_group_"):
            package = tuple(filter(None, group.split("/"))) if part == "_group_" else ()
        elif part not in ("", "_here_"):
            package = (*package, part)
    return package


def _place(result: Composition, root: Node, package: Path) -> None:
    if root.value is None:
        if not package:
            return
        root = Node({}, root.location)
    if has_defaults(root):
        root = Node({key: child for key, child in root.value.items() if key != "defaults"}, root.location)
    for key in reversed(package):
        root = Node({key: root}, root.location)
    result.root = merged(result.root, root)
