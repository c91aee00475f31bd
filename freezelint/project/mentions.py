"""What a project's code does with the keys of its configs, for the few questions that a trace cannot answer."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from freezelint.files.store import digest
from freezelint.files.syntax_tree import is_stored, path_of, string_of, strings_in
from freezelint.files.variables import Variables
from freezelint.records.codec import stored
from freezelint.scan.cached import Scans

_CONFIG = re.compile(r"(?i)cfg|conf|compose")
_ANY = "*"


@stored
@dataclass
class KeyUses:
    """Of one file."""

    words: list[str]
    """Of attributes, keywords, parameters, fields and strings."""
    packages: list[str]
    read: list[str]
    removed: list[str]
    set_in_configs: list[str]
    instantiations: list[list[list[str]]]
    """For each call of `instantiate`, the keys that lead to its table, and the arguments that it adds."""
    schemas: dict[str, str]
    is_hydra_app: bool


class Mentions:
    """A file is parsed only when a word that it holds is asked for, and not again until it changes."""

    def __init__(self, files: list[str], scans: Scans) -> None:
        self._files, self._scans = files, scans
        # A project with hundreds of configs asks about the same keys again and again.
        self._holding, self._uses = cache(self._files_holding), cache(self._load)

    @cached_property
    def texts(self) -> dict[str, str]:
        return {path: self._scans.reader.text(path) for path in self._files}

    def has(self, word: str) -> bool:
        return any(word in self._uses(path).words for path in self._holding(word))

    def imports(self, package: str) -> bool:
        return any(package in self._uses(path).packages for path in self._holding(package))

    def holds_package(self, package: str) -> bool:
        """Whether it is part of the project."""
        return any(path.endswith(os.path.join(os.sep + package, "__init__.py")) for path in self._files)

    def reads(self, key: str) -> bool:
        """Whether some code takes this key or attribute from a config."""
        return any(key in self._uses(path).read for path in self._holding(key))

    def removes(self, key: str) -> bool:
        return any(key in self._uses(path).removed for path in self._holding(key))

    def may_supply(self, table: str, argument: str) -> bool:
        """Whether a call of `instantiate` may add this argument to those of a table."""
        calls = [call for path in self._holding("instantiate") for call in self._uses(path).instantiations]
        calls = [call for call in calls if table in call[0]] or calls
        return any(argument in added or _ANY in added for _, added in calls) or any(
            argument in self._uses(path).set_in_configs for path in self._holding(argument)
        )

    @cached_property
    def hydra_scripts(self) -> list[str]:
        return [path for path in self._holding("hydra") if self._uses(path).is_hydra_app]

    @cached_property
    def stored_schemas(self) -> dict[str, tuple[str, str]]:
        """The file and class of each `group/name` in Hydra's ConfigStore."""
        paths = self._holding("ConfigStore")
        return {name: (path, cls) for path in paths for name, cls in self._uses(path).schemas.items()}

    def _files_holding(self, word: str) -> list[str]:
        return [path for path, text in self.texts.items() if word in text]

    def _load(self, path: str) -> KeyUses:
        store, secret = self._scans.store, digest(self.texts[path])
        uses: KeyUses | None = store.load("mentions", path, secret)
        if uses is None:
            uses = _key_uses(Variables(self.texts[path]))
            store.save("mentions", path, uses, secret)
        return uses


def _key_uses(tree: Variables) -> KeyUses:
    steps = tree.all(ast.Attribute, ast.Subscript)
    words = {word for text in tree.strings for word in re.findall(r"\w+", text)}
    words.update(path_of(node)[-1] for node in (*steps, *(each.target for each in tree.all(ast.AnnAssign))))
    words.update(getattr(node, "arg", None) or "" for node in tree.all(ast.keyword, ast.arg))
    read = {path_of(node)[-1] for node in steps if not is_stored(node)}
    read.update(string_of(key) for call in tree.calls("get", "pop", "setdefault") for key in call.args[:1])
    read.update(string_of(key) for call in tree.calls("getattr", "hasattr") for key in call.args[1:2])
    read.update(string_of(test.left) for test in tree.all(ast.Compare) if isinstance(test.ops[0], ast.In | ast.NotIn))
    return KeyUses(
        words=sorted(words),
        packages=sorted({module.partition(".")[0] for module, _, _ in tree.imports}),
        read=sorted(read),
        removed=sorted(set(_removed_keys(tree))),
        set_in_configs=sorted({path_of(node)[-1] for node in steps if is_stored(node) and _is_in_config(tree, node)}),
        instantiations=[_instantiation(tree, call) for call in tree.calls("instantiate") if call.args],
        schemas=dict(_schemas(tree)),
        is_hydra_app=any(tree.origins(call) == {"hydra.main"} for call in tree.calls("main")),
    )


def _removed_keys(tree: Variables) -> Iterator[str]:
    yield from (string_of(key) for call in tree.calls("pop") for key in call.args[:1])
    yield from (path_of(target)[-1] for statement in tree.all(ast.Delete) for target in statement.targets)
    for test in tree.all(ast.Compare):
        if isinstance(test.ops[0], ast.NotEq | ast.NotIn):
            yield from strings_in(test.comparators[0])


def _is_in_config(tree: Variables, target: ast.expr) -> bool:
    owners = (node for node in ast.walk(target) if node is not target)
    return any(_CONFIG.search(origin) for owner in owners for origin in tree.origins(owner))


def _instantiation(tree: Variables, call: ast.Call) -> list[list[str]]:
    keys = {origin for node in ast.walk(call.args[0]) for origin in tree.origins(node)}
    added = [_ANY if each.arg in (None, "_partial_") else each.arg or "" for each in call.keywords]
    return [sorted(keys), [_ANY] if call.args[1:] else added]


def _schemas(tree: Variables) -> Iterator[tuple[str, str]]:
    for call in tree.calls("store"):
        given = {each.arg: each.value for each in call.keywords}
        if "node" in given and string_of(given.get("name")) and "package" not in given:
            cls = ".".join(path_of(getattr(given["node"], "func", given["node"])))
            yield f"{string_of(given.get('group'))}/{string_of(given['name'])}".lstrip("/"), cls
