"""The jobs that a training framework runs: its command lines, and the recipes that no command line names."""

import os
from dataclasses import dataclass, field, replace

from freezelint.configs.command_lines import CommandLine, Override, read_command_line
from freezelint.configs.documents import Document
from freezelint.configs.interpolation import interpolated
from freezelint.configs.nodes import Node, Unknown, merged
from freezelint.configs.reading import read_config
from freezelint.configs.subjects import Subject, describing, subjects_of
from freezelint.configs.survey import RecipeFile, Survey, survey
from freezelint.credentials import masked_arguments, note_arguments, without_credentials
from freezelint.fields.refused_keys import GivenKeys
from freezelint.fields.tables_in_configs import Filling, fillings_of
from freezelint.files.source import CONFIG_SUFFIXES, PYTHON_SUFFIXES, UnreadableError, has_suffix
from freezelint.locations import Location
from freezelint.project.mentions import Mentions
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.consumers import Consumer
from freezelint.records.launch import Launch
from freezelint.records.recipe_job import RecipeJob
from freezelint.scan.cached import Scans

COMMAND_KEY = "_command_"
"""Holds the command in a launched config, so that a condition of the catalogue can ask for it."""


@dataclass
class FoundJob:
    """A job, and what there is to check in it."""

    job: RecipeJob
    subjects: list[Subject] = field(default_factory=list)
    fillings: list[Filling] = field(default_factory=list)
    given: GivenKeys | None = None
    unread: Doubt | None = None
    """Why its recipe could not be read."""
    has_unknown_model: bool = False
    consumer: str = ""
    document: Document | None = None
    """For a launch line, its recipe with its overrides."""


def list_recipe_jobs(
    root: str, wanted: list[str], files: list[str], scans: Scans, launches: list[Launch]
) -> list[RecipeJob]:
    """Those of the launches and of the configs in `wanted`, with no model built. `files` are all of the project's."""
    return [each.job for each in framework_jobs(root, wanted, files, scans, launches)]


def framework_jobs(
    root: str, wanted: list[str], files: list[str], scans: Scans, launches: list[Launch]
) -> list[FoundJob]:
    configs = [path for path in dict.fromkeys([*files, *wanted]) if has_suffix(path, CONFIG_SUFFIXES)]
    mentions = Mentions([path for path in files if has_suffix(path, PYTHON_SUFFIXES)], scans)
    launched = launched_jobs(root, launches, scans)
    alone = unlaunched_jobs(survey(root, configs, [], scans), set(wanted), launched, mentions, scans)
    return [*launched, *alone]


def launched_jobs(root: str, launches: list[Launch], scans: Scans) -> list[FoundJob]:
    """A command that does not train, such as `swift infer`, is no job."""
    found = []
    for launch in launches:
        command = " ".join(launch.framework)
        if consumers := [each for each in scans.catalogue.consumers_in("configs") if command in each.commands]:
            found.append(_launched_job(root, launch, consumers, scans))
    return found


def unlaunched_jobs(
    found: Survey, wanted: set[str], launched: list[FoundJob], mentions: Mentions, scans: Scans
) -> list[FoundJob]:
    jobs, covered = [], {each.job.recipe for each in launched if not each.has_unknown_model}
    for file in found.recipes:
        consumer = scans.catalogue.consumers[file.consumer]
        if file.path not in wanted or file.path in covered:
            continue
        subjects = [each for each in found.subjects if (each.path, each.consumer) == (file.path, file.consumer)]
        if _is_for_framework(file, consumer, subjects, mentions):
            job = RecipeJob(next(iter(consumer.commands)), file.path, [], Location.of_line(file.path, 1))
            # It may be meant for any of the commands, or for a script with further options.
            keys = {key: place for key, place in file.keys.items() if key not in consumer.other_keys}
            parsers = list(dict.fromkeys(parser for each in consumer.commands.values() for parser in each))
            given = GivenKeys(consumer, "", parsers, keys)
            jobs.append(FoundJob(job, subjects, given=given, consumer=file.consumer))
    return jobs


def not_in_launches(subjects: list[Subject], launched: list[FoundJob]) -> list[Subject]:
    """Without the keys that a launch judges, since it may give their recipe another model."""
    judged = {
        (subject.path, entry.location)
        for each in launched
        if not each.has_unknown_model
        for subject in each.subjects
        for entry in subject.entries
    }
    return [
        replace(subject, entries=[entry for entry in subject.entries if (subject.path, entry.location) not in judged])
        for subject in subjects
    ]


def _is_for_framework(file: RecipeFile, consumer: Consumer, subjects: list[Subject], mentions: Mentions) -> bool:
    """A project's own settings may have the same keys, and then its code reads them."""
    if not subjects:
        return file.trains and not any(map(mentions.has, consumer.hub))
    keys = {entry.key for subject in subjects for entry in subject.entries}
    # In a fork of the framework, the code that reads the keys is the framework's.
    return mentions.holds_package(consumer.requires or "") or not any(map(mentions.has, keys))


def _launched_job(root: str, launch: Launch, consumers: list[Consumer], scans: Scans) -> FoundJob:
    command, words = " ".join(launch.framework), [word.text for word in launch.arguments]
    note_arguments(words)
    line = read_command_line(launch, consumers[0])
    path, recipe, unread = _recipe(root, launch, line, scans)
    config = merged(recipe, Node({COMMAND_KEY: Node(command, launch.found_at)}, launch.found_at))
    for override in line.overrides:
        config = _overridden(config, override.keys, override)
    try:
        config = interpolated(config)
    except UnreadableError as error:
        unread = Doubt(f"its recipe cannot be read: {error}", Cause.PATTERN)
    consumer = next((each for each in consumers if all(map(config.holds, each.when))), consumers[0])
    label = f"the command at {launch.found_at}" if path and line.overrides else ""
    document = Document(path or launch.found_at.path, config, label)
    others = [each for each in describing(document, root, scans.catalogue) if not each.commands]
    subjects = subjects_of(document, [*others, consumer], scans.reader)
    for subject in subjects:
        subject.cwd, subject.launched_at = launch.cwd, launch.found_at
        # The recipe may set the model's head, or switch the patterns off.
        subject.doubt = unread or subject.doubt
    models = [node.value for key in consumer.hub for _, node in config.select(key)]
    found = FoundJob(RecipeJob(command, path, masked_arguments(words), launch.found_at), subjects, unread=unread)
    found.consumer, found.document = consumer.key, document
    found.has_unknown_model = any(isinstance(model, Unknown) for model in models)
    if path and not unread:
        found.fillings = list(fillings_of(document, others))
    if not line.takes_any_key and not any(map(config.holds, consumer.takes_any_key_if)):
        found.given = _given_keys(consumer, command, recipe, line)
    return found


def _recipe(root: str, launch: Launch, line: CommandLine, scans: Scans) -> tuple[str, Node | None, Doubt | None]:
    """Its path and its table, or why there is none."""
    if line.recipe is None:
        return "", None, None
    name = without_credentials(line.recipe.text)
    if not line.recipe.is_known:
        return "", None, Doubt(f"its recipe {name} is known only in a run", Cause.PATTERN)
    folders = (launch.cwd, root, os.path.dirname(launch.found_at.path))
    paths = (os.path.realpath(os.path.join(folder, line.recipe.text)) for folder in folders)
    path = next(filter(os.path.isfile, paths), "")
    if not path:
        # torchtune also takes the name of a config that it ships.
        is_shipped = launch.framework[0] == "tune" and not has_suffix(name, CONFIG_SUFFIXES)
        return "", None, None if is_shipped else Doubt(f"its recipe {name} is not in the project", Cause.PATTERN)
    try:
        table = read_config(scans.reader.source(path))
    except UnreadableError:
        table = None
    if table is None or not isinstance(table.value, dict):
        return path, None, Doubt(f"its recipe {name} is not a readable table of settings", Cause.PATTERN)
    return path, table, None


def _overridden(table: Node, keys: list[str], override: Override) -> Node:
    entries = dict(table.value) if isinstance(table.value, dict) else {}
    key, place = keys[0], override.key.location
    present = entries.get(key)
    if keys[1:]:
        entries[key] = _overridden(present or Node({}, place, place), keys[1:], override)
    elif override.value is None:
        entries.pop(key, None)
    elif present and "_component_" in present.children and isinstance(override.value.value, str):
        # torchtune takes `model=...` for `model._component_=...`.
        entries[key] = _overridden(present, ["_component_"], override)
    else:
        entries[key] = merged(present, replace(override.value, key_location=place))
    return replace(table, value=entries)


def _given_keys(consumer: Consumer, command: str, recipe: Node | None, line: CommandLine) -> GivenKeys:
    in_file = recipe.children.items() if recipe else ()
    keys = {key: node.key_location or node.location for key, node in in_file if key not in consumer.other_keys}
    keys.update({override.key.text.partition(".")[0]: override.key.location for override in line.overrides})
    return GivenKeys(consumer, command, consumer.commands[command], keys)
