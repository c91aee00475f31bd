"""Tells by its keys which script's option takes a config file that no launch line names."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, auto

from freezelint.files.source import has_suffix
from freezelint.jobs.keys import KeyIndex, Keys
from freezelint.names.suggest import is_slip
from freezelint.records.inputs import ConfigOption

_CONFIG_FOLDER = re.compile(r"(?i)conf|cfg|recipe|exp|setting|hparam")


class Fit(IntEnum):
    NONE = 0
    POSSIBLE = auto()
    """It is a job if its rehearsal finds the keys that the script reads."""
    SURE = auto()


@dataclass(eq=False)
class Reader:
    """One option of one script."""

    script: str
    option: ConfigOption
    trains: bool
    options: frozenset[str]
    words: frozenset[str]
    """Of the script's code, and its options."""
    examples: list[str] = field(default_factory=list)
    """The configs that its default and its launch lines give it."""
    is_hydra: bool = False
    documented: Callable[[], set[str]] = set
    """Gives the files that the commands in a README hand to the script."""

    def value_for(self, config: str) -> str:
        value = os.path.relpath(config, self.option.folder).replace(os.sep, "/")
        return value.removesuffix(self.option.added_suffix)


def owners_of(config: str, readers: list[Reader], index: KeyIndex, root: str) -> list[tuple[Reader, Fit]]:
    """The readers that fit it best. Several are a tie."""
    fitting = [(reader, fit) for reader in readers if (fit := _fit(reader, config, index, root))]

    if len(fitting) < 2:
        return fitting

    def rank(reader: Reader, fit: Fit) -> tuple[float, ...]:
        keys = index.keys_of(config)
        known = keys.top & reader.options if reader.option.is_strict else keys.every & reader.words
        own = _words_of_path(reader.script, root)
        shared = own & _words_of_path(config, root)
        likeness = (len(shared) / max(len(own), 1), len(shared))
        is_example = config in reader.examples or config in reader.documented()
        nearness = max(len(os.path.commonpath([config, path])) for path in (reader.script, *reader.examples))
        return is_example, reader.trains, len(known), *likeness, fit, nearness

    ranks = {each: rank(*each) for each in fitting}
    best = max(ranks.values())
    return [each for each in fitting if ranks[each] == best]


def _fit(reader: Reader, config: str, index: KeyIndex, root: str) -> Fit:
    option = reader.option
    if config in reader.examples:
        return Fit.POSSIBLE if reader.is_hydra else Fit.SURE
    if os.path.basename(config).startswith("."):
        return Fit.NONE  # It is for a tool, as `.readthedocs.yaml` is.
    is_beside = any(config.startswith(os.path.dirname(path) + os.sep) for path in reader.examples)
    is_in_config_folder = bool(_CONFIG_FOLDER.search(os.path.relpath(config, root)))
    if not has_suffix(config, tuple(option.suffixes)) or not _can_name(reader, config):
        return Fit.NONE
    # Most JSON, TOML and Python files are not configs at all.
    if not (has_suffix(config, (".yaml", ".yml")) or is_in_config_folder or is_beside or option.is_strict):
        return Fit.NONE
    keys = index.keys_of(config)
    if not keys.top:
        # Its rehearsal will say what is wrong with it, where leaving it out would pass it unread.
        is_among_configs = is_beside or (is_in_config_folder and not reader.examples)
        is_broken = has_suffix(config, (".yaml", ".yml")) and index.is_broken(config)
        return Fit.SURE if is_among_configs and is_broken and not reader.is_hydra else Fit.NONE
    if option.is_strict:
        return _fit_of_options(keys, reader.options)
    usual = {index.keys_of(path).top for path in reader.examples}
    shared = max((_share(top, keys.top) for top in usual), default=0)
    known = len((keys.top & reader.words).union(*(keys.top & top for top in usual))) / len(keys.top)
    if is_beside and shared >= 0.7 and known >= 0.5 and not reader.is_hydra:
        return Fit.SURE
    if reader.examples and not is_beside:
        return Fit.POSSIBLE if shared >= 0.7 and known >= 0.5 else Fit.NONE
    return Fit.POSSIBLE if known >= 0.5 or "_base_" in keys.top else Fit.NONE


def _fit_of_options(keys: Keys, options: frozenset[str]) -> Fit:
    """Some keys may be those of another version of the library, and some may be slips."""
    unknown = [key for key in keys.top - options - {"env"} if not any(is_slip(key, name) for name in options)]
    if len(unknown) > len(keys.top) / 4:
        return Fit.NONE
    return Fit.SURE if len(keys.top) > 2 else Fit.POSSIBLE


def _can_name(reader: Reader, config: str) -> bool:
    """A value that the script completes, as with `configs/{name}.yaml`, names only the files in that folder."""
    option = reader.option
    if reader.is_hydra:
        return os.path.dirname(config) == os.path.realpath(option.folder)
    return not option.added_suffix or config.startswith(os.path.realpath(option.folder) + os.sep)


def _share(part: frozenset[str], whole: frozenset[str]) -> float:
    return len(part & whole) / len(part) if part else 0


def _words_of_path(path: str, root: str) -> set[str]:
    return set(re.findall(r"[a-z]+\d*", os.path.splitext(os.path.relpath(path, root))[0].lower()))
