"""What a training framework's recipe says about what trains.

The framework itself is not run, so its defaults are not known. What is known is the model, the names that each key
selects in it, and the values of the other keys that decide what trains.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from freezelint.configs.documents import Document
from freezelint.configs.interpolation import interpolated
from freezelint.configs.nodes import Node
from freezelint.configs.reading import read_config
from freezelint.configs.recipe_jobs import FoundJob
from freezelint.configs.subjects import Subject, model_subject
from freezelint.credentials import without_credentials
from freezelint.engine.configs import meet_model
from freezelint.engine.plan import Planner
from freezelint.files.catalogue import parse_toml, read_text
from freezelint.files.source import UnreadableError
from freezelint.locations import Location
from freezelint.lock.compare import Difference, upgrades_of
from freezelint.lock.entries import LockedRecipe
from freezelint.lock.renames import in_words
from freezelint.names.folding import fold
from freezelint.records.certainty import Doubt
from freezelint.records.findings import listed
from freezelint.records.job import UNKNOWN_VALUE
from freezelint.records.tree import Tree, leaf_of


@dataclass
class Reading:
    tree: Tree | None
    doubt: Doubt | None
    hint: str = ""
    selects: dict[str, list[str]] = field(default_factory=dict)
    """The modules or parameters that each key names."""
    settings: dict[str, str] = field(default_factory=dict)
    places: dict[str, Location] = field(default_factory=dict)
    """Of each key."""

    def as_locked(self) -> LockedRecipe:
        assert self.tree
        return LockedRecipe(self.tree.model, self.selects, self.settings, self.tree.libraries)


def read_recipe(found: FoundJob, planner: Planner) -> Reading:
    try:
        path = found.job.recipe
        document = found.document or Document(path, interpolated(read_config(planner.scans.source(path))))
    except UnreadableError as error:
        return Reading(None, Doubt(f"it cannot be read: {error}"))
    deciding = {".".join(keys): node for glob in _deciding_keys() for keys, node in document.root.select(f"**.{glob}")}
    places = {key: node.key_location or node.location for key, node in deciding.items()}
    keys = {place: key for key, place in places.items()}
    subject = _subject(found, document, planner)
    subject = replace(subject, entries=[entry for entry in subject.entries if entry.location in keys])
    built, hint, matches = meet_model(subject, planner)
    key_of = {entry.argument: keys[entry.location] for entry in subject.entries}
    hits: dict[str, set[str]] = defaultdict(set)
    for match in matches:
        # For a word such as `all`, the framework chooses.
        if match.pairing.tree is built.tree and not (match.use.is_special or match.use.idle or match.is_inner):
            hits[key_of[match.use.argument]].update(match.hits)
    names = built.tree.names("all") if built.tree else []
    selects = {key: [name for name in names if name in hits[key]] for key in sorted(hits)}
    settings = {key: _value(deciding[key]) for key in sorted(deciding.keys() - hits.keys())}
    doubt = found.unread or built.doubt or next((entry.doubt for entry in subject.entries if entry.doubt), None)
    return Reading(built.tree, doubt, hint, selects, settings, places)


def _subject(found: FoundJob, document: Document, planner: Planner) -> Subject:
    own = (subject for subject in found.subjects if subject.consumer == found.consumer)
    return next(own, None) or model_subject(document, planner.scans.catalogue.consumers[found.consumer])


@cache
def _deciding_keys() -> list[str]:
    return list(parse_toml(read_text("recipes.toml"))["decide_what_trains"])


def _value(node: Node) -> str:
    value = node.plain()
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return without_credentials(text.removeprefix(UNKNOWN_VALUE))


def compare_recipe(locked: LockedRecipe, now: Reading) -> list[Difference]:
    assert now.tree
    found = list(_differences(locked, now, now.tree))
    for difference in found:
        difference.upgrades = upgrades_of(locked.libraries, now.tree)
    return found


def _differences(locked: LockedRecipe, now: Reading, tree: Tree) -> Iterator[Difference]:
    if locked.model != tree.model:
        yield Difference(f"the model is now {tree.model}, not {locked.model}", 1, place=tree.built_at)
    for key in sorted(locked.settings.keys() | now.settings.keys()):
        old, new = locked.settings.get(key), now.settings.get(key)
        if old != new and (key in locked.settings or key not in locked.selects) and key not in now.selects:
            sentence = f"{key} is now {'not set' if new is None else new}, and was {'not set' if old is None else old}"
            yield Difference(sentence, 1, place=now.places.get(key))
    present = set(tree.names("all"))
    for key in sorted(locked.selects.keys() | now.selects.keys()):
        before, after = dict.fromkeys(locked.selects.get(key, ())), dict.fromkeys(now.selects.get(key, ()))
        gone, added = [name for name in before if name not in after], [name for name in after if name not in before]
        place = now.places.get(key)
        if gone and present.isdisjoint(gone) and Counter(map(_role, gone)) == Counter(map(_role, added)):
            renames = dict(zip(sorted(gone, key=_role), sorted(added, key=_role), strict=True))
            sentence = f"parts were renamed, {in_words(renames)}; {key} selects the same"
            yield Difference(sentence, 0, place=place, is_rename=True)
            continue
        if added:
            was = f", and was {locked.settings[key]}" if key in locked.settings else ""
            yield Difference(f"{key} now selects {listed(fold(added), 3)}{was}", len(added), place=place)
        if gone:
            yield Difference(f"{key} no longer selects {listed(fold(gone), 3)}", len(gone), place=place)


def _role(name: str) -> tuple[str, ...]:
    """What a rename leaves: the layer numbers and the last word."""
    return (*filter(str.isdigit, name.split(".")), leaf_of(name))
