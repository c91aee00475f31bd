"""What a project's config files ask to have checked. It is kept until one of them changes."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from freezelint.configs.documents import Documents
from freezelint.configs.hydra import DefaultsError
from freezelint.configs.reading import read_config
from freezelint.configs.subjects import Subject, describing, subjects_of
from freezelint.credentials import note_settings, without_credentials
from freezelint.fields.tables_in_configs import Filling, fillings_of
from freezelint.files.catalogue import Catalogue
from freezelint.files.reader import Reader
from freezelint.files.source import Source, UnreadableError, has_suffix
from freezelint.files.store import digest
from freezelint.locations import Location
from freezelint.records import codec
from freezelint.records.codec import stored
from freezelint.records.job import TARGET_KEYS
from freezelint.scan.cached import Scans
from freezelint.scan.triggers import TRAINING_KEY

_LARGE_BYTES = 2 * 2**20
_COMMENT = re.compile(r"#(?<!\S#)(?!\s*@package).*")
_LISTS_DEFAULTS = re.compile(r"^defaults\s*:|@package", re.MULTILINE)


@stored
@dataclass
class Refusal:
    location: Location
    reason: str


@stored
@dataclass
class RecipeFile:
    """A file that a training framework's command could take."""

    path: str
    consumer: str
    keys: dict[str, Location]
    trains: bool
    """It has a key that a config for inference or export would lack."""


@stored
@dataclass
class Survey:
    recipes: list[RecipeFile] = field(default_factory=list)
    subjects: list[Subject] = field(default_factory=list)
    fillings: list[Filling] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)


def survey(root: str, files: list[str], named: list[str], scans: Scans) -> Survey:
    store, reader = scans.store, scans.reader
    stamps = {path: stamp for path in files if (stamp := reader.stamp(path))}
    key, seal = codec.dumps([root, named]), digest(codec.dumps(stamps))
    # A survey holds the configs' values, so it is encrypted under the contents of the files that they come from.
    loaded = store.load("inputs", key, secret=seal)
    found: Survey | None = (
        None if loaded is None else store.load("surveys", key, secret=seal + _contents(loaded, reader))
    )
    if found is None:
        configs = [path for path in stamps if path in named or not _is_large_data(root, path, stamps[path], scans)]
        found, loaded = _survey(root, configs, named, scans)
        store.save("inputs", key, loaded, secret=seal)
        store.save("surveys", key, found, secret=seal + _contents(loaded, reader))
    return found


def lists_names(config: Source) -> bool:
    """Whether some key is about what trains, and holds names."""
    with suppress(UnreadableError):
        nodes = read_config(config).select("**.*") if TRAINING_KEY.search(config.text) else ()
        keys = (path[-1] for path, node in nodes if node.value and not isinstance(node.value, int | float))
        return any(map(TRAINING_KEY.search, keys))
    return False


def _contents(paths: list[str], reader: Reader) -> str:
    digests = []
    for path in paths:
        with suppress(UnreadableError):
            digests.append(digest(reader.data(path)))
    return " ".join(digests)


def _is_large_data(root: str, path: str, stamp: str, scans: Scans) -> bool:
    """Whether a large file has no key of a config. The answer is kept, or each edit of a config would read it again."""
    if not os.path.isfile(path) or os.path.getsize(path) <= _LARGE_BYTES or _is_declared(root, path, scans.catalogue):
        return False
    kept = scans.store.load("surveys", path)
    if not kept or kept[0] != stamp:
        text, kinds = scans.reader.text(path), _marks(scans.catalogue)
        kept = [stamp, not _LISTS_DEFAULTS.search(text) and not any(marks.is_partly_in(text) for marks in kinds)]
        scans.store.save("surveys", path, kept)
    return kept[1]


def _is_declared(root: str, path: str, catalogue: Catalogue) -> bool:
    globs = (glob for consumer in catalogue.consumers_in("configs") if not consumer.when for glob in consumer.files)
    return any(fnmatchcase(os.path.relpath(path, root).replace(os.sep, "/"), glob) for glob in globs)


def _key_finder(selectors: list[str]) -> re.Pattern[str]:
    """Finds the last key of any of these dotted keys or conditions in a file's text."""
    lasts = {[key for key in each.partition("=")[0].split(".") if key.strip("*")][-1] for each in selectors}
    words = "|".join(
        re.escape(key.strip("*")).replace(r"\*", r"\w*") + r"\w*" * key.endswith("*") for key in sorted(lasts)
    )
    return re.compile(rf"""(?:{words})["']?\s*[:=\]]""")


class _Marks(NamedTuple):
    """The keys that show in the text of one kind of config."""

    patterns: re.Pattern[str] | None
    conditions: list[re.Pattern[str]]

    def is_whole_in(self, text: str) -> bool:
        return all(finder.search(text) for finder in filter(None, [self.patterns, *self.conditions]))

    def is_partly_in(self, text: str) -> bool:
        """Other files may supply what the conditions ask for."""
        return bool(self.patterns.search(text)) if self.patterns else self.is_whole_in(text)


def _marks(catalogue: Catalogue) -> list[_Marks]:
    marks = [_Marks(_key_finder(list(TARGET_KEYS)), [])]
    for consumer in catalogue.consumers_in("configs"):
        keys = [key for argument in consumer.arguments for key in argument.keys or [argument.name]]
        conditions = [_key_finder(condition.split("|")) for condition in consumer.when]
        if keys or conditions:
            marks.append(_Marks(_key_finder(keys) if keys else None, conditions))
    return marks


def _marks_of_recipes(catalogue: Catalogue) -> list[_Marks]:
    """These need hold no pattern."""
    frameworks = (consumer for consumer in catalogue.consumers_in("configs") if consumer.trains_if)
    conditions = ([*consumer.when, consumer.trains_if] for consumer in frameworks)
    return [_Marks(None, [_key_finder(each.split("|")) for each in needed]) for needed in conditions]


def _recipe_file(path: str, documents: Documents, scans: Scans) -> RecipeFile | None:
    table = documents.load(path).root
    for consumer in scans.catalogue.consumers_in("configs"):
        if consumer.commands and all(map(table.holds, consumer.when)):
            keys = {key: node.key_location or node.location for key, node in table.children.items()}
            return RecipeFile(path, consumer.key, keys, table.holds(consumer.trains_if))
    return None


def _survey(root: str, files: list[str], named: list[str], scans: Scans) -> tuple[Survey, list[str]]:
    """With the files that it was made from."""
    telling, listing, ours, plain = [], [], set(), set()
    kinds, recipe_kinds = _marks(scans.catalogue), _marks_of_recipes(scans.catalogue)
    for path in files:
        text, is_declared = scans.reader.text(path), _is_declared(root, path, scans.catalogue)
        text = text if has_suffix(path, ".json") else _COMMENT.sub("", text)
        if path in named or is_declared or any(marks.is_partly_in(text) for marks in kinds):
            telling.append(path)
            if path in named or is_declared or any(marks.patterns and marks.is_whole_in(text) for marks in kinds):
                ours.add(path)
        if has_suffix(path, (".yaml", ".yml")) and _LISTS_DEFAULTS.search(text):
            listing.append(path)
        elif has_suffix(path, (".yaml", ".yml")) and any(marks.is_whole_in(text) for marks in recipe_kinds):
            plain.add(path)
    # A defaults list may name a schema, whatever keys the file has.
    documents = Documents(telling, listing, scans.reader)
    found = Survey()
    fillings: dict[str, Filling] = {}
    for document in documents.all():
        consumers = list(describing(document, root, scans.catalogue))
        found.subjects += subjects_of(document, consumers, scans.reader)
        for filling in fillings_of(document, consumers):
            fillings.setdefault(codec.dumps([filling.construction, filling.keys, filling.location]), filling)
    found.fillings = list(fillings.values())
    with_patterns = {subject.path for subject in found.subjects}
    recipes = (_recipe_file(path, documents, scans) for path in files if path in with_patterns or path in plain)
    found.recipes = list(filter(None, recipes))
    for path, error in documents.unreadable.items():
        # A workflow or a chart also has `defaults`, and is not this tool's business.
        if path in ours or isinstance(error, DefaultsError):
            note_settings(scans.reader.text(path))
            found.refusals.append(Refusal(error.location(path), without_credentials(str(error))))
    return found, documents.paths
