"""The sets of arguments in the settings, with one job for each config that a glob in them names."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import product

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.project.settings import Settings

_GLOB = re.compile(r"[*?]|\[.+\]")


def argument_sets(settings: Settings, script: str, configs: Callable[[], list[str]]) -> Iterator[tuple[str, list[str]]]:
    """Each with its name. `configs` gives the project's config files."""
    sets = next((found for name, found in settings.scripts.items() if settings.absolute(name) == script), {})
    for name, words in sets.items():
        for chosen in product(*(_expanded(word, settings.root, configs) for word in words)):
            matched = [new.rpartition("=")[2] for new, old in zip(chosen, words, strict=True) if new != old]
            yield " ".join([name, *matched]), list(chosen)


def _expanded(word: str, root: str, configs: Callable[[], list[str]]) -> list[str]:
    """A glob that names no config is the script's to read, as `layers.*` is."""
    key, sign, pattern = word.rpartition("=")
    if not _GLOB.search(pattern):
        return [word]
    from wcmatch import glob

    paths = [os.path.relpath(path, root).replace(os.sep, "/") for path in configs()]
    found = glob.globfilter(paths, pattern.removeprefix("./"), flags=glob.GLOBSTAR)
    if not found and key and not key.startswith("-"):
        # Hydra's `experiment=lora_*` names the files of a group.
        group = key.lstrip("+")
        options = (f"/{path}".rpartition(f"/{group}/") for path in paths if has_suffix(path, CONFIG_SUFFIXES))
        stems = [os.path.splitext(option)[0] for _, is_inside, option in options if is_inside]
        found = glob.globfilter(stems, pattern, flags=glob.GLOBSTAR)
    return [key + sign + each for each in dict.fromkeys(found)] or [word]
