"""Checks a project's own declarations of functions and config keys, which have the shape of `rules/libraries`."""

from typing import Any

from freezelint.files.catalogue import Catalogue
from freezelint.names.dialects import DIALECTS
from freezelint.names.suggest import suggestion
from freezelint.records.findings import quoted

_VIEWS = "modules modules+ parameters parameters+ buffers buffers+ children linear state classes all".split()
_ARGUMENT = {
    **dict.fromkeys(("dialect", "names", "like", "string_dialect", "split", "noun", "on_one_miss", "on_all_miss"), str),
    **dict.fromkeys(("special", "keywords", "usual"), list),
    "freezes": bool,
    "raises": bool,
}
_ENTRIES: dict[str, dict[str, type]] = {
    "calls": {"callees": list, "model": list, "arguments": dict},
    "configs": {
        **dict.fromkeys(("files", "when", "hub", "classes"), list),
        **dict.fromkeys(("target", "schema", "under", "upgrade"), str),
        "only_slips": bool,
        "arguments": dict,
    },
}
_KINDS = {str: "a string", list: "a list of strings", dict: "a table", bool: "true or false", int: "a whole number"}


def declarations(section: str, table: Any) -> dict[str, Any]:
    """The entries with their defaults filled in. Raises ValueError."""
    if not isinstance(table, dict):
        raise ValueError(f"must be a table, not {table!r}")
    return {name: _entry(section, name, entry) for name, entry in table.items()}


def _entry(section: str, name: str, written: Any) -> dict[str, Any]:
    entry = _typed(name, written, _ENTRIES[section])
    extra: dict[str, type] = (
        {"position": int} if section == "calls" else dict.fromkeys(("keys", "idle_if", "idle_unless"), list)
    )
    entry["arguments"] = {
        argument: _argument(f"{name}.arguments.{argument}", fields, {**_ARGUMENT, **extra})
        for argument, fields in entry.get("arguments", {}).items()
    }
    if not entry["arguments"] and not entry.get("schema"):
        raise ValueError(f"has no `arguments` in {name}: name those that hold patterns")
    if entry.get("schema") and not entry.get("files") and not entry.get("when"):
        raise ValueError(f"has a `schema` in {name}, but neither `files` nor `when` to say which files fill it")
    _require_words(f"{name}.when", [each for condition in entry.get("when", []) for each in condition.split("|")])
    if section == "calls":
        model = entry.setdefault("model", ["model", "0"])
        if model != ["self"] and (len(model) != 2 or not model[1].isdigit()):
            raise ValueError(f'must give {name}.model as ["self"], or as a keyword and a position: ["model", "0"]')
        # A call may go through any import of the function, so only its own name counts.
        leaves = [callee.replace(":", ".").rpartition(".")[2] for callee in entry.get("callees") or [name]]
        if not all(leaf.isidentifier() for leaf in leaves):
            raise ValueError(f"must name a function in {name}.callees")
        entry["callees"] = [glob for leaf in leaves for glob in (leaf, f"*.{leaf}")]
    return entry


def _argument(name: str, written: Any, kinds: dict[str, type]) -> dict[str, Any]:
    fields = _typed(name, written, kinds)
    models = [f"{each.key}.{argument.name}" for each in Catalogue().consumers.values() for argument in each.arguments]
    allowed = {"dialect": list(DIALECTS), "string_dialect": list(DIALECTS), "names": _VIEWS, "like": models}
    for key, choices in allowed.items():
        if key in fields and fields[key] not in choices:
            raise ValueError(f"has no such {key} in {name}: {quoted(fields[key])}{suggestion(fields[key], choices)}")
    if "like" not in fields and not {"dialect", "names"} <= fields.keys():
        raise ValueError(f"needs `dialect` and `names` in {name}")
    _require_words(f"{name}.keys", fields.get("keys", []))
    return fields


def _require_words(name: str, keys: list[str]) -> None:
    """Files are found by the words of their keys."""
    if not all(key.partition("=")[0].strip("*.") for key in keys):
        raise ValueError(f"needs a word in each of {name}")


def _typed(name: str, table: Any, kinds: dict[str, type]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"must give {name} as a table, not {table!r}")
    checked = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in kinds:
            raise ValueError(f"has an unknown key in {name}: {quoted(written)}{suggestion(key, list(kinds))}")
        if kinds[key] is list and isinstance(value, str | list):
            value = [value] if isinstance(value, str) else [str(each) if type(each) is int else each for each in value]
        if type(value) is not kinds[key] or (type(value) is list and not all(type(each) is str for each in value)):
            raise ValueError(f"must give {name}.{written} as {_KINDS[kinds[key]]}, not {value!r}")
        checked[key] = value
    return checked
