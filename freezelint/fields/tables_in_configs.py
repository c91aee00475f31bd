"""Finds the tables of a config that fill a class or function, so that their keys can be checked against it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from freezelint.configs.documents import Document
from freezelint.configs.nodes import Node, Path
from freezelint.locations import Location
from freezelint.records.codec import stored
from freezelint.records.consumers import Consumer
from freezelint.records.job import TARGET_KEYS, Construction

_TRAINING = re.compile(
    r"torch|lightning|transformers|timm|peft|diffusers|model|optim|train|net\b|backbone", re.IGNORECASE
)


@stored
@dataclass
class Filling:
    """A construction, and where it is written."""

    construction: Construction
    path: str
    location: Location
    keys: dict[str, Location]
    """By the dotted path of each key in the table."""
    values: dict[str, Location]
    name: str = ""
    """The table's own key."""
    is_nested: bool = False
    """Hydra builds it on the way to its parent, so no code can add arguments."""
    stored_as: str = ""
    """The `group/name` under which code registers its class, which the construction does not name yet."""


def fillings_of(document: Document, consumers: list[Consumer]) -> Iterator[Filling]:
    if document.is_fallback:
        return
    for consumer in consumers:
        table = document.root.at(consumer.under.split(".") if consumer.under else [])
        if consumer.schema and table and isinstance(table.value, dict):
            construction = Construction(consumer.schema, table.plain(), is_whole=True, upgrade=consumer.upgrade)
            construction.is_mixed = consumer.only_slips
            yield _filling(document, table, construction, table.key_location or table.location, "**")
    for package, name in document.missing:
        # A schema of Hydra's ConfigStore. Its groups may hold subclasses, with fields of their own.
        if (table := document.root.at(package)) and isinstance(table.value, dict):
            construction = Construction("", table.plain(), is_whole=False, is_mixed=True)
            yield replace(_filling(document, table, construction, table.location, "**"), stored_as=name)
    targets = [(path[:-1], node) for key in TARGET_KEYS for path, node in document.root.select(f"**.{key}")]
    if any(_TRAINING.search(f"{' '.join(path)} {node.value}") for path, node in targets):
        for path, node in targets:
            if isinstance(node.value, str) and path[:1] != ("hydra",):
                yield _target(document, path, node)


def _target(document: Document, path: Path, target: Node) -> Filling:
    table = document.root.at(path)
    assert table
    is_whole = (document.is_whole or bool(document.label)) and not document.missing and not table.holds("_partial_")
    construction = Construction(target.value, table.plain(), is_whole, is_target=True)
    if not path:
        construction.fields.pop("hydra", None)  # Hydra takes its own section out.
    for key, child in table.children.items():
        if isinstance(child.value, dict) and any(map(child.text, TARGET_KEYS)):
            construction.fields[key] = Construction.BUILT
        # In one option of a group, a key from another file may be meant for another option.
        if not document.is_whole and child.key_location and child.key_location.path != target.location.path:
            construction.is_mixed = True
    filling = _filling(document, table, construction, target.location, "*")
    parents = [parent for depth in range(1, len(path)) if (parent := document.root.at(path[:depth]))]
    is_built_by_parent = any(parent.text("_target_") for parent in parents)
    filling.is_nested = is_built_by_parent and not any(parent.holds("_recursive_=false") for parent in parents)
    filling.name = next((key for key in reversed(path) if not key.isdigit()), "")
    return filling


def _filling(document: Document, table: Node, construction: Construction, location: Location, depth: str) -> Filling:
    nodes = {".".join(path): node for path, node in table.select(depth) if path}
    keys = {key: node.key_location or node.location for key, node in nodes.items()}
    return Filling(construction, document.path, location, keys, {key: node.location for key, node in nodes.items()})
