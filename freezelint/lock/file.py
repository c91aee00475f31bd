"""Reads and writes the lock, which is TOML. docs/formats.md describes the format."""

import json
import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from freezelint.credentials import masked_arguments
from freezelint.errors import UsageError
from freezelint.files.catalogue import parse_toml
from freezelint.files.versioned_files import damaged, read_kept, require_version, write_kept
from freezelint.lock.entries import Entry, LockedModel, LockedRecipe, Size
from freezelint.names.folding import brief, fold, unfold, unfolded_count
from freezelint.records.findings import quoted

VERSION = 2
_MOST_PARTS = 2_000_000
_HEADER = "# What trains when each script starts. `freezelint lock` writes this file; commit it and review its changes."
_REMEDY = "restore it from git, or delete it and run `freezelint lock`"


def read_lock(path: str) -> list[Entry]:
    text = read_kept(path, "keep either side, then run `freezelint lock`")
    try:
        table = parse_toml(text)
        require_version(path, table, VERSION)
        _require_keys(table, {"version": int}, {"entries": list})
        entries = [_entry(found) for found in table.get("entries", [])]
    except (ValueError, RecursionError) as error:
        raise damaged(path, str(error), _REMEDY) from error
    lines = (number for number, line in enumerate(text.split("\n"), 1) if line.startswith("script ="))
    for entry, line in zip(entries, lines, strict=False):
        entry.line = line
    return entries


def _require_keys(table: Any, required: dict[str, type], optional: dict[str, type]) -> None:
    """An unknown key is refused, since writing the lock again would drop it."""
    if type(table) is not dict:
        raise ValueError(f"a table was expected in place of {table!r:.40}")
    if missing := required.keys() - table.keys():
        raise ValueError(f"the key {quoted(min(missing))} is missing")
    for key, value in table.items():
        if type(value) is not {**required, **optional}.get(key):
            raise ValueError(f"the key {quoted(key)} is unknown or has a value of the wrong type")


def _entry(table: Any) -> Entry:
    content: dict[str, type] = {"recipe": dict} if type(table) is dict and "recipe" in table else {"models": list}
    optional: dict[str, type] = {"folder": str, "name": str, "hint": str, "found_in": str, "variables": list}
    _require_keys(table, {"script": str, "arguments": list, **content}, optional)
    recipe = _recipe(table["recipe"]) if "recipe" in table else None
    entry = Entry(**{**table, "models": list(map(_model, table.get("models", ()))), "recipe": recipe})
    if not all(type(word) is str and "\0" not in word for word in (*entry.arguments, *entry.variables)):
        raise ValueError(f"the arguments of {quoted(entry.script)} are not all text")
    for path in (entry.script, entry.folder, entry.found_in or "."):
        if not path or os.path.isabs(path) or "\0" in path or ".." in re.split(r"[\\/]", path):
            raise ValueError(f"{quoted(path)} is not a path inside the project")
    return entry


def _model(table: Any) -> LockedModel:
    _require_keys(table, {"class": str, "trainable": dict, "frozen": dict}, {"libraries": dict})
    libraries = _texts(table.get("libraries", {}))
    return LockedModel(table["class"], _parts(table["trainable"]), _parts(table["frozen"]), libraries)


def _recipe(table: Any) -> LockedRecipe:
    _require_keys(table, {"class": str, "settings": dict, "selects": dict}, {"libraries": dict})
    _require_keys(table["selects"], dict.fromkeys(table["selects"], list), {})
    folded = [name for names in table["selects"].values() for name in names]
    if not all(type(name) is str for name in folded) or sum(map(unfolded_count, folded)) > _MOST_PARTS:
        raise ValueError('"selects" must hold lists of names')
    selects = {key: [each for name in names for each in unfold(name)] for key, names in table["selects"].items()}
    return LockedRecipe(table["class"], selects, _texts(table["settings"]), _texts(table.get("libraries", {})))


def _texts(table: dict[str, Any]) -> dict[str, str]:
    _require_keys(table, dict.fromkeys(table, str), {})
    return table


def _parts(table: dict[str, Any]) -> dict[str, Size]:
    parts: dict[str, Size] = {}
    for folded, size in table.items():
        _require_keys(size, {"tensors": int}, {"parameters": int})
        count = unfolded_count(folded)
        if not 0 < count <= min(size["tensors"], _MOST_PARTS - len(parts)) or size["tensors"] % count:
            raise ValueError(f"{quoted(folded)} cannot hold {size['tensors']} tensors")
        each = Size(size["tensors"] // count, size["parameters"] // count if "parameters" in size else None)
        parts.update(dict.fromkeys(unfold(folded), each))
    return parts


def render(entries: list[Entry]) -> str:
    lines = [_HEADER, f"version = {VERSION if any(map(_needs_version_2, entries)) else 1}"]
    for entry in sorted(entries, key=lambda entry: (entry.script, entry.name, entry.arguments, entry.variables)):
        lines += ["", "[[entries]]", f"script = {_string(entry.script)}"]
        lines += [f"name = {_string(entry.name)}"] if entry.name else []
        lines += [f"found_in = {_string(entry.found_in)}"] if entry.found_in else []
        lines += [f"variables = [{', '.join(map(_string, entry.variables))}]"] if entry.variables else []
        lines += [f"folder = {_string(entry.folder)}"] if entry.folder != "." else []
        lines.append(f"arguments = [{', '.join(map(_string, entry.arguments))}]")
        lines += [f"hint = {_string(entry.hint)}"] if entry.hint else []
        lines += _recipe_lines(entry.recipe) if entry.recipe else []
        for model in entry.models:
            lines += ["", "[[entries.models]]", f"class = {_string(model.name)}  # {totals([model])}"]
            lines += [f"libraries = {_inline(model.libraries)}"] if model.libraries else []
            lines += ["[entries.models.trainable]", *_part_lines(model.trainable)]
            lines += ["[entries.models.frozen]", *_part_lines(model.frozen)]
    return "\n".join(lines) + "\n"


def _needs_version_2(entry: Entry) -> bool:
    """A lock that can stay at version 1 does, so that it also serves a cluster with an older freezelint."""
    return bool(entry.hint or entry.found_in or entry.variables or entry.recipe) or any(
        model.libraries for model in entry.models
    )


def _recipe_lines(recipe: LockedRecipe) -> list[str]:
    lines = ["", "[entries.recipe]", f"class = {_string(recipe.model)}"]
    lines += [f"libraries = {_inline(recipe.libraries)}"] if recipe.libraries else []
    lines += ["[entries.recipe.settings]", *(f"{_key(key)} = {_string(text)}" for key, text in recipe.settings.items())]
    lines.append("[entries.recipe.selects]")
    for key, names in recipe.selects.items():
        lines += [f"{_key(key)} = [", *(f"    {_string(name)}," for name in fold(names)), "]"]
    return lines


def _inline(table: dict[str, str]) -> str:
    return "{ " + ", ".join(f"{_key(key)} = {_string(value)}" for key, value in table.items()) + " }"


def _key(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _string(text)


def totals(models: list[LockedModel]) -> str:
    """`14.2M of 109.5M parameters train`."""

    def total(sizes: list[Size]) -> str:
        known = sum(size.parameters or 0 for size in sizes)
        return brief(known) + "+" * any(size.parameters is None for size in sizes)

    trainable = [size for model in models for size in model.trainable.values()]
    frozen = [size for model in models for size in model.frozen.values()]
    return f"{total(trainable)} of {total(trainable + frozen)} parameters train"


def _part_lines(parts: dict[str, Size]) -> list[str]:
    """Only parts of one size share a line, so that the size of each can be read back."""
    by_size = defaultdict(list)
    for name, size in parts.items():
        by_size[size].append(name)
    position = {name: index for index, name in enumerate(parts)}
    lines = []
    for size, names in by_size.items():
        for folded in fold(names):
            members = unfold(folded)
            fields = f"tensors = {size.tensors * len(members)}"
            if size.parameters is not None:
                fields += f", parameters = {size.parameters * len(members):_}"
            first = min(position.get(member, math.inf) for member in members)
            lines.append((first, f"{_string(folded)} = {{ {fields} }}"))
    return [line for _, line in sorted(lines)]


def _string(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"{quoted(text)} is not valid Unicode, so a lock cannot hold it")
    written = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in written)


@contextmanager
def editing(path: str) -> Iterator[list[Entry]]:
    """Gives the entries as they are now, and writes them back, without credentials, if that changes them."""
    with ExitStack() as stack:
        # Two commands at once must not lose each other's entries. Some network file systems cannot lock.
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                folder = os.open(os.path.dirname(path), os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
        entries = read_lock(path) if os.path.lexists(path) else []
        before = render(entries)
        yield entries
        if (after := render(_without_credentials(entries))) != before:
            write_kept(path, after)


def _without_credentials(entries: list[Entry]) -> list[Entry]:
    """A lock may come with tokens in clear. Entries that differ only in those become one."""
    masked = (replace(entry, arguments=masked_arguments(entry.arguments)) for entry in entries)
    return list(
        {
            (entry.script, entry.name, entry.folder, *entry.variables, "", *entry.arguments): entry for entry in masked
        }.values()
    )
