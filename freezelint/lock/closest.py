"""Chooses the entries that a real job is compared with. Its arguments seldom are word for word those of an entry."""

import posixpath

from freezelint.credentials import MASK, masked_arguments
from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.lock.entries import Entry

Option = tuple[str, str]
"""A flag or key, which is empty for a positional argument, and one of its values."""


def entries_for(job: Entry, entries: list[Entry]) -> tuple[list[Entry], bool]:
    """Of the script's entries, and whether they are for this very job. Empty if the lock lacks the job's config."""
    if exact := [entry for entry in entries if entry.has_same_arguments(job)]:
        return exact, True
    given = _options(job)
    # A launch line may pass further arguments on, and a config may be given in another spelling.
    within = [entry for entry in entries if entry.found_in and _options(entry) and _options(entry) <= given]
    if within:
        most = max(len(_options(entry)) for entry in within)
        return [entry for entry in within if len(_options(entry)) == most], True
    configs = _configs(job)
    shared = [len(configs & _configs(entry)) for entry in entries]
    if max(shared):
        return [entry for entry, count in zip(entries, shared, strict=True) if count == max(shared)], False
    flags = {flag for entry in entries for flag, _ in _configs(entry)}
    return [] if any(flag in flags for flag, _ in configs) else entries, False


def _options(entry: Entry) -> set[Option]:
    """Without those whose value may be anything."""
    options, flag = set(), ""
    for word in masked_arguments(entry.arguments):
        key, has_value, value = word.partition("=")
        if has_value:
            options.add((key.lstrip("+"), value))
        elif word.startswith("--") or (word.startswith("-") and word[1:2].isalpha()):
            flag = word
            options.add((flag, ""))
        else:
            options.add((flag, word))
            options.discard((flag, ""))
    return {(key, _from_root(entry, value)) for key, value in options if MASK not in value}


def _from_root(entry: Entry, value: str) -> str:
    return posixpath.normpath(posixpath.join(entry.folder, value)) if has_suffix(value, CONFIG_SUFFIXES) else value


def _configs(entry: Entry) -> set[Option]:
    return {(flag, value) for flag, value in _options(entry) if has_suffix(value, CONFIG_SUFFIXES)}
