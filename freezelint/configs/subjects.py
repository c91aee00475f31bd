"""Finds the patterns of a config and the model that they are meant for, as `rules/libraries` describes them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from freezelint.configs.documents import Document
from freezelint.configs.frozen_parts import frozen_parts
from freezelint.configs.nodes import Node, Path, Unknown
from freezelint.files.catalogue import Catalogue
from freezelint.files.reader import Reader
from freezelint.locations import Location, Span
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.codec import stored
from freezelint.records.consumers import Argument, Consumer
from freezelint.records.job import TARGET_KEYS, Recipe
from freezelint.records.trace import Pattern

_SCHEMA_NAME = re.compile(r"schema|(^|/)base_")


@stored
@dataclass
class Entry:
    """One key that holds patterns."""

    argument: str
    key: str
    location: Location
    patterns: list[Pattern]
    is_bare: bool
    """Written as one string, not as a list."""
    idle: str = ""
    """Why it has no effect in this config."""
    doubt: Doubt | None = None
    owner: str = ""
    """The function that it is handed to."""
    meets_adapters: bool = False
    """It is matched once the model has its adapters."""
    covered: str = ""
    """Why every linear layer is selected whatever it holds."""
    switches: dict[str, bool] = field(default_factory=dict)
    """For LLaMA-Factory's targets, which parts of a multimodal model are frozen."""


@stored
@dataclass
class Subject:
    """The patterns of one config that meet one model."""

    path: str
    consumer: str
    label: str
    is_default: bool
    is_fallback: bool
    recipe: Recipe | None
    doubt: Doubt | None
    """Why there is no recipe, or why the model that it gives is not certain."""
    model_at: Location | None
    entries: list[Entry] = field(default_factory=list)
    task: str = ""
    """PEFT's `task_type`."""
    cwd: str = ""
    """Where a launch line starts the job."""
    launched_at: Location | None = None


def describing(document: Document, root: str, catalogue: Catalogue) -> Iterator[Consumer]:
    name = os.path.relpath(document.path, root).replace(os.sep, "/")
    for consumer in catalogue.consumers_in("configs"):
        is_listed = not consumer.files or any(fnmatchcase(name, glob) for glob in consumer.files)
        if is_listed and all(map(document.root.holds, consumer.when)):
            yield consumer


def subjects_of(document: Document, consumers: list[Consumer], reader: Reader) -> list[Subject]:
    subjects: dict[tuple[str, Path], Subject] = {}
    taken: set[Path] = set()
    for consumer in consumers:
        for argument in consumer.arguments:
            found = (each for keys in argument.keys or [argument.name] for each in document.root.select(keys))
            for path, node in found:
                if path in taken or not (entry := _entry(document.root, path, node, argument, reader)):
                    continue
                taken.add(path)
                key = (consumer.key, _model_path(document.root, path, consumer.target))
                if key not in subjects:
                    traits = (document.label, document.is_default, document.is_fallback)
                    subjects[key] = Subject(document.path, consumer.key, *traits, *_model(document, consumer, key[1]))
                    subjects[key].task = document.root.text("task_type") or document.root.text("lora_task_type") or ""
                subjects[key].entries.append(entry)
    return list(subjects.values())


def model_subject(document: Document, consumer: Consumer) -> Subject:
    """The config's model, without any patterns."""
    path = _model_path(document.root, ("",), consumer.target)
    return Subject(document.path, consumer.key, document.label, True, False, *_model(document, consumer, path))


def _entry(root: Node, path: Path, node: Node, argument: Argument, reader: Reader) -> Entry | None:
    if isinstance(node.value, dict):
        parts = [Node(key, child.key_location or child.location) for key, child in node.value.items()]
    else:
        parts = node.value if isinstance(node.value, list) else [node]
    is_bare = isinstance(node.value, str)
    if is_bare and argument.split:
        parts, is_bare = _pieces(node, argument.split, reader), False
    if argument.lone_regex and len(parts) == 1 and isinstance(parts[0].value, str):
        is_bare = not re.fullmatch(r"[\w., ]+", parts[0].value)
        parts = parts if is_bare else _pieces(parts[0], ",", reader)
    patterns = [
        Pattern(str(part.value), part.location) for part in parts if type(part.value) in (str, int) and part.value != ""
    ]
    patterns = [pattern for pattern in patterns if pattern.text not in argument.keywords]
    unknown = next((part for part in parts if isinstance(part.value, Unknown)), None)
    if not patterns and not unknown:
        return None
    owner = root.at(path[:-1])
    entry = Entry(argument.name, path[-1], node.key_location or node.location, patterns, is_bare)
    entry.owner = next(filter(None, (owner.text(key) for key in TARGET_KEYS)), "") if owner else ""
    _add_conditions(entry, root, argument)
    entry.doubt = _doubt_of_value(unknown) if unknown else entry.doubt
    return entry


def _add_conditions(entry: Entry, root: Node, argument: Argument) -> None:
    """What the config's other keys mean for this one."""
    entry.meets_adapters = bool(argument.adapted_if) and root.holds(argument.adapted_if)
    if argument.linear_covered_if and root.holds(argument.linear_covered_if):
        entry.covered = f"{_spelt(argument.linear_covered_if)} selects every linear layer"
    if argument.drops_frozen_parts:
        entry.switches = frozen_parts(root)
    if found := next(filter(root.holds, argument.unverified_if), None):
        entry.doubt = Doubt(f"with {_spelt(found)}, the names differ from those of the plain model", Cause.PATTERN)
    if doubt := _doubt_of_conditions(root, [*argument.idle_if, *argument.idle_unless]):
        entry.doubt = doubt
    elif found := next(filter(root.holds, argument.idle_if), None):
        entry.idle = f"{_spelt(found)} is set"
    elif found := next((each for each in argument.idle_unless if not root.holds(each)), None):
        entry.idle = f"{_spelt(found)} is not set"


def _doubt_of_conditions(root: Node, conditions: list[str]) -> Doubt | None:
    keys = (alternative.partition("=")[0] for condition in conditions for alternative in condition.split("|"))
    return next(filter(None, (_doubt_of_value(node) for key in keys for _, node in root.select(key))), None)


def _doubt_of_value(node: Node, cause: Cause = Cause.PATTERN) -> Doubt | None:
    if not isinstance(node.value, Unknown):
        return None
    return Doubt(f"the value {node.value.text} at {node.location} is known only in a run", cause)


def _spelt(condition: str) -> str:
    return "`" + condition.partition("|")[0].replace("=", ": ") + "`"


def _pieces(node: Node, separator: str, reader: Reader) -> list[Node]:
    """Each piece of `q_proj,v_proj` at its own column."""
    place = node.location
    written = reader.source(place.path).segment(place.span) if place.span.line == place.span.end_line else ""
    pieces, position = [], 0
    for text in filter(None, (piece.strip() for piece in node.value.split(separator))):
        start = written.find(text, position)
        position = max(position, start + len(text))
        span = Span(place.span.line, place.span.column + start, place.span.line, place.span.column + position)
        pieces.append(Node(text, Location(place.path, span) if start >= 0 else place))
    return pieces


def _model_path(root: Node, path: Path, key: str) -> Path:
    """The nearest model above the patterns, as `trainer.model` is for `trainer.optim`."""
    candidates = ((*path[:depth], *key.split(".")) for depth in reversed(range(len(path)))) if key else ()
    return next((candidate for candidate in candidates if root.at(candidate)), ())


def _changes_names(root: Node, condition: str, harmless: list[str]) -> bool:
    keys = [key for _, table in root.select(condition) for key in table.children]
    is_harmless = keys and all(any(fnmatchcase(key, glob) for glob in harmless) for key in keys)
    return root.holds(condition) and not is_harmless


def _model(document: Document, consumer: Consumer, path: Path) -> tuple[Recipe | None, Doubt | None, Location | None]:
    root = document.root
    found = next((each for each in consumer.unverified_if if _changes_names(root, each, consumer.harmless)), None)
    doubt = Doubt(f"{_spelt(found)} changes the model in ways that only the library knows") if found else None
    doubt = doubt or _doubt_of_conditions(root, list(consumer.class_if))
    for package, name in document.missing:
        if path[: len(package)] == package[: len(path)] and not _SCHEMA_NAME.search(name):
            doubt = Doubt(f"the defaults list names {name}, which is not a file of the project")
    if path and (node := root.at(path)) and (key := next((key for key in TARGET_KEYS if node.text(key)), None)):
        return Recipe(target=node.plain()), doubt, node.children[key].location
    for _, node in (each for key in consumer.hub for each in root.select(key)):
        if unknown := _doubt_of_value(node, Cause.MODEL):
            return None, unknown, None
        if isinstance(node.value, str) and node.value:
            # Naming one of the usual classes leaves the choice to the library, as axolotl's AutoModelForCausalLM does.
            named = [name for name in map(root.text, consumer.class_keys) if name not in consumer.classes]
            implied = [name for condition, name in consumer.class_if.items() if root.holds(condition)]
            classes = list(filter(None, [*named, *implied, *consumer.classes]))
            runs_hub_code = root.holds("trust_remote_code")
            return Recipe(hub=node.value, classes=classes, trusts_remote_code=runs_hub_code), doubt, node.location
    return None, doubt or Doubt("the config names no model"), None
