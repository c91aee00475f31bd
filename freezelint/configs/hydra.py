"""Composes a Hydra config from its defaults list, as Hydra 1.1 and later do, keeping each value's position."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from freezelint.configs.nodes import Node, Path, merged
from freezelint.files.source import UnreadableError

_HEADER_LINE = re.compile(r"#\s*@(\S+) +(\S+)")
_ENTRY = re.compile(r"((?:(?:optional|override)\s+)*)([^@]*)(?:@(.*))?", re.DOTALL)
_REFERENCE = re.compile(r"\$\{([^{}]+)\}")
_MOST_INCLUDES = 2000


class DefaultsError(UnreadableError):
    """The defaults lists cannot be composed."""


class File(NamedTuple):
    root: Node
    package: str | None
    """From a `# @package` header."""


def package_header(text: str) -> str | None:
    """Hydra stops looking at the first line that is no `# @key value`, even if that is a comment."""
    header = {}
    for line in filter(None, map(str.strip, text[:2000].splitlines())):
        if not (found := _HEADER_LINE.match(line)):
            break
        header[found[1]] = found[2]
    return header.get("package")


def has_defaults(root: Node) -> bool:
    defaults = root.at(["defaults"])
    return bool(defaults and isinstance(defaults.value, list))


@dataclass
class Composition:
    root: Node | None = None
    files: list[str] = field(default_factory=list)
    choices: dict[str, str | None] = field(default_factory=dict)
    """The option of each group, under the key that overrides it: `group`, or `group@package` if it is moved."""
    overrides: dict[str, list[str]] = field(default_factory=dict)
    """What the defaults lists override, under the same keys."""
    missing: list[tuple[Path, str]] = field(default_factory=list)
    """The package and name of each entry that has no file, such as one that code registers."""

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(key.partition("@")[0] for key in self.choices))

    def keys_of(self, group: str) -> list[str]:
        """Those that choose another option for a group: its plain one, or else those of its moved copies."""
        moved = [key for key in self.choices if key.startswith(group + "@")]
        return [group] if group in self.choices or not moved else moved


class _Parent(NamedTuple):
    """The config whose defaults list is being read."""

    group: str
    package: Path
    files: tuple[str, ...]
    """Its own, after those that include it."""


class _Placed(NamedTuple):
    root: Node
    package: Path


@dataclass(frozen=True)
class _Entry:
    group: str
    """As written: relative, or from the top with a leading slash."""
    options: list[str]
    package: str | None
    is_choice: bool
    """It is `group: option`, which can be overridden, and not a path."""
    is_optional: bool = False
    is_override: bool = False

    def group_in(self, parent: _Parent) -> str:
        return (self.group if self.group.startswith("/") else f"{parent.group}/{self.group}").strip("/")

    def package_in(self, parent: _Parent) -> Path:
        """Unless the file's header says otherwise."""
        if self.package is None:
            return _package(self.group.replace("/", "."), parent.package)
        if "_group_" in self.package:
            return _package(self.package.replace("_group_", self.group_in(parent).replace("/", ".")), ())
        return _package(self.package, parent.package)

    def key_in(self, parent: _Parent) -> str:
        group, package = self.group_in(parent), ".".join(self.package_in(parent))
        return group if package == group.replace("/", ".") else f"{group}@{package or '_global_'}"


class Composer:
    def __init__(self, folders: list[str], load: Callable[[str], File], expands_headers: bool = False) -> None:
        """`folders` is the search path. Before `version_base` 1.2, `_group_` and `_name_` are expanded in headers."""
        self._folders, self._load, self._expands_headers = folders, load, expands_headers

    def compose(self, primary: str, chosen: dict[str, str] | None = None) -> Composition:
        """`chosen` is like `group=option` on the command line, or `+group=option` where the group is not in use.

        Raises UnreadableError for a cycle.
        """
        self._chosen = {key: [option] for key, option in (chosen or {}).items()}
        result = self._composed(primary, [])
        unused = [key for key in self._chosen if key not in result.choices]
        appended = [entry for key in unused for entry in _choices({key: self._chosen.pop(key)})]
        return self._composed(primary, appended) if appended else result

    def _composed(self, primary: str, appended: list[_Entry]) -> Composition:
        self._result = result = Composition()
        package = self._package_of_header(primary, "", "") or ()
        for placed in self._include(primary, _Parent("", package, (primary,)), appended):
            result.root = _with(result.root, placed)
        return result

    def _include(self, path: str, this: _Parent, appended: list[_Entry]) -> list[_Placed]:
        """The contents of a file and of its defaults, in the order in which they are merged."""
        if path in this.files[:-1]:
            cycle = " -> ".join(map(os.path.basename, this.files[this.files.index(path) :]))
            raise DefaultsError(f"its defaults lists form a cycle: {cycle}")
        if len(self._result.files) > _MOST_INCLUDES:
            raise DefaultsError(f"its defaults lists include more than {_MOST_INCLUDES:,} files")
        self._result.files.append(path)
        root = self._load(path).root
        entries = [*_defaults_list(root), *appended]
        for entry in entries:
            if entry and entry.is_override:
                self._result.overrides.setdefault(entry.key_in(this), entry.options)
        # Hydra goes backwards, so the overrides in a later entry reach an earlier one. References wait for the rest.
        parts: dict[int, list[_Placed]] = {}
        waiting: dict[int, _Entry] = {}
        for index, entry in reversed(list(enumerate(entries))):
            if entry is None:
                parts[index] = [_Placed(root, this.package)]
            elif not entry.is_override:
                entry = self._overridden(entry, this)
                if any(map(_REFERENCE.search, [entry.group, *entry.options])):
                    waiting[index] = entry
                else:
                    parts[index] = self._expanded(entry, this)
        for index, entry in waiting.items():
            resolved = replace(entry, group=self._resolved(entry.group), options=[*map(self._resolved, entry.options)])
            parts[index] = self._expanded(resolved, this)
        return [placed for index in sorted(parts) for placed in parts[index]]

    def _overridden(self, entry: _Entry, parent: _Parent) -> _Entry:
        overrides = {**self._result.overrides, **self._chosen} if entry.is_choice else {}
        return replace(entry, options=overrides.get(entry.key_in(parent), entry.options))

    def _resolved(self, text: str) -> str:
        return _REFERENCE.sub(lambda found: self._result.choices.get(found[1]) or found[0], text)

    def _expanded(self, entry: _Entry, parent: _Parent) -> list[_Placed]:
        group = entry.group_in(parent)
        if group.partition("/")[0] == "hydra":
            return []
        if entry.is_choice:
            self._result.choices.setdefault(entry.key_in(parent), entry.options[0] if entry.options else None)
        placed: list[_Placed] = []
        for name in reversed(entry.options):
            path, package = self._find(group, name), entry.package_in(parent)
            if path:
                header = self._package_of_header(path, group, name) if entry.package is None else None
                this = _Parent(group, package if header is None else header, (*parent.files, path))
                placed = [*self._include(path, this, []), *placed]
            elif not entry.is_optional:
                self._result.missing.append((package, f"{group}/{name}".lstrip("/")))
        return placed

    def _package_of_header(self, path: str, group: str, name: str) -> Path | None:
        header = self._load(path).package
        if header and self._expands_headers:
            if header == "_group_":
                return None
            header = header.replace("_group_", group.replace("/", ".")).replace("_name_", name)
        return None if header is None else _package(header, ())

    def _find(self, group: str, name: str) -> str | None:
        stems = (os.path.normpath(os.path.join(folder, group, name)) for folder in self._folders)
        paths = (stem + suffix for stem in stems for suffix in (".yaml", ".yml", ""))
        return next((os.path.realpath(path) for path in paths if path.endswith("ml") and os.path.isfile(path)), None)


def _defaults_list(root: Node) -> list[_Entry | None]:
    """None stands for `_self_`."""
    entries: list[_Entry | None] = []
    for node in root.children["defaults"].value if has_defaults(root) else []:
        if node.value == "_self_":
            entries.append(None)
        elif isinstance(node.value, str):
            name, has_package, package = node.value.partition("@")
            folder, _, option = name.rpartition("/")
            group = folder or "/" * name.startswith("/")
            entries.append(_Entry(group, [option], package if has_package else None, is_choice=False))
        elif isinstance(node.value, dict):
            entries += _choices({key: _options(choice) for key, choice in node.value.items()})
    return entries if None in entries else [*entries, None]


def _options(node: Node) -> list[str]:
    nodes = node.value if isinstance(node.value, list) else [node]
    return [str(each.value) for each in nodes if each.value is not None]


def _choices(table: dict[str, list[str]]) -> Iterator[_Entry]:
    for key, options in table.items():
        words, group, package = _ENTRY.fullmatch(key).groups()  # type: ignore[union-attr]
        yield _Entry(group, options, package, True, "optional" in words, "override" in words)


def _package(written: str, outer: Path) -> Path:
    package = outer
    for part in written.split("."):
        if part == "_global_":
            package = ()
        elif part not in ("", "_here_"):
            package = (*package, part)
    return package


def _with(config: Node | None, placed: _Placed) -> Node | None:
    root = placed.root
    if root.value is None:
        if not placed.package:
            return config
        root = Node({}, root.location)
    if has_defaults(root):
        root = Node({key: child for key, child in root.value.items() if key != "defaults"}, root.location)
    for key in reversed(placed.package):
        root = Node({key: root}, root.location)
    return merged(config, root)
