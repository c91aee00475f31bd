"""Turns a project's config files into whole configs: each file alone, or composed as Hydra would."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from freezelint.configs.hydra import Composer, Composition, File, has_defaults, package_header
from freezelint.configs.interpolation import interpolated
from freezelint.configs.nodes import Node, Path
from freezelint.configs.reading import InvalidSyntaxError, read_config
from freezelint.files.reader import Reader
from freezelint.files.source import UnreadableError, has_suffix

_TEMPLATE = re.compile(r"\{\{|\{%|<%")


@dataclass
class Document:
    path: str
    """The file that a user would name to get it."""
    root: Node
    label: str = ""
    is_default: bool = True
    is_fallback: bool = False
    """Worth trying only for a pattern that is dead elsewhere."""
    is_whole: bool = True
    """False for a file that others complete."""
    missing: list[tuple[Path, str]] = field(default_factory=list)


class Documents:
    def __init__(self, telling: list[str], listing_defaults: list[str], reader: Reader) -> None:
        """`telling` are the files that hold a word of some description; `listing_defaults` may include them."""
        self._telling, self._listing, self._reader = telling, listing_defaults, reader
        self._files: dict[str, File] = {}
        self._groups: set[str] = set()
        self.unreadable: dict[str, UnreadableError] = {}

    @property
    def paths(self) -> list[str]:
        """The files that were loaded."""
        return list(self._files)

    def load(self, path: str) -> File:
        if path not in self._files:
            text = ""
            try:
                text = (source := self._reader.source(path)).text
                self._files[path] = File(read_config(source), package_header(text))
            except UnreadableError as error:
                if not _TEMPLATE.search(text) or not isinstance(error, InvalidSyntaxError):
                    self.unreadable[path] = error
                self._files[path] = File(Node(None, error.location(path)), None)
        return self._files[path]

    def all(self) -> list[Document]:
        documents: list[Document] = []
        covered: set[str] = set()
        primaries = list(self._primaries())
        included = {path for _, _, composition in primaries for path in composition.files[1:]}
        self._groups = {group for _, _, composition in primaries for group in composition.groups}
        for primary, composer, composition in primaries:
            covered.update(composition.files)
            is_whole = primary not in included
            documents += self._document(primary, composition, is_default=is_whole, is_whole=is_whole)
            if is_whole:
                documents += self._variants(primary, composer, composition, covered)
        for path in self._telling:
            if path not in covered:
                file = self.load(path)
                documents += self._document(path, Composition(file.root), is_whole=not file.package)
        return documents

    def _primaries(self) -> Iterator[tuple[str, Composer, Composition]]:
        """The files with a defaults list that are not an option of a group, outermost first."""
        tops: list[str] = []
        groups: set[str] = set()
        for path in sorted(self._listing, key=lambda path: (path.count(os.sep), path)):
            folder, file = os.path.dirname(path), self.load(path)
            above = [top for top in tops if folder.startswith(top + os.sep)]
            is_option = any((folder + os.sep).startswith(group + os.sep) for group in groups) or (
                above and file.package
            )
            if has_defaults(file.root) and not is_option:
                # Nobody writes `_group_` in a header for a Hydra that takes it literally.
                composer = Composer(
                    [folder, *reversed(above), os.path.dirname(folder)], self.load, expands_headers=True
                )
                if composition := self._compose(composer, path, {}):
                    tops.append(folder)
                    groups.update(os.path.join(folder, *group.split("/")) for group in composition.groups if group)
                    yield path, composer, composition

    def _compose(
        self, composer: Composer, primary: str, chosen: dict[str, str], blamed: str = ""
    ) -> Composition | None:
        try:
            return composer.compose(primary, chosen)
        except UnreadableError as error:
            self.unreadable[blamed or primary] = error
            return None

    def _variants(self, primary: str, composer: Composer, default: Composition, covered: set[str]) -> list[Document]:
        """The config under each other option of a group, and under each experiment."""
        options = dict(self._other_options(primary, default))
        models = [chosen for chosen in options.values() if "model" in next(iter(chosen))]
        documents = []
        for path, chosen in options.items():
            if not (composition := self._compose(composer, primary, chosen, path)):
                continue
            covered.update(composition.files)
            # An experiment that picks its model is a whole config, while one option may be meant for another model.
            picks_model = any("model" in group for group in composition.overrides.keys() - default.overrides.keys())
            documents += self._document(path, composition, chosen, is_default=picks_model, is_whole=picks_model)
            for model in models if not picks_model and "model" not in next(iter(chosen)) else ():
                both = {**chosen, **model}
                if composition := self._compose(composer, primary, both, path):
                    documents += self._document(path, composition, both, is_default=False, is_fallback=True)
        return documents

    def _other_options(self, primary: str, default: Composition) -> Iterator[tuple[str, dict[str, str]]]:
        """Each file that the default leaves out, with the `group=option` that brings it in."""
        for path in dict.fromkeys([*self._telling, *self._listing]):
            name = os.path.splitext(os.path.relpath(path, os.path.dirname(primary)))[0].replace(os.sep, "/")
            folder = name.rpartition("/")[0]
            if not folder or folder.startswith("..") or path in default.files:
                continue
            known = next((group for group in sorted(default.groups, key=len) if name.startswith(group + "/")), None)
            # `model/optimizer` is a group of another primary config, and holds no options for `model`.
            is_elsewhere = known and folder in self._groups and folder not in default.groups
            if (known or self.load(path).package) and not is_elsewhere:
                group = folder if folder in default.groups else known or folder
                yield path, dict.fromkeys(default.keys_of(group), name.removeprefix(group + "/"))

    def _document(
        self, path: str, composition: Composition, chosen: dict[str, str] | None = None, **traits: bool
    ) -> list[Document]:
        if composition.root is None or not isinstance(composition.root.value, dict):
            return []
        try:
            root = interpolated(composition.root) if has_suffix(path, (".yaml", ".yml", ".toml")) else composition.root
        except UnreadableError as error:
            self.unreadable[path] = error
            return []
        label = " ".join(f"{group}={option}" for group, option in (chosen or {}).items())
        return [Document(path, root, label, missing=composition.missing, **traits)]
