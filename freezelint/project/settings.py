"""Reads `[tool.freezelint]` from the nearest `pyproject.toml` that has it."""

import json
import math
import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from freezelint.errors import UsageError
from freezelint.files.catalogue import Catalogue, parse_toml
from freezelint.files.source import UnreadableError, read_bytes, read_source
from freezelint.names.suggest import suggestion
from freezelint.project.declarations import declarations
from freezelint.records.findings import quoted
from freezelint.rules.registry import RULES

_ROOT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "freezelint.lock")


@dataclass
class Settings:
    root: str
    path: str | None = None
    python: str | None = None
    select: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    per_file_ignores: dict[str, list[str]] = field(default_factory=dict)
    strict: bool = False
    offline: bool = False
    timeout: float = 120
    memory_limit: int = 4096
    max_variants: int = 60
    allow_unconfined: bool = False
    scripts: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each script, its named sets of arguments."""
    models: dict[str, list[str]] = field(default_factory=dict)
    """For each `path` or `path:line`, its models."""
    calls: dict[str, Any] = field(default_factory=dict)
    configs: dict[str, Any] = field(default_factory=dict)

    def catalogue(self) -> Catalogue:
        return Catalogue({"calls": self.calls, "configs": self.configs})

    def absolute(self, path: str) -> str:
        return os.path.realpath(os.path.join(self.root, os.path.expanduser(path)))


def ancestors(folder: str) -> Iterator[str]:
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)


def load_settings(start: str, working: str | None = None) -> Settings:
    """`start` is the folder that holds what is being checked. `working` takes the place of the working folder."""
    for folder in ancestors(start):
        path = os.path.join(folder, "pyproject.toml")
        if os.path.isfile(path) and (table := _table(path)) is not None:
            return _validated(table, path)
        if os.path.exists(os.path.join(folder, ".git")):
            return Settings(folder)
    working = os.path.realpath(working or os.getcwd())
    too_wide = (os.path.expanduser("~"), os.path.abspath(os.sep))
    marked = (
        found for found in ancestors(start) if any(os.path.isfile(os.path.join(found, mark)) for mark in _ROOT_MARKS)
    )
    root = next((found for found in marked if found not in too_wide), None)
    if root is None and working in ancestors(start) and working not in too_wide:
        root = working
    return Settings(
        root or next(found for found in ancestors(start) if not os.path.isfile(os.path.join(found, "__init__.py")))
    )


def _table(path: str) -> Any:
    try:
        # Whatever is wrong with a file that is not about freezelint is for other tools to say. UTF-16 has zeros.
        if b"freezelint" not in (data := read_bytes(path)).replace(b"\0", b""):
            return None
        tools = parse_toml(read_source(path, data).text).get("tool")
        return tools.get("freezelint") if isinstance(tools, dict) else None
    except RecursionError as error:
        raise UsageError(f"{path} cannot be read: it is nested too deeply") from error
    except (UnreadableError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from error


def codes(value: Any) -> list[str]:
    """Rule codes or their prefixes, from a list or from comma-separated text."""
    found = [
        code.strip().upper()
        for entry in _strings([value] if isinstance(value, str) else value)
        for code in entry.split(",")
        if code.strip()
    ]
    for code in found:
        if not any(known.startswith(code) for known in RULES) and code != "ALL":
            by_name = [known for known, rule in RULES.items() if rule.name == code.lower()]
            raise ValueError(f"names no rule: {quoted(code)}{suggestion(code, list(RULES), by_name)}")
    return ["FZ" if code == "ALL" else code for code in found]


def _kind(kind: type, description: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise ValueError(f"must be {description}, not {value!r}")
        return value

    return check


_text, _flag, _mapping = _kind(str, "a string"), _kind(bool, "true or false"), _kind(dict, "a table")


def _strings(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
        raise ValueError(f"must be a list of strings, not {value!r}")
    return value


def positive(value: Any) -> Any:
    if type(value) not in (int, float) or not 0 < value < 1e9:
        raise ValueError(f"must be a number above 0, not {value!r}")
    return value


def _count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"must be a whole number, 0 or more, not {value!r}")
    return value


def _arguments(value: Any) -> list[str]:
    if isinstance(value, list) and all(isinstance(entry, str | int | float) for entry in value):
        return [str(entry) for entry in value]
    if isinstance(value, str):
        try:
            return shlex.split(value)
        except ValueError as error:
            raise ValueError(f"has an unfinished quote or escape in {value!r}") from error
    raise ValueError(f"must give arguments as a string or a list, not {value!r}")


def _argument_sets(value: Any) -> dict[str, list[str]]:
    return (
        {name: _arguments(given) for name, given in value.items()}
        if isinstance(value, dict)
        else {"default": _arguments(value)}
    )


def _models(value: Any) -> list[str]:
    models = [value] if isinstance(value, str) else value
    if not isinstance(models, list) or not models or not all(isinstance(entry, str) for entry in models):
        raise ValueError(f"must be a string or a list of strings, not {value!r}")
    return models


def _each(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda table: {key: check(value) for key, value in _mapping(table).items()}


_KEYS: dict[str, Callable[[Any], Any]] = {
    "python": _text,
    "select": codes,
    "ignore": codes,
    "exclude": _strings,
    "per-file-ignores": _each(codes),
    "strict": _flag,
    "offline": _flag,
    "timeout": positive,
    "memory-limit": lambda value: math.ceil(positive(value)),
    "max-variants": _count,
    "allow-unconfined": _flag,
    "scripts": _each(_argument_sets),
    "models": _each(_models),
    "calls": lambda table: declarations("calls", table),
    "configs": lambda table: declarations("configs", table),
}


def _validated(table: Any, path: str) -> Settings:
    if not isinstance(table, dict):
        raise UsageError(f"{path}: tool.freezelint must be a table")
    settings = Settings(os.path.dirname(path), path)
    for key, value in table.items():
        if key not in _KEYS:
            raise UsageError(
                f"{path}: unknown setting {quoted(key)} in [tool.freezelint]{suggestion(key, list(_KEYS))}"
            )
        try:
            if "\\u0000" in json.dumps(value, default=str).replace("\\\\", ""):
                raise ValueError("holds a NUL character")
            setattr(settings, key.replace("-", "_"), _KEYS[key](value))
        except ValueError as error:
            raise UsageError(f"{path}: the setting {quoted(key)} {error}") from error
    return settings
